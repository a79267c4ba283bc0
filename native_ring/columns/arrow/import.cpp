#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "columns/arrow/arrow.hpp"
#include "columns/json/parse.hpp"
#include "columns/row_writer.hpp"
#include "columns/scan/matching.hpp"
#include "columns/scan/zeros.hpp"

namespace hrrs {
namespace {

using Words = std::span<const int64_t>;

template <typename T>
T load(const void* bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(bytes) + index * sizeof(T), sizeof(T));
  return value;
}

// Remembers what was worked out for texts that come again and again, at less than a map's cost.
class TextMemo {
 public:
  // The texts must outlive this.
  template <typename Compute>
  uint32_t of(std::string_view text, Compute compute) {
    const char* const bytes = text.data();
    const size_t size = text.size();
    uint64_t head = 0, tail = 0;  // With the size, they tell apart all texts of up to 16 bytes.
    if (size >= 8) {
      head = load<uint64_t>(bytes), tail = load<uint64_t>(bytes + size - 8);
    } else if (size >= 4) {
      head = load<uint32_t>(bytes), tail = load<uint32_t>(bytes + size - 4);
    } else if (size) {
      head = uint8_t(bytes[0]) | uint8_t(bytes[size / 2]) << 8, tail = uint8_t(bytes[size - 1]);
    }
    constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
    const size_t place = ((head * kMixer + size) ^ tail) * kMixer >> (64 - kSlotBits);
    const auto holds = [=](const Slot& slot) {
      return slot.head == head && slot.tail == tail && slot.size == size &&
             (size <= 16 || !std::memcmp(slot.bytes, bytes, size));
    };
    // There are two slots for each text, or two common texts could keep evicting each other.
    Slot &first = slots_[place], &second = slots_[place + 1];
    if (holds(first)) [[likely]]
      return first.result;
    if (holds(second)) return second.result;
    Slot& slot = first.size == SIZE_MAX ? first : second;
    slot = {bytes, size, head, tail, compute()};
    return slot.result;
  }

 private:
  static constexpr int kSlotBits = 8;
  struct Slot {
    const char* bytes;
    size_t size = SIZE_MAX;
    uint64_t head, tail;
    uint32_t result;
  };

  std::array<Slot, (1 << kSlotBits) + 1> slots_{};
};

// One column of a record batch. If the batch lacks it, it is null throughout.
class Column {
 public:
  // `formats` has a letter for each Arrow format that will do.
  Column(const ArrowSchema& schema, const ArrowArray& batch, const char* name,
         std::string_view formats)
      : name_(name) {
    for (int64_t i = 0; i < schema.n_children; ++i) {
      const ArrowSchema& type = *schema.children[i];
      if (!type.name || std::strcmp(type.name, name)) continue;
      array_ = batch.children[i];
      if (std::strlen(type.format) != 1 || formats.find(*type.format) == formats.npos ||
          type.dictionary) {
        refuse("has the wrong type");
      }
      if (array_->length < batch.offset + batch.length) refuse("is too short");
      first_ = size_t(batch.offset + array_->offset);
      wide_offsets_ = *type.format == 'U';
      if (array_->null_count) validity_ = static_cast<const uint8_t*>(array_->buffers[0]);
      words_ = array_->buffers[1];
      if (formats.starts_with('u') && array_->length && array_->buffers[2]) {
        text_ = static_cast<const char*>(array_->buffers[2]);
        text_size_ = offset(size_t(array_->offset + array_->length) - first_);
      }
    }
  }

  bool is_absent() const { return !array_; }
  bool is_full() const { return array_ && !validity_; }
  bool valid(size_t row) const {
    return array_ && (!validity_ || validity_[(first_ + row) / 8] >> (first_ + row) % 8 & 1);
  }

  // An integer, or a double's bits.
  int64_t word(size_t row) const {
    require_valid(row);
    return load<int64_t>(words_, first_ + row);
  }

  std::string_view text(size_t row) const {
    require_valid(row);
    const int64_t start = offset(row), end = offset(row + 1);
    if (start < 0 || end < start || end > text_size_) refuse("has offsets that are out of order");
    return {text_ + start, size_t(end - start)};
  }

