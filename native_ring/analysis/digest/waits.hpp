// When a process was waiting for its peers.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "analysis/digest/span.hpp"

namespace hrrs {

// An end may be noted by another thread, a moment after the waiter has gone on. The poller of
// sources/c10d/gpu.cpp pauses for less than this.
inline int64_t surely_open_until(const DigestSpan& span) {
  constexpr int64_t kLatestNoticeNs = 5'000'000;
  return span.end - std::min((span.end - span.start) / 10, kLatestNoticeNs);
}

class Waits {
 public:
  // `spans` are in the order of their ends.
  explicit Waits(std::span<const DigestSpan> spans, bool with_gpu_transfers = true);

  int64_t between(int64_t start, int64_t end) const {
    return pieces_.empty() || end <= start ? 0 : until(end) - until(start);
  }
  // The part of the waiting that is this span's. Time that two spans share counts for the first.
  int64_t share_of(size_t span) const { return shares_[span]; }

 private:
  struct Piece {
    int64_t start, end, earlier;  // `earlier` is the length of all pieces before it
  };

  int64_t until(int64_t time) const;

  std::vector<Piece> pieces_;
  std::vector<int64_t> shares_;
};

}  // namespace hrrs
