#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>

#include "columns/arrow/arrow.hpp"
#include "columns/arrow/storage.hpp"
#include "columns/frame/planes.hpp"
#include "columns/json/rows.hpp"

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

static_assert(kColumns.size() == kColumnCount);

bool follows_shape(ColumnId column) { return column >= ColumnId::kind && column <= ColumnId::name; }

// What the top of a schema or an array owns. A consumer may move children out of it.
template <typename Node>
struct Children {
  std::vector<Node> nodes;
  std::vector<Node*> pointers;
  const void* no_validity = nullptr;

  explicit Children(size_t count) : nodes(count) {
    for (Node& node : nodes) pointers.push_back(&node);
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

struct Column {
  int64_t null_count = 0;
  std::array<const void*, 3> buffers{};  // validity, values or offsets, text
  std::shared_ptr<ArrowStorage> storage = {};
  std::unique_ptr<Children<ArrowArray>> dictionary = {};
};

void fill(ArrowArray& out, Column column, size_t length, bool is_text) {
  auto* owned = new Column(std::move(column));
  out.length = int64_t(length);
  out.null_count = owned->null_count;
  out.n_buffers = is_text ? 3 : 2;
  out.buffers = owned->buffers.data();
  out.dictionary = owned->dictionary ? owned->dictionary->pointers[0] : nullptr;
  out.release = release<Column>;
  out.private_data = owned;
}

void check_text_size(size_t bytes) {
  if (bytes > INT32_MAX) throw std::length_error("an Arrow column cannot hold over 2 GiB of text");
}

class ColumnMaker {
 public:
  ColumnMaker(const Table& table, const Origin& origin, const ArrowLayout& layout)
      : table_(table), origin_(origin), layout_(layout), rows_(table.rows()) {
    if (std::ranges::any_of(layout.columns, follows_shape)) gather_shape_texts();
    if (std::ranges::count(layout.columns, ColumnId::args)) render_args();
    storage_ = std::make_shared<ArrowStorage>(bytes_needed());
  }

  void make(ColumnId id, ArrowArray& out) {
    Column made = column(id);
    made.storage = storage_;
    const bool is_text = *kColumns[size_t(id)].format == 'u' && !made.dictionary;
    fill(out, std::move(made), rows_, is_text);
  }

 private:
  // A string column that follows from each row's shape.
  struct ShapeTexts {
    std::vector<Snippet> each;
    size_t total_bytes = 0;

    void add(std::string_view text, size_t rows) {
      each.emplace_back(text);
      total_bytes += text.size() * rows;
    }
  };

  Column column(ColumnId wanted) {
    using enum ColumnId;
    // clang-format off
    switch (wanted) {
      case ts: return copied(table_.ts);
      case dur: return durations();
      case kind: return by_shape(kinds_);
      case category: return by_shape(categories_);
      case name: return by_shape(names_);
      case process: return constant(origin_.process);
      case seq: return sequence_numbers();
      case pid: return constant(origin_.pid);
      case tid: return copied(table_.tid);
      case rank: return origin_.rank ? constant(*origin_.rank) : nulls();
      case track: return nullable_text(table_.track);
      case id: return nullable_numbers(table_.id);
      case parent: return nullable_numbers(table_.parent);
      case parent_process: return nullable_numbers(table_.parent_process);
      case external: return nullable_text(table_.external);
      case value: return values();
      case args: break;
    }
    // clang-format on
    return json_args();
  }

  void gather_shape_texts() {
    const std::vector<uint32_t> uses = layout_.dictionaries
                                           ? std::vector<uint32_t>(table_.shapes.size(), 1)
                                           : table_.rows_by_shape();
    for (size_t i = 0; i < uses.size(); ++i) {
      const Shape& shape = table_.shapes[i];
      kinds_.add(kKindNames[size_t(shape.kind)], uses[i]);
      categories_.add(table_.strings.at(shape.category), uses[i]);
      names_.add(table_.strings.at(shape.name), uses[i]);
    }
  }

  void render_args() {
    if (table_.fields.empty()) return;
    json_offsets_.resize(rows_ + 1);
    json_ = JsonArgs::column(table_, json_offsets_.data());
  }

  bool has_values() const { return table_.has_kind(Kind::counter) || table_.has_kind(Kind::loss); }

  size_t text_room(size_t bytes, size_t count) const {
    check_text_size(bytes);
    return bytes + Snippet::kSlack + (count + 1) * sizeof(int32_t);
  }

  size_t shape_text_room(const ShapeTexts& texts) const {
    if (!layout_.dictionaries) return text_room(texts.total_bytes, rows_);
    return text_room(texts.total_bytes, texts.each.size()) + rows_ * sizeof(int32_t);
  }

  // The bytes that a column needs besides its validity bitmap. A null column needs none, since all
  // of those share one run of zeros.
  size_t room_for(ColumnId wanted) const {
    const size_t words = rows_ * sizeof(int64_t);
    const auto numbers = [&](const Sparse<int64_t>& x) { return x.values.empty() ? 0 : words; };
    const auto texts = [&](const Sparse<uint32_t>& x) {
      return x.values.empty() ? 0 : text_room(text_bytes(x), rows_);
    };
    using enum ColumnId;
    // clang-format off
    switch (wanted) {
      case dur: return numbers(table_.dur_plus_one);
      case kind: return shape_text_room(kinds_);
      case category: return shape_text_room(categories_);
      case name: return shape_text_room(names_);
      case rank: return origin_.rank ? words : 0;
      case track: return texts(table_.track);
      case id: return numbers(table_.id);
      case parent: return numbers(table_.parent);
      case parent_process: return numbers(table_.parent_process);
      case external: return texts(table_.external);
      case value: return has_values() ? words : 0;
      case args: return json_.size() ? text_room(json_.size(), rows_) : 0;
      default: return words;
    }
    // clang-format on
  }

  size_t bytes_needed() const {
    const size_t validity = rows_ / 8, padding = 3 * (ArrowStorage::kAlignment + 1);
    size_t total = (rows_ + 1) * sizeof(int64_t) + padding;  // the zeros
    for (const ColumnId id : layout_.columns) total += room_for(id) + validity + padding;
    return total;
  }

  template <typename T>
  T* allocate(size_t count) {
    return storage_->allocate<T>(count);
  }

  template <typename T>
  const T* copy(std::span<const T> values) {
    return std::ranges::copy(values, allocate<T>(values.size())).out - values.size();
  }

  Column nulls() {
    if (!zeros_)
      zeros_ = std::memset(allocate<int64_t>(rows_ + 1), 0, (rows_ + 1) * sizeof(int64_t));
    return {int64_t(rows_), {zeros_, zeros_, zeros_}};
  }

  Column copied(const std::vector<int64_t>& values) {
    return {0, {nullptr, copy<int64_t>(values)}};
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

  Column sequence_numbers() {
    if (!table_.seq.empty()) return copied(table_.seq);
    return numbers([first = table_.first_seq](size_t row) { return first + int64_t(row); });
  }

  // Most columns have a value in every row or in none, and testing for that is much quicker than
  // building a validity bitmap.
  bool is_full(const Sparse<int64_t>& column) const {
    return column.values.size() == rows_ && !has_zero(column.values);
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
    if (column.values.size() == rows_) return copied(column.values);
    return numbers([&](size_t row) { return column.at(row); });
  }

  Column nullable_numbers(const Sparse<int64_t>& column) {
    if (column.values.empty()) return nulls();
    if (is_full(column)) return copied(column.values);
    return valid_where([&](size_t row) { return column.at(row); }, padded(column));
  }

  Column durations() {
    const auto& stored = table_.dur_plus_one;
    if (stored.values.empty()) return nulls();
    int64_t* const out = allocate<int64_t>(rows_);
    Column column{0, {nullptr, out}};
    if (copy_less_one(stored.values, out) && stored.values.size() == rows_) return column;
    for (size_t row = 0; row < rows_; ++row) out[row] = stored.at(row) - (stored.at(row) != 0);
    return valid_where([&](size_t row) { return stored.at(row); }, std::move(column));
  }

  Column values() {
    if (!has_values()) return nulls();
    return valid_where([&](size_t row) { return has_value(table_.shape_of(row).kind); },
                       padded(table_.value));
  }

  // `write(to, row)` returns the end of what it wrote.
  template <typename Write>
  Column text(size_t rows, size_t total_bytes, Write write) {
    int32_t* offsets = allocate<int32_t>(rows + 1);
    char* const bytes = allocate<char>(total_bytes + Snippet::kSlack);
    char* end = bytes;
    offsets[0] = 0;
    for (size_t row = 0; row < rows; ++row) {
      end = write(end, row);
      offsets[row + 1] = int32_t(end - bytes);
    }
    return {0, {nullptr, offsets, bytes}};
  }

  Column as_dictionary(const ShapeTexts& texts) {
    const size_t count = texts.each.size();
    Column entries = text(count, texts.total_bytes,
                          [&](char* to, size_t shape) { return texts.each[shape].write(to); });
    entries.storage = storage_;
    Column indexes{0, {nullptr, copy<uint32_t>(table_.shape)}};
    indexes.dictionary = std::make_unique<Children<ArrowArray>>(1);
    fill(indexes.dictionary->nodes[0], std::move(entries), count, true);
    return indexes;
  }

  Column by_shape(const ShapeTexts& texts) {
    if (layout_.dictionaries) return as_dictionary(texts);
    return text(rows_, texts.total_bytes,
                [each = texts.each.data(), shape = table_.shape.data()](char* to, size_t row) {
                  return each[shape[row]].write(to);
                });
  }

  size_t text_bytes(const Sparse<uint32_t>& column) const {
    size_t bytes = 0;
    for (const uint32_t string : column.values) bytes += table_.strings.at(string).size();
    return bytes;
  }

  Column nullable_text(const Sparse<uint32_t>& column) {
    if (column.values.empty()) return nulls();
    const auto write = [&](char* to, size_t row) {
      const std::string_view string = table_.strings.at(column.at(row));
      copy_text(to, string);
      return to + string.size();
    };
    return valid_where([&](size_t row) { return column.at(row); },
                       text(rows_, text_bytes(column), write));
  }

  Column json_args() {
    if (!json_.size()) return nulls();
    const int32_t* offsets = copy<int32_t>(json_offsets_);
    Column column{0, {nullptr, offsets, copy<char>(json_.view())}};
    if (std::ranges::none_of(table_.shapes,
                             [](const Shape& shape) { return shape.fields.empty(); }))
      return column;
    return valid_where([=](size_t row) { return offsets[row + 1] != offsets[row]; },
                       std::move(column));
  }

  const Table& table_;
  const Origin& origin_;
  const ArrowLayout& layout_;
  const size_t rows_;
  ShapeTexts kinds_, categories_, names_;
  Buffer json_;
  std::vector<int32_t> json_offsets_;
  std::shared_ptr<ArrowStorage> storage_;
  const void* zeros_ = nullptr;
};

}  // namespace

const ArrowLayout& ArrowLayout::whole() {
  // It is never destroyed, since other threads may export while the process exits.
  static const ArrowLayout* const layout = [] {
    auto* all = new ArrowLayout{};
    for (size_t id = 0; id < kColumnCount; ++id) all->columns.push_back(ColumnId(id));
    return all;
  }();
  return *layout;
}

void export_schema(ArrowSchema& out, const ArrowLayout& layout) {
  auto* children = new Children<ArrowSchema>(layout.columns.size());
  for (size_t i = 0; i < layout.columns.size(); ++i) {
    const ColumnType& type = kColumns[size_t(layout.columns[i])];
    ArrowSchema& child = children->nodes[i];
    child.format = type.format;
    child.name = type.name;
    child.flags = type.flags;
    child.release = release<Children<ArrowSchema>>;
    if (layout.dictionaries && follows_shape(layout.columns[i])) {
      auto* entries = new Children<ArrowSchema>(1);
      child.private_data = entries;
      child.dictionary = entries->pointers[0];
      child.dictionary->format = std::exchange(child.format, "i");
      child.dictionary->name = "";
      child.dictionary->release = release<Children<ArrowSchema>>;
    }
  }
  out = {};
  out.format = "+s";
  out.name = "";
  out.n_children = int64_t(layout.columns.size());
  out.children = children->pointers.data();
  out.release = release<Children<ArrowSchema>>;
  out.private_data = children;
}

void export_array(const Table& table, const Origin& origin, ArrowArray& out,
                  const ArrowLayout& layout) {
  ColumnMaker maker(table, origin, layout);
  auto children = std::make_unique<Children<ArrowArray>>(layout.columns.size());
  for (size_t i = 0; i < layout.columns.size(); ++i)
    maker.make(layout.columns[i], children->nodes[i]);
  out = {};
  out.length = int64_t(table.rows());
  out.n_buffers = 1;
  out.buffers = &children->no_validity;
  out.n_children = int64_t(layout.columns.size());
  out.children = children->pointers.data();
  out.release = release<Children<ArrowArray>>;
  out.private_data = children.release();
}

}  // namespace hrrs
