// What every analysis asks of a table's rows.
#pragma once

#include <cstdint>
#include <limits>

#include "columns/categories.hpp"
#include "columns/table.hpp"

namespace hrrs {

__extension__ using Int128 = __int128;
__extension__ using Unsigned128 = unsigned __int128;

inline constexpr int64_t kForever = std::numeric_limits<int64_t>::max();

// A span that never ended lasts for ever.
inline int64_t reach_of(const Table& table, size_t row) {
  return table.unended(row) ? kForever : table.end_of(row);
}

// Stored times may be anything, so differences saturate. Zero unless `start` comes first.
inline int64_t length_of(int64_t start, int64_t end) {
  int64_t length;
  return end <= start ? 0 : __builtin_sub_overflow(end, start, &length) ? kForever : length;
}

}  // namespace hrrs
