// From a producer's clock readings to epoch time, along a line that bends but never falls.
#pragma once

#include <vector>

#include "shared/system.hpp"

namespace hrrs::drain {

// The line from one calibration point on.
struct Segment {
  uint64_t tick;
  int64_t ns;
  int64_t slope;  // ns a tick, times 2^32

  int64_t at(uint64_t reading) const {
    return int64_t(uint64_t(ns) + uint64_t(__int128_t(int64_t(reading - tick)) * slope >> 32));
  }
};

// The latest segments, oldest first.
struct Timeline {
  std::vector<Segment> segments{{0, 0, 0}};

  void add(const Segment& segment);
  int64_t at(uint64_t reading) const {
    const Segment* segment = &segments.back();
    while (reading < segment->tick && segment != segments.data()) [[unlikely]]
      --segment;
    return segment->at(reading);
  }
};

// Follows the system's time. A segment starts after every reading converted so far, and where the
// last one left off or above it; so when the system's time is set back, we slow down to meet it.
class Calibrator {
 public:
  explicit Calibrator(shared::Clock clock) : clock_(clock), last_(sample()) {}

  // The first call should come a millisecond or more after construction.
  void update(int64_t monotonic_ns);
  const Timeline& timeline() const { return timeline_; }

 private:
  struct Sample {
    uint64_t tick;
    int64_t monotonic, epoch;
  };
  Sample sample() const;

  shared::Clock clock_;
  Sample last_;
  int64_t interval_ = 0;
  Timeline timeline_;
};

// The segment that starts at `tick` and heads for the system's time, given the true slope.
Segment steer(const Segment& last, uint64_t tick, int64_t epoch_ns, double ns_per_tick);

}  // namespace hrrs::drain
