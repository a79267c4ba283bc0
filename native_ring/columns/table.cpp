#include "columns/table.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "columns/utf8.hpp"

namespace hrrs {
namespace {

template <typename... Vectors>
size_t held(const Vectors&... vectors) {
  return ((vectors.capacity() * sizeof(vectors[0])) + ...);
}

uint32_t append(Pool& pool, std::string_view bytes) {
  if (pool.bytes.size() + bytes.size() > UINT32_MAX) {
    throw std::length_error("a batch cannot hold more than 4 GiB of text");
  }
  pool.bytes += bytes;
  pool.ends.push_back(uint32_t(pool.bytes.size()));
  return uint32_t(pool.size() - 1);
}

}  // namespace

std::optional<Kind> kind_named(std::string_view name) {
  for (size_t kind = 0; kind < kKindNames.size(); ++kind) {
    if (kKindNames[kind] == name) return Kind(kind);
  }
  return std::nullopt;
}

bool Table::has_kind(Kind kind) const {
  return std::ranges::find(shapes, kind, &Shape::kind) != shapes.end();
}

std::vector<uint32_t> Table::rows_by_shape() const {
  std::vector<uint32_t> counts(shapes.size());
  for (const uint32_t index : shape) ++counts[index];
  return counts;
}

void Table::set_seq(std::vector<int64_t> values) {
  if (!values.empty()) first_seq = values.front();
  const auto gap = [](uint64_t before, uint64_t after) { return after != before + 1; };
  if (std::ranges::adjacent_find(values, gap) == values.end()) values = std::vector<int64_t>();
  seq = std::move(values);
}

size_t Table::bytes() const {
  size_t total = held(strings.bytes, strings.ends, packed.bytes, packed.ends, shapes, fields, shape,
                      ts, tid, dur_plus_one.values, id.values, parent.values, parent_process.values,
                      track.values, external.values, value.values, seq);
  for (const Shape& each : shapes) total += held(each.fields);
  for (const FieldColumn& each : fields) total += held(each.values);
  return total;
}

uint32_t TableBuilder::text(std::string_view bytes) {
  if (const auto found = texts_.find(bytes); found != texts_.end()) return found->second;
  const uint32_t index = is_utf8(bytes) ? append(table.strings, bytes) : text(mend_utf8(bytes));
  texts_.emplace(bytes, index);
  return index;
}

uint32_t TableBuilder::packed(std::string_view bytes) {
  if (const auto found = packed_.find(bytes); found != packed_.end()) return found->second;
  return packed_.emplace(bytes, append(table.packed, bytes)).first->second;
}

uint32_t TableBuilder::column(uint32_t key, FieldType type) {
  const auto [entry, added] =
      columns_.try_emplace(uint64_t{key} << 8 | uint8_t(type), uint32_t(table.fields.size()));
  if (added) table.fields.push_back({key, type, {}});
  return entry->second;
}

uint32_t TableBuilder::shape(Kind kind, uint32_t category, uint32_t name,
                             std::span<const uint32_t> fields) {
  const uint32_t head[] = {uint32_t(kind), category, name};
  shape_key_.assign(reinterpret_cast<const char*>(head), sizeof head);
  if (!fields.empty()) {
    shape_key_.append(reinterpret_cast<const char*>(fields.data()), fields.size_bytes());
  }
  const auto [entry, added] = shapes_.try_emplace(shape_key_, uint32_t(table.shapes.size()));
  if (added) table.shapes.push_back({kind, category, name, {fields.begin(), fields.end()}});
  return entry->second;
}

Table TableBuilder::finish() {
  texts_.clear();
  packed_.clear();
  shapes_.clear();
  columns_.clear();
  return std::exchange(table, {});
}

}  // namespace hrrs
