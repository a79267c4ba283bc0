#include <stdexcept>

#include "columns/frame/frame.hpp"

namespace hrrs {
namespace {

bool is_outline(const Table& table) { return !table.shapes.empty() && table.fields.empty(); }

class TableWriter {
 public:
  explicit TableWriter(ContentWriter& out) : out_(out) {}

  // What reading back everything written so far will charge to its budget.
  size_t cost() const { return cost_; }

  void write(const Table& table) {
    out_.number(table.rows());
    out_.signed_number(table.first_seq);
    if (!table.rows() && !is_outline(table)) return;
    pool(TableSection::strings, table.strings);
    pool(TableSection::packed, table.packed);
    out_.section(TableSection::shapes, [&] { shapes(table.shapes); });
    out_.section(TableSection::shape, [&] { column(table.shape); });
    out_.section(TableSection::ts, [&] { column(table.ts); });
    out_.section(TableSection::tid, [&] { column(table.tid); });
    sparse(TableSection::dur, table.dur_plus_one.values);
    sparse(TableSection::id, table.id.values);
    sparse(TableSection::parent, table.parent.values);
    sparse(TableSection::parent_process, table.parent_process.values);
    sparse(TableSection::track, table.track.values);
    sparse(TableSection::external, table.external.values);
    sparse(TableSection::value, table.value.values);
    if (!table.seq.empty()) out_.section(TableSection::seq, [&] { column(table.seq); });
    if (!table.fields.empty()) out_.section(TableSection::fields, [&] { fields(table.fields); });
  }

 private:
  template <typename T>
  void column(const std::vector<T>& values) {
    cost_ += values.size() * sizeof(int64_t);
    out_.column(values);
  }

  template <typename Item, typename Part>
  void column_of(const std::vector<Item>& items, Part part) {
    std::vector<int64_t> values;
    values.reserve(items.size());
    for (const Item& item : items) values.push_back(int64_t(part(item)));
    column(values);
  }

  template <typename T>
  void sparse(TableSection tag, const std::vector<T>& values) {
    if (values.empty()) return;
    cost_ += values.size() * sizeof(int64_t);
    out_.section(tag, [&] {
      out_.number(values.size());
      if constexpr (std::is_same_v<T, int64_t>) {
        out_.nullable_column(values);
      } else {
        out_.column(values);
      }
    });
  }

  void pool(TableSection tag, const Pool& pool) {
    if (pool.size() == 1) return;
    cost_ += pool.bytes.size();
    out_.section(tag, [&] {
      std::vector<int64_t> lengths;
      for (size_t index = 1; index < pool.size(); ++index) lengths.push_back(pool.at(index).size());
      out_.number(lengths.size());
      column(lengths);
      out_.main.put(pool.bytes);
    });
  }

  void shapes(const std::vector<Shape>& shapes) {
    cost_ += shapes.size() * kShapeCost;
    out_.number(shapes.size());
    column_of(shapes, [](const Shape& shape) { return shape.kind; });
    column_of(shapes, [](const Shape& shape) { return shape.category; });
    column_of(shapes, [](const Shape& shape) { return shape.name; });
    column_of(shapes, [](const Shape& shape) { return shape.fields.size(); });
    std::vector<int64_t> all;
    for (const Shape& shape : shapes)
      all.insert(all.end(), shape.fields.begin(), shape.fields.end());
    column(all);
  }

  void fields(const std::vector<FieldColumn>& fields) {
    cost_ += fields.size() * kFieldCost;
    out_.number(fields.size());
    column_of(fields, [](const FieldColumn& field) { return field.key; });
    column_of(fields, [](const FieldColumn& field) { return field.type; });
    column_of(fields, [](const FieldColumn& field) { return field.values.size(); });
    for (const FieldColumn& field : fields) column(field.values);
  }

  ContentWriter& out_;
  size_t cost_ = 0;
};

}  // namespace

void write_frame(ContentWriter& out, std::string_view description, const Table& rows,
                 const Table& open_spans) {
  TableWriter writer(out);
  out.section(FrameSection::description, [&] { out.main.put(description); });
  out.section(FrameSection::rows, [&] { writer.write(rows); });
  if (open_spans.rows()) out.section(FrameSection::open_spans, [&] { writer.write(open_spans); });
  if (std::max(writer.cost(), out.main.size() + out.noise.size()) > kMaxDecodedBytes) {
    throw std::length_error("a frame cannot hold more than 1 GiB of columns");
  }
}

}  // namespace hrrs