  std::string_view all_text() const { return {text_, size_t(std::max<int64_t>(text_size_, 0))}; }

  // Its first `count` words, or none if it has a null or is not aligned.
  Words words(size_t count) const {
    if (!is_full() || !count || uintptr_t(words_) % alignof(int64_t)) return {};
    return {static_cast<const int64_t*>(words_) + first_, count};
  }

  // Gives `convert(text(row))` for each row, without repeating the tests that hold for all.
  template <typename Convert>
  std::vector<uint32_t> map_texts(std::span<const uint32_t> rows, Convert convert) const {
    std::vector<uint32_t> results(rows.size());
    if (!is_full() || wide_offsets_ || text_size_ <= 0) {
      std::ranges::transform(rows, results.begin(), [&](size_t at) { return convert(text(at)); });
      return results;
    }
    const char *const offsets = static_cast<const char*>(words_) + first_ * 4, *const bytes = text_;
    const auto size = uint32_t(text_size_);
    uint32_t* result = results.data();
    for (const size_t row : rows) {
      const auto start = load<uint32_t>(offsets, row), end = load<uint32_t>(offsets, row + 1);
      if (end < start || end > size) refuse("has offsets that are out of order");
      *result++ = convert({bytes + start, end - start});
    }
    return results;
  }

 private:
  void require_valid(size_t row) const {
    if (!valid(row)) [[unlikely]]
      refuse(array_ ? "holds a null" : "is missing");
  }

  [[noreturn, gnu::noinline]] void refuse(const char* fault) const {
    throw std::invalid_argument(std::string("the column ") + name_ + " " + fault);
  }

  int64_t offset(size_t row) const {
    return wide_offsets_ ? load<int64_t>(words_, first_ + row)
                         : load<int32_t>(words_, first_ + row);
  }

  const char* name_;
  const ArrowArray* array_ = nullptr;
  const uint8_t* validity_ = nullptr;
  const void* words_ = nullptr;
  const char* text_ = "";
  int64_t text_size_ = 0;
  size_t first_ = 0;
  bool wide_offsets_ = false;
};

// Looks for keys in JSON as JsonArgs writes it. Text that only resembles a key does no harm.
class KeyFinder {
 public:
  explicit KeyFinder(const std::vector<std::string>& keys) {
    for (const std::string& key : keys) {
      quoted_.push_back('"' + key + '"');
      endings_.set(ending(quoted_.back()));
    }
  }

  bool finds_any(std::string_view json) const {
    if (quoted_.empty()) return false;
    const auto follows_key = [&](size_t colon) {
      const std::string_view before(json.data(), colon);
      const auto is_last = [&](const std::string& key) { return before.ends_with(key); };
      return endings_[ending(before)] && std::ranges::any_of(quoted_, is_last);
    };
    // Colons are so frequent that memchr would spend its time on starting. This finds those in
    // eight bytes at once.
    constexpr uint64_t kOnes = 0x0101010101010101, kLow = 0x7F * kOnes;
    size_t at = 0;
    for (; at + 8 <= json.size(); at += 8) {
      const uint64_t differs = load<uint64_t>(json.data() + at) ^ ':' * kOnes;
      for (uint64_t colons = ~(((differs & kLow) + kLow) | differs | kLow); colons;
           colons &= colons - 1) {
        if (follows_key(at + std::countr_zero(colons) / 8)) return true;
      }
    }
    for (; at < json.size(); ++at) {
      if (json[at] == ':' && follows_key(at)) return true;
    }
    return false;
  }

 private:
  // The last two bytes before the closing quote.
  static uint16_t ending(std::string_view quoted) {
    return quoted.size() < 3 ? 0 : load<uint16_t>(quoted.data() + quoted.size() - 3);
  }

  std::vector<std::string> quoted_;
  std::bitset<1 << 16> endings_;
};

class Importer {
 public:
  Importer(const ArrowSchema& schema, const ArrowArray& array, const ImportOptions& options)
      : schema_(schema), array_(array), options_(options) {}

