// The events table, to and from Arrow's C data interface.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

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

void export_schema(ArrowSchema& out);

// Shares what memory it can with `table`. Throws std::length_error if a string column would pass
// 2 GiB, which its 32-bit offsets cannot reach.
void export_array(std::shared_ptr<const Table> table, const Origin& origin, ArrowArray& out);

// Where pieces of the table end, such that each has at most `max_bytes` of text, or one row.
std::vector<size_t> piece_ends(const Table& table, size_t max_bytes);

// Finds columns by name, and skips other columns and rows of unknown kinds. Throws
// std::invalid_argument if this is not an events table.
Table import_array(const ArrowSchema& schema, const ArrowArray& array);

}  // namespace hrrs
