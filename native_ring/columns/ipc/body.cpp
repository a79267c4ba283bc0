#include "columns/ipc/body.hpp"

#include <stdexcept>

#include "columns/ipc/zstd_frame.hpp"
#include "columns/json/rows.hpp"

namespace hrrs {
namespace {

size_t checked_size(size_t bytes) {
  if (bytes > INT32_MAX) throw std::length_error("an Arrow column cannot hold over 2 GiB");
  return bytes;
}

// Each column is its validity, then its values, or its offsets and text.
class BodyWriter {
 public:
  explicit BodyWriter(const Table& table) : table_(table), rows_(table.rows()) {
    scratch_.reserve(checked_size((rows_ + 1) * sizeof(int64_t)));
  }

  IpcBody write(const Origin& origin) {
    const Table& table = table_;
    const auto string = [&](uint32_t index) { return table.strings.at(index); };
    required(table.ts);
    durations();
    by_shape([](const Shape& shape) { return kKindNames[size_t(shape.kind)]; });
    by_shape([&](const Shape& shape) { return string(shape.category); });
    by_shape([&](const Shape& shape) { return string(shape.name); });
    constant(origin.process);
    const auto counted = [first = table.first_seq](size_t row) { return int64_t(first + row); };
    required(table.seq.empty() ? computed(counted) : table.seq);
    constant(origin.pid);
    required(table.tid);
    origin.rank ? constant(*origin.rank) : null_numbers();
    nullable_text(table.track);
    nullable_numbers(table.id);
    nullable_numbers(table.parent);
    nullable_numbers(table.parent_process);
    nullable_text(table.external);
    values();
    args();
    return std::move(body_);
  }

 private:
  using Numbers = std::span<const int64_t>;

  template <typename Put>
  void frame(size_t size, Put put) {
    IpcBuffer& buffer = body_.buffers.emplace_back(IpcBuffer{size});
    if (size) put(buffer.bytes);
  }

  void zeros(size_t size) {
    frame(size, [=](Buffer& out) { put_zeros_frame(out, size); });
  }

  void repeated(std::string_view unit) {
    frame(checked_size(unit.size() * rows_),
          [&](Buffer& out) { put_repeated_frame(out, unit, rows_); });
  }

  template <typename T>
  void numbers(std::span<const T> values) {
    frame(values.size_bytes(), [=](Buffer& out) { put_numbers_frame(out, values); });
  }

  void uncompressed(Buffer bytes) {
    body_.buffers.push_back({bytes.size(), !bytes.size(), std::move(bytes)});
  }

  void all_valid() {
    body_.null_counts.push_back(0);
    body_.buffers.emplace_back();
  }

  void all_null() {
    body_.null_counts.push_back(rows_);
    zeros((rows_ + 7) / 8);
  }

  template <typename Present>
  void valid_where(Present present) {
    const size_t rows = rows_;
    size_t valid = 0;
    while (valid < rows && present(valid)) ++valid;
    if (valid == rows) return all_valid();
    Buffer bitmap;
    char* const bits = bitmap.extend((rows + 7) / 8);
    valid = 0;
    for (size_t start = 0; start < rows; start += 8) {
      unsigned byte = 0;
      for (size_t row = start; row < std::min(start + 8, rows); ++row) {
        const bool is_valid = present(row);
        byte |= unsigned(is_valid) << row % 8;
        valid += is_valid;
      }
      bits[start / 8] = char(byte);
    }
    body_.null_counts.push_back(rows - valid);
    uncompressed(std::move(bitmap));
  }

  // Valid until the scratch memory is used again.
  template <typename Value>
  Numbers computed(Value value) {
    const std::span out(reinterpret_cast<int64_t*>(scratch_.data()), rows_);
    for (size_t row = 0; row < out.size(); ++row) out[row] = value(row);
    return out;
  }

  Numbers padded(const Sparse<int64_t>& column) {
    if (column.values.size() == rows_) return column.values;
    return computed([&](size_t row) { return column.at(row); });
  }

  std::span<int32_t> scratch_offsets() {
    return {reinterpret_cast<int32_t*>(scratch_.data()), rows_ + 1};
  }

  // `end_of(row)` is called for each row in turn.
  template <typename End>
  void offsets(End end_of) {
    const std::span out = scratch_offsets();
    out[0] = 0;
    for (size_t row = 0; row + 1 < out.size(); ++row) out[row + 1] = int32_t(end_of(row));
    numbers<int32_t>(out);
  }

  void required(Numbers values) {
    all_valid();
    numbers(values);
  }

  void constant(int64_t value) {
    all_valid();
    repeated({reinterpret_cast<const char*>(&value), sizeof value});
  }

