// A frame's content, before compression. See docs/frame-format.md.
#pragma once

#include <string_view>

#include "columns/frame/column_codec.hpp"
#include "columns/scan/column_set.hpp"
#include "columns/table.hpp"

namespace hrrs {

// The most memory that a frame's tables may take once decoded.
inline constexpr size_t kMaxDecodedBytes = size_t{1} << 30;

enum class FrameSection { description = 1, rows, open_spans };

enum class TableSection {
  strings = 1,
  packed,
  fields,
  shapes,
  shape,
  ts,
  tid,
  dur,
  id,
  parent,
  parent_process,
  track,
  external,
  value,
  seq,
};

// What reading charges to its budget for each of these, beside 8 bytes for each value of a column
// and the bytes of the pools.
inline constexpr size_t kShapeCost = 96, kFieldCost = 128;

// `description` is stored as it is. Throws std::length_error if `read_frame` would refuse the size.
void write_frame(ContentWriter& out, std::string_view description, const Table& rows,
                 const Table& open_spans);

struct Frame {
  std::string_view description;  // in `main`
  Table rows, open_spans;
};

// Throws Damaged, or gives tables in which every index, count and string is valid.
// Of the rows it reads `columns`. With none at all it reads only their shapes, and gives no rows.
Frame read_frame(std::string_view main, std::string_view noise, size_t budget = kMaxDecodedBytes,
                 ColumnSet columns = {}, const ArgsOfInterest* args = nullptr);

// The description in the first bytes of a main stream. Throws Damaged if it does not come first.
std::string_view leading_description(std::string_view start_of_main);

}  // namespace hrrs
