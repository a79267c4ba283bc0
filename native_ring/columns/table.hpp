// One process's rows as typed columns: what a Batch holds and an archive frame encodes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace hrrs {

enum class Kind : uint8_t { span, mark, counter, link, retire, loss };

// How a field column's words are read: as an int64, a double's bits, an index into
// Table::strings, or an index into Table::packed.
enum class FieldType : uint8_t { integer, real, text, packed };

// Byte strings by index. Index 0 is null; the empty string has an index of its own.
struct Pool {
  std::string bytes;
  std::vector<uint32_t> ends{0};

  size_t size() const { return ends.size(); }
  std::string_view at(size_t index) const {
    const uint32_t start = index ? ends[index - 1] : 0;
    return {bytes.data() + start, ends[index] - start};
  }
};

// A column in which zero means null. It may be shorter than its table, the rest being zeros, so
// a column that a program never uses costs nothing.
template <typename T>
struct Sparse {
  std::vector<T> values;

  T at(size_t row) const { return row < values.size() ? values[row] : T{}; }
  // Rows are set in rising order.
  void set(size_t row, T value) {
    if (!value) return;
    if (values.size() != row) values.resize(row);
    values.push_back(value);
  }
};

// The values of one key and type, in row order, from the rows whose shape lists this column.
struct FieldColumn {
  uint32_t key;  // in Table::strings
  FieldType type;
  std::vector<int64_t> values;
};

// What many rows share. No key appears twice among its fields.
struct Shape {
  Kind kind;
  uint32_t category, name;       // in Table::strings
  std::vector<uint32_t> fields;  // in Table::fields
};

struct Table {
  Pool strings;  // valid UTF-8
  Pool packed;   // MessagePack from the traced program, so possibly malformed
  std::vector<Shape> shapes;
  std::vector<FieldColumn> fields;

  std::vector<uint32_t> shape;
  std::vector<int64_t> ts;
  std::vector<int64_t> tid;
  Sparse<int64_t> dur_plus_one;
  Sparse<int64_t> id, parent, parent_process;
  Sparse<uint32_t> track, external;  // in strings
  Sparse<int64_t> value;             // a double's bits; not null exactly for counters and losses

  int64_t first_seq = 0;
  std::vector<int64_t> seq;  // empty when the rows count up from first_seq

  size_t rows() const { return shape.size(); }
  size_t bytes() const;  // memory held
};

// Interns what a table's rows refer to. The caller appends the rows to `table` itself.
class TableBuilder {
 public:
  Table table;

  uint32_t text(std::string_view bytes);  // invalid UTF-8 becomes U+FFFD
  uint32_t packed(std::string_view bytes);
  uint32_t column(uint32_t key, FieldType type);
  uint32_t shape(Kind kind, uint32_t category, uint32_t name, std::span<const uint32_t> fields);

  // Hands over the table and starts an empty one.
  Table finish();

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view key) const { return std::hash<std::string_view>{}(key); }
  };
  using Index = std::unordered_map<std::string, uint32_t, Hash, std::equal_to<>>;

  Index texts_, packed_, shapes_;
  std::unordered_map<uint64_t, uint32_t> columns_;
  std::string shape_key_;  // kept so that a look-up allocates nothing
};

}  // namespace hrrs
