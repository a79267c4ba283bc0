// Finds the rows whose value in one column lies in a set, and keeps only those.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "columns/scan/column_set.hpp"
#include "columns/table.hpp"

namespace hrrs {

// Going up from the least value, membership flips at each edge. Text is ordered by its bytes.
template <typename Value>
struct ValueSet {
  std::vector<Value> edges;  // sorted
  bool holds_least, holds_null;

  bool holds(const auto& value) const {
    return holds_least !=
           ((std::upper_bound(edges.begin(), edges.end(), value) - edges.begin()) & 1);
  }
};

// A bit for each row, from the lowest bit of the first byte on.
using RowMask = std::string;

// These throw std::invalid_argument for a column of another type, or one that tables do not hold.
RowMask matching_rows(const Table& table, ColumnId column, const ValueSet<int64_t>& set);
RowMask matching_rows(const Table& table, ColumnId column, const ValueSet<std::string>& set);
bool any_shape_matches(const Table& table, ColumnId column, const ValueSet<std::string>& set);

// The rows below `count` whose bits are set.
std::vector<uint32_t> rows_in(std::string_view mask, size_t count);

// Like `take`, but several times quicker, since it keeps the text and shapes of the other rows too.
Table keep_rows(const Table& table, std::span<const uint32_t> rows);

}  // namespace hrrs