  Table read() {
    using enum ColumnId;
    choose_rows();
    if (options_.outline) read_outlined_shapes();
    const bool is_outlined = options_.outline && (!wants(args) || parses_no_args());
    if (!is_outlined) read_shapes();
    const auto tracks = read_strings(track, "track"),
               externals = read_strings(external, "external");
    Table table = writer_.finish();
    if (is_outlined) table.shapes = std::move(outline_), table.shape = std::move(in_outline_);
    if (!unparsed_.empty()) keep_unparsed(table);
    table.track.values = tracks;
    table.external.values = externals;
    table.ts = read_words(ts, "ts");
    table.tid = read_words(tid, "tid");
    table.id = read_sparse(id, "id");
    table.parent = read_sparse(parent, "parent");
    table.parent_process = read_sparse(parent_process, "parent_process");
    table.dur_plus_one = read_durations();
    table.value = read_sparse(value, "value", "g");
    if (wants(value)) check_values(table);
    table.first_seq = options_.first_seq;
    table.set_seq(read_seq());
    return table;
  }

 private:
  bool wants(ColumnId column) const { return options_.columns.has(column); }
  // The words of all rows, if they can be copied at once, which is several times quicker.
  Words all_words(const Column& numbers) const {
    return numbers.words(has_all_rows() ? rows_.size() : 0);
  }
  bool has_all_rows() const { return rows_.size() == size_t(array_.length); }
  Column column(const char* name, std::string_view formats) const {
    return {schema_, array_, name, formats};
  }

  uint32_t interned(std::string_view text) {
    return strings_.of(text, [&] { return writer_.text(text); });
  }

  void choose_rows() {
    if (options_.row_mask) {
      rows_ = rows_in(*options_.row_mask, size_t(array_.length));
    } else {
      rows_.resize(size_t(array_.length));
      std::iota(rows_.begin(), rows_.end(), 0);
    }
  }

  [[gnu::flatten]] void read_outlined_shapes() {
    const Pool& strings = options_.outline->strings;
    std::unordered_map<std::string_view, uint32_t> by_name;
    for (const Shape& shape : options_.outline->shapes) {
      const std::string_view category = strings.at(shape.category), name = strings.at(shape.name);
      by_name.emplace(name, outline_.size());
      outline_.push_back({shape.kind, writer_.text(category), writer_.text(name), {}});
    }
    TextMemo known;
    in_outline_ = column("name", "uU").map_texts(rows_, [&](std::string_view name) {
      return known.of(name, [&] {
        if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
        throw std::invalid_argument("it has a name that its index lacks");
      });
    });
  }

  // Whether the outline shows that no row's `args` are of interest, as in most large batches. If
  // so, the rows that keep theirs unparsed are noted.
  bool parses_no_args() {
    if (!options_.args) return false;
    const Column args = column("args", "uU"), dur = column("dur", "l");
    std::vector<uint8_t> may_parse;
    for (const Shape& shape : options_.outline->shapes) {
      const std::string_view category = options_.outline->strings.at(shape.category);
      may_parse.push_back(shape.kind == Kind::span ? !dur.is_full() : shape.kind != Kind::mark);
      may_parse.back() |= std::ranges::count(options_.args->categories, category);
    }
    if (std::ranges::count(may_parse, 1)) {
      for (size_t at = 0; at < rows_.size(); ++at) {
        if (may_parse[in_outline_[at]] && args.valid(rows_[at])) return false;
      }
    }
    if (KeyFinder(options_.args->keys).finds_any(args.all_text())) return false;
    if (!options_.args->keep_unparsed) return true;
    unparsed_.resize(rows_.size());
    std::iota(unparsed_.begin(), unparsed_.end(), 0);
    if (!args.is_full())
      std::erase_if(unparsed_, [&](uint32_t at) { return !args.valid(rows_[at]); });
    return true;
  }

