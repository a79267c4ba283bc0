#include <algorithm>
#include <array>
#include <deque>
#include <stdexcept>

#include "columns/arrow.hpp"
#include "columns/json_rows.hpp"

namespace hrrs {
namespace {

constexpr int64_t kNullable = 2;

struct ColumnType {
  const char *name, *format;
  int64_t flags;
};

constexpr auto kColumns = std::to_array<ColumnType>({
    {"ts", "l", 0},
    {"dur", "l", kNullable},
    {"kind", "u", 0},
    {"category", "u", 0},
    {"name", "u", 0},
    {"process", "l", 0},
    {"seq", "l", 0},
    {"pid", "l", 0},
    {"tid", "l", 0},
    {"rank", "l", kNullable},
    {"track", "u", kNullable},
    {"id", "l", kNullable},
    {"parent", "l", kNullable},
    {"parent_process", "l", kNullable},
    {"external", "u", kNullable},
    {"value", "g", kNullable},
    {"args", "u", kNullable},
});

// What the top of a schema or an array owns. A consumer may move children out of it.
template <typename Node>
struct Children {
  std::array<Node, kColumns.size()> nodes{};
  std::array<Node*, kColumns.size()> pointers;
  const void* no_validity = nullptr;

  Children() {
    for (size_t i = 0; i < nodes.size(); ++i) pointers[i] = &nodes[i];
  }
  ~Children() {
    for (Node& node : nodes) {
      if (node.release) node.release(&node);
    }
  }
};

template <typename Owned, typename Node>
void release(Node* node) {
  delete static_cast<Owned*>(node->private_data);
  node->release = nullptr;
}

// The memory behind all of an array's columns, freed with the last of them.
struct Storage {
  std::shared_ptr<const Table> table;
  std::deque<Buffer> buffers;
  std::unique_ptr<void, decltype(&std::free)> zeros{nullptr, std::free};
};

struct Column {
  int64_t null_count = 0;
  std::array<const void*, 3> buffers{};  // validity, values or offsets, text
  std::shared_ptr<Storage> storage = {};
};

void check_text_size(size_t bytes) {
  if (bytes > INT32_MAX) throw std::length_error("an Arrow column cannot hold over 2 GiB of text");
}

class ColumnMaker {
 public:
  explicit ColumnMaker(Storage& storage)
      : storage_(storage), table_(*storage.table), rows_(table_.rows()) {
    storage.zeros.reset(std::calloc(rows_ + 1, sizeof(int64_t)));
    if (!storage.zeros) throw std::bad_alloc();
  }

  // In the order of kColumns.
  std::array<Column, kColumns.size()> all(const Origin& origin) {
    const auto& strings = table_.strings;
    return {
        shared(table_.ts),
        durations(),
        by_shape([](const Shape& shape) { return kKindNames[size_t(shape.kind)]; }),
        by_shape([&](const Shape& shape) { return strings.at(shape.category); }),
        by_shape([&](const Shape& shape) { return strings.at(shape.name); }),
        constant(origin.process),
        table_.seq.empty()
            ? numbers([first = table_.first_seq](size_t row) { return first + int64_t(row); })
            : shared(table_.seq),
        constant(origin.pid),
        shared(table_.tid),
        origin.rank ? constant(*origin.rank) : nulls(),
        nullable_text(table_.track),
        nullable_numbers(table_.id),
        nullable_numbers(table_.parent),
        nullable_numbers(table_.parent_process),
        nullable_text(table_.external),
        values(),
        args(),
    };
  }

 private:
  template <typename T>
  T* allocate(size_t count) {
    return reinterpret_cast<T*>(storage_.buffers.emplace_back().reserve(count * sizeof(T)));
  }

  Column nulls() {
    const void* zeros = storage_.zeros.get();
    return {int64_t(rows_), {zeros, zeros, zeros}};
  }

  Column shared(const std::vector<int64_t>& values) {
    return {0, {nullptr, rows_ ? values.data() : storage_.zeros.get()}};
  }

  template <typename Value>
  Column numbers(Value value) {
    const size_t rows = rows_;
    int64_t* out = allocate<int64_t>(rows);
    for (size_t row = 0; row < rows; ++row) out[row] = value(row);
    return {0, {nullptr, out}};
  }

  Column constant(int64_t value) {
    return numbers([value](size_t) { return value; });
  }

  template <typename Present>
  Column valid_where(Present present, Column column) {
    uint8_t* bits = allocate<uint8_t>((rows_ + 7) / 8);
    for (size_t start = 0; start < rows_; start += 8) {
      unsigned byte = 0;
      for (size_t bit = 0; bit < 8 && start + bit < rows_; ++bit) {
        const bool valid = present(start + bit);
        byte |= unsigned(valid) << bit;
        column.null_count += !valid;
      }
      bits[start / 8] = uint8_t(byte);
    }
    if (column.null_count) column.buffers[0] = bits;
    return column;
  }

  Column padded(const Sparse<int64_t>& column) {
    if (column.values.size() == rows_) return shared(column.values);
    return numbers([&](size_t row) { return column.at(row); });
  }

  Column nullable_numbers(const Sparse<int64_t>& column) {
    if (column.values.empty()) return nulls();
    return valid_where([&](size_t row) { return column.at(row); }, padded(column));
  }

