// A table's rows as CSV, in the events table's columns.
#pragma once

#include "columns/buffer.hpp"
#include "columns/table.hpp"

namespace hrrs {

// Text that a spreadsheet would take for a formula gets an apostrophe in front. A null is an
// empty cell, and empty text a pair of quotes.
Buffer csv_rows(const Table& table, const Origin& origin);

}  // namespace hrrs
