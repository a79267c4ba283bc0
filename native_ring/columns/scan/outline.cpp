#include "columns/scan/outline.hpp"

namespace hrrs {

void OutlineBuilder::add(const Table& table) {
  next_seq_ = table.next_seq();
  const Table& listed = builder_.table;
  for (const Shape& shape : table.shapes) {
    if (overflowed_) return;
    const uint32_t category = builder_.text(table.strings.at(shape.category));
    builder_.shape(shape.kind, category, builder_.text(table.strings.at(shape.name)), {});
    overflowed_ = listed.shapes.size() > most_shapes_ ||
                  listed.strings.bytes.size() + listed.shapes.size() * sizeof(Shape) > most_bytes_;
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
  const size_t most_shapes = table.rows() < kFewestRows ? 0 : table.rows() / kFewestRowsAShape;
  OutlineBuilder builder(SIZE_MAX, most_shapes);
  builder.add(table);
  return builder.finish();
}

}  // namespace hrrs
