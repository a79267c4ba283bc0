#include "columns/scan/matching.hpp"

#include <bit>
#include <cstring>
#include <stdexcept>

namespace hrrs {
namespace {

[[noreturn]] void refuse() { throw std::invalid_argument("this column cannot be tested that way"); }

template <typename Test>
RowMask mask_where(size_t rows, Test test) {
  RowMask mask((rows + 7) / 8, '\0');
  char* const bytes = mask.data();
  for (size_t at = 0; at < rows / 8; ++at) {
    unsigned byte = 0;
    for (size_t bit = 0; bit < 8; ++bit) byte |= unsigned(test(8 * at + bit)) << bit;
    bytes[at] = char(byte);
  }
  for (size_t row = rows / 8 * 8; row < rows; ++row) bytes[row / 8] |= char(test(row) << row % 8);
  return mask;
}

std::vector<uint8_t> matching_shapes(const Table& table, ColumnId column,
                                     const ValueSet<std::string>& set) {
  if (column < ColumnId::kind || column > ColumnId::name) refuse();
  std::vector<uint8_t> matches;
  for (const Shape& shape : table.shapes) {
    const uint32_t string = column == ColumnId::name ? shape.name : shape.category;
    matches.push_back(set.holds(column == ColumnId::kind ? kKindNames[size_t(shape.kind)]
                                                         : table.strings.at(string)));
  }
  return matches;
}

template <typename T>
std::vector<T> gathered(const std::vector<T>& values, std::span<const uint32_t> rows) {
  // A sparse column may end early.
  std::vector<T> kept(std::ranges::lower_bound(rows, values.size()) - rows.begin());
  for (size_t at = 0; at < kept.size(); ++at) kept[at] = values[rows[at]];
  return kept;
}

std::vector<FieldColumn> gathered_fields(const Table& table, std::span<const uint32_t> rows) {
  std::vector<FieldColumn> kept;
  for (const FieldColumn& field : table.fields) kept.push_back({field.key, field.type, {}});
  if (kept.empty()) return kept;
  std::vector<uint32_t> cursors(kept.size());
  size_t passed = 0;
  for (const uint32_t row : rows) {
    for (; passed <= row; ++passed) {
      for (const uint32_t field : table.shape_of(passed).fields) ++cursors[field];
    }
    for (const uint32_t field : table.shape_of(row).fields) {
      kept[field].values.push_back(table.fields[field].values[cursors[field] - 1]);
    }
  }
  return kept;
}

}  // namespace

RowMask matching_rows(const Table& table, ColumnId column, const ValueSet<int64_t>& set) {
  const auto never_null = [&](auto value) {
    return mask_where(table.rows(), [&](size_t row) { return set.holds(value(row)); });
  };
  const auto nullable = [&](const Sparse<int64_t>& stored, int64_t excess) {
    return mask_where(table.rows(), [&](size_t row) {
      const int64_t word = stored.at(row);
      return word ? set.holds(word - excess) : set.holds_null;
    });
  };
  using enum ColumnId;
  // clang-format off
  switch (column) {
    case ts: return never_null([&](size_t row) { return table.ts[row]; });
    case tid: return never_null([&](size_t row) { return table.tid[row]; });
    case seq: return never_null([&](size_t row) { return table.seq_of(row); });
    case dur: return nullable(table.dur_plus_one, 1);
    case id: return nullable(table.id, 0);
    case parent: return nullable(table.parent, 0);
    case parent_process: return nullable(table.parent_process, 0);
    default: refuse();
  }
  // clang-format on
}

RowMask matching_rows(const Table& table, ColumnId column, const ValueSet<std::string>& set) {
  if (column != ColumnId::track && column != ColumnId::external) {
    const std::vector<uint8_t> matches = matching_shapes(table, column, set);
    return mask_where(table.rows(), [each = matches.data(), shape = table.shape.data()](
                                        size_t row) { return each[shape[row]]; });
  }
  std::vector<uint8_t> matches{set.holds_null};
  for (size_t string = 1; string < table.strings.size(); ++string) {
    matches.push_back(set.holds(table.strings.at(string)));
  }
  const Sparse<uint32_t>& strings = column == ColumnId::track ? table.track : table.external;
  return mask_where(table.rows(), [&](size_t row) { return matches[strings.at(row)]; });
}

bool any_shape_matches(const Table& table, ColumnId column, const ValueSet<std::string>& set) {
  return std::ranges::count(matching_shapes(table, column, set), 1);
}

std::vector<uint32_t> rows_in(std::string_view mask, size_t count) {
  static_assert(std::endian::native == std::endian::little);
  std::vector<uint32_t> rows;
  for (size_t at = 0; at < mask.size(); at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, &mask[at], std::min<size_t>(8, mask.size() - at));
    for (; word; word &= word - 1) {
      if (const size_t row = 8 * at + std::countr_zero(word); row < count) rows.push_back(row);
    }
  }
  return rows;
}

Table keep_rows(const Table& table, std::span<const uint32_t> rows) {
  Table kept;
  kept.strings = table.strings;
  kept.packed = table.packed;
  kept.shapes = table.shapes;
  kept.fields = gathered_fields(table, rows);
  kept.shape = gathered(table.shape, rows);
  for (const auto column : {&Table::ts, &Table::tid}) kept.*column = gathered(table.*column, rows);
  for (const auto column :
       {&Table::dur_plus_one, &Table::id, &Table::parent, &Table::parent_process, &Table::value}) {
    (kept.*column).values = gathered((table.*column).values, rows);
  }
  for (const auto column : {&Table::track, &Table::external}) {
    (kept.*column).values = gathered((table.*column).values, rows);
  }
  std::vector<int64_t> seq(rows.size());
  for (size_t at = 0; at < rows.size(); ++at) seq[at] = table.seq_of(rows[at]);
  kept.first_seq = table.next_seq();
  kept.set_seq(std::move(seq));
  return kept;
}

}  // namespace hrrs
