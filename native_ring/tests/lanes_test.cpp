// The double buffer: its hand-off, its windows, and what happens when it is full.
#include <csignal>

#include "tests/harness.hpp"

using namespace hrrs;
using namespace hrrs::test;

namespace {

constexpr int kThreads = 8, kRounds = 5000;

void emit_rounds(int thread) {
  for (int round = 0; round < kRounds; ++round) {
    HRRS_SPAN("round", "thread", thread, "n", round);
    HRRS_MARK("inside", "thread", thread, "n", round, "text", "some words");
  }
}

// Returns how many rows there were.
size_t check_thread_order(const std::vector<Row>& rows) {
  std::map<int64_t, Row> last;
  for (const Row& row : rows) {
    if (row.fields.contains("uncertain")) continue;  // Such a span becomes a row only at the end.
    const auto [previous, first] = last.try_emplace(row.fields.at("thread"), row);
    if (first) continue;
    CHECK(row.fields.at("n") > previous->second.fields.at("n"));
    CHECK(row.tid == previous->second.tid && row.ts >= previous->second.ts);
    previous->second = row;
  }
  return rows.size();
}

std::atomic<bool> stopped, go_on;

void stop_once_at(std::string_view point, std::string_view wanted) {
  if (point == wanted && !stopped.exchange(true)) wait_for([] { return go_on.load(); });
}

}  // namespace

SCENARIO(waiting_loses_nothing) {
  Collector collector;
  on_threads(kThreads, emit_rounds);
  const auto rows = collector.finish();
  CHECK(collector.lost == 0);
  CHECK(check_thread_order(named(rows, "round")) == kThreads * kRounds);
  CHECK(check_thread_order(named(rows, "inside")) == kThreads * kRounds);
  std::map<int64_t, Row> spans;
  for (const Row& span : named(rows, "round")) CHECK(spans.emplace(span.id, span).second);
  for (const Row& mark : named(rows, "inside")) {
    const Row& span = spans.at(mark.parent);
    CHECK(span.fields.at("n") == mark.fields.at("n") && span.tid == mark.tid);
    CHECK(span.ts <= mark.ts && mark.ts <= span.ts + span.dur);
  }
}

SCENARIO(dropping_counts_every_row) {
  Collector collector(false);
  on_point = [](std::string_view point) { stop_once_at(point, "sweep begins"); };
  wait_for([] { return stopped.load(); });
  emit_rounds(kThreads);
  go_on = true;
  on_threads(kThreads, emit_rounds);
  const auto rows = collector.finish();
  double counted = 0;
  for (const Row& loss : named(rows, "full")) counted += loss.value;
  const size_t stored =
      check_thread_order(named(rows, "round")) + check_thread_order(named(rows, "inside"));
  CHECK(collector.lost > 0 && counted == collector.lost && stored == collector.events);
  CHECK(stored + collector.lost == 2 * (kThreads + 1) * kRounds);
  for (const Row& span : named(rows, "round")) CHECK(span.dur >= 0);  // Their ends had room.
}

SCENARIO(a_lost_end_makes_open_spans_uncertain) {
  Collector collector(false);
  std::vector<hrrs_span> spans(1000);
  const hrrs_event event = event_named("span");
  for (hrrs_span& span : spans) {
    if (hrrs_begin(&span, &event) % 64 == 0) collector.rows();  // so that no begin is dropped
  }
  collector.rows();
  on_point = [](std::string_view point) { stop_once_at(point, "sweep begins"); };
  wait_for([] { return stopped.load(); });
  for (hrrs_span& span : spans) hrrs_end(&span, nullptr, 0);
  go_on = true;
  const auto rows = named(collector.finish(), "span");
  CHECK(rows.size() == spans.size() && collector.lost == 0);
  CHECK(rows.front().dur >= 0 && rows.back().dur < 0);
  for (const Row& row : rows) CHECK(row.fields.contains("uncertain") == (row.dur < 0));
}

