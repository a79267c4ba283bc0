#include "importing/placement.hpp"

#include <map>

#include "importing/nesting.hpp"

namespace hrrs::importing {
namespace {

// An event that has a key, or that names one. `event` is its number or its place.
struct KeyUse {
  uint32_t process;
  Key key;
  uint64_t event;

  auto operator<=>(const KeyUse&) const = default;
  bool same_key(const KeyUse& other) const { return process == other.process && key == other.key; }
};

struct FlowPoint {
  Key family;
  int64_t id, ts;
  uint64_t number, place;
  bool starts, ends;

  auto operator<=>(const FlowPoint&) const = default;
};

struct SortKey {
  uint32_t process;
  int64_t ts;
  // At one instant, a point that waits for the next span comes first, and one inside a span last.
  enum TieOrder : uint8_t { before_spans, with_spans, after_spans } tie_order;
  int64_t inverted_dur, tie;
  uint64_t number;

  auto operator<=>(const SortKey&) const = default;
};

// Calls `found(user, holder)` for each use of a key that some other event of the process has.
// A key can repeat, as when two sessions share a file. Its holder is then the latest before the
// user, or else the first after it. `holders` must be sorted.
template <typename Found>
void match_keys(const ScratchArray<KeyUse>& holders, ScratchArray<KeyUse>& users, Found found) {
  users.sort();
  uint64_t next = 0;  // the first holder that does not come before the user
  for (uint64_t index = 0; index < users.size(); ++index) {
    const KeyUse user = users.get(index);
    while (next < holders.size() && holders.get(next) < user) ++next;
    for (uint64_t at = next ? next - 1 : 0; at <= next + 1 && at < holders.size(); ++at) {
      const KeyUse holder = holders.get(at);
      if (!holder.same_key(user) || holder.event == user.event) continue;
      found(user.event, holder.event);
      break;
    }
  }
}

// Events without a time go where their cause is, or else to the start of their process.
void fill_in_times(EventLog& log, const std::vector<SlotOwner>& owners) {
  ScratchArray<uint64_t> timeless(log.space());
  std::map<uint32_t, int64_t> starts;
  for (uint64_t number = 1; number <= log.size(); ++number) {
    if (const StagedEvent event = log.get(number); event.timed) {
      int64_t& start = starts.try_emplace(owners.at(event.slot).process, event.ts).first->second;
      start = std::min(start, event.ts);
    } else {
      timeless.push_back(number);
    }
  }
  if (!timeless.size()) return;

  const auto set_time = [&log](uint64_t number, int64_t ts) {
    StagedEvent event = log.get(number);
    event.ts = ts;
    log.set(number, event);
  };
  ScratchArray<KeyUse> holders(log.space()), users(log.space());
  for (uint64_t index = 0; index < timeless.size(); ++index) {
    const uint64_t number = timeless.get(index);
    const StagedEvent event = log.get(number);
    const uint32_t process = owners.at(event.slot).process;
    set_time(number, starts[process]);
    if (event.cause) users.push_back({process, event.cause, number});
  }
  for (uint64_t number = 1; users.size() && number <= log.size(); ++number) {
    const StagedEvent event = log.get(number);
    // Holders are numbered past all users, so that of several the first read is found.
    if (event.key && event.timed) {
      holders.push_back({owners.at(event.slot).process, event.key, log.size() + number});
    }
  }
  holders.sort();
  match_keys(holders, users, [&](uint64_t user, uint64_t holder) {
    set_time(user, log.get(holder - log.size()).ts);
  });
}

ScratchArray<SortKey> in_time_order(const EventLog& log, const std::vector<SlotOwner>& owners) {
  ScratchArray<SortKey> order(log.space());
  for (uint64_t number = 1; number <= log.size(); ++number) {
    const StagedEvent event = log.get(number);
    const SlotOwner& owner = owners.at(event.slot);
    const SortKey::TieOrder tie_order = event.role == Role::flow_ahead ? SortKey::before_spans
                                        : event.role == Role::flow     ? SortKey::after_spans
                                                                       : SortKey::with_spans;
    order.push_back(
        {owner.process, end_of(event.ts, owner.shift), tie_order, ~event.dur, event.tie, number});
  }
  order.sort();
  return order;
}

}  // namespace

// What the sweep leaves to be joined once every event has its place.
struct Placement::References {
  explicit References(ScratchSpace& space)
      : keys(space), causes(space), fallbacks(space), points(space) {}