  // Reads each row's shape and fields, and drops the rows of unknown kinds from `rows_`.
  void read_shapes() {
    constexpr auto kUnknown = Kind(kKindNames.size());
    const Column kinds = column("kind", "uU"), categories = column("category", "uU"),
                 names = column("name", "uU"), args = column("args", "uU"),
                 dur = column("dur", "l");
    const ArgsOfInterest interest = options_.args.value_or(ArgsOfInterest{});
    const KeyFinder keys(interest.keys);
    const bool may_have_keys = keys.finds_any(args.all_text());
    std::vector<uint32_t> of_interest;
    for (const std::string& text : interest.categories) of_interest.push_back(writer_.text(text));
    const bool wants_args = wants(ColumnId::args), wants_name = wants(ColumnId::name),
               wants_category = wants(ColumnId::category);
    const uint32_t blank = wants_name && wants_category ? 0 : writer_.text("");

    TextMemo known_kinds;
    ArgsParser parser;
    size_t kept = 0;
    constexpr uint32_t kUnseen = UINT32_MAX;
    std::vector<uint32_t> plain_shapes(outline_.size(), kUnseen);
    for (const uint32_t row : rows_) {
      Kind kind;
      uint32_t category, name;
      if (options_.outline) {
        const Shape& shape = outline_[in_outline_[kept]];
        kind = shape.kind, category = shape.category, name = shape.name;
      } else {
        const std::string_view text = kinds.text(row);
        kind = Kind(
            known_kinds.of(text, [&] { return uint32_t(kind_named(text).value_or(kUnknown)); }));
        if (kind == kUnknown) continue;
        category = wants_category ? interned(categories.text(row)) : blank;
        name = wants_name ? interned(names.text(row)) : blank;
      }
      const size_t at = kept++;
      rows_[at] = row;
      bool parses = wants_args && args.valid(row);
      if (parses && options_.args && (kind == Kind::span ? dur.valid(row) : kind == Kind::mark)) {
        parses = std::ranges::count(of_interest, category) ||
                 (may_have_keys && keys.finds_any(args.text(row)));
        if (!parses && interest.keep_unparsed) unparsed_.push_back(uint32_t(at));
      }
      if (!parses && options_.outline) {
        uint32_t& shape = plain_shapes[in_outline_[at]];
        if (shape == kUnseen) shape = writer_.plain_shape(kind, category, name);
        writer_.repeat_shape(shape);
        continue;
      }
      if (wants_args) writer_.start_row();
      if (parses) parser.parse(args.text(row), writer_);
      writer_.finish_shape(kind, category, name);
    }
    rows_.resize(kept);
  }

  void keep_unparsed(Table& table) const {
    const Column args = column("args", "uU");
    const auto field = uint32_t(table.fields.size());
    auto& values =
        table.fields.emplace_back(FieldColumn{kUnparsedArgs, FieldType::packed, {}}).values;
    values.resize(unparsed_.size());
    std::iota(values.begin(), values.end(), int64_t(table.packed.size()));
    size_t bytes = table.packed.bytes.size();
    // For each shape, its copy that has this field, or 0 until there is one.
    std::vector<uint32_t> twins(table.shapes.size());
    for (const uint32_t at : unparsed_) {
      bytes += args.text(rows_[at]).size();
      table.packed.ends.push_back(uint32_t(bytes));
      uint32_t& twin = twins[table.shape[at]];
      if (!twin) {
        twin = uint32_t(table.shapes.size());
        table.shapes.push_back(table.shape_of(at));
        table.shapes.back().fields = {field};
      }
      table.shape[at] = twin;
    }
    if (bytes > UINT32_MAX) throw std::invalid_argument("the column args is too large");
    // The texts of neighbouring rows are neighbours too, and are copied together.
    table.packed.bytes.reserve(bytes);
    for (size_t first = 0, last = 0; first < unparsed_.size(); first = ++last) {
      const auto row = [&](size_t number) { return rows_[unparsed_[number]]; };
      while (last + 1 < unparsed_.size() && row(last + 1) == row(last) + 1) ++last;
      table.packed.bytes.append(args.text(row(first)).begin(), args.text(row(last)).end());
    }
  }

