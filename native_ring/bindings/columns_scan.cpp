// What a reader needs to leave out rows and batches, and to decode single columns.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/columns.hpp"
#include "columns/frame/frame.hpp"
#include "columns/ipc/numbers_read.hpp"
#include "columns/scan/matching.hpp"
#include "columns/scan/outline.hpp"

namespace hrrs {
namespace {

namespace nb = nanobind;

template <typename Value>
nb::bytes matching(const Table& table, size_t column, std::vector<Value> edges, bool holds_least,
                   bool holds_null) {
  const ValueSet<Value> set{std::move(edges), holds_least, holds_null};
  const ColumnId id = column_numbered(column);
  return to_bytes(over_rows(table.rows(), [&] { return matching_rows(table, id, set); }));
}

nb::object read_numbers(const nb::bytes& message, size_t start, size_t stop, size_t size) {
  const std::string_view frame = to_view(message).substr(0, stop).substr(start);
  const nb::object bytes = nb::steal(PyBytes_FromStringAndSize(nullptr, Py_ssize_t(size)));
  if (!bytes) throw nb::python_error();
  const std::span out(PyBytes_AsString(bytes.ptr()), size);
  return over_rows(size / 64, [&] { return read_numbers_frame(frame, out); }) ? bytes : nb::none();
}

}  // namespace

void bind_scan(nb::module_& module) {
  module.def("matching_numbers", matching<int64_t>);
  module.def("matching_texts", matching<std::string>);
  module.def("any_shape_matches", [](const Table& table, size_t column,
                                     std::vector<std::string> edges, bool holds_least) {
    return any_shape_matches(table, column_numbered(column),
                             {std::move(edges), holds_least, false});
  });
  module.def("keep_rows", [](const Table& table, const nb::bytes& row_mask) {
    const std::string_view mask = to_view(row_mask);
    return over_rows(table.rows(), [&] {
      return std::make_shared<Table>(keep_rows(table, rows_in(mask, table.rows())));
    });
  });
  module.def("read_numbers_frame", read_numbers);
  module.def("outline", [](const Table& table) { return std::make_shared<Table>(outline(table)); });
  nb::class_<OutlineBuilder>(module, "OutlineBuilder")
      .def(nb::init<size_t>())
      .def("add", &OutlineBuilder::add)
      .def("finish", [](OutlineBuilder& self) { return std::make_shared<Table>(self.finish()); });
  module.def("leading_description", [](const nb::bytes& start_of_main) {
    return to_bytes(leading_description(to_view(start_of_main)));
  });
}

}  // namespace hrrs
