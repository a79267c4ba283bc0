// The staging of imported events. hrrstream/_native_importing.pyi says what each call does.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "bindings/columns.hpp"
#include "bindings/module.hpp"
#include "importing/repeats.hpp"
#include "importing/tables.hpp"

namespace hrrs {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace importing;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::bytes bytes_of(std::string_view view) { return nb::bytes(view.data(), view.size()); }

// Keys come from other tools' databases, where a column can hold any type, and 1.0 equals 1.
Key key_of(nb::handle object) {
  if (object.is_none()) return {};
  if (int64_t number; PyLong_Check(object.ptr()) && nb::try_cast(object, number)) {
    return Key::of(number);
  }
  if (std::string_view text; nb::try_cast(object, text)) return Key::of(text);
  if (PyFloat_Check(object.ptr())) {
    const double real = PyFloat_AS_DOUBLE(object.ptr());
    if (std::abs(real) < 0x1p63 && real == std::trunc(real)) return Key::of(int64_t(real));
  }
  return Key::of(std::string(1, '\0') + nb::repr(object).c_str());
}

nb::object object_of(const Key& key) {
  if (!key) return nb::none();
  if (key.is_number()) return nb::int_(int64_t(key.low));
  return nb::bytes(&key, sizeof key);
}

void check_signals() {
  nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals()) throw nb::python_error();
}

uint32_t add_event(EventLog& log, uint32_t slot, uint8_t role, nb::handle lane,
                   std::optional<int64_t> ts, std::optional<int64_t> dur, bool is_span, int64_t tie,
                   nb::handle key, nb::handle cause, nb::handle fallback, const nb::bytes& body) {
  const StagedEvent event{
      .ts = ts.value_or(0),
      .dur = is_span ? dur.value_or(kLatest) : kNoSpan,
      .tie = tie,
      .lane = key_of(lane),
      .key = key_of(key),
      .cause = key_of(cause),
      .fallback = key_of(fallback),
      .slot = slot,
      .digest = digest_of(ts.value_or(0), dur.value_or(0), view_of(body)),
      .role = Role(role),
      .timed = ts.has_value(),
  };
  log.add(event, view_of(body));
  return event.digest;
}

void update_event(EventLog& log, uint64_t number, const nb::kwargs& changes) {
  StagedEvent event = log.get(number);
  for (const auto [name, value] : changes) {
    const auto member = nb::cast<std::string_view>(name);
    if (member == "body") {
      log.replace_body(event, view_of(nb::cast<nb::bytes>(value)));
    } else if (member == "slot") {
      event.slot = nb::cast<uint32_t>(value);
    } else if (member == "role") {
      event.role = Role(nb::cast<uint8_t>(value));
    } else if (member == "ts" || member == "dur") {
      (member == "ts" ? event.ts : event.dur) = nb::cast<int64_t>(value);
    } else if (member == "key" || member == "cause") {
      (member == "key" ? event.key : event.cause) = key_of(value);
    } else {
      throw nb::type_error("a staged event has no such member");
    }
  }
  log.set(number, event);
}

void connect_event(EventLog& log, uint64_t number, nb::handle family, int64_t id, bool starts,
                   bool ends) {
  StagedEvent event = log.get(number);
  event.fallback = key_of(family);
  event.flow_id = id;
  event.starts_flow = starts;
  event.ends_flow = ends;
  log.set(number, event);
}

nb::list outlines(const EventLog& log, uint64_t first, uint64_t stop) {
  nb::list rows;
  for (uint64_t number = first; number < stop; ++number) {
    const StagedEvent event = log.get(number);
    rows.append(nb::make_tuple(number, event.slot, int(event.role), event.ts, event.dur,
                               object_of(event.key), object_of(event.cause)));
  }
  return rows;
}

nb::list detached_spans(EventLog& log, uint64_t first, uint64_t stop,
                        const std::vector<std::string>& categories) {
  nb::list rows;
  for (uint64_t number = first; number < stop; ++number) {
    const StagedEvent event = log.get(number);
    if (event.role != Role::detached || !event.is_span() || event.is_unended()) continue;
    const Body body(log.body(event));
    if (std::ranges::find(categories, body.category) == categories.end()) continue;
    const std::string_view track = body.track.value_or("");
    rows.append(nb::make_tuple(number, event.slot,
                               object_of(track.empty() ? event.lane : Key::of(track)), event.ts,
                               event.dur, object_of(event.cause)));
  }
  return rows;
}