  ScratchArray<KeyUse> keys, causes, fallbacks;
  ScratchArray<FlowPoint> points;
};

Placement::Placement(EventLog& log, const std::vector<SlotOwner>& owners)
    : log_(log), placed_(log.space()) {
  fill_in_times(log, owners);
  References references(log.space());
  sweep(owners, references);
  follow_causes(references);
  follow_flows(references);
}

template <typename Change>
void Placement::change(uint64_t place, Change apply) {
  PlacedEvent event = at(place);
  apply(event);
  placed_.set(place - 1, event);
}

void Placement::sweep(const std::vector<SlotOwner>& owners, References& references) {
  const ScratchArray<SortKey> order = in_time_order(log_, owners);
  Nesting nesting;
  for (uint64_t place = 1; place <= order.size(); ++place) {
    const SortKey next = order.get(place - 1);
    const StagedEvent event = log_.get(next.number);
    if (processes_.empty() || processes_.back().process != next.process) {
      processes_.push_back({next.process, place, place, next.ts, INT64_MIN, 0});
      nesting = {};
    }
    PlacedProcess& process = processes_.back();
    const bool has_length = event.is_span() && !event.is_unended();
    process.last = place;
    process.end = std::max(process.end, end_of(next.ts, has_length ? event.dur : 0));
    process.digest += event.digest;

    const Nesting::Enclosure found = nesting.add(event, next.ts, place);
    placed_.push_back(
        {.number = next.number, .ts = next.ts, .parent = found.parent, .role = event.role});
    for (const uint64_t point : found.points) {
      change(point, [place](PlacedEvent& waiting) { waiting.parent = place; });
    }

    if (event.key) references.keys.push_back({next.process, event.key, place});
    if (event.cause) references.causes.push_back({next.process, event.cause, place});
    if (event.is_point()) {
      references.points.push_back({event.fallback, event.flow_id, event.ts, next.number, place,
                                   event.starts_flow, event.ends_flow});
    } else if (event.fallback) {
      references.fallbacks.push_back({next.process, event.fallback, place});
    }
  }
}

void Placement::follow_causes(References& references) {
  references.keys.sort();
  match_keys(references.keys, references.fallbacks, [this](uint64_t user, uint64_t holder) {
    change(user, [holder](PlacedEvent& event) {
      (event.role == Role::link ? event.target : event.parent) = holder;
    });
  });
  match_keys(references.keys, references.causes, [this](uint64_t user, uint64_t holder) {
    change(user, [holder](PlacedEvent& event) { event.parent = holder; });
  });
}

void Placement::follow_flows(References& references) {
  ScratchArray<FlowPoint>& points = references.points;
  if (!points.size()) return;
  points.sort();
  bool is_open = false;  // whether a flow has led to the point before
  for (uint64_t index = 1; index < points.size(); ++index) {
    FlowPoint from = points.get(index - 1), to = points.get(index);
    const bool same_id = from.family == to.family && from.id == to.id;
    // Within one tick of the trace's clock, the file may have a flow's end before its start. If
    // that start leads on to another point, the end is that of a flow from before the trace
    // instead.
    const auto leads_on = [&] {
      if (index + 1 == points.size()) return false;
      const FlowPoint next = points.get(index + 1);
      return next.family == to.family && next.id == to.id && !next.starts;
    };
    const bool is_reversed = from.ends && to.starts && !from.starts && !to.ends;
    if (same_id && from.ts == to.ts && !is_open && is_reversed && !leads_on()) {
      std::swap(from, to);
      points.set(index, to);
    }
    if (!(is_open = same_id && !from.ends && !to.starts)) continue;
    const uint64_t origin = at(from.place).anchor(from.place);
    change(from.place, [](PlacedEvent& point) { point.has_next = true; });
    change(to.place, [origin](PlacedEvent& point) { point.origin = origin; });
  }
  // GPU work that a flow arrives at was launched where the flow came from.
  for (uint64_t place = 1; place <= placed_.size(); ++place) {
    const PlacedEvent point = at(place);
    if (!point.origin) continue;
    const uint64_t anchor = point.anchor(place);
    const PlacedEvent span = at(anchor);
    if (span.role != Role::detached || span.parent || may_descend(point.origin, anchor)) continue;
    change(anchor, [&point](PlacedEvent& work) { work.parent = point.origin; });
  }
}

// Flows can go round in a circle, and parents must not. A very long chain is taken for a circle, to
// keep the time linear. The flow then stays a link.
bool Placement::may_descend(uint64_t place, uint64_t ancestor) const {
  constexpr int kMostGenerations = 1024;
  for (int generation = 0; place && place != ancestor && generation < kMostGenerations;
       ++generation) {
    place = at(place).parent;
  }
  return place;
}

}  // namespace hrrs::importing
