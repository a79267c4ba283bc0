#include "analysis/overview/writer.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <optional>

#include "analysis/overview/arrivals.hpp"
#include "analysis/overview/blocks.hpp"
#include "analysis/overview/dictionary.hpp"
#include "analysis/overview/occupancy.hpp"
#include "analysis/overview/ordering.hpp"
#include "analysis/overview/readings.hpp"
#include "analysis/overview/strip.hpp"
#include "analysis/rows.hpp"

namespace hrrs::overview {
namespace {

constexpr size_t kMostTimelines = 32, kMostCounters = 48, kBlocksALink = 2, kDrainEvents = 1 << 17;
constexpr size_t kShortText = 300, kLongText = 16 << 10, kMostLongNameBytes = 8 << 20;
// The page's numbers are doubles, and differences from an earlier time would lose their last
// digits.
constexpr int64_t kFarthestBack = int64_t{1} << 51, kFarthest = int64_t{1} << 61;
// This follows each field's value. JSON text never holds a raw tab.
constexpr char kSeparator = '\t';

struct Counter {
  bool observed;  // from outside the program
  Readings readings;
};

struct Link {
  int64_t id, other, other_process;
  std::string fields;
};

// One name in one process.
struct Usage {
  int64_t count = 0, longest = 0;
  bool pins_all = false, pins_longest = false;
};

// What the rows of one shape have in common. Each part is looked up when the first row needs it.
struct Plan {
  Kind kind;
  uint32_t name = 0;
  Usage* usage = nullptr;
  std::optional<int32_t> keys[2] = {};  // without and with an external id
};

// A table while it is being read, or has events that wait for their turn.
struct Source {
  explicit Source(const Table& table) : table(table), rows(table) {
    for (const Shape& shape : table.shapes) plans.push_back({shape.kind});
  }

  int64_t end_of(size_t row, Kind kind) const {
    return kind == Kind::span ? reach_of(table, row) : table.ts[row];
  }

  const Table& table;
  TraceRows rows;
  std::vector<Plan> plans;
  std::shared_ptr<const Table> owner = {};
  size_t waiting = 0;
};

struct Event {
  int64_t start, end;
  Source* source;
  uint32_t row, timeline;
};

// What is drawn of an event, apart from its times and its fields. A late event's payload in the
// Sorter is this, the number of its fields' keys, and their values.
struct Details {
  int64_t id, parent, parent_process;
  Usage* usage;
  uint32_t name, timeline;
  Kind kind;
};

[[gnu::noinline]] std::string values_of(const TraceRow& row) {
  std::string values;
  for (const TraceField& field : row.fields) {
    const size_t start = values.size(), most = std::max(kLongText, start + kShortText) - start;
    append_value(values, field);
    if (values.size() - start > most) {
      values.replace(start, values.npos, shortened(&values[start], most));
    }
    values += kSeparator;
  }
  return values;
}

// The state that `begin_process` resets.
struct ProcessState {
  int64_t process;
  size_t most_blocks, most_points;
  Blocks blocks;
  Occupancy occupancy;
  Timelines timelines;
  Arrivals arrivals = {};
  Lanes lanes = {};
  std::map<uint32_t, Strip> strips = {};  // by timeline
  std::vector<Strip*> lane_strips = {};
  std::unordered_map<uint32_t, Usage> usages = {};
  std::map<std::string, Counter> counters = {};
  std::map<std::string, double> losses = {};
  std::vector<Link> links = {};
  bool counters_hidden = false, links_hidden = false, has_all_tables = false;
  int64_t released = INT64_MIN;  // Events that start before this may have been drawn.
};

class Writer final : public OverviewWriter {
 public:
  explicit Writer(const WriterOptions& options)
      : origin_(options.start),
        length_(offset(options.end)),
        late_(options.scratch_fd, options.sort_memory) {}

  void begin_process(int64_t process, std::map<int64_t, std::string> threads,
                     Budget budget) override {
    const auto [blocks, field_bytes, points] = budget;
    now_.reset(new ProcessState{process, blocks, points, Blocks(blocks, field_bytes, length_),
                                Occupancy(blocks, std::max<int64_t>(length_, 0)),
                                Timelines(kMostTimelines, std::move(threads))});
    late_state_ = kUnread;
  }

