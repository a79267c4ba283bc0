// What the files that bind the column half share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "columns/scan/column_set.hpp"
#include "columns/table.hpp"

namespace hrrs {

void bind_arrow(nanobind::module_& module);
void bind_ipc(nanobind::module_& module);
void bind_row_builder(nanobind::module_& module);
void bind_scan(nanobind::module_& module);

inline nanobind::bytes to_bytes(std::string_view view) {
  return nanobind::bytes(view.data(), view.size());
}
inline std::string_view to_view(const nanobind::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// Keys, categories, and whether to keep the rest unparsed.
using ArgsTuple =
    std::optional<std::tuple<std::vector<std::string>, std::vector<std::string>, bool>>;

inline std::optional<ArgsOfInterest> args_of_interest(const ArgsTuple& args) {
  if (!args) return std::nullopt;
  return ArgsOfInterest{get<0>(*args), get<1>(*args), get<2>(*args)};
}

inline ColumnId column_numbered(size_t number) {
  if (number >= kColumnCount) throw nanobind::index_error("there is no such column");
  return ColumnId(number);
}

// Runs `work` without the GIL if it covers many rows. For a few, taking the GIL back from a busy
// thread would cost far more than the work.
template <typename Work>
auto over_rows(size_t rows, Work work) {
  constexpr size_t kManyRows = 256;
  if (rows < kManyRows) return work();
  nanobind::gil_scoped_release unlocked;
  return work();
}

}  // namespace hrrs
