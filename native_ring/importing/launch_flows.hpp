// Kineto has a flow from each launch to its GPU work, which correlation ids mostly join already.
// The ends of these flows therefore wait here until the whole file has been read.
#pragma once

#include <cstdint>
#include <string_view>

#include "importing/event_log.hpp"

namespace hrrs::importing {

struct FlowEnd {
  Key id;
  int64_t ts;
  ScratchBytes::Extent details;  // whatever else the reader needs, which ends may share
  bool is_start;
  uint64_t arrival = 0;

  bool operator<(const FlowEnd& other) const { return id < other.id; }
};

class LaunchFlows {
 public:
  explicit LaunchFlows(EventLog& log) : log_(log), ends_(log.space()), details_(log.space()) {}

  uint64_t size() const { return ends_.size(); }
  FlowEnd get(uint64_t index) const { return ends_.get(index); }
  void add(FlowEnd end) {
    end.arrival = size();
    ends_.push_back(end);
  }
  ScratchBytes& details() { return details_; }

  // Removes the flows that tell no more than the correlation ids of the events above `after` do. A
  // flow goes if both a launch and its work have its id. If it lacks an end, one of them is enough.
  void drop_correlated(uint64_t after);

 private:
  EventLog& log_;
  ScratchArray<FlowEnd> ends_;
  ScratchBytes details_;
};

}  // namespace hrrs::importing