  void survey(const Table& table, uint32_t part) override {
    Source source(table);
    Timelines::Finder timeline(now_->timelines, table);
    Arrivals::Batch& batch =
        now_->arrivals.add(part, table.first_seq, table.next_seq(), table.rows());
    for (size_t row = 0; row < table.rows(); ++row) {
      if (!is_drawn(source.plans[table.shape[row]].kind)) continue;
      const Plan& plan = plan_of(source, row);
      const int64_t start = table.ts[row], end = source.end_of(row, plan.kind);
      ++plan.usage->count;
      if (end != kForever)
        plan.usage->longest = std::max(plan.usage->longest, length_of(start, end));
      timeline.of(row);  // This numbers the timelines in stored order, before `add_late` can.
      batch.note(start);
      now_->occupancy.note(offset(start));
    }
  }

  std::vector<LateRows> late_rows() override {
    now_->arrivals.finish();
    now_->blocks.start_at(std::move(now_->occupancy).least_shift());
    choose_pins();
    std::vector<LateRows> found;
    for (const Arrivals::Batch& x : now_->arrivals.batches()) {
      if (x.has_late) found.emplace_back(x.stop.part, x.first_seq, x.stop.seq, *x.late_until);
    }
    return found;
  }

  void add_late(const Table& table, uint32_t part) override {
    Source source(table);
    Timelines::Finder timeline(now_->timelines, table);
    std::string payload;
    for_each_row(table, part, [&](size_t row, Kind kind, bool is_late) {
      if (!is_late || !is_drawn(kind)) return;
      const Details details = details_of(source, row, timeline.of(row));
      payload.assign(reinterpret_cast<const char*>(&details), sizeof details);
      const Fields fields = fields_of(source, row);
      payload.append(reinterpret_cast<const char*>(&fields.keys), sizeof fields.keys);
      payload += fields.values;
      late_.add({table.ts[row], source.end_of(row, kind), payload});
    });
  }

  void add(std::shared_ptr<const Table> owner, uint32_t part) override {
    std::erase_if(sources_, [](const Source& source) { return !source.waiting; });
    const Table& table = *owner;
    Source& source = sources_.emplace_back(table);
    source.owner = std::move(owner);
    Timelines::Finder timeline(now_->timelines, table);
    for_each_row(table, part, [&](size_t row, Kind kind, bool is_late) {
      if (kind != Kind::span && kind != Kind::mark) add_other(source, row);
      // A row that the survey could not read may come after its turn.
      if (is_late || !is_drawn(kind) || table.ts[row] < now_->released) return;
      ordering_.add(
          {table.ts[row], source.end_of(row, kind), &source, uint32_t(row), timeline.of(row)});
      ++source.waiting;
    });
    if (const Arrivals::Batch* next = now_->arrivals.from({part, table.next_seq()})) {
      ordering_.release_before(now_->released = next->earliest);
    }
  }

  void add_counters(const Table& table) override {
    TraceRows rows(table);
    for (size_t row = 0; row < table.rows(); ++row) {
      if (table.shape_of(row).kind == Kind::counter) add_counter(rows.at(row));
    }
  }

  void end_tables() override {
    now_->has_all_tables = true;
    ordering_.release_all();
  }

  [[gnu::flatten]] bool drain() override {
    const Event* event = nullptr;
    const Values late_values = [&] {
      const std::string_view rest = next_late_.payload.substr(sizeof(Details));
      Fields fields{.values = std::string(rest.substr(sizeof fields.keys))};
      std::memcpy(&fields.keys, rest.data(), sizeof fields.keys);
      return fields;
    };
    const Values own_values = [&] { return fields_of(*event->source, event->row); };
    for (size_t count = 0; count < kDrainEvents; ++count) {
      if (late_state_ == kUnread) late_state_ = late_.next(next_late_) ? kWaiting : kNoMore;
      event = ordering_.next();
      // Of two events with the same times, the late one was stored last, and so is drawn last.
      if (late_state_ == kWaiting &&
          (event ? ordering_.precedes(next_late_, *event) : now_->has_all_tables)) {
        Details details;
        std::memcpy(&details, next_late_.payload.data(), sizeof details);
        draw(next_late_.start, next_late_.end, details, late_values);
        late_state_ = kUnread;
      } else if (event) {
        const Details details = details_of(*event->source, event->row, event->timeline);
        draw(event->start, event->end, details, own_values);
        --event->source->waiting;
        ordering_.pop();
      } else {
        return false;
      }
    }
    return true;
  }

