// An outline is a table without rows, whose shapes give every kind, category and name in some other
// tables. One without shapes tells nothing, and stands for rows whose names were not worth listing.
#pragma once

#include "columns/table.hpp"

namespace hrrs {

class OutlineBuilder {
 public:
  // The outline tells nothing if its texts and shapes would exceed either limit.
  explicit OutlineBuilder(size_t most_bytes, size_t most_shapes = SIZE_MAX)
      : most_bytes_(most_bytes), most_shapes_(most_shapes) {}

  void add(const Table& table);
  // Hands over the outline, which has the last table's next seq, and starts an empty one.
  Table finish();

 private:
  size_t most_bytes_, most_shapes_;
  TableBuilder builder_;
  bool overflowed_ = false;
  int64_t next_seq_ = 0;
};

// The outline of one table. It tells nothing if the table has few rows, or few for each shape.
Table outline(const Table& table);

}  // namespace hrrs
