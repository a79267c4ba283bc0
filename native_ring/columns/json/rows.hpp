// A table's rows as JSON: the `args` column, and whole lines. Records are decoded from those lines,
// so the three cannot disagree.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "columns/buffer.hpp"
#include "columns/table.hpp"

namespace hrrs {

// The JSON of a pool's entries, each rendered when it is first asked for.
class JsonPool {
 public:
  using Render = void (*)(Buffer&, std::string_view);

  JsonPool(const Pool& pool, Render render) : pool_(pool), render_(render), places_(pool.size()) {}

  // Valid until the next call.
  std::string_view at(size_t index) {
    const Place& place = places_[index];
    if (!place.size) [[unlikely]]
      render(index);
    return {text_.data() + place.start, place.size};
  }

 private:
  struct Place {
    size_t start, size;
  };

  void render(size_t index);

  const Pool& pool_;
  Render render_;
  std::vector<Place> places_;
  Buffer text_;
};

// Walks the field columns. Give each row's shape, in order, to either `put` or `measure`.
class JsonArgs {
 public:
  explicit JsonArgs(const Table& table);

  // The whole of Arrow's column: its text, and one more offset than rows.
  static Buffer column(const Table& table, int32_t* offsets);
  // A guess at the size of that text.
  static size_t usual_size(const Table& table);

  // Writes the row's fields as an object, or nothing if it has none.
  void put(Buffer& out, const Shape& shape);
  // Like `put`, for rows with these shape indexes. `*offsets` is the first row's start, and each
  // row's end is stored after it. Throws std::length_error past 2 GiB.
  void put_rows(Buffer& out, std::span<const uint32_t> rows, int32_t* offsets);
  // No less than the bytes that `put` would write. A walk that only measures may leave out rows
  // whose fields are all numbers.
  size_t measure(const Shape& shape);

  std::string_view quoted(uint32_t string) { return strings_.at(string); }

 private:
  struct Cursor {
    const int64_t* next;
    FieldType type;
    Snippet label;  // a comma, the key and a colon
  };

  char* write(Buffer& out, char* end, const Shape& shape);

  const std::vector<Shape>& shapes_;
  JsonPool strings_, packed_;
  Buffer labels_;
  std::vector<Cursor> cursors_;
};

class JsonLines {
 public:
  JsonLines(std::shared_ptr<const Table> table, const Origin& origin);

  // The next rows, a line each, up to the one that reaches `enough` bytes. Empty at the end.
  Buffer read(size_t enough);
  bool done() const { return next_row_ == table_->rows(); }

 private:
  void put_row(Buffer& out, size_t row);

  std::shared_ptr<const Table> table_;
  Origin origin_;
  JsonArgs args_;
  size_t next_row_ = 0;
};

}  // namespace hrrs