  std::string take() override;

 private:
  int64_t offset(int64_t ts) const {
    return std::min(length_of(origin_, ts), kFarthest) -
           std::min(length_of(ts, origin_), kFarthestBack);
  }

  template <typename Visit>
  void for_each_row(const Table& table, uint32_t part, Visit visit) const {
    const Arrivals::Batch* batch = nullptr;
    for (size_t row = 0; row < table.rows(); ++row) {
      const Position position{part, table.seq_of(row)};
      if (!batch || batch->stop <= position) batch = now_->arrivals.from(position);
      visit(row, table.shape_of(row).kind, batch && batch->is_late(table.ts[row]));
    }
  }

  // What people look for is rare or slow.
  void choose_pins() {
    std::vector<std::pair<uint32_t, Usage*>> usages;
    for (auto& [name, usage] : now_->usages) usages.emplace_back(name, &usage);
    std::ranges::sort(usages, {}, [](auto& x) { return std::pair(x.second->count, x.first); });
    auto rare = static_cast<int64_t>(now_->most_blocks / 8), slow = rare / 2;
    for (auto [name, usage] : usages) usage->pins_all = (rare -= usage->count) >= 0;
    std::ranges::sort(usages, {}, [](auto& x) { return std::pair(-x.second->longest, x.first); });
    for (auto [name, usage] : usages) usage->pins_longest = !usage->pins_all && --slow >= 0;
  }

  // A name is a JSON array of the category, the name, and whether that is cut short.
  uint32_t name_number(std::string_view category, std::string_view name) {
    key_.assign(category).append(1, '\xff').append(name);
    return names_.number(key_, [&](Output out) {
      const size_t most = names_.bytes() < kMostLongNameBytes ? kLongText : kShortText;
      out.array([&] {
        out.value(shortened(category, kShortText));
        out.value(shortened(name, most));
        out.value(name.size() > most);
      });
    });
  }

  [[gnu::noinline]] int32_t keys_number(const TraceRow& row) {
    static_assert(kFieldsLeftOut == Dictionary::kNoRoom);
    if (row.fields.empty()) return kNoFields;
    key_.clear();
    for (const TraceField& field : row.fields) key_.append(field.key).append(1, '\xff');
    return static_cast<int32_t>(keys_.number(key_, [&](Output out) {
      out.array([&] {
        for (const TraceField& field : row.fields) out.value(shortened(field.key, kShortText));
      });
    }));
  }

  Plan& plan_of(Source& source, size_t row) {
    Plan& plan = source.plans[source.table.shape[row]];
    if (!plan.usage) [[unlikely]]
      look_up(source, row, plan);
    return plan;
  }

  [[gnu::noinline]] void look_up(const Source& source, size_t row, Plan& plan) {
    const Shape& shape = source.table.shape_of(row);
    plan.name =
        name_number(shown_category(source.table, shape), source.table.strings.at(shape.name));
    plan.usage = &now_->usages[plan.name];
  }

  Details details_of(Source& source, size_t row, uint32_t timeline) {
    const Table& table = source.table;
    const Plan& plan = plan_of(source, row);
    return {table.id.at(row),
            table.parent.at(row),
            table.parent_process.at(row),
            plan.usage,
            plan.name,
            timeline,
            plan.kind};
  }

  [[gnu::noinline]] Fields fields_of(Source& source, size_t index) {
    const Table& table = source.table;
    std::optional<int32_t>& keys = plan_of(source, index).keys[table.external.at(index) != 0];
    if (keys && *keys <= kFieldsLeftOut) return {*keys};
    const TraceRow row = source.rows.at(index);
    const int32_t number = keys ? *keys : keys_number(row);
    if (!has_unparsed_args(table, table.shape_of(index))) keys = number;
    return {number, number > kFieldsLeftOut ? values_of(row) : ""};
  }