  std::vector<uint32_t> read_strings(ColumnId id, const char* name) {
    const Column texts = column(name, "uU");
    Sparse<uint32_t> strings;
    if (!wants(id) || texts.is_absent()) return {};
    for (size_t at = 0; at < rows_.size(); ++at) {
      if (texts.valid(rows_[at])) strings.set(at, interned(texts.text(rows_[at])));
    }
    return std::move(strings.values);
  }

  std::vector<int64_t> read_words(ColumnId id, const char* name) const {
    const Column numbers = column(name, "l");
    if (!wants(id)) return zero_column(rows_.size());
    if (const auto all = all_words(numbers); !all.empty()) return {all.begin(), all.end()};
    std::vector<int64_t> words(rows_.size());
    for (size_t at = 0; at < words.size(); ++at) words[at] = numbers.word(rows_[at]);
    return words;
  }

  template <typename Convert = std::identity>
  Sparse<int64_t> read_sparse(ColumnId id, const char* name, std::string_view formats = "l",
                              Convert convert = {}) const {
    const Column numbers = column(name, formats);
    if (!wants(id) || numbers.is_absent()) return {};
    const auto all = std::is_same_v<Convert, std::identity> ? all_words(numbers) : Words();
    std::vector<int64_t> words(all.begin(), all.end());
    words.resize(rows_.size());
    for (size_t at = all.size(); at < words.size(); ++at) {
      if (numbers.valid(rows_[at])) words[at] = convert(numbers.word(rows_[at]));
    }
    while (!words.empty() && !words.back()) words.pop_back();
    words.shrink_to_fit();
    return {std::move(words)};
  }

  Sparse<int64_t> read_durations() const {
    if (const Words all = all_words(column("dur", "l")); wants(ColumnId::dur) && !all.empty()) {
      std::vector<int64_t> stored(all.begin(), all.end());
      uint64_t all_bits = 0;
      for (int64_t& ns : stored) {
        const uint64_t plus_one = uint64_t(ns) + 1;
        all_bits |= uint64_t(std::exchange(ns, int64_t(plus_one))) | plus_one;
      }
      if (all_bits <= INT64_MAX) return {std::move(stored)};
    }
    return read_sparse(ColumnId::dur, "dur", "l", [](int64_t ns) {
      if (ns >= 0 && ns < INT64_MAX) return ns + 1;
      throw std::invalid_argument("dur is " + std::to_string(ns) + " ns, which is no duration");
    });
  }

  void check_values(const Table& table) const {
    const Column values = column("value", "g");
    for (size_t at = 0; at < rows_.size(); ++at) {
      if (values.valid(rows_[at]) == has_value(table.shape_of(at).kind)) continue;
      throw std::invalid_argument("counter and loss rows need a value, and others cannot have one");
    }
  }

  std::vector<int64_t> read_seq() const {
    constexpr auto kBadSeq = "a seq is out of range";
    if (wants(ColumnId::seq)) {
      std::vector<int64_t> seq = read_words(ColumnId::seq, "seq");
      if (std::ranges::count(seq, INT64_MAX)) throw std::invalid_argument(kBadSeq);
      return seq;
    }
    if (options_.first_seq > INT64_MAX - array_.length) throw std::invalid_argument(kBadSeq);
    if (has_all_rows()) return {};
    std::vector<int64_t> seq(rows_.size());
    for (size_t at = 0; at < seq.size(); ++at) seq[at] = options_.first_seq + rows_[at];
    return seq;
  }

  const ArrowSchema& schema_;
  const ArrowArray& array_;
  const ImportOptions& options_;
  std::vector<uint32_t> rows_;  // of the array
  std::vector<Shape> outline_;
  std::vector<uint32_t> in_outline_;  // for each of `rows_`
  std::vector<uint32_t> unparsed_;    // places in `rows_`
  RowWriter writer_;
  TextMemo strings_;
};

}  // namespace

Table import_array(const ArrowSchema& schema, const ArrowArray& array,
                   const ImportOptions& options) {
  if (std::strcmp(schema.format, "+s") || schema.n_children != array.n_children) {
    throw std::invalid_argument("it is not a record batch");
  }
  if (array.length > UINT32_MAX) throw std::invalid_argument("it has too many rows");
  return Importer(schema, array, options).read();
}

}  // namespace hrrs
