// Builds a table a row at a time, for rows that do not come from a ring.
#pragma once

#include <bit>
#include <optional>
#include <string_view>
#include <vector>

#include "columns/table.hpp"

namespace hrrs {

struct Row {
  Kind kind;
  uint32_t category, name, track, external;  // from RowWriter::text
  int64_t ts, tid, id, parent, parent_process;
  std::optional<int64_t> dur;
  std::optional<double> value;
};

class RowWriter {
 public:
  uint32_t text(std::string_view bytes) { return builder_.text(bytes); }

  // The same for the key of the row's next field, which is quick if the row before had it there.
  uint32_t key(std::string_view bytes);

  // Forgets the fields given so far. Call it first for each row.
  void start_row();
  // A key that comes again replaces the earlier value.
  void integer_field(uint32_t key, int64_t value) { field(key, FieldType::integer, value); }
  void real_field(uint32_t key, double value) {
    field(key, FieldType::real, std::bit_cast<int64_t>(value));
  }
  void text_field(uint32_t key, std::string_view value) {
    field(key, FieldType::text, text(value));
  }
  void packed_field(uint32_t key, std::string_view value) {
    field(key, FieldType::packed, builder_.packed(value));
  }
  // Throws std::invalid_argument, adding nothing, for a row that the events table cannot hold.
  void finish_row(const Row& row);
  // Adds only the row's shape and fields. The caller fills the finished table's other columns.
  void finish_shape(Kind kind, uint32_t category, uint32_t name);

  // The same for many rows without fields: `plain_shape` once, and then `repeat_shape` for each.
  uint32_t plain_shape(Kind kind, uint32_t category, uint32_t name) {
    return builder_.shape(kind, category, name, {});
  }
  void repeat_shape(uint32_t shape) { builder_.table.shape.push_back(shape); }

  const Table& table() const { return builder_.table; }
  Table finish();

 private:
  const FieldColumn* likely_column(size_t place) const;
  void field(uint32_t key, FieldType type, int64_t word);

  TableBuilder builder_;
  std::vector<uint32_t> columns_;
  std::vector<int64_t> words_;
  std::vector<uint32_t> earlier_columns_;  // of the row before
  std::vector<uint32_t> shape_of_name_;    // the latest; stale unless that shape is the same
  std::vector<uint32_t> place_of_key_;     // in columns_; stale unless that column has the key
};

}  // namespace hrrs
