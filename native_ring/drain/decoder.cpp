#include "drain/decoder.hpp"

#include "drain/checkpoint.hpp"

namespace hrrs::drain {

using namespace shared;

namespace {

constexpr std::string_view kCauseNames[kCauses] = {"full",      "no_space", "signal",
                                                   "finalized", "source",   "blob"};
constexpr uint64_t kMostLost = 1ull << 48;  // keeps sums of garbage within an int64

// A begin is read at most one sweep after its end, and a retirement ahead of it in its lane goes
// on one sweep after that. An end that is still alone then never had one, or it was evicted.
constexpr uint64_t kSweepsBeforeOrphaned = 2;

// A moment says when a record was read: after how many sweeps, and how many lost ends since.
constexpr uint64_t kMomentsInSweep = 1 << 20;

// Turns a lane's clock readings into times that never fall.
struct Stamp {
  const Timeline* timeline;
  int64_t last_ts;
  Segment latest = timeline->segments.back();

  int64_t operator()(uint64_t tick) {
    return last_ts = std::max(last_ts, tick >= latest.tick ? latest.at(tick) : timeline->at(tick));
  }
};

}  // namespace

void Decoder::apply(const Entry& entry) {
  if (finished_) return;
  const Words payload = entry.payload();
  switch (entry.kind) {
    case Entry::kChunk:
    case Entry::kGap:
      return add_chunk(entry);
    case Entry::kSegment:
      if (payload.size() == 3)
        timeline_.add({payload[0], int64_t(payload[1]), int64_t(payload[2])});
      return;
    case Entry::kSweep:
      return end_sweep(entry.value, false);
    case Entry::kLost:
      if (entry.index >= kCauses || payload.empty() || entry.value <= ring_lost_[entry.index])
        return;
      return add_loss(kCauseNames[entry.index],
                      entry.value - std::exchange(ring_lost_[entry.index], entry.value),
                      payload[0]);
    case Entry::kLostEnds:
      lost_ends_ = entry.value;
      return doubt_open_spans();
    case Entry::kObservation:
      return add_observation(entry);
    case Entry::kObservedName: {
      Words words = payload;
      if (std::string_view descriptor; take_text(words, descriptor))
        observed_names_.append(descriptor);
      return;
    }
    case Entry::kUnreadable:
      return add_loss("corrupt", 1, timeline_.segments.back().ns);
    case Entry::kFinish:
      return finish();
    default:
      return;
  }
}

uint64_t Decoder::position(uint32_t lane, uint32_t generation) const {
  return lane < lanes_.size() && lanes_[lane].generation == generation ? lanes_[lane].commit : 0;
}

void Decoder::add_chunk(const Entry& entry) {
  if (entry.index >= kMaxLanes) return;
  const uint32_t rows = (entry.value >> 32) - (position(entry.index, entry.generation) >> 32);
  if (entry.index >= lanes_.size()) lanes_.resize(entry.index + 1);
  Lane& lane = lanes_[entry.index];
  lane.generation = entry.generation;
  lane.commit = entry.value;
  if (entry.kind == Entry::kGap) {
    if (rows)
      add_loss(kCauseNames[kNoSpace], rows, std::max(lane.last_ts, timeline_.segments.back().ns));
    doubt_open_spans();  // Ends may have been among them.
    return;
  }
  Records run{entry.payload(), std::min<uint64_t>(rows, entry.words / 2), moment_};
  if (lane.held.empty()) {
    if (decode(lane, run, false)) return;
    holding_.push_back(entry.index);
  }
  lane.held.push_back({{run.words.begin(), run.words.end()}, 0, run.rows, run.moment});
}

void Decoder::add_observation(const Entry& entry) {
  Record record;
  if (!parse(entry.payload(), observed_names_, record)) return;
  const Type type = record.header.type();
  if (type == Type::mark || type == Type::counter) {
    // RecordRows caches by the producer's sites, so this one must look as if it had none.
    record.header.bits ^= Header::of(Type::mark, 0, record.header.site(), 0, 0).bits;
    return rows_.add(record, record.time, entry.value);
  }
  if (type == Type::begin && std::exchange(process_span_begun_, true)) return;
  if (type == Type::end && !open_.contains(record.first)) return;
  Lane lane{.tid = int64_t(entry.value)};
  Records run{entry.payload(), 1, UINT64_MAX};  // No lost end makes the process span uncertain.
  decode(lane, run, true);
  if (type == Type::end && entry.index) {  // Retirement is asked for.
    rows_.add({.header = Header::of(Type::retire, 0, 0, 0, 0), .first = record.first}, record.time,
              lane.tid);
  }
}

// The common records: marks and begins that have a Plan, and ends of the latest such begin.
void Decoder::decode_plain(Lane& lane, Records& run) {
  const uint64_t *at = run.words.data(), *const stop = at + run.words.size();
  Stamp stamp{&timeline_, lane.last_ts};
  uint64_t rows = 0;
  RecordRows::Planned planned;
  size_t count = 0;
  const auto add = [&](const RecordRows::Plan* plan, const uint64_t* numbers, int64_t ts,
                       uint64_t parent, uint64_t id, int64_t duration) {
    planned.plan[count] = plan;
    planned.numbers[count] = numbers;
    planned.ts[count] = ts;
    planned.parent[count] = parent;
    planned.id[count] = id;
    planned.dur_plus_one[count] = duration + 1;
    if (++count == planned.kMost) rows_.add(planned, std::exchange(count, 0), lane.tid);
  };
  while (at < stop) {
    const Header header{*at};
    const uint32_t words = header.words();
    if (words < 2 || words > stop - at) break;
    if (header.bits == kBareEnd.bits) {
      if (fresh_.empty() || fresh_.back().record[2] != at[2]) break;
      const auto [begin, ts] = fresh_.back();
      const RecordRows::Plan* plan = rows_.plan_for({*begin});
      const bool has_parent = Header{*begin}.flags() & kParent;
      if (!plan || (has_parent && begin[3] > kMaxId)) break;
      add(plan, begin + 3 + has_parent, ts, has_parent ? begin[3] : 0, at[2],
          duration_between(ts, stamp(at[1])));
      fresh_.pop_back();
      at += words;
      continue;
    }
    const RecordRows::Plan* plan = rows_.plan_for(header);
    if (!plan) break;
    const uint64_t *next = at + words, *const numbers = next - plan->fields;
    const bool has_parent = header.flags() & kParent;
    const uint64_t parent = has_parent ? numbers[-1] : 0;
    const bool is_mark = header.type() == Type::mark;
    if ((has_parent && !is_id(parent)) || (!is_mark && !is_id(at[2]))) break;
    const bool ends_at_once = !is_mark && stop - next >= 3 && is_bare_end(next, at[2]);
    const size_t stride = words + ends_at_once * kBareEnd.words();
    size_t taken = 1;
    if (!is_mark && !ends_at_once) {
      fresh_.push_back({at, stamp(at[1])});
    } else if (rows_.starts_run(*plan, {at, stop}, stride)) {
      rows_.add(planned, std::exchange(count, 0), lane.tid);
      taken = is_mark ? rows_.add_run<Kind::mark>(*plan, {at, stop}, lane.tid, stamp)
                      : rows_.add_run<Kind::span>(*plan, {at, stop}, lane.tid, stamp);
    } else if (const int64_t ts = stamp(at[1]); is_mark) {
      add(plan, numbers, ts, parent, 0, kNoDuration);
    } else {
      add(plan, numbers, ts, parent, at[2], duration_between(ts, stamp(next[1])));
    }
    rows += taken;
    at += taken * stride;
  }
  rows_.add(planned, count, lane.tid);
  lane.last_ts = stamp.last_ts;
  run.words = {at, stop};
  run.rows -= std::min(rows, run.rows);
}

bool Decoder::decode(Lane& lane, Records& run, bool forced) {
  for (Record record; decode_plain(lane, run), !run.words.empty(); forced = false) {
    const Words words =
        run.words.first(std::min<size_t>(Header{run.words[0]}.words(), run.words.size()));
    if (!parse(words, names, record)) {
      // Where the next record starts is unknown, so the rest of the run is lost.
      add_loss("corrupt", std::max<uint64_t>(run.rows, 1),
               std::max(lane.last_ts, timeline_.segments.back().ns));
      run.words = {};
      doubt_open_spans();
      break;
    }
    if (!decode_record(lane, record, words, run.moment, forced)) break;
    run.words = run.words.subspan(words.size());
    run.rows -= run.rows && is_row(record.header.type());
  }
  keep_fresh_spans(lane, run.moment);
  return run.words.empty();
}

bool Decoder::decode_record(Lane& lane, const Record& record, Words words, uint64_t moment,
                            bool forced) {
  const Type type = record.header.type();
  if (type == Type::thread) {
    keep_fresh_spans(lane, moment);
    lane.tid = int32_t(record.first);
    new_threads_[lane.tid] = lane.thread_name = record.thread_name.substr(0, 255);
    return true;
  }
  const bool epoch = record.header.flags() & kEpoch;
  if (!epoch) lane.last_ts = std::max(lane.last_ts, timeline_.at(record.time));
  const int64_t ts = epoch ? record.time : lane.last_ts;
  if (type == Type::begin) {
    fresh_.push_back({words.data(), ts});
  } else if (type == Type::end && !fresh_.empty() && fresh_.back().record[2] == record.first) {
    const auto [begin_words, start] = fresh_.back();
    Record begin;
    parse({begin_words, Header{*begin_words}.words()}, names, begin);
    rows_.add(begin, start, lane.tid, duration_between(start, ts), &record);
    fresh_.pop_back();
  } else if (type == Type::end) {
    keep_fresh_spans(lane, moment);
    return close_span(record, ts) || forced;
  } else if (type == Type::retire && !forced) {
    return false;
  } else {
    rows_.add(record, ts, lane.tid,
              type == Type::span ? duration_between(ts, record.second) : kNoDuration);
  }
  return true;
}

bool Decoder::close_span(const Record& end, int64_t ts) {
  const auto span = open_.take(end.first);
  if (!span) return false;
  add_span(rows_, *span, duration_between(span->ts, ts), &end, false);
  return open_changed_ = true;
}

void Decoder::keep_fresh_spans(const Lane& lane, uint64_t moment) {
  for (const auto [record, ts] : fresh_) {
    if (const auto namesake = open_.take(record[2]))
      add_span(rows_, *namesake, kNoDuration, nullptr, true);
    open_.add({ts, lane.tid, moment, {record, record + Header{*record}.words()}});
    while (const auto evicted = open_.evict())
      add_span(rows_, *evicted, kNoDuration, nullptr, true);
    open_changed_ = true;
  }
  fresh_.clear();
}

void Decoder::add_span(RecordRows& rows, const OpenSpan& span, int64_t duration, const Record* end,
                       bool uncertain) {
  Record begin;
  if (parse(span.record, names, begin)) {
    rows.add(begin, span.ts, span.tid, duration, end, uncertain);
  } else if (&rows == &rows_) {
    add_loss("corrupt", 1, span.ts);  // Its name did not survive until the repair.
  }
}

void Decoder::doubt_open_spans() {
  uncertain_through_ = moment_++;
  open_changed_ = true;
}

bool Decoder::is_uncertain(const OpenSpan& span) const { return span.moment <= uncertain_through_; }

void Decoder::add_loss(std::string_view cause, uint64_t rows, int64_t ts) {
  rows = std::min(rows, kMostLost);
  rows_.add_loss(cause, rows, ts);
  lost_ = std::min(lost_ + rows, kMaxId);
  ++loss_rows_;
}

// Returns whether the lane got any further.
bool Decoder::resume(Lane& lane, bool forced) {
  bool moved = false;
  for (; !lane.held.empty(); lane.held.pop_front(), forced = false) {
    HeldRecords& held = lane.held.front();
    Records run{Words(held.words).subspan(held.start), held.rows, held.moment};
    const bool done = decode(lane, run, forced);
    const uint64_t start = held.words.size() - run.words.size();
    moved |= done || start != held.start;
    held.start = start;
    held.rows = run.rows;
    if (!done) break;
  }
  return moved;
}

void Decoder::end_sweep(uint64_t retirements, bool last) {
  const auto first_held = [&](uint32_t index) {
    const HeldRecords& held = lanes_[index].held.front();
    return held.words.data() + held.start;
  };
  const auto waits_for_begin = [&](uint32_t index) {
    return Header{*first_held(index)}.type() == Type::end;
  };
  while (true) {
    for (bool moved = true; std::exchange(moved, false);) {
      for (const uint32_t index : holding_) {
        if (!lanes_[index].held.empty() && waits_for_begin(index) &&
            open_.contains(first_held(index)[2])) {
          moved |= resume(lanes_[index], false);
        }
      }
    }
    std::erase_if(holding_, [&](uint32_t index) { return lanes_[index].held.empty(); });

    // Next goes the lowest retirement that is due, or else the earliest end with no begin.
    Lane* next = nullptr;
    std::pair<bool, uint64_t> next_order;
    for (const uint32_t index : holding_) {
      const bool is_end = waits_for_begin(index);
      const std::pair order{is_end, first_held(index)[is_end ? 1 : 3]};
      const uint64_t age =
          moment_ / kMomentsInSweep - lanes_[index].held.front().moment / kMomentsInSweep;
      // Age frees a retirement too, in case its number is garbage.
      const bool due =
          last || age >= kSweepsBeforeOrphaned || (!is_end && order.second <= retirements);
      if (due && (!next || order < next_order)) next = &lanes_[index], next_order = order;
    }
    if (!next) break;
    resume(*next, true);
  }
  moment_ += kMomentsInSweep - moment_ % kMomentsInSweep;
}

void Decoder::finish() {
  end_sweep(0, true);
  for (const OpenSpan& span : open_.all())
    add_span(rows_, span, kNoDuration, nullptr, is_uncertain(span));
  open_ = {};
  open_changed_ = finished_ = true;
}

std::shared_ptr<Table> Decoder::take_rows() {
  const uint64_t first_seq = std::exchange(next_seq_, next_seq_ + rows());
  return rows_.finish(first_seq);
}

std::shared_ptr<Table> Decoder::list_open_spans() {
  for (const OpenSpan& span : open_.all())
    add_span(open_rows_, span, kNoDuration, nullptr, is_uncertain(span));
  open_changed_ = false;
  return open_rows_.finish(0);
}

void Decoder::each(auto& visit) {
  visit(timeline_.segments, lanes_, holding_, open_, next_seq_, loss_rows_, lost_, lost_ends_,
        ring_lost_, moment_, uncertain_through_, process_span_begun_, finished_);
}

std::string Decoder::save() {
  Saver saver;
  each(saver);
  saver(observed_names_);
  return std::move(saver.bytes);
}

void Decoder::load(std::string_view checkpoint) {
  Loader loader{checkpoint};
  each(loader);
  if (!loader.bytes.empty()) loader(observed_names_);  // The first release saved none.
  for (const Lane& lane : lanes_) {
    if (lane.tid) new_threads_[lane.tid] = lane.thread_name;
  }
}

}  // namespace hrrs::drain
