// A table's row as timelines show it, and its fields as JSON.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "columns/json/parse.hpp"
#include "columns/row_writer.hpp"
#include "columns/table.hpp"

namespace hrrs {

struct TraceField {
  std::string_view key;
  FieldType type;
  int64_t word;            // an integer, or a double's bits
  std::string_view bytes;  // text or MessagePack
};

struct TraceRow {
  Kind kind;
  int64_t ts, end;  // kForever for a span that never ended
  int64_t parent, parent_process;
  std::string_view category, name, track;
  double value;
  std::span<const TraceField> fields;  // with the external id and a loss's count among them
};

inline bool is_drawn(Kind kind) {
  return kind == Kind::span || kind == Kind::mark || kind == Kind::loss;
}

inline std::string_view shown_category(const Table& table, const Shape& shape) {
  return shape.kind == Kind::loss ? "loss" : table.strings.at(shape.category);
}

inline bool has_unparsed_args(const Table& table, const Shape& shape) {
  return shape.fields.size() == 1 && table.fields[shape.fields[0]].key == kUnparsedArgs &&
         table.fields[shape.fields[0]].type == FieldType::packed;
}

// Gives random access to a table's rows, whose field values are stored one after another.
class TraceRows {
 public:
  explicit TraceRows(const Table& table);

  TraceRow at(size_t row);  // valid until the next call

 private:
  struct Parsed {
    ArgsParser parser;
    RowWriter rows;
  };

  void add_field(const Table& table, const FieldColumn& column, int64_t word);
  void add_unparsed(std::string_view json);

  const Table& table_;
  // Before every `stride_`th row, how many values of each field have been used.
  size_t stride_;
  std::vector<uint32_t> checkpoints_, cursors_;
  size_t next_row_ = 0;  // where `cursors_` stand
  std::vector<TraceField> fields_;
  std::unique_ptr<Parsed> parsed_;  // the rows with kUnparsedArgs that have been asked for
};

void append_args(std::string& out, const TraceRow& row);  // the fields as a JSON object
void append_value(std::string& out, const TraceField& field);

// Gives each counter a name with its track, and with its category if another has the same name,
// since viewers tell counters apart by name alone.
class CounterNames {
 public:
  std::string of(const TraceRow& row);

 private:
  std::unordered_map<std::string, std::string> categories_;  // the first with each name
};

}  // namespace hrrs
