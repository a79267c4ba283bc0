// Effects follow their causes, whichever lane is read first; and time never runs backwards.
#include <random>
#include <set>

#include "tests/harness.hpp"

using namespace hrrs;
using namespace hrrs::test;

namespace {

// Runs `work` while the drain stands between its reading of lane 0 and of lane 1.
void between_lanes(const std::function<void()>& work) {
  static std::atomic<int> peeks;
  static std::atomic<bool> stopped, go_on;
  peeks = -1000;
  on_point = [](std::string_view point) {
    if (point == "sweep begins") peeks = 0;
    if (point == "between sealed and committed" && ++peeks == 2 && !stopped.exchange(true)) {
      wait_for([] { return go_on.load(); });
    }
  };
  wait_for([] { return stopped.load(); });
  work();
  go_on = true;
}

// Returns how many ids retired.
size_t check_retirements(const std::vector<Row>& rows) {
  std::set<int64_t> seen, retired;
  for (const Row& row : rows) {
    CHECK(!retired.contains(row.id) && !retired.contains(row.parent));
    if (row.kind == Kind::span) seen.insert(row.id);
    if (row.kind == Kind::retire) CHECK(seen.contains(row.id) && retired.insert(row.id).second);
  }
  return retired.size();
}

}  // namespace

SCENARIO(an_end_read_before_its_begin_waits_for_it) {
  Collector collector;
  OtherThread other;
  HRRS_MARK("opens lane 0");
  other([] { HRRS_MARK("opens lane 1"); });
  between_lanes([&] {
    hrrs_span span;
    const hrrs_event event = event_named("handed over");
    hrrs_begin(&span, &event);
    other([&] {
      hrrs_end(&span, nullptr, 0);
      HRRS_MARK("after the end");
    });
  });
  const auto rows = collector.finish();
  CHECK(rows.size() == 4 && rows[2].name == "handed over" && rows[3].name == "after the end");
  CHECK(rows[2].dur >= 0 && rows[2].tid == gettid());
}

SCENARIO(a_retirement_read_early_waits_for_the_rows_that_carry_its_id) {
  Collector collector(true, {"retire"});
  OtherThread other;
  HRRS_MARK("opens lane 0");
  hrrs_span span;
  const hrrs_event event = event_named("parent");
  other([&] { hrrs_begin(&span, &event); });
  between_lanes([&] {
    const hrrs_event child = event_named("child", span.id);
    hrrs_mark(&child);
    other([&] { hrrs_end(&span, nullptr, 0); });
  });
  const auto rows = collector.finish();
  CHECK(check_retirements(rows) == 1 && rows.back().kind == Kind::retire);
  CHECK(named(rows, "child").at(0).parent == rows.back().id);
}

SCENARIO(a_retired_id_is_never_carried_again) {
  Collector collector(true, {"retire"});
  const hrrs_event event = event_named("parent");
  const hrrs_id id = hrrs_record(&event, 1, 2);
  CHECK(!hrrs_retain(id));
  hrrs_release(id);
  const hrrs_event late = event_named("late", id);
  hrrs_mark(&late);
  const auto rows = collector.finish();
  CHECK(check_retirements(rows) == 1);
  CHECK(rows.back().parent == 0 && rows.back().fields.at("retired_parent") == int64_t(id));
}

SCENARIO(ids_shared_between_threads_retire_once_and_last) {
  constexpr int kThreads = 6, kRounds = 3000;
  Collector collector(true, {"retire"});
  std::mutex mutex;
  std::vector<hrrs_span> spans;
  std::vector<hrrs_id> retained;
  const auto use_up = [](hrrs_span span, hrrs_id id) {
    const hrrs_event child = event_named("child", id);
    hrrs_record(&child, 1, 2);
    hrrs_release(id);
    hrrs_end(&span, nullptr, 0);
  };
  on_threads(kThreads, [&](int seed) {
    std::mt19937 random(seed);
    const auto exchange = [&](auto& pool, auto item) {
      const std::lock_guard lock(mutex);
      if (pool.size() < 16) return pool.push_back(item), decltype(item){};
      return std::exchange(pool[random() % pool.size()], item);
    };
    for (int round = 0; round < kRounds; ++round) {
      hrrs_span span;
      const hrrs_event event = event_named("work");
      const hrrs_id id = hrrs_begin(&span, &event);
      CHECK(hrrs_retain(id));
      use_up(exchange(spans, span), exchange(retained, id));
    }
  });
  for (size_t index = 0; index < spans.size(); ++index) use_up(spans[index], retained[index]);
  const auto rows = collector.finish();
  CHECK(collector.lost == 0 && named(rows, "work").size() == kThreads * kRounds);
  CHECK(check_retirements(rows) == 2 * kThreads * kRounds + spans.size());
  for (const Row& row : rows) {
    CHECK(!row.fields.contains("retired_parent") && (row.kind != Kind::span || row.dur >= 0));
  }
}

SCENARIO(a_scoped_span_ended_elsewhere_is_no_longer_a_parent) {
  Collector collector;
  OtherThread other;
  hrrs_span span;
  hrrs_event event = event_named("scoped");
  event.external = hrrs_cstr("request");
  hrrs_enter(&span, &event);
  other([&] { hrrs_end(&span, nullptr, 0); });
  HRRS_MARK("afterwards");
  CHECK(!hrrs_current_external().data);
  CHECK(named(collector.finish(), "afterwards").at(0).parent == 0);
}

SCENARIO(time_follows_the_system_and_never_runs_backwards) {
  constexpr int64_t kSecond = 1'000'000'000;
  constexpr double kNsPerTick = 0.4;
  drain::Timeline timeline;
  int64_t offset = 1'700'000'000 * kSecond, last = 0;
  for (int second = 1; second <= 400; ++second) {
    if (second == 10) offset += 5 * kSecond;
    if (second == 20) offset -= kSecond;
    const uint64_t tick = second * kSecond / kNsPerTick;
    const double measured = kNsPerTick * (second % 2 ? 1.00002 : 0.99998);
    timeline.add(drain::steer(timeline.segments.back(), tick, offset + second * kSecond, measured));
    for (const uint64_t reading : {tick - 1, tick, tick + 1, tick + kSecond}) {
      CHECK(timeline.at(reading) >= std::exchange(last, timeline.at(reading)));
    }
    const bool settled = second < 20 || second > 300;
    CHECK(!settled || std::abs(timeline.at(tick) - offset - second * kSecond) < 100'000);
  }
}
