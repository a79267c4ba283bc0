#include <algorithm>

#include "columns/frame/frame.hpp"
#include "columns/scan/zeros.hpp"
#include "columns/select.hpp"
#include "columns/utf8.hpp"

namespace hrrs {
namespace {

// What a later version's kinds and field types are read as, until they are dropped.
constexpr auto kUnknownKind = Kind(kKindNames.size());
constexpr auto kUnknownType = FieldType(uint8_t(FieldType::packed) + 1);

template <typename T>
void check_below(const std::vector<T>& values, uint64_t limit, const char* otherwise) {
  if (values.empty()) return;
  const Range range = value_range(values);
  require(range.min >= 0 && uint64_t(range.max) < limit, otherwise);
}

Pool read_pool(ContentReader& in) {
  Pool pool;
  uint64_t total = 0;
  for (const uint32_t length : in.index_column(in.number())) {
    total += length;
    in.spend(length, 1);
    pool.ends.push_back(uint32_t(total));
  }
  pool.bytes = in.bytes(total);
  return pool;
}

std::vector<Shape> read_shapes(ContentReader& in) {
  const uint64_t count = in.number();
  in.spend(count, kShapeCost);
  const auto kinds = in.index_column(count), categories = in.index_column(count),
             names = in.index_column(count), lengths = in.index_column(count);
  uint64_t total = 0;
  for (const uint32_t length : lengths) total += length;
  const auto fields = in.index_column(total);
  std::vector<Shape> shapes;
  shapes.reserve(count);
  auto next = fields.begin();
  for (size_t i = 0; i < count; next += lengths[i++]) {
    const auto kind = Kind(std::min(kinds[i], uint32_t(kUnknownKind)));
    shapes.push_back({kind, categories[i], names[i], {next, next + lengths[i]}});
  }
  return shapes;
}

// For each field, whether a row that needs its `args` may have it. The table is not checked yet.
std::vector<uint8_t> needed_fields(const Table& table, std::span<const uint32_t> keys,
                                   const ArgsOfInterest& args) {
  const auto is_among = [&](uint32_t string, const std::vector<std::string>& texts) {
    return string >= table.strings.size() || std::ranges::count(texts, table.strings.at(string));
  };
  std::vector<uint8_t> has_unended(table.shapes.size()), needed(keys.size());
  const auto& durations = table.dur_plus_one.values;
  if (durations.size() < table.rows() || has_zero(durations)) {
    for (size_t row = 0; row < table.rows(); ++row) {
      if (table.shape[row] < has_unended.size() && !table.dur_plus_one.at(row))
        has_unended[table.shape[row]] = true;
    }
  }
  std::vector<uint8_t> has_key;
  for (const uint32_t key : keys) has_key.push_back(is_among(key, args.keys));
  for (size_t at = 0; at < table.shapes.size(); ++at) {
    const Shape& shape = table.shapes[at];
    check_below(shape.fields, keys.size(), "a row has a field that is not there");
    if ((shape.kind == Kind::span ? has_unended[at] : shape.kind != Kind::mark) ||
        is_among(shape.category, args.categories) ||
        std::ranges::any_of(shape.fields, [&](uint32_t field) { return has_key[field]; })) {
      for (const uint32_t field : shape.fields) needed[field] = true;
    }
  }
  return needed;
}

// With `args`, the table's other sections must have been read. Fields that no row needs stay empty,
// and are taken out of the shapes.
void read_fields(Table& table, ContentReader in, const ArgsOfInterest* args) {
  const uint64_t count = in.number();
  in.spend(count, kFieldCost);
  const auto keys = in.index_column(count), types = in.index_column(count),
             lengths = in.index_column(count);
  const auto needed = args ? needed_fields(table, keys, *args) : std::vector<uint8_t>(count, true);
  table.fields.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const auto type = FieldType(std::min(types[i], uint32_t(kUnknownType)));
    table.fields.push_back(
        {keys[i], type, needed[i] ? in.column(lengths[i]) : std::vector<int64_t>()});
    if (!needed[i]) in.skip_column(lengths[i]);
  }
  if (!args) return;
  for (Shape& shape : table.shapes) {
    std::erase_if(shape.fields, [&](uint32_t field) { return !needed[field]; });
  }
}

bool is_wanted(TableSection section, ColumnSet columns) {
  using enum TableSection;
  // clang-format off
  switch (section) {
    case strings: case shapes: return true;
    case shape: case seq: return columns.bits;
    case packed: case fields: return columns.has(ColumnId::args);
    case ts: return columns.has(ColumnId::ts);
    case tid: return columns.has(ColumnId::tid);
    case dur: return columns.has(ColumnId::dur);
    case id: return columns.has(ColumnId::id);
    case parent: return columns.has(ColumnId::parent);
    case parent_process: return columns.has(ColumnId::parent_process);
    case track: return columns.has(ColumnId::track);
    case external: return columns.has(ColumnId::external);
    case value: return columns.has(ColumnId::value);
  }
  // clang-format on
  return false;
}

void read_section(Table& table, TableSection section, ContentReader in, uint64_t rows) {
  const auto length = [&] {
    const uint64_t count = in.number();
    require(count <= rows, "a column is longer than its table");
    return count;
  };
  using enum TableSection;
  // clang-format off
  switch (section) {
    case strings: table.strings = read_pool(in); break;
    case packed: table.packed = read_pool(in); break;
    case fields: break;  // They are read last.
    case shapes: table.shapes = read_shapes(in); break;
    case shape: table.shape = in.index_column(rows); break;
    case ts: table.ts = in.column(rows); break;
    case tid: table.tid = in.column(rows); break;
    case dur: table.dur_plus_one.values = in.column(length()); break;
    case id: table.id.values = in.column(length()); break;
    case parent: table.parent.values = in.column(length()); break;
    case parent_process: table.parent_process.values = in.column(length()); break;
    case track: table.track.values = in.index_column(length()); break;
    case external: table.external.values = in.index_column(length()); break;
    case value: table.value.values = in.column(length()); break;
    case seq: table.seq = in.column(rows); break;
  }
  // clang-format on
}

void check_strings(const Table& table) {
  constexpr auto kMissing = "a row refers to text that is not there";
  const size_t count = table.strings.size();
  for (size_t i = 0; i < count; ++i) require(is_utf8(table.strings.at(i)), "its text is not UTF-8");
  check_below(table.track.values, count, kMissing);
  check_below(table.external.values, count, kMissing);
  for (const Shape& shape : table.shapes) {
    require(shape.category < count && shape.name < count, kMissing);
  }
  for (const FieldColumn& field : table.fields) {
    require(field.key < count, kMissing);
    if (field.type == FieldType::text) check_below(field.values, count, kMissing);
    if (field.type == FieldType::packed) check_below(field.values, table.packed.size(), kMissing);
  }
}

// Walking the rows must use up each field column exactly, and give no row a key twice.
void check_fields(const Table& table) {
  check_below(table.shape, table.shapes.size(), "a row has no shape");
  const bool has_fields =
      !std::ranges::all_of(table.shapes, [](auto& x) { return x.fields.empty(); });
  const std::vector<uint32_t> uses = has_fields ? table.rows_by_shape() : std::vector<uint32_t>();

  std::unordered_map<std::string_view, const Shape*> last_user_by_key;
  std::vector<const Shape**> last_user(table.strings.size());
  std::vector<uint64_t> needed(table.fields.size());
  for (size_t i = 0; i < table.shapes.size(); ++i) {
    const Shape& shape = table.shapes[i];
    check_below(shape.fields, table.fields.size(), "a row has a field that is not there");
    for (const uint32_t field : shape.fields) {
      needed[field] += uses[i];
      const uint32_t key = table.fields[field].key;
      if (!last_user[key]) last_user[key] = &last_user_by_key[table.strings.at(key)];
      require(std::exchange(*last_user[key], &shape) != &shape, "a row has a key twice");
    }
  }
  for (size_t i = 0; i < table.fields.size(); ++i) {
    require(needed[i] == table.fields[i].values.size(), "a field has the wrong number of values");
  }
}

void check_numbers(const Table& table) {
  constexpr auto kBadSeq = "a seq is out of range";
  int64_t all_bits = 0;
  for (const int64_t dur : table.dur_plus_one.values) all_bits |= dur;
  require(all_bits >= 0, "a duration is negative");
  if (table.seq.empty()) {
    require(table.first_seq <= INT64_MAX - int64_t(table.rows()), kBadSeq);
  } else {
    require(table.seq.front() == table.first_seq && value_range(table.seq).max < INT64_MAX,
            kBadSeq);
  }
}

Table without_unknowns(Table table) {
  const auto unknown_field = [&](uint32_t field) {
    return table.fields[field].type == kUnknownType;
  };
  bool unknown_kinds = false;
  for (Shape& shape : table.shapes) {
    std::erase_if(shape.fields, unknown_field);
    unknown_kinds |= shape.kind == kUnknownKind;
  }
  for (FieldColumn& field : table.fields) {
    if (field.type == kUnknownType) field = {field.key, FieldType::integer, {}};
  }
  if (!unknown_kinds) return table;
  std::vector<uint32_t> known;
  for (uint32_t row = 0; row < table.rows(); ++row) {
    if (table.shape_of(row).kind != kUnknownKind) known.push_back(row);
  }
  return take(table, known);
}

Table read_table(ContentReader in, ColumnSet columns, const ArgsOfInterest* args = nullptr) {
  Table table;
  std::optional<ContentReader> fields;
  const uint64_t declared_rows = in.number(), rows = columns.bits ? declared_rows : 0;
  table.first_seq = in.signed_number();
  while (!in.done()) {
    const auto section = TableSection(std::min<uint64_t>(in.number(), INT32_MAX));
    const ContentReader body = in.section();
    if (!is_wanted(section, columns)) continue;
    if (section == TableSection::fields) fields.emplace(body);
    read_section(table, section, body, rows);
  }
  if (fields) read_fields(table, *fields, args && !args->keep_unparsed ? args : nullptr);
  if (!columns.has(ColumnId::ts)) table.ts = zero_column(table.rows());
  if (!columns.has(ColumnId::tid)) table.tid = zero_column(table.rows());
  if (!columns.has(ColumnId::args)) {
    for (Shape& shape : table.shapes) shape.fields.clear();
  }
  require(table.rows() == rows && table.ts.size() == rows && table.tid.size() == rows,
          "a column is missing");
  check_strings(table);
  check_fields(table);
  check_numbers(table);
  return without_unknowns(std::move(table));
}

}  // namespace

Frame read_frame(std::string_view main, std::string_view noise, size_t budget, ColumnSet columns,
                 const ArgsOfInterest* args) {
  ContentReader in(main, noise, budget);
  Frame frame;
  bool has_rows = false;
  while (!in.done()) {
    const uint64_t tag = in.number();
    ContentReader section = in.section();
    if (tag == uint64_t(FrameSection::description)) {
      frame.description = section.remainder();
    } else if (tag == uint64_t(FrameSection::rows)) {
      frame.rows = read_table(section, columns, args);
      has_rows = true;
    } else if (tag == uint64_t(FrameSection::open_spans)) {
      frame.open_spans = read_table(section, {});
    }
  }
  require(has_rows, "its rows are missing");
  return frame;
}

std::string_view leading_description(std::string_view start_of_main) {
  size_t budget = 0;
  ContentReader in(start_of_main, {}, budget);
  require(in.number() == uint64_t(FrameSection::description), "it starts with no description");
  return in.section().remainder();
}

}  // namespace hrrs