  Column durations() {
    const auto& stored = table_.dur_plus_one;
    if (stored.values.empty()) return nulls();
    return valid_where([&](size_t row) { return stored.at(row); },
                       numbers([&](size_t row) { return stored.at(row) - (stored.at(row) != 0); }));
  }

  Column values() {
    if (!table_.has_kind(Kind::counter) && !table_.has_kind(Kind::loss)) return nulls();
    return valid_where([&](size_t row) { return has_value(table_.shape_of(row).kind); },
                       padded(table_.value));
  }

  template <typename Text>
  Column text(Text text_of) {
    const size_t rows = rows_;
    int32_t* offsets = allocate<int32_t>(rows + 1);
    size_t total = offsets[0] = 0;
    for (size_t row = 0; row < rows; ++row)
      offsets[row + 1] = int32_t(total += text_of(row).size());
    check_text_size(total);
    char* bytes = allocate<char>(total);
    for (size_t row = 0; row < rows; ++row) copy_text(bytes + offsets[row], text_of(row));
    return {0, {nullptr, offsets, bytes}};
  }

  template <typename Text>
  Column by_shape(Text text_of) {
    std::vector<std::string_view> texts;
    texts.reserve(table_.shapes.size());
    for (const Shape& shape : table_.shapes) texts.push_back(text_of(shape));
    return text([texts = texts.data(), shape = table_.shape.data()](size_t row) {
      return texts[shape[row]];
    });
  }

  Column nullable_text(const Sparse<uint32_t>& column) {
    if (column.values.empty()) return nulls();
    return valid_where([&](size_t row) { return column.at(row); },
                       text([&](size_t row) { return table_.strings.at(column.at(row)); }));
  }

  Column args() {
    constexpr size_t kUsualField = 20;
    size_t fields = 0;
    for (const FieldColumn& field : table_.fields) fields += field.values.size();
    if (!fields) return nulls();
    int32_t* offsets = allocate<int32_t>(rows_ + 1);
    Buffer& json = storage_.buffers.emplace_back();
    json.reserve(fields * kUsualField);
    JsonArgs args(table_);
    offsets[0] = 0;
    for (size_t row = 0; row < rows_; ++row) {
      args.put(json, table_.shape_of(row));
      check_text_size(json.size());
      offsets[row + 1] = int32_t(json.size());
    }
    return valid_where([=](size_t row) { return offsets[row + 1] != offsets[row]; },
                       {0, {nullptr, offsets, json.data()}});
  }

  Storage& storage_;
  const Table& table_;
  const size_t rows_;
};

}  // namespace

void export_schema(ArrowSchema& out) {
  auto* children = new Children<ArrowSchema>;
  for (size_t i = 0; i < kColumns.size(); ++i) {
    ArrowSchema& child = children->nodes[i];
    child.format = kColumns[i].format;
    child.name = kColumns[i].name;
    child.flags = kColumns[i].flags;
    child.release = [](ArrowSchema* schema) { schema->release = nullptr; };
  }
  out = {};
  out.format = "+s";
  out.name = "";
  out.n_children = kColumns.size();
  out.children = children->pointers.data();
  out.release = release<Children<ArrowSchema>>;
  out.private_data = children;
}

void export_array(std::shared_ptr<const Table> table, const Origin& origin, ArrowArray& out) {
  const auto storage = std::make_shared<Storage>();
  storage->table = std::move(table);
  const auto columns = ColumnMaker(*storage).all(origin);
  const auto rows = int64_t(storage->table->rows());
  auto children = std::make_unique<Children<ArrowArray>>();
  for (size_t i = 0; i < kColumns.size(); ++i) {
    auto* column = new Column{columns[i].null_count, columns[i].buffers, storage};
    ArrowArray& child = children->nodes[i];
    child.length = rows;
    child.null_count = column->null_count;
    child.n_buffers = *kColumns[i].format == 'u' ? 3 : 2;
    child.buffers = column->buffers.data();
    child.release = release<Column>;
    child.private_data = column;
  }
  out = {};
  out.length = rows;
  out.n_buffers = 1;
  out.buffers = &children->no_validity;
  out.n_children = kColumns.size();
  out.children = children->pointers.data();
  out.release = release<Children<ArrowArray>>;
  out.private_data = children.release();
}

std::vector<size_t> piece_ends(const Table& table, size_t max_bytes) {
  std::vector<size_t> ends;
  JsonArgs args(table);
  std::vector<size_t> known_bytes(table.shapes.size());  // for shapes whose fields are all numbers
  const auto is_number = [&](uint32_t field) {
    return table.fields[field].type <= FieldType::real;
  };
  const auto size_of = [&](uint32_t string) {
    return string ? table.strings.at(string).size() : 0;
  };
  size_t piece_bytes = 0;
  for (size_t row = 0; row < table.rows(); ++row) {
    size_t bytes = known_bytes[table.shape[row]];
    if (!bytes) {
      const Shape& shape = table.shape_of(row);
      bytes = kKindNames[size_t(shape.kind)].size() + size_of(shape.category) +
              size_of(shape.name) + args.measure(shape);
      if (std::ranges::all_of(shape.fields, is_number)) known_bytes[table.shape[row]] = bytes;
    }
    bytes += size_of(table.track.at(row)) + size_of(table.external.at(row));
    if (piece_bytes && piece_bytes + bytes > max_bytes) {
      ends.push_back(row);
      piece_bytes = 0;
    }
    piece_bytes += bytes;
  }
  ends.push_back(table.rows());
  return ends;
}

}  // namespace hrrs
