// The buffers of a table's record batch in an Arrow IPC stream.
//
// They hold what `export_array` gives, but the columns that are null or constant, which are most of
// its memory and time, are never written out in full.
#pragma once

#include <vector>

#include "columns/buffer.hpp"
#include "columns/table.hpp"

namespace hrrs {

// A batch of more rows comes from a busy job, and its `args` must be written about as fast as a
// copy.
inline constexpr size_t kFewIpcRows = 4096;

struct IpcBuffer {
  size_t size = 0;  // uncompressed
  // Text and bitmaps are left for the caller to compress, since their repeats need a search.
  bool is_compressed = true;
  Buffer bytes = {};  // if compressed, a zstd frame; nothing for a size of 0
};

struct IpcBody {
  std::vector<size_t> null_counts;  // one for each column of `export_schema`
  std::vector<IpcBuffer> buffers;   // the columns' in turn
};

// Throws std::length_error if a column would pass 2 GiB.
IpcBody ipc_body(const Table& table, const Origin& origin);

}  // namespace hrrs
