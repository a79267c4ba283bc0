#include "columns/json/rows.hpp"

#include <bit>
#include <stdexcept>

#include "columns/json/text.hpp"
#include "columns/msgpack.hpp"

namespace hrrs {

void JsonPool::render(size_t index) {
  const size_t start = text_.size();
  if (index) {
    render_(text_, pool_.at(index));
  } else {
    text_.put("null");
  }
  places_[index] = {start, text_.size() - start};
}

JsonArgs::JsonArgs(const Table& table)
    : shapes_(table.shapes),
      strings_(table.strings, put_json),
      packed_(table.packed, msgpack::to_json) {
  // A key may serve many fields, so each label is written once.
  std::unordered_map<uint32_t, std::pair<size_t, size_t>> places;
  for (const FieldColumn& field : table.fields) {
    const auto [place, added] = places.try_emplace(field.key, labels_.size(), 0);
    if (!added) continue;
    labels_.put(',');
    put_json(labels_, table.strings.at(field.key));
    labels_.put(':');
    place->second.second = labels_.size() - place->second.first;
  }
  cursors_.reserve(table.fields.size());
  for (const FieldColumn& field : table.fields) {
    const auto [start, size] = places[field.key];
    cursors_.push_back(
        {field.values.data(), field.type, Snippet(labels_.view().substr(start, size))});
  }
}

// `end` is how far `out` has been written, and the new end is returned. As a local it stays in a
// register, whereas a member would be reloaded after each write of a char, which may alias it.
[[gnu::always_inline]] inline char* JsonArgs::write(Buffer& out, char* end, const Shape& shape) {
  Cursor* const cursors = cursors_.data();
  char separator = '{';
  for (const uint32_t field : shape.fields) {
    Cursor& cursor = cursors[field];
    const int64_t word = *cursor.next++;
    const FieldType type = cursor.type;
    char* const label =
        out.reserve_after(end, cursor.label.size() + Snippet::kSlack + kMaxNumberText);
    end = cursor.label.write(label);
    *label = std::exchange(separator, ',');
    if (type == FieldType::integer) [[likely]] {
      end = write_integer(end, word);
      continue;
    }
    out.commit(end);
    if (type == FieldType::real) {
      put_json(out, std::bit_cast<double>(word));
    } else {
      out.put((type == FieldType::text ? strings_ : packed_).at(word));
    }
    end = out.reserve(1);
  }
  if (separator == ',') *end++ = '}';
  return end;
}

void JsonArgs::put(Buffer& out, const Shape& shape) {
  out.commit(write(out, out.reserve(0), shape));
}

void JsonArgs::put_rows(Buffer& out, std::span<const uint32_t> rows, int32_t* offsets) {
  const Shape* const shapes = shapes_.data();
  char* end = out.reserve(0);
  const size_t elsewhere = size_t(*offsets) - out.size();
  for (const uint32_t shape : rows) {
    end = write(out, end, shapes[shape]);
    const size_t size = elsewhere + size_t(end - out.data());
    if (size > INT32_MAX) throw std::length_error("an Arrow column cannot hold over 2 GiB of text");
    *++offsets = int32_t(size);
  }
  out.commit(end);
}

Buffer JsonArgs::column(const Table& table, int32_t* offsets) {
  Buffer out;
  out.reserve(usual_size(table));
  *offsets = 0;
  JsonArgs(table).put_rows(out, table.shape, offsets);
  return out;
}

size_t JsonArgs::usual_size(const Table& table) {
  constexpr size_t kUsualField = 16;
  size_t fields = 0;
  for (const FieldColumn& field : table.fields) fields += field.values.size();
  return fields * kUsualField;
}

size_t JsonArgs::measure(const Shape& shape) {
  size_t bytes = 1;
  for (const uint32_t field : shape.fields) {
    Cursor& cursor = cursors_[field];
    const int64_t word = *cursor.next++;
    bytes += cursor.label.size();
    bytes += cursor.type == FieldType::text     ? strings_.at(word).size()
             : cursor.type == FieldType::packed ? packed_.at(word).size()
                                                : kMaxNumberText;
  }
  return bytes;
}

JsonLines::JsonLines(std::shared_ptr<const Table> table, const Origin& origin)
    : table_(std::move(table)), origin_(origin), args_(*table_) {}

Buffer JsonLines::read(size_t enough) {
  constexpr size_t kUsualLine = 300;
  Buffer out;
  out.reserve(std::min(enough, (table_->rows() - next_row_) * kUsualLine) + kUsualLine);
  while (next_row_ < table_->rows() && out.size() < enough) put_row(out, next_row_++);
  return out;
}

[[gnu::flatten]] void JsonLines::put_row(Buffer& out, size_t row) {
  const Table& table = *table_;
  const Shape& shape = table.shape_of(row);
  const auto number = [&out](std::string_view key, auto value, bool present = true) {
    out.put(key);
    present ? put_json(out, value) : out.put("null");
  };
  const auto unless_zero = [&](std::string_view key, int64_t value) { number(key, value, value); };
  const auto text = [&](std::string_view key, uint32_t string, std::string_view if_null) {
    out.put(key);
    out.put(string ? args_.quoted(string) : if_null);
  };
  number(R"({"ts":)", table.ts[row]);
  number(R"(,"dur":)", table.dur_plus_one.at(row) - 1, table.dur_plus_one.at(row));
  out.put(R"(,"kind":")");
  out.put(kKindNames[size_t(shape.kind)]);
  text(R"(","category":)", shape.category, R"("")");
  text(R"(,"name":)", shape.name, R"("")");
  number(R"(,"process":)", origin_.process);
  number(R"(,"seq":)", table.seq_of(row));
  number(R"(,"pid":)", origin_.pid);
  number(R"(,"tid":)", table.tid[row]);
  number(R"(,"rank":)", origin_.rank.value_or(0), origin_.rank.has_value());
  text(R"(,"track":)", table.track.at(row), "null");
  unless_zero(R"(,"id":)", table.id.at(row));
  unless_zero(R"(,"parent":)", table.parent.at(row));
  unless_zero(R"(,"parent_process":)", table.parent_process.at(row));
  text(R"(,"external":)", table.external.at(row), "null");
  number(R"(,"value":)", std::bit_cast<double>(table.value.at(row)), has_value(shape.kind));
  out.put(R"(,"args":)");
  shape.fields.empty() ? out.put("null") : args_.put(out, shape);
  out.put("}\n");
}

}  // namespace hrrs
