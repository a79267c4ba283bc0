// Table, and what turns it into frames, JSON and statistics.
#include "bindings/columns.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <span>

#include "bindings/module.hpp"
#include "columns/categories.hpp"
#include "columns/frame/frame.hpp"
#include "columns/json/rows.hpp"
#include "columns/scan/zeros.hpp"
#include "columns/select.hpp"
#include "columns/stats.hpp"

namespace hrrs {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Shared = std::shared_ptr<Table>;

std::vector<std::string> to_list(std::span<const std::string_view> words) {
  return {words.begin(), words.end()};
}

// Binds a function that makes one table from another.
template <typename... Arguments>
auto derived(Table (*make)(const Table&, Arguments...)) {
  return [make](const Table& table, Arguments... arguments) {
    return over_rows(table.rows(),
                     [&] { return std::make_shared<Table>(make(table, arguments...)); });
  };
}

using Texts = std::optional<std::vector<std::string>>;
using Time = std::optional<int64_t>;

Table select_by(const Table& table, const Texts& names, const Texts& categories,
                const Texts& externals, Time slower_than, Time start_ts, Time end_ts) {
  return select(table, {names, categories, externals, slower_than, start_ts, end_ts});
}

Table select_kinds(const Table& table, const std::vector<std::string>& names) {
  std::vector<Kind> kinds;
  for (const std::string& name : names) {
    if (const std::optional<Kind> kind = kind_named(name)) kinds.push_back(*kind);
  }
  return of_kinds(table, kinds);
}

Table unnumbered(const Table& table) {
  Table copy = table;
  copy.set_seq(std::vector<int64_t>(table.rows(), -1));
  return copy;
}

Shared concat_tables(const std::vector<Shared>& tables) {
  std::vector<const Table*> pointers;
  size_t rows = 0;
  for (const Shared& table : tables) {
    pointers.push_back(table.get());
    rows += table->rows();
  }
  return over_rows(rows, [&] { return std::make_shared<Table>(concat(pointers)); });
}

nb::tuple extent_tuple(const Extent& extent) {
  return nb::make_tuple(extent.start_ts, extent.end_ts, extent.unended);
}

nb::object wide_int(unsigned __int128 number) {
  return nb::int_(uint64_t(number >> 64)) << nb::int_(64) | nb::int_(uint64_t(number));
}

nb::list stats_rows(const Table& table) {
  nb::list rows;
  for (const NameStats& each : over_rows(table.rows(), [&] { return stats_by_name(table); })) {
    nb::dict histogram;
    for (const auto& [least, count] : each.histogram) histogram[nb::int_(least)] = count;
    const auto if_timed = [&](int64_t dur) { return each.timed ? Time(dur) : std::nullopt; };
    rows.append(nb::make_tuple(each.category, each.name, each.count, each.timed,
                               wide_int(each.total), if_timed(each.min), if_timed(each.max),
                               histogram));
  }
  return rows;
}

nb::list histogram_rows(const Table& table, const std::vector<int64_t>& bounds) {
  nb::list rows;
  for (const NameHistogram& each :
       over_rows(table.rows(), [&] { return histograms_by_name(table, bounds); })) {
    rows.append(nb::make_tuple(each.category, each.name, each.counts, wide_int(each.total)));
  }
  return rows;
}

nb::object borrowed_view(const Buffer& buffer) {
  if (!buffer.size()) return to_bytes("");
  PyObject* view = PyMemoryView_FromMemory(buffer.data(), Py_ssize_t(buffer.size()), PyBUF_READ);
  if (!view) throw nb::python_error();
  return nb::steal(view);
}

nb::tuple write_content(ContentWriter& writer, const nb::bytes& description, const Table& rows,
                        const Table& open_spans) {
  const std::string_view described = to_view(description);
  over_rows(rows.rows() + open_spans.rows(), [&] {
    writer.reset();
    write_frame(writer, described, rows, open_spans);
  });
  return nb::make_tuple(borrowed_view(writer.main), borrowed_view(writer.noise));
}

nb::tuple read_content(const nb::bytes& main, const nb::bytes& noise, size_t declared_rows,
                       uint32_t columns, const ArgsTuple& args) {
  const std::optional<ArgsOfInterest> interest = args_of_interest(args);
  const std::string_view main_view = to_view(main), noise_view = to_view(noise);
  Frame frame = over_rows(declared_rows, [&] {
    return read_frame(main_view, noise_view, kMaxDecodedBytes, {columns},
                      interest ? &*interest : nullptr);
  });
  return nb::make_tuple(to_bytes(frame.description),
                        share_scanned(std::move(frame.rows), {columns}),
                        std::make_shared<Table>(std::move(frame.open_spans)));
}

struct Lines {
  JsonLines lines;
  size_t rows;
};

}  // namespace

