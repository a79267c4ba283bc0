// The events table, to and from Arrow's C data interface.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "columns/scan/column_set.hpp"
#include "columns/table.hpp"

// These three layouts are fixed by https://arrow.apache.org/docs/format/CDataInterface.html.
struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  ArrowSchema **children, *dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray **children, *dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema* out);
  int (*get_next)(ArrowArrayStream*, ArrowArray* out);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

namespace hrrs {

// Which columns to export, in which order.
struct ArrowLayout {
  std::vector<ColumnId> columns;
  bool dictionaries;  // for `kind`, `category` and `name`; their values may repeat

  static const ArrowLayout& whole();
};

void export_schema(ArrowSchema& out, const ArrowLayout& layout = ArrowLayout::whole());

// Throws std::length_error if a string column would pass 2 GiB, which its offsets cannot reach.
void export_array(const Table& table, const Origin& origin, ArrowArray& out,
                  const ArrowLayout& layout = ArrowLayout::whole());

struct ImportOptions {
  ColumnSet columns;                         // the rows' kinds are always given
  std::optional<std::string_view> row_mask;  // a RowMask of the rows to read
  std::optional<ArgsOfInterest> args;
  int64_t first_seq = 0;  // for the array's first row, if `seq` is not read
  // The array's outline, if no name is in it twice. `kind` and `category` are then not read.
  const Table* outline = nullptr;
};

// Finds columns by name, and skips other columns and rows of unknown kinds. Throws
// std::invalid_argument if this is not an events table.
Table import_array(const ArrowSchema& schema, const ArrowArray& array,
                   const ImportOptions& options = {});

}  // namespace hrrs
