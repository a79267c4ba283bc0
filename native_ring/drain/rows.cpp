#include "drain/rows.hpp"

#include <algorithm>
#include <bit>

namespace hrrs::drain {

using namespace shared;

namespace {

constexpr std::string_view kOwnCategory = "hrrstream";

Kind kind_of(Type type) {
  switch (type) {
    case Type::mark:
      return Kind::mark;
    case Type::counter:
      return Kind::counter;
    case Type::link:
      return Kind::link;
    case Type::retire:
      return Kind::retire;
    default:
      return Kind::span;
  }
}

// Strings get a column of their own type. The producer writes each with a 16-bit length.
bool unwrap_string(std::string_view& packed) {
  if (packed.size() < 3 || packed[0] != '\xda' ||
      size_t(uint8_t(packed[1]) << 8 | uint8_t(packed[2])) != packed.size() - 3) {
    return false;
  }
  packed.remove_prefix(3);
  return true;
}

}  // namespace

// The category, the name and the keys, as indexes into the table's strings.
std::span<const uint32_t> RecordRows::texts_of(const Record& record) {
  const uint32_t site = record.header.site();
  if (site >= texts_.size()) texts_.resize(site + 1);
  std::vector<uint32_t>& texts = site ? texts_[site] : inline_texts_;
  if (site && !texts.empty()) return texts;
  if (site) sites_used_.push_back(site);
  texts.clear();
  std::string_view rest = record.descriptor, item;
  while (texts.size() < 2 + kMaxFields && next_item(rest, item))
    texts.push_back(builder_.text(item));
  return texts;
}

void RecordRows::set_field(uint32_t key, FieldType type, int64_t value) {
  const auto same = std::ranges::find(fields_, key, &Field::key);
  (same == fields_.end() ? fields_.emplace_back() : *same) = {key, type, value};
}

void RecordRows::set_true(std::string_view key) {
  set_field(builder_.text(key), FieldType::packed, builder_.packed("\xc3"));
}

void RecordRows::collect_fields(const Record& record) {
  Words rest = record.values;
  const auto texts = rest.empty() ? std::span<const uint32_t>() : texts_of(record);
  for (size_t field = 0; !rest.empty(); ++field) {
    const uint32_t key = texts[2 + field];
    const Value value = record.header.value(field);
    std::string_view bytes;
    if (value != kPacked) {
      set_field(key, value == kReal ? FieldType::real : FieldType::integer, rest.front());
      rest = rest.subspan(1);
    } else if (take_text(rest, bytes); unwrap_string(bytes)) {
      set_field(key, FieldType::text, builder_.text(bytes));
    } else {
      set_field(key, FieldType::packed, builder_.packed(bytes));
    }
  }
  if (record.header.flags() & kCut) set_true("cut");
}

// No row may carry an id after its retirement, so such an id becomes a field.
int64_t RecordRows::unless_retired(uint64_t id, std::string_view key) {
  if (!(id & kRetired)) return id;
  set_field(builder_.text(key), FieldType::integer, id & kMaxId);
  return 0;
}

void RecordRows::append(Kind kind, uint32_t category, uint32_t name, int64_t ts, int64_t tid) {
  Table& table = builder_.table;
  // Growing by doubling would copy each column many times in each batch.
  if (table.ts.empty()) {
    table.shape.reserve(expected_rows_);
    table.ts.reserve(expected_rows_);
    table.tid.reserve(expected_rows_);
  }
  columns_.clear();
  for (const Field& field : fields_) {
    columns_.push_back(builder_.column(field.key, field.type));
    auto& values = table.fields[columns_.back()].values;
    if (values.empty() && table.fields.size() <= 4) values.reserve(expected_rows_);
    values.push_back(field.value);
  }
  fields_.clear();
  table.shape.push_back(builder_.shape(kind, category, name, columns_));
  table.ts.push_back(ts);
  table.tid.push_back(tid);
}

void RecordRows::remember_plan(const Record& record) {
  const Header header = record.header;
  if (header.type() != Type::mark && header.type() != Type::begin) return;
  if (header.flags() & ~kParent || columns_.size() != record.values.size()) return;
  for (size_t field = 0; field < columns_.size(); ++field) {
    if (header.value(field) == kPacked) return;
  }
  if (slot_of(header) >= plans_.size()) plans_.resize(2 * header.site() + 2);
  Plan& plan = plans_[slot_of(header)];
  plan = {header.bits, builder_.table.shape.back(), uint32_t(columns_.size())};
  std::ranges::copy(columns_, plan.columns);
  plan.field_set = layouts_.try_emplace(columns_, layouts_.size()).first->second;
  columns_.push_back(Header::of(header.type(), header.flags(), 0, 0, 0).bits);
  plan.layout = layouts_.try_emplace(columns_, layouts_.size()).first->second;
}

void RecordRows::add_fields(const Planned& rows, size_t count) {
  std::vector<FieldColumn>& columns = builder_.table.fields;
  const Plan& first = *rows.plan[0];
  const auto is_alike = [&](const Plan* plan) { return plan->field_set == first.field_set; };
  if (std::all_of(rows.plan, rows.plan + count, is_alike)) {
    for (uint32_t field = 0; field < first.fields; ++field) {
      int64_t values[Planned::kMost];
      for (size_t row = 0; row < count; ++row) values[row] = rows.numbers[row][field];
      std::vector<int64_t>& column = columns[first.columns[field]].values;
      column.insert(column.end(), values, values + count);
    }
    return;
  }
  for (size_t row = 0; row < count; ++row) {
    const Plan& plan = *rows.plan[row];
    for (uint32_t field = 0; field < plan.fields; ++field)
      columns[plan.columns[field]].values.push_back(rows.numbers[row][field]);
  }
}

// The values are those of the rows that are about to be added.
void RecordRows::extend(Sparse<int64_t>& column, std::span<const int64_t> values) {
  static constexpr int64_t kZeros[Planned::kMost] = {};
  if (!std::memcmp(values.data(), kZeros, values.size_bytes())) return;
  while (!values.back()) values = values.first(values.size() - 1);
  // A column that is used this early is likely to be used throughout.
  if (rows() < Planned::kMost) column.values.reserve(expected_rows_);
  column.values.resize(rows());
  column.values.insert(column.values.end(), values.begin(), values.end());
}

// Call this after the rows' other columns are filled, since `extend` pads those to `rows()`.
void RecordRows::add_rows(std::span<const uint32_t> shapes, const int64_t* ts, int64_t tid) {
  Table& table = builder_.table;
  table.shape.insert(table.shape.end(), shapes.begin(), shapes.end());
  table.ts.insert(table.ts.end(), ts, ts + shapes.size());
  table.tid.resize(table.rows(), tid);
}

void RecordRows::add(const Planned& rows, size_t count, int64_t tid) {
  if (!count) return;
  Table& table = builder_.table;
  add_fields(rows, count);
  extend(table.parent, {rows.parent, count});
  extend(table.id, {rows.id, count});
  extend(table.dur_plus_one, {rows.dur_plus_one, count});
  uint32_t shapes[Planned::kMost];
  for (size_t row = 0; row < count; ++row) shapes[row] = rows.plan[row]->shape;
  add_rows({shapes, count}, rows.ts, tid);
}

void RecordRows::add(const Record& record, int64_t ts, int64_t tid, int64_t duration,
                     const Record* end, bool uncertain) {
  Table& table = builder_.table;
  const size_t row = table.rows();
  const Kind kind = kind_of(record.header.type());
  uint32_t category, name;
  if (kind == Kind::retire) {
    category = builder_.text(kOwnCategory);
    name = builder_.text("retire");
  } else {
    const auto texts = texts_of(record);
    category = texts[0];
    name = texts[1];
  }
  collect_fields(record);
  const size_t own_fields = fields_.size();
  if (end) collect_fields(*end);
  if (uncertain) set_true("uncertain");

  if (kind == Kind::counter) {
    table.value.set(row, record.first);
  } else {
    table.id.set(row, unless_retired(record.first, "retired_id"));
  }
  table.parent.set(row, unless_retired(record.parent, "retired_parent"));
  table.parent_process.set(row, record.parent_process);
  table.dur_plus_one.set(row, duration + 1);
  if (record.track.data()) table.track.set(row, builder_.text(record.track));
  if (record.external.data()) table.external.set(row, builder_.text(record.external));
  const bool plain = fields_.size() == own_fields && (!end || end->values.empty()) && !uncertain;
  append(kind, category, name, ts, tid);
  if (plain) remember_plan(record);
}

void RecordRows::add_loss(std::string_view cause, uint64_t rows, int64_t ts) {
  builder_.table.value.set(builder_.table.rows(), std::bit_cast<int64_t>(double(rows)));
  const uint32_t category = builder_.text(kOwnCategory);
  append(Kind::loss, category, builder_.text(cause), ts, 0);
}

std::shared_ptr<Table> RecordRows::finish(int64_t first_seq) {
  for (const uint32_t site : sites_used_) {
    texts_[site].clear();
    if (2 * site < plans_.size()) plans_[2 * site].header = plans_[2 * site + 1].header = 0;
  }
  sites_used_.clear();
  layouts_.clear();
  // Full batches differ by up to half a lane, and outgrowing the room would copy every column.
  expected_rows_ = rows() + rows() / 4;
  builder_.table.first_seq = first_seq;
  return std::make_shared<Table>(builder_.finish());
}

}  // namespace hrrs::drain