SCENARIO(a_record_is_invisible_until_committed) {
  Collector collector;
  std::thread writer([] {
    for (int n = 0; n < 3; ++n) {
      if (n == 2) on_point = [](std::string_view point) { stop_once_at(point, "before commit"); };
      HRRS_MARK("mark", "n", n);
    }
  });
  wait_for([] { return stopped.load(); });
  CHECK(collector.rows().size() == 2);
  go_on = true;
  writer.join();
  CHECK(collector.finish().size() == 3);
}

SCENARIO(a_half_sealed_while_it_is_read_keeps_its_last_records) {
  Collector collector;
  HRRS_MARK("mark", "n", -1);
  on_point = [](std::string_view point) { stop_once_at(point, "between sealed and committed"); };
  wait_for([] { return stopped.load(); });
  constexpr int kHalfAndMore = 200;
  for (int n = 0; n < kHalfAndMore; ++n) HRRS_MARK("mark", "n", n);
  go_on = true;
  const auto rows = collector.finish();
  CHECK(rows.size() == kHalfAndMore + 1);
  for (const Row& row : rows) CHECK(row.fields.at("n") == row.seq - 1);
}

SCENARIO(a_handler_may_interrupt_an_emit) {
  Collector collector;
  std::signal(SIGUSR1, [](int) { HRRS_SPAN("handler", "n", 7); });
  const auto emit = [](int n) { HRRS_MARK("interrupted", "n", n); };
  emit(0);
  on_point = [](std::string_view point) {
    if (point == "before commit" && !stopped.exchange(true)) std::raise(SIGUSR1);
  };
  emit(1);
  const auto rows = collector.finish();
  CHECK(stopped && collector.lost == 0);
  CHECK(named(rows, "interrupted").size() == 2 &&
        named(rows, "interrupted")[1].fields.at("n") == 1);
  CHECK(named(rows, "handler").size() == 1 && named(rows, "handler")[0].dur >= 0);
}

SCENARIO(a_silent_collector_is_waited_for_once) {
  Collector collector;
  on_point = [](std::string_view point) { stop_once_at(point, "sweep begins"); };
  wait_for([] { return stopped.load(); });
  on_threads(kThreads, emit_rounds);  // would take hours at a second for each event
  go_on = true;
  collector.rows();
  const uint64_t lost = (std::lock_guard(collector.sinks), collector.lost);
  emit_rounds(kThreads);
  collector.finish();
  CHECK(lost > 0 && collector.lost == lost);
  CHECK(collector.events + lost == 2 * (kThreads + 1) * kRounds);
}

SCENARIO(lanes_are_recycled_with_their_threads) {
  Collector collector;
  for (int wave = 0; wave < 200; ++wave) {
    on_threads(4, [](int) { HRRS_MARK("mark", "tid", gettid()); });
  }
  const std::string fifth = buffer_directory() + "/" + std::to_string(hrrs_process()) + "/lane-4";
  CHECK(access(fifth.c_str(), F_OK));
  const auto rows = collector.finish();
  CHECK(rows.size() == 800);
  for (const Row& row : rows) CHECK(row.tid == row.fields.at("tid"));
}

SCENARIO(garbage_in_a_lane_is_counted_and_passed) {
  Collector collector;
  const auto emit = [](int n) { HRRS_MARK("mark", "n", n); };
  emit(0);
  collector.rows();
  on_point = [](std::string_view point) { stop_once_at(point, "sweep begins"); };
  wait_for([] { return stopped.load(); });
  for (int n = 1; n <= 10; ++n) emit(n);
  const shared::Descriptor lane(
      (buffer_directory() + "/" + std::to_string(hrrs_process()) + "/lane-0").c_str(), O_RDWR);
  auto* header = static_cast<shared::Lane*>(shared::map_file(lane.get(), 0));
  char* end =
      reinterpret_cast<char*>(header) + shared::kHalvesOffset + uint32_t(header->committed[0]);
  std::memset(end - 4 * 24, 0xff, 4 * 24);
  go_on = true;
  collector.rows();
  emit(11);
  const auto rows = collector.finish();
  CHECK(named(rows, "corrupt").size() == 1 && collector.lost == 4);
  CHECK(named(rows, "mark").size() == 8 && rows.back().fields.at("n") == 11);
}
