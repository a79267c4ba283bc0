// Every table has a `ts` and a `tid` for each row, so a scan that reads neither gets zeros. Writing
// those anew for each batch would take a tenth of a query, so they are passed on from table to
// table.
#pragma once

#include <memory>

#include "columns/scan/column_set.hpp"
#include "columns/table.hpp"

namespace hrrs {

std::vector<int64_t> zero_column(size_t rows);

// Shares a table of which only `columns` were read. Its zeros are kept for reuse when it is freed.
std::shared_ptr<Table> share_scanned(Table table, ColumnSet columns);

}  // namespace hrrs
