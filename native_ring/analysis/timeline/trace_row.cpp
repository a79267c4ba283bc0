#include "analysis/timeline/trace_row.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "analysis/rows.hpp"
#include "analysis/timeline/json.hpp"

namespace hrrs {
namespace {

constexpr size_t kShortestStride = 32, kMostCounterNames = 1 << 18;

}  // namespace

TraceRows::TraceRows(const Table& table)
    : table_(table),
      stride_(std::bit_ceil(std::max(kShortestStride, table.fields.size()))),
      checkpoints_(table.fields.size()),
      cursors_(table.fields.size()) {}

void TraceRows::add_field(const Table& table, const FieldColumn& column, int64_t word) {
  TraceField& field =
      fields_.emplace_back(TraceField{table.strings.at(column.key), column.type, word, {}});
  if (field.type == FieldType::text) field.bytes = table.strings.at(word);
  if (field.type == FieldType::packed) field.bytes = table.packed.at(word);
}

void TraceRows::add_unparsed(std::string_view json) {
  if (!parsed_) parsed_ = std::make_unique<Parsed>();
  RowWriter& rows = parsed_->rows;
  rows.start_row();
  try {
    parsed_->parser.parse(json, rows);
  } catch (const std::invalid_argument&) {  // The row is already drawn, so its text is shown.
    rows.start_row();
    rows.text_field(rows.key("args"), json);
  }
  rows.finish_shape(Kind::mark, 0, 0);
  const Table& table = rows.table();
  for (const uint32_t number : table.shape_of(table.rows() - 1).fields) {
    add_field(table, table.fields[number], table.fields[number].values.back());
  }
}

TraceRow TraceRows::at(size_t row) {
  if (const size_t width = cursors_.size()) {
    const size_t nearest = std::min(row / stride_, checkpoints_.size() / width - 1);
    if (row < next_row_ || nearest * stride_ > next_row_) {
      std::copy_n(&checkpoints_[nearest * width], width, cursors_.begin());
      next_row_ = nearest * stride_;
    }
    while (next_row_ < row) {
      const size_t stop = std::min(row, (next_row_ | (stride_ - 1)) + 1);
      uint32_t* const cursors = cursors_.data();
      for (size_t passed = next_row_; passed < stop; ++passed) {
        for (const uint32_t field : table_.shape_of(passed).fields) ++cursors[field];
      }
      next_row_ = stop;
      if (next_row_ * width == checkpoints_.size() * stride_) {
        checkpoints_.insert(checkpoints_.end(), cursors_.begin(), cursors_.end());
      }
    }
  }

  const Shape& shape = table_.shape_of(row);
  fields_.clear();
  for (const uint32_t number : shape.fields) {
    const FieldColumn& column = table_.fields[number];
    if (has_unparsed_args(table_, shape)) {
      add_unparsed(table_.packed.at(column.values[cursors_[number]]));
    } else {
      add_field(table_, column, column.values[cursors_[number]]);
    }
  }
  if (const uint32_t external = table_.external.at(row)) {
    const bool taken = std::ranges::count(fields_, "external", &TraceField::key);
    fields_.push_back({taken ? "hrrstream.external" : "external", FieldType::text, 0,
                       table_.strings.at(external)});
  }
  if (shape.kind == Kind::loss)
    fields_.push_back({"lost", FieldType::real, table_.value.at(row), {}});
  return {shape.kind,
          table_.ts[row],
          shape.kind == Kind::span ? reach_of(table_, row) : table_.ts[row],
          table_.parent.at(row),
          table_.parent_process.at(row),
          shown_category(table_, shape),
          table_.strings.at(shape.name),
          table_.strings.at(table_.track.at(row)),
          std::bit_cast<double>(table_.value.at(row)),
          fields_};
}

std::string CounterNames::of(const TraceRow& row) {
  std::string name(row.name);
  if (!row.track.empty()) name.append(" (").append(row.track).append(")");
  if (categories_.size() >= kMostCounterNames) categories_.clear();
  if (categories_.try_emplace(name, row.category).first->second != row.category) {
    name.append(" [").append(row.category).append("]");
  }
  return name;
}

void append_value(std::string& out, const TraceField& field) {
  switch (field.type) {
    case FieldType::integer:
      append_json_integer(out, field.word);
      break;
    case FieldType::real:
      append_json_real(out, std::bit_cast<double>(field.word));
      break;
    case FieldType::text:
      append_json_string(out, field.bytes);
      break;
    case FieldType::packed:
      append_json_packed(out, field.bytes);
      break;
  }
}

void append_args(std::string& out, const TraceRow& row) {
  out += '{';
  for (const TraceField& field : row.fields) {
    if (&field != row.fields.data()) out += ',';
    append_json_string(out, field.key);
    out += ':';
    append_value(out, field);
  }
  out += '}';
}

}  // namespace hrrs
