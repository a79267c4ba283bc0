#include "analysis/digest/periods.hpp"

#include <algorithm>
#include <utility>

#include "analysis/digest/span.hpp"

namespace hrrs {
namespace {

constexpr size_t kUsualNames = 256, kFewestPeriods = 16;

std::vector<SelfTime> summed(const std::vector<SelfTime>& a, const std::vector<SelfTime>& b) {
  std::vector<SelfTime> both, sums;
  std::ranges::merge(a, b, std::back_inserter(both), {}, &SelfTime::name, &SelfTime::name);
  for (const SelfTime& time : both) {
    if (sums.empty() || sums.back().name != time.name) sums.push_back({time.name, 0, 0});
    sums.back().calls += time.calls;
    sums.back().ns = saturated_sum(sums.back().ns, time.ns);
  }
  return sums;
}

}  // namespace

void Periods::add(Period step) {
  latest_.push_back({step.key, step.step, 1, step.start, step.length, step.inside, step.waited,
                     step.doubtful, step.unnamed, step.loaded, step.loaded_between});
  if (latest_.size() > most_) latest_.pop_front();
  append(std::move(step));
  while (periods_.size() > most_ ||
         (self_times_ > most_ * kUsualNames && periods_.size() > kFewestPeriods)) {
    ++shift_;
    self_times_ = 0;
    for (Period& period : std::exchange(periods_, {})) append(std::move(period));
  }
}

void Periods::append(Period period) {
  if (periods_.empty() || periods_.back().key >> shift_ != period.key >> shift_) {
    self_times_ += period.self_times.size();
    periods_.push_back(std::move(period));
    return;
  }
  Period& last = periods_.back();
  last.steps += period.steps;
  last.length += period.length;
  last.inside += period.inside;
  last.waited += period.waited;
  last.doubtful += period.doubtful;
  last.unnamed += period.unnamed;
  last.loaded += period.loaded;
  last.loaded_between += period.loaded_between;
  self_times_ -= last.self_times.size();
  last.self_times = summed(last.self_times, period.self_times);
  self_times_ += last.self_times.size();
}

}  // namespace hrrs