void bind_columns(nb::module_& module) {
  nb::exception<Damaged>(module, "DamagedContent", PyExc_ValueError);
  module.attr("MAX_DECODED_BYTES") = kMaxDecodedBytes;
  module.attr("HISTOGRAM_BITS") = kHistogramBits;
  module.attr("PROCESS_CATEGORY") = kProcessCategory;
  module.attr("BURST") = kBurst;
  module.attr("OBSERVED_CATEGORIES") = to_list(kObservedCategories);
  module.attr("GPU_WORK_CATEGORIES") = to_list(kGpuWorkCategories);

  nb::class_<Table>(module, "Table")
      .def("__len__", &Table::rows)
      .def_prop_ro("nbytes", &Table::bytes)
      .def_ro("first_seq", &Table::first_seq)
      .def_prop_ro("next_seq", &Table::next_seq)
      .def("extent",
           [](const Table& table) {
             return extent_tuple(over_rows(table.rows(), [&] { return extent(table); }));
           })
      .def("latest_own_end",
           [](const Table& table) {
             return over_rows(table.rows(), [&] { return latest_own_end(table); });
           })
      .def("last_progress", last_progress)
      .def("may_have_category",
           [](const Table& table, const std::string& category) {
             return std::ranges::any_of(table.shapes, [&](const Shape& shape) {
               return table.strings.at(shape.category) == category;
             });
           })
      .def("unended_spans", derived(unended_spans))
      .def("names", distinct_names)
      .def_prop_ro("shape_count", [](const Table& table) { return table.shapes.size(); })
      .def("stats", stats_rows)
      .def("histograms", histogram_rows)
      .def("of_kinds", derived(select_kinds))
      .def("spans_with_ids", derived(spans_with_ids))
      .def("slice", derived(slice))
      .def("from_seq", derived(from_seq))
      .def("select", derived(select_by), "names"_a.none(), "categories"_a.none(),
           "externals"_a.none(), "slower_than"_a.none(), "start_ts"_a.none(), "end_ts"_a.none())
      .def("latest_counters", derived(latest_counters))
      .def("shift_time", derived(shift_time))
      .def("unnumbered", derived(unnumbered));

  nb::class_<Lines>(module, "JsonLines")
      .def(
          "__init__",
          [](Lines* self, Shared table, int64_t process, int64_t pid, std::optional<int64_t> rank) {
            new (self) Lines{JsonLines(table, {process, pid, rank}), table->rows()};
          },
          "table"_a, "process"_a, "pid"_a, "rank"_a.none())
      .def("read", [](Lines& self, size_t enough) {
        if (self.lines.done()) return to_bytes("");
        return to_bytes(over_rows(self.rows, [&] { return self.lines.read(enough); }).view());
      });

  nb::class_<ContentWriter>(module, "ContentWriter")
      .def(nb::init<>())
      .def("write", write_content)
      .def("reset", &ContentWriter::reset);

  module.def("empty_table", [](int64_t first_seq) {
    auto table = std::make_shared<Table>();
    table->first_seq = first_seq;
    return table;
  });
  module.def("concat_tables", concat_tables);

  module.def("read_content", read_content, "main"_a, "noise"_a, "declared_rows"_a, "columns"_a,
             "args"_a.none());
  module.def("allow_vector_instructions", allow_vector_instructions);
  bind_arrow(module);
  bind_ipc(module);
  bind_row_builder(module);
  bind_scan(module);
}

}  // namespace hrrs
