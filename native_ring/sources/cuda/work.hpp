// A kernel, copy or set, read from CUPTI's record of it.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>

#include "sources/cuda/abi.hpp"

namespace hrrs::cuda {

inline int64_t epoch_ns() {
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1'000'000'000LL + now.tv_nsec;
}

// CUPTI sets this bit of a record's kind until it has the times. That is seen, not documented.
constexpr uint32_t kUnfinishedBit = 1u << 31;

struct Work {
  const uint8_t* record;
  Kind kind;
  bool finished;
  int64_t start, end;  // on CUPTI's clock
  uint32_t device, context, stream, correlation, graph;

  template <typename Record>
  const Record& as() const {
    return *reinterpret_cast<const Record*>(record);
  }
};

// Nothing if the record is of another kind. CUPTI may be filling it in at the same time.
inline std::optional<Work> read_work(const uint8_t* record) {
  // The acquire orders this before the reads of the times, which CUPTI writes first.
  uint32_t word = __atomic_load_n(reinterpret_cast<const uint32_t*>(record), __ATOMIC_ACQUIRE);
  auto kind = static_cast<Kind>(word & ~kUnfinishedBit);
  auto read = [&](const auto* from) {
    auto start = static_cast<int64_t>(from->start), end = static_cast<int64_t>(from->end);
    bool finished = !(word & kUnfinishedBit) && start > 0 && end >= start;
    return Work{record,        kind,         finished,          start,      end, from->device,
                from->context, from->stream, from->correlation, from->graph};
  };
  // clang-format off
  switch (kind) {
    case kKernel: return read(reinterpret_cast<const KernelRecord*>(record));
    case kCopy: return read(reinterpret_cast<const CopyRecord*>(record));
    case kPeerCopy: return read(reinterpret_cast<const PeerCopyRecord*>(record));
    case kSet: return read(reinterpret_cast<const SetRecord*>(record));
  }
  // clang-format on
  return std::nullopt;
}

}  // namespace hrrs::cuda
