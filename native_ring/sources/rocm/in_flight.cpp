#include "sources/rocm/in_flight.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "producer/internal.h"
#include "sources/common/clock.hpp"

namespace hrrs::rocm {
namespace {

// Work that has been next on its stream for this long is shown as open. An open span's start is an
// estimate, so shorter work is better left until it ends.
constexpr int64_t kStallNs = 2'000'000'000;

// The SDK says nothing of work whose times it fails to read, which would then pass for a hang. Work
// that has been overtaken is therefore never opened. It may only overlap the next, so it gets a
// while to finish.
constexpr int64_t kOvertakenGraceNs = 10'000'000'000;

sources::GpuOperation read_operation(const void* work) {
  return static_cast<const Work*>(work)->operation;
}

sources::GpuWork for_writer(const Work& work, int64_t start = 0, int64_t end = 0) {
  return {&work, start, end, work.device, work.stream, static_cast<uint32_t>(work.id), work.graph};
}

}  // namespace

InFlight::InFlight(sources::Launches& launches)
    : launches_(launches), writer_("rocm", read_operation, launches, 0) {
  writer_.set_has_parents(true);
}

// The two clocks run at one rate, so the offset changes only when the time is set. Taking every
// measurement would add their jitter to the gaps between kernels.
void InFlight::follow_clock() {
  constexpr int64_t kMostErrorNs = 20'000, kLeastStepNs = 100'000;
  int64_t error = INT64_MAX, offset = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    timespec boot;
    const int64_t before = sources::epoch_ns();
    clock_gettime(CLOCK_BOOTTIME, &boot);
    const int64_t taken = std::abs(sources::epoch_ns() - before);
    if (taken >= error) continue;
    error = taken;
    offset = before + taken / 2 - (boot.tv_sec * 1'000'000'000LL + boot.tv_nsec);
  }
  const bool stepped = error < kMostErrorNs && std::abs(offset - clock_offset_ns_) > kLeastStepNs;
  if (!clock_offset_ns_ || stepped) clock_offset_ns_ = offset;
}

void InFlight::abandon(const Work& work) {
  if (writer_.abandon(for_writer(work)) && !std::exchange(has_abandoned_, true)) {
    hrrs_private_notice(
        "rocm", "rocprofiler-sdk gave no times for some GPU work, which is counted as lost");
  }
}

void InFlight::finish(const Completion& completion, std::map<Lane, uint64_t>& latest) {
  const auto found = work_.find(completion.id);
  if (found == work_.end()) return;  // It was given up as lost.
  const Work& work = found->second;
  const auto start = static_cast<int64_t>(completion.start);
  const auto end = static_cast<int64_t>(completion.end);
  if (start > 0 && end >= start) {
    writer_.finished(for_writer(work, start + clock_offset_ns_, end + clock_offset_ns_),
                     work.launched_ns);
  } else {
    abandon(work);
  }
  uint64_t& id = latest[{work.device, work.stream, work.queue}];
  id = std::max(id, work.id);
  work_.erase(found);
}

void InFlight::update(Reports& reports, int64_t now_ns) {
  follow_clock();
  for (Work& work : reports.launched) work_.emplace_hint(work_.end(), work.id, std::move(work));
  std::map<Lane, uint64_t> latest;  // to have finished in this pass
  for (const Completion& completion : reports.completed) finish(completion, latest);
  reports.launched.clear();
  reports.completed.clear();
  if (reports.dropped) {
    hrrs_count_lost(std::exchange(reports.dropped, 0));
    if (!std::exchange(has_dropped_, true)) {
      hrrs_private_notice("rocm", "GPU work was dropped, because the collector fell behind");
    }
  }

  std::set<std::pair<uint32_t, uint32_t>> streams;
  std::unordered_set<uint32_t> unfinished;
  for (auto place = work_.begin(); place != work_.end();) {
    Work& work = place->second;
    const auto overtaker = latest.find({work.device, work.stream, work.queue});
    if (!work.overtaken_ns && overtaker != latest.end() && overtaker->second > work.id) {
      work.overtaken_ns = now_ns;
    }
    if (work.overtaken_ns && now_ns - work.overtaken_ns > kOvertakenGraceNs) {
      abandon(work);
      place = work_.erase(place);
      continue;
    }
    const sources::GpuWork row = for_writer(work);
    const bool is_next = !work.overtaken_ns && streams.emplace(work.device, work.stream).second;
    if (is_next && now_ns - std::max(work.launched_ns, writer_.last_end_ns(row)) >= kStallNs) {
      writer_.open(row, work.launched_ns, work.launched_ns);
    }
    unfinished.insert(row.correlation);
    ++place;
  }
  // Work is abandoned only once it is over, so its span need not wait for its stream to move on.
  writer_.end_abandoned();
  launches_.forget(now_ns, unfinished);
}

bool InFlight::awaits_work_from(int64_t before_ns) const {
  return std::ranges::any_of(work_, [&](const auto& entry) {
    const Work& work = entry.second;
    return work.launched_ns <= before_ns && !writer_.is_open(for_writer(work));
  });
}

void InFlight::open_all() {
  std::erase_if(work_, [&](const auto& entry) {
    const Work& work = entry.second;
    work.overtaken_ns ? abandon(work)
                      : writer_.open(for_writer(work), work.launched_ns, work.launched_ns);
    return work.overtaken_ns != 0;
  });
  writer_.end_abandoned();
}

}  // namespace hrrs::rocm
