#include "columns/pieces.hpp"

#include <algorithm>

#include "columns/json/rows.hpp"
#include "columns/json/text.hpp"

namespace hrrs {
namespace {

// An upper bound on any row's text, found without reading the rows. It shows that most tables fit
// in one piece. MessagePack values have no such bound, since their JSON has to be rendered to be
// measured.
size_t most_row_bytes(const Table& table) {
  constexpr size_t kLongestKind = 7, kEscaped = 6, kPunctuation = 4;
  if (table.packed.size() > 1) return SIZE_MAX;
  size_t longest = 0, most = 0;
  for (size_t string = 1; string < table.strings.size(); ++string)
    longest = std::max(longest, table.strings.at(string).size());
  for (const Shape& shape : table.shapes) {
    size_t bytes = table.strings.at(shape.category).size() + table.strings.at(shape.name).size();
    for (const uint32_t index : shape.fields) {
      const FieldColumn& field = table.fields[index];
      bytes += kEscaped * table.strings.at(field.key).size() + kPunctuation + kMaxNumberText;
      if (field.type == FieldType::text) bytes += kEscaped * longest;
    }
    most = std::max(most, bytes);
  }
  return most + kLongestKind + 1 + 2 * longest;
}

}  // namespace

std::vector<size_t> piece_ends(const Table& table, size_t max_bytes) {
  if (!table.rows() || most_row_bytes(table) <= max_bytes / table.rows()) return {table.rows()};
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
