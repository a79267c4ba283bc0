// The rows that the collector's observers write about a process, and their form in the journal.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shared/record.hpp"

namespace hrrs::drain {

// A mark, a counter, or the begin or end of the process's own span.
struct Observation {
  shared::Type type;
  int64_t ts, tid;
  double value;
  std::string descriptor;  // from `describe`
  std::optional<std::string> track;
  std::vector<std::string> values;  // MessagePack, one for each key of the descriptor
};

// With at most this many bytes of values, an observation fits in a record.
constexpr size_t kMostObservedBytes = 60 << 10;
// With at most this many, it also fits in half of a journal that cannot grow.
constexpr size_t kAssuredObservedBytes = 4 << 10;

// Cuts each text to 255 bytes. Throws std::invalid_argument for more than eight keys.
std::string describe(std::string_view category, std::string_view name,
                     std::span<const std::string> keys);

// Site 0 puts the descriptor in the record. Values past `most_bytes` are left out, as "cut".
std::vector<uint64_t> encode(const Observation& observation, uint32_t site, size_t most_bytes);

void append_text(std::vector<uint64_t>& words, std::string_view text);

}  // namespace hrrs::drain
