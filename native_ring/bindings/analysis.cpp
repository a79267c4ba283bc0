// The types are described in hrrstream/_native_analysis.pyi.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <type_traits>

#include "analysis/csv.hpp"
#include "analysis/overview/writer.hpp"
#include "analysis/summary.hpp"
#include "analysis/timeline/formats.hpp"
#include "bindings/module.hpp"

namespace nb = nanobind;

namespace hrrs {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <typename Wide>
nb::object to_int(Wide number) {
  using High = std::conditional_t<std::is_same_v<Wide, Int128>, int64_t, uint64_t>;
  return nb::int_(static_cast<High>(number >> 64)) << nb::int_(64) |
         nb::int_(static_cast<uint64_t>(number));
}

// The scratch file's failures become OSError.
template <typename Work>
auto with_scratch(Work work) {
  try {
    nb::gil_scoped_release unlocked;
    return work();
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
}

nb::list devices_of(Summary& summary) {
  nb::list rows;
  for (auto& [name, device] : summary.end_process()) {
    const GpuUsage::Times x = device.times();
    rows.append(nb::make_tuple(name, device.calls, to_int(device.total), x.busy, x.wall, x.compute,
                               x.communication, x.overlap, device.bursts));
  }
  return rows;
}

nb::list groups_of(Summary& summary) {
  nb::list rows;
  for (Summary::Group* group : summary.groups()) {
    Durations& times = group->durations;
    const Durations::Sums& sums = times.sums();
    const nb::object squares =
        nb::int_(sums.squares_high) << nb::int_(128) | to_int(sums.squares_low);
    rows.append(nb::make_tuple(
        group->category, group->name, sums.calls, to_int(sums.total), sums.min, sums.max, squares,
        to_int(group->in_window - group->in_children), times.percentile(50), times.percentile(99)));
  }
  return rows;
}

nb::list packed_groups_of(Summary& summary) {
  nb::list rows;
  for (const Summary::Group* group : summary.groups()) {
    const std::string durations = group->durations.packed();
    const Int128 self = group->in_window - group->in_children;
    rows.append(nb::make_tuple(group->category, group->name,
                               nb::bytes(durations.data(), durations.size()),
                               static_cast<int64_t>(self >> 64), static_cast<uint64_t>(self)));
  }
  return rows;
}

void merge_groups(Summary& summary, const nb::list& groups) {
  using Packed = std::tuple<std::string_view, std::string_view, nb::bytes, int64_t, uint64_t>;
  for (const nb::handle group : groups) {
    const auto [category, name, durations, high, low] = nb::cast<Packed>(group);
    summary.merge(category, name, {durations.c_str(), durations.size()}, Int128{high} << 64 | low);
  }
}

}  // namespace

void bind_analysis(nb::module_& module) {
  nb::class_<Summary>(module, "Summary")
      .def("__init__",
           [](Summary* self, bool by_name, bool process_spans, int64_t start, int64_t end,
              size_t most_groups, Summary::Communicates communicates) {
             new (self) Summary({by_name, process_spans, start, end, most_groups},
                                std::move(communicates));
           })
      .def("add", &Summary::add, WithoutGil())
      .def("end_process", devices_of)
      .def("groups", groups_of)
      .def("packed_groups", packed_groups_of)
      .def("merge", merge_groups)
      .def_prop_ro("unfinished", &Summary::unfinished);

  nb::class_<WriterOptions>(module, "WriterOptions").def(nb::init<int, size_t, int64_t, int64_t>());

  nb::class_<TraceWriter>(module, "TraceWriter")
      .def("survey", &TraceWriter::survey, WithoutGil())
      .def("begin_process",
           [](TraceWriter& self, int64_t process, int64_t pid, std::string label,
              std::map<int64_t, std::string> threads) {
             self.begin_process({process, pid, std::move(label), std::move(threads)});
           })
      .def("add",
           [](TraceWriter& self, const Table& table) { with_scratch([&] { self.add(table); }); })
      .def("drain", [](TraceWriter& self) { return with_scratch([&] { return self.drain(); }); })
      .def("take",
           [](TraceWriter& self) {
             const std::string bytes = self.take();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_prop_ro("drained", &TraceWriter::drained)
      .def("left_out", &TraceWriter::left_out);

  nb::class_<OverviewWriter>(module, "OverviewWriter")
      .def("begin_process", &OverviewWriter::begin_process)
      .def("survey", &OverviewWriter::survey, WithoutGil())
      .def("late_rows", &OverviewWriter::late_rows)
      .def("add_late", [](OverviewWriter& self, const Table& table,
                          uint32_t part) { with_scratch([&] { self.add_late(table, part); }); })
      .def(
          "add",
          [](OverviewWriter& self, std::shared_ptr<Table> table, uint32_t part) {
            self.add(std::move(table), part);
          },
          WithoutGil())
      .def("add_counters", &OverviewWriter::add_counters, WithoutGil())
      .def("end_tables", &OverviewWriter::end_tables, WithoutGil())
      .def("drain", [](OverviewWriter& self) { return with_scratch([&] { return self.drain(); }); })
      .def("take", [](OverviewWriter& self) {
        const std::string line = with_scratch([&] { return self.take(); });
        return nb::bytes(line.data(), line.size());
      });

  module.def(
      "csv_rows",
      [](const Table& table, int64_t process, int64_t pid, std::optional<int64_t> rank) {
        const Buffer text = csv_rows(table, {process, pid, rank});
        return nb::bytes(text.data(), text.size());
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("perfetto_writer", perfetto_writer);
  module.def("chrome_writer", chrome_writer);
  module.def("overview_writer", overview_writer);
}

}  // namespace hrrs
