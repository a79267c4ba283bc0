// The types are described in hrrstream/_native_analysis.pyi.
#include "analysis/digest/digest.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/columns.hpp"
#include "bindings/module.hpp"

namespace nb = nanobind;

namespace hrrs {
namespace {

template <typename Items, typename Convert>
nb::bytes packed(const Items& items, Convert convert) {
  std::vector<decltype(convert(*items.begin()))> values;
  for (const auto& item : items) values.push_back(convert(item));
  return nb::bytes(values.data(), values.size() * sizeof values[0]);
}

nb::list list_periods(const auto& periods) {
  nb::list rows;
  for (const Period& x : periods) {
    const nb::bytes self_times = packed(x.self_times, [](SelfTime time) { return time; });
    rows.append(nb::make_tuple(x.key, x.step, x.steps, x.start, x.length, x.inside, x.waited,
                               x.doubtful, x.unnamed, x.loaded, x.loaded_between, self_times));
  }
  return rows;
}

nb::list list_names(const Digest& digest) {
  nb::list rows;
  for (const Digest::Name& x : digest.names())
    rows.append(nb::make_tuple(x.category, x.name, int(x.role), x.calls, x.total, x.longest,
                               x.second_longest, x.first_start));
  return rows;
}

nb::list list_channels(const Digest& digest) {
  nb::list rows;
  for (const Channel& x : digest.channels().all()) {
    std::vector<Channel::Variant> variants(x.variants.size());
    for (const auto& [variant, number] : x.variants) variants[number - 1] = variant;
    rows.append(
        nb::make_tuple(x.group, x.members, x.direction, x.peer, x.last_issued, x.last_completed,
                       x.last_queued, x.first_number, variants,
                       packed(x.operations, [](const auto& each) { return each.variant; }),
                       packed(x.operations, [](const auto& each) { return each.signature; }),
                       packed(x.operations, [](const auto& each) { return each.start; })));
  }
  return rows;
}

nb::list list_curves(const Digest& digest) {
  nb::list rows;
  for (const auto& [key, curve] : digest.curves()) {
    const auto& [category, name, track] = key;
    rows.append(nb::make_tuple(category, name, track, curve.points(), curve.area()));
  }
  return rows;
}

// Each device, with the stream that ran the most work.
nb::list list_gpus(const Digest& digest) {
  std::map<std::string_view, const Streams::Stream*> busiest;
  for (const Streams::Stream& stream : digest.streams().all()) {
    const Streams::Stream*& best = busiest[stream.gpu->first];
    if (!best || stream.calls > best->calls) best = &stream;
  }
  nb::list rows;
  for (const auto& [device, stream] : busiest) {
    const GpuUsage::Times x = stream->gpu->second.times();
    rows.append(nb::make_tuple(device, stream->gpu->second.calls, x.wall, x.busy, x.compute,
                               x.communication, x.overlap, stream->pauses->count,
                               stream->pauses->total, stream->track, stream->short_gaps,
                               stream->long_gaps, stream->gpu->second.bursts));
  }
  return rows;
}

}  // namespace

void bind_digest(nb::module_& module) {
  module.attr("DIGEST_KEYS") = std::vector(Digest::keys().begin(), Digest::keys().end());
  nb::class_<Digest>(module, "Digester")
      .def("__init__",
           [](Digest* self, int64_t pid, size_t periods, size_t operations, size_t window,
              int least_precedence, nb::callable role_of, Digest::Loads loads) {
             new (self) Digest(
                 pid, {periods, operations, window, least_precedence},
                 [role_of](std::string_view category, std::string_view name) {
                   const nb::gil_scoped_acquire locked;
                   return Role(nb::cast<int>(role_of(category, name)));
                 },
                 std::move(loads));
           })
      .def("add",
           [](Digest& self, const Table& table) {
             return over_rows(table.rows(),
                              [&] { return std::make_shared<Table>(self.add(table)); });
           })
      .def("finish", &Digest::finish)
      .def("names", list_names)
      .def("channels", list_channels)
      .def("gpus", list_gpus)
      .def("curves", list_curves)
      .def("periods",
           [](const Digest& self) { return list_periods(self.profile().periods().all()); })
      .def("latest_steps",
           [](const Digest& self) { return list_periods(self.profile().periods().latest()); })
      .def_prop_ro("shift", [](const Digest& self) { return self.profile().periods().shift(); })
      .def_prop_ro("cadence",
                   [](const Digest& self) {
                     const auto& cadence = self.profile().cadence();
                     return cadence ? std::optional(int(cadence->role)) : std::nullopt;
                   })
      .def_prop_ro("last_progress", &Digest::last_progress);
}

}  // namespace hrrs