  void draw(int64_t start, int64_t end, const Details& event, const Values& values) {
    ProcessState& now = *now_;
    const bool instant = event.kind != Kind::span;
    while (now.lanes.take_ended(std::min(start, kForever - 1))) continue;
    const Lanes::Place place = instant ? Lanes::Place{now.lanes.first_lane(event.timeline), 0, 0}
                                       : now.lanes.place(event.timeline, end, event.id,
                                                         event.parent_process ? 0 : event.parent);
    if (place.lane == now.lane_strips.size()) [[unlikely]]
      add_lane(event.timeline);

    const Look look = instant           ? (event.kind == Kind::loss ? kLoss : kMark)
                      : end == kForever ? kOpen
                                        : kSpan;
    Usage& usage = *event.usage;
    const int64_t begins = offset(start);
    Item item{.start = begins,
              .end = look == kOpen ? std::max(begins, length_) : offset(end),
              .id = instant ? 0 : event.id,
              .parent = event.parent,
              .parent_process = event.parent_process,
              .name = event.name,
              .row = 0,
              .look = look,
              .pinned = usage.pins_all || (length_of(start, end) == usage.longest &&
                                           std::exchange(usage.pins_longest, false))};
    now.lane_strips[place.lane]->add(item, place, values, now.blocks);
  }

  [[gnu::noinline]] void add_lane(uint32_t number) {
    const Timeline& timeline = now_->timelines[number];
    const auto strip =
        now_->strips.try_emplace(number, shortened(timeline.name, kShortText), timeline.is_thread);
    now_->lane_strips.push_back(&strip.first->second);
  }

  [[gnu::noinline]] void add_other(Source& source, size_t index) {
    const TraceRow row = source.rows.at(index);
    if (row.kind == Kind::loss) now_->losses[shortened(row.name, kShortText)] += row.value;
    if (row.kind == Kind::counter) add_counter(row);
    if (row.kind == Kind::link) add_link(source.table.id.at(index), row);
  }

  void add_counter(const TraceRow& row) {
    const std::string name = shortened(counter_names_.of(row), kShortText);
    if (now_->counters.size() >= kMostCounters && !now_->counters.contains(name)) {
      now_->counters_hidden = true;
      return;
    }
    const Counter fresh{is_observed(row.category, false), Readings(now_->most_points)};
    now_->counters.try_emplace(name, fresh).first->second.readings.add(offset(row.ts), row.value);
  }

  void add_link(int64_t id, const TraceRow& row) {
    now_->links_hidden = now_->links.size() >= now_->most_blocks / kBlocksALink;
    if (now_->links_hidden) return;
    std::string fields;
    if (!row.fields.empty()) append_args(fields, row);
    now_->links.push_back({id, row.parent, row.parent_process, shortened(fields, kShortText)});
  }

  const int64_t origin_, length_;
  Dictionary names_, keys_;
  CounterNames counter_names_;
  std::string key_;
  std::unique_ptr<ProcessState> now_;

  Ordering<Event> ordering_;
  std::list<Source> sources_;
  Sorter late_;
  Sorter::Event next_late_{};
  enum { kUnread, kWaiting, kNoMore } late_state_ = kUnread;  // of `next_late_`
};

std::string Writer::take() {
  ProcessState& now = *now_;
  std::string line;
  Output out(line);
  const auto verbatim = [&](const std::string& json) { out.verbatim(json); };
  out.object([&] {
    out.member("process", now.process);
    out.list("names", names_.take_fresh(), verbatim);
    out.list("keys", keys_.take_fresh(), verbatim);
    out.list("strips", now.strips, [&](const auto& entry) { entry.second.write(out); });
    now.blocks.write(out);
    out.object("losses", [&] {
      for (const auto& [cause, count] : now.losses) out.member(cause, count);
    });
    out.member("linksHidden", now.links_hidden);
    out.list("links", now.links, [&](const Link& link) {
      out.array([&] {
        for (const int64_t number : {link.id, link.other, link.other_process}) out.value(number);
        out.value(link.fields);
      });
    });
    out.member("countersHidden", now.counters_hidden);
    out.list("counters", now.counters, [&](const auto& entry) {
      out.object([&] {
        out.member("name", entry.first);
        out.member("observed", entry.second.observed);
        out.object("readings", [&] { entry.second.readings.write(out); });
      });
    });
  });
  line += '\n';
  return line;
}

}  // namespace
}  // namespace hrrs::overview

std::unique_ptr<hrrs::OverviewWriter> hrrs::overview_writer(const WriterOptions& options) {
  return std::make_unique<overview::Writer>(options);
}