  void null_numbers() {
    all_null();
    zeros(rows_ * sizeof(int64_t));
  }

  void null_text() {
    all_null();
    zeros((rows_ + 1) * sizeof(int32_t));
    zeros(0);
  }

  void nullable_numbers(const Sparse<int64_t>& column) {
    if (column.values.empty()) return null_numbers();
    valid_where([&](size_t row) { return column.at(row); });
    numbers(padded(column));
  }

  void durations() {
    const auto& stored = table_.dur_plus_one;
    if (stored.values.empty()) return null_numbers();
    valid_where([&](size_t row) { return stored.at(row); });
    numbers(computed([&](size_t row) { return stored.at(row) - (stored.at(row) != 0); }));
  }

  void values() {
    if (!table_.has_kind(Kind::counter) && !table_.has_kind(Kind::loss)) return null_numbers();
    valid_where([&](size_t row) { return has_value(table_.shape_of(row).kind); });
    numbers(padded(table_.value));
  }

  template <typename Text>
  void by_shape(Text text_of) {
    all_valid();
    const std::string_view first = rows_ ? text_of(table_.shape_of(0)) : "";
    const auto is_first = [&](const Shape& shape) { return text_of(shape) == first; };
    if (first.size() <= kMaxRepeatedBytes && std::ranges::all_of(table_.shapes, is_first)) {
      offsets([size = first.size()](size_t row) { return (row + 1) * size; });
      return repeated(first);
    }
    if (uses_.empty()) uses_ = table_.rows_by_shape();
    std::vector<Snippet> texts;
    size_t total = 0;
    for (size_t shape = 0; shape < uses_.size(); ++shape)
      total += texts.emplace_back(text_of(table_.shapes[shape])).size() * uses_[shape];
    Buffer text;
    char* const start = text.reserve(checked_size(total) + Snippet::kSlack);
    offsets([start, end = start, each = texts.data(), shape = table_.shape.data()](
                size_t row) mutable { return (end = each[shape[row]].write(end)) - start; });
    text.commit(start + total);
    uncompressed(std::move(text));
  }

  void nullable_text(const Sparse<uint32_t>& column) {
    if (column.values.empty()) return null_text();
    valid_where([&](size_t row) { return column.at(row); });
    size_t total = 0;
    for (const uint32_t string : column.values) total += table_.strings.at(string).size();
    Buffer text;
    text.reserve(checked_size(total));
    offsets([&](size_t row) {
      text.put(table_.strings.at(column.at(row)));
      return text.size();
    });
    uncompressed(std::move(text));
  }

  void args() {
    if (!JsonArgs::usual_size(table_)) return null_text();
    const auto has_fields = [](const Shape& shape) { return !shape.fields.empty(); };
    if (std::ranges::all_of(table_.shapes, has_fields)) {
      all_valid();
    } else {
      valid_where([&](size_t row) { return has_fields(table_.shape_of(row)); });
    }
    const auto is_number = [](const FieldColumn& field) { return field.type <= FieldType::real; };
    if (rows_ > kFewIpcRows && std::ranges::all_of(table_.fields, is_number)) return stored_args();
    Buffer text = JsonArgs::column(table_, scratch_offsets().data());
    numbers<int32_t>(scratch_offsets());
    uncompressed(std::move(text));
  }

  // In a large batch there is time to look only for long repeats, and the JSON of numbers has none.
  // So it goes into a frame uncompressed while it is still in cache, which saves the compressor's
  // two copies.
  void stored_args() {
    constexpr size_t kRowsAtOnce = 512;
    const std::span offsets = scratch_offsets();
    offsets[0] = 0;
    JsonArgs json(table_);
    Buffer part, stored;
    stored.reserve(JsonArgs::usual_size(table_));
    size_t row = 0;
    put_stored_frame(stored, [&] {
      for (part.truncate(0); row < rows_ && !part.size(); row += kRowsAtOnce) {
        const size_t count = std::min(kRowsAtOnce, rows_ - row);
        json.put_rows(part, {&table_.shape[row], count}, &offsets[row]);
      }
      return part.view();
    });
    numbers<int32_t>(offsets);
    body_.buffers.push_back({size_t(offsets.back()), true, std::move(stored)});
  }

  const Table& table_;
  const size_t rows_;
  std::vector<uint32_t> uses_;  // of each shape, once they are needed
  Buffer scratch_;
  IpcBody body_;
};

}  // namespace

IpcBody ipc_body(const Table& table, const Origin& origin) {
  return BodyWriter(table).write(origin);
}

}  // namespace hrrs
