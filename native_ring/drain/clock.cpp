#include "drain/clock.hpp"

namespace hrrs::drain {

using namespace shared;

namespace {
constexpr size_t kSegmentsKept = 24;  // more seconds than a file sink may stall
constexpr int64_t kFirstInterval = 10'000'000, kInterval = 1'000'000'000;
constexpr int64_t kJumpAheadNs = 50'000;
constexpr double kMostSlowing = 0.005;
}  // namespace

void Timeline::add(const Segment& segment) {
  if (segments.size() == kSegmentsKept || !segments.front().slope) segments.erase(segments.begin());
  segments.push_back(segment);
}

Segment steer(const Segment& last, uint64_t tick, int64_t epoch_ns, double ns_per_tick) {
  const int64_t reached = last.at(tick), behind = epoch_ns - reached;
  const bool jump = !last.slope || behind > kJumpAheadNs;
  const double correction = jump ? 0 : std::max(double(behind) / kInterval, -kMostSlowing);
  return {tick, jump ? epoch_ns : reached, int64_t(ns_per_tick * (1 + correction) * 0x1p32)};
}

// The tightest of a few tries, since any of them may be preempted.
Calibrator::Sample Calibrator::sample() const {
  Sample best{};
  uint64_t best_width = UINT64_MAX;
  for (int tries = 0; tries < 8; ++tries) {
    const uint64_t before = read_clock(clock_);
    const int64_t monotonic = now_ns(CLOCK_MONOTONIC), epoch = now_ns(CLOCK_REALTIME);
    const uint64_t width = read_clock(clock_) - before;
    if (width >= best_width) continue;
    best_width = width;
    best = {before + width / 2, monotonic, epoch};
  }
  return best;
}

void Calibrator::update(int64_t monotonic_ns) {
  if (monotonic_ns - last_.monotonic < interval_) return;
  const Sample now = sample();
  // The monotonic clock has the system's rate without its steps.
  const double rate = double(now.monotonic - last_.monotonic) / double(now.tick - last_.tick);
  timeline_.add(steer(timeline_.segments.back(), now.tick, now.epoch, rate));
  last_ = now;
  interval_ = std::clamp(4 * interval_, kFirstInterval, kInterval);
}

}  // namespace hrrs::drain
