#include "columns/scan/outline.hpp"

#include <utility>

namespace hrrs {

void OutlineBuilder::add(const Table& table) {
  next_seq_ = table.next_seq();
  const Table& listed = builder_.table;
  for (const Shape& shape : table.shapes) {
    if (overflowed_) return;
    const uint32_t category = builder_.text(table.strings.at(shape.category));
    builder_.shape(shape.kind, category, builder_.text(table.strings.at(shape.name)), {});
    overflowed_ = listed.strings.bytes.size() + listed.shapes.size() * sizeof(Shape) > most_bytes_;
    if (overflowed_) builder_.finish();
  }
}

Table OutlineBuilder::finish() {
  overflowed_ = false;
  builder_.table.first_seq = next_seq_;
  return builder_.finish();
}

Table outline(const Table& table) {
  constexpr size_t kFewestRows = 256, kFewestRowsAShape = 32;
  Table blank;
  blank.first_seq = table.next_seq();
  if (table.rows() < kFewestRows) return blank;
  OutlineBuilder builder(SIZE_MAX);
  builder.add(table);
  Table listed = builder.finish();
  return std::move(listed.shapes.size() * kFewestRowsAShape <= table.rows() ? listed : blank);
}

}  // namespace hrrs
