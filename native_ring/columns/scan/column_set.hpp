// The columns of the events table, for readers that want only some of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace hrrs {

// In the order of the Arrow schema, by which Python numbers them too.
enum class ColumnId : uint8_t {
  ts,
  dur,
  kind,
  category,
  name,
  process,
  seq,
  pid,
  tid,
  rank,
  track,
  id,
  parent,
  parent_process,
  external,
  value,
  args,
};

inline constexpr size_t kColumnCount = size_t(ColumnId::args) + 1;

// A table that was read with some columns is valid all the same: the others are zero, empty or
// null.
struct ColumnSet {
  uint32_t bits = (1u << kColumnCount) - 1;

  bool has(ColumnId column) const { return bits >> size_t(column) & 1; }
};

// `args` costs more than any other column, and most analyses need it of few marks and ended spans:
// those that have one of these keys or categories. The other rows may lack some or all fields.
struct ArgsOfInterest {
  std::vector<std::string> keys, categories;
  bool keep_unparsed = false;  // The other rows keep all fields, perhaps as one with kUnparsedArgs.
};

}  // namespace hrrs
