// A table stores a long name once, so a small one can be huge as Arrow or JSON unless it is cut up.
#pragma once

#include <vector>

#include "columns/table.hpp"

namespace hrrs {

// Where pieces of the table end, such that each has at most `max_bytes` of text, or one row.
std::vector<size_t> piece_ends(const Table& table, size_t max_bytes);

}  // namespace hrrs
