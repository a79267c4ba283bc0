// What every analysis asks of a table's rows.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "columns/table.hpp"

namespace hrrs {

__extension__ using Int128 = __int128;

inline constexpr int64_t kForever = std::numeric_limits<int64_t>::max();

// When a row with a duration ends; kForever for one without.
inline int64_t end_of(const Table& table, size_t row) {
  const int64_t dur_plus_one = table.dur_plus_one.at(row);
  int64_t end;
  if (dur_plus_one <= 0 || __builtin_add_overflow(table.ts[row], dur_plus_one - 1, &end)) {
    return kForever;
  }
  return end;
}

// Stored times may be anything, so differences saturate. Zero unless `start` comes first.
inline int64_t length_of(int64_t start, int64_t end) {
  int64_t length;
  return end <= start ? 0 : __builtin_sub_overflow(end, start, &length) ? kForever : length;
}

inline bool is_gpu_work(std::string_view category) {
  return category == "kernel" || category == "memcpy" || category == "memset";
}

}  // namespace hrrs