void bind_event_log(nb::module_& module) {
  nb::exception<ScratchError>(module, "ScratchError");
  nb::class_<ScratchSpace>(module, "ScratchSpace")
      .def("__init__",
           [](ScratchSpace* self, const nb::bytes& directory, size_t cache_bytes) {
             new (self) ScratchSpace(std::string(view_of(directory)), cache_bytes, check_signals);
           })
      .def("close", &ScratchSpace::close);

  nb::class_<EventLog>(module, "EventLog")
      .def(nb::init<ScratchSpace&>(), nb::keep_alive<1, 2>())
      .def("__len__", &EventLog::size)
      .def("add", add_event, "slot"_a, "role"_a, "lane"_a, "ts"_a.none(), "dur"_a.none(),
           "is_span"_a, "tie"_a, "key"_a.none(), "cause"_a.none(), "fallback"_a.none(), "body"_a)
      .def("update", update_event)
      .def("connect", connect_event)
      .def("body",
           [](EventLog& log, uint64_t number) { return bytes_of(log.body(log.get(number))); })
      .def("outlines", outlines)
      .def("detached_spans", detached_spans)
      .def("discard_slots", &EventLog::discard_slots);
}

// Python counts a text's characters, and RepeatStager its bytes. Most calls go on in the text of
// the call before, so the last position is kept in both units.
class TextRepeatStager : public RepeatStager {
 public:
  using RepeatStager::RepeatStager;

  std::tuple<size_t, uint64_t, int64_t> take_text(const nb::str& text, size_t start,
                                                  uint64_t before, bool with_backslashes) {
    const auto bytes = nb::cast<std::string_view>(text);
    if (!text.is(text_) || start < character_) {
      text_ = text;
      character_ = byte_ = 0;
    }
    if (PyUnicode_IS_ASCII(text.ptr())) {
      const Progress taken = take(bytes.substr(start), before, with_backslashes);
      return {start + taken.bytes, taken.events, taken.latest};
    }
    while (character_ < start && byte_ < bytes.size()) step(bytes);
    const Progress taken = take(bytes.substr(byte_), before, with_backslashes);
    for (const size_t end = byte_ + taken.bytes; byte_ < end;) step(bytes);
    return {character_, taken.events, taken.latest};
  }

 private:
  void step(std::string_view utf8) {
    byte_ += std::max(std::countl_one(uint8_t(utf8[byte_])), 1);
    ++character_;
  }

  nb::object text_;
  size_t character_ = 0, byte_ = 0;
};

void bind_trace_events(nb::module_& module) {
  nb::class_<LaunchFlows>(module, "LaunchFlows")
      .def(nb::init<EventLog&>(), nb::keep_alive<1, 2>())
      .def("add",
           [](LaunchFlows& flows, nb::handle id, int64_t ts, const nb::bytes& details,
              bool is_start) {
             flows.add({key_of(id), ts, flows.details().add(view_of(details)), is_start});
           })
      .def("drop_correlated", &LaunchFlows::drop_correlated,
           nb::call_guard<nb::gil_scoped_release>())
      .def("__len__", &LaunchFlows::size)
      .def("get", [](LaunchFlows& flows, uint64_t index) {
        const FlowEnd end = flows.get(index);
        return nb::make_tuple(object_of(end.id), end.ts,
                              bytes_of(flows.details().get(end.details)));
      });

  using Names = std::vector<std::string>;
  nb::class_<TextRepeatStager>(module, "RepeatStager")
      .def(
          "__init__",
          [](TextRepeatStager* self, EventLog& log, LaunchFlows& flows, Names members,
             Names fixed_args) {
            new (self) TextRepeatStager(log, flows, {std::move(members), std::move(fixed_args)});
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("take", &TextRepeatStager::take_text)
      .def("learn", [](TextRepeatStager& stager) { stager.learn(); })
      .def("tallies", [](const TextRepeatStager& stager) {
        nb::list rows;
        for (const auto& [slot, tally] : stager.tallies()) {
          rows.append(nb::make_tuple(slot, tally.events, tally.digest));
        }
        return rows;
      });
}

void bind_placement(nb::module_& module) {
  nb::class_<Placement>(module, "Placement")
      .def(
          "__init__",
          [](Placement* self, EventLog& log,
             const std::vector<std::pair<uint32_t, int64_t>>& slots) {
            std::vector<SlotOwner> owners;
            for (const auto& [process, shift] : slots) owners.push_back({process, shift});
            nb::gil_scoped_release unlocked;
            new (self) Placement(log, owners);
          },
          nb::keep_alive<1, 2>())
      .def("processes", [](const Placement& placement) {
        nb::list rows;
        for (const PlacedProcess& x : placement.processes()) {
          rows.append(nb::make_tuple(x.process, x.first, x.last, x.start, x.end, x.digest));
        }
        return rows;
      });

  nb::class_<TableMaker>(module, "TableMaker")
      .def(nb::init<const Placement&, std::vector<int64_t>>(), nb::keep_alive<1, 2>())
      .def(
          "make",
          [](TableMaker& maker, uint64_t place, int64_t first_seq, size_t rows, size_t bytes) {
            TableMaker::Chunk made = maker.make(place, rows, bytes);
            made.table.first_seq = first_seq;
            return std::tuple(std::make_shared<Table>(std::move(made.table)), made.next_place,
                              std::move(made.losses));
          },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_importing(nb::module_& module) {
  bind_event_log(module);
  bind_trace_events(module);
  bind_placement(module);
}

}  // namespace hrrs
