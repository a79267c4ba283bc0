// Finds the innermost span around each event of one process.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "importing/event_log.hpp"

namespace hrrs::importing {

// `ts + dur`, which stops at the largest integer.
int64_t end_of(int64_t ts, int64_t dur);

// Events must be given by rising start, and the longer first.
class Nesting {
 public:
  struct Enclosure {
    uint64_t parent = 0;                // the span around the event, if its role asks for that
    std::vector<uint64_t> points = {};  // the flows' points that were waiting for this span
  };

  Enclosure add(const StagedEvent& event, int64_t ts, uint64_t place);

 private:
  struct OpenSpan {
    int64_t end, dur;
    uint64_t place;
  };
  struct Lane {
    std::vector<OpenSpan> stack;
    std::vector<uint64_t> waiting_points;
  };

  static constexpr size_t kFewLanes = 1024;

  void forget_idle_lanes(int64_t now);

  std::map<Key, Lane> lanes_;
  size_t most_lanes_ = kFewLanes;
};

}  // namespace hrrs::importing
