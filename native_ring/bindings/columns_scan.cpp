// What a reader needs to leave out rows and batches.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/columns.hpp"
#include "columns/frame/frame.hpp"
#include "columns/scan/matching.hpp"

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
  module.def("outline", [](const Table& table) { return std::make_shared<Table>(outline(table)); });
  module.def("leading_description", [](const nb::bytes& start_of_main) {
    return to_bytes(leading_description(to_view(start_of_main)));
  });
}

}  // namespace hrrs
