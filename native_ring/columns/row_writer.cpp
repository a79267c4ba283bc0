#include "columns/row_writer.hpp"

#include <algorithm>
#include <stdexcept>

namespace hrrs {

uint32_t RowWriter::key(std::string_view bytes) {
  const FieldColumn* likely = likely_column(columns_.size());
  return likely && table().strings.at(likely->key) == bytes ? likely->key : text(bytes);
}

const FieldColumn* RowWriter::likely_column(size_t place) const {
  return place < earlier_columns_.size() ? &table().fields[earlier_columns_[place]] : nullptr;
}

void RowWriter::start_row() {
  earlier_columns_.swap(columns_);
  columns_.clear();
  words_.clear();
}

void RowWriter::field(uint32_t key, FieldType type, int64_t word) {
  if (key >= place_of_key_.size()) place_of_key_.resize(key + 1);
  uint32_t& place = place_of_key_[key];
  if (place >= columns_.size() || table().fields[columns_[place]].key != key) {
    place = uint32_t(columns_.size());
    columns_.emplace_back();
    words_.emplace_back();
  }
  const FieldColumn* likely = likely_column(place);
  const bool as_before = likely && likely->key == key && likely->type == type;
  columns_[place] = as_before ? earlier_columns_[place] : builder_.column(key, type);
  words_[place] = word;
}

void RowWriter::finish_row(const Row& row) {
  if (row.dur && (*row.dur < 0 || *row.dur == INT64_MAX)) {
    throw std::invalid_argument("dur is " + std::to_string(*row.dur) + " ns, which is no duration");
  }
  if (row.value.has_value() != has_value(row.kind)) {
    throw std::invalid_argument("counter and loss rows need a value, and others cannot have one");
  }
  Table& table = builder_.table;
  const size_t index = table.rows();
  finish_shape(row.kind, row.category, row.name);
  table.ts.push_back(row.ts);
  table.tid.push_back(row.tid);
  table.dur_plus_one.set(index, row.dur.value_or(-1) + 1);
  table.id.set(index, row.id);
  table.parent.set(index, row.parent);
  table.parent_process.set(index, row.parent_process);
  table.track.set(index, row.track);
  table.external.set(index, row.external);
  table.value.set(index, std::bit_cast<int64_t>(row.value.value_or(0)));
}

void RowWriter::finish_shape(Kind kind, uint32_t category, uint32_t name) {
  Table& table = builder_.table;
  if (name >= shape_of_name_.size()) shape_of_name_.resize(name + 1);
  uint32_t& shape = shape_of_name_[name];
  const Shape* latest = shape < table.shapes.size() ? &table.shapes[shape] : nullptr;
  if (!latest || latest->name != name || latest->category != category || latest->kind != kind ||
      !std::ranges::equal(latest->fields, columns_, std::equal_to())) {
    shape = builder_.shape(kind, category, name, columns_);
  }
  table.shape.push_back(shape);
  for (size_t i = 0; i < columns_.size(); ++i)
    table.fields[columns_[i]].values.push_back(words_[i]);
}

Table RowWriter::finish() {
  columns_.clear();
  start_row();
  return builder_.finish();
}

}  // namespace hrrs
