// One process's rows as typed columns: what a Batch holds and an archive frame encodes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace hrrs {

enum class Kind : uint8_t { span, mark, counter, link, retire, loss };

inline constexpr std::array<std::string_view, 6> kKindNames = {"span", "mark",   "counter",
                                                               "link", "retire", "loss"};

std::optional<Kind> kind_named(std::string_view name);
inline bool has_value(Kind kind) { return kind == Kind::counter || kind == Kind::loss; }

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

// A packed field with this key holds all of a row's fields as JSON text. It is made only for a scan
// that asks for it, and is never stored.
inline constexpr uint32_t kUnparsedArgs = 0;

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

  // False only if no row is of this kind.
  bool has_kind(Kind kind) const;
  std::vector<uint32_t> rows_by_shape() const;
  const Shape& shape_of(size_t row) const { return shapes[shape[row]]; }
  int64_t seq_of(size_t row) const { return seq.empty() ? first_seq + int64_t(row) : seq[row]; }
  int64_t next_seq() const { return rows() ? seq_of(rows() - 1) + 1 : first_seq; }
  // Gives the rows these seq values, dropping the column if they count up.
  void set_seq(std::vector<int64_t> values);
  // ts + dur, or ts for a row without one. It stops at INT64_MAX.
  int64_t end_of(size_t row) const {
    const int64_t stored = dur_plus_one.at(row);
    int64_t end;
    return __builtin_add_overflow(ts[row], stored ? stored - 1 : 0, &end) ? INT64_MAX : end;
  }
  bool unended(size_t row) const {
    return !dur_plus_one.at(row) && shape_of(row).kind == Kind::span;
  }
};

// The columns that are the same in all of a process's rows, and so are kept outside its tables.
struct Origin {
  int64_t process, pid;
  std::optional<int64_t> rank;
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
