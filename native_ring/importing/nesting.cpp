#include "importing/nesting.hpp"

namespace hrrs::importing {

int64_t end_of(int64_t ts, int64_t dur) {
  int64_t end;
  return __builtin_add_overflow(ts, dur, &end) ? INT64_MAX : end;
}

// Every asynchronous operation has a lane of its own, so there is no limit to their number.
void Nesting::forget_idle_lanes(int64_t now) {
  std::erase_if(lanes_, [now](const auto& entry) {
    const Lane& lane = entry.second;
    return lane.waiting_points.empty() && (lane.stack.empty() || lane.stack.front().end < now);
  });
  most_lanes_ = 2 * lanes_.size() + kFewLanes;
}

Nesting::Enclosure Nesting::add(const StagedEvent& event, int64_t ts, uint64_t place) {
  if (lanes_.size() > most_lanes_) forget_idle_lanes(ts);
  auto& [stack, waiting_points] = lanes_[event.lane];
  // A span that never ended has to start inside its parent, and lasts as long as that.
  int64_t end = end_of(ts, event.is_unended() ? 1 : std::max<int64_t>(event.dur, 0));
  // A span of no length can hold only a flow's point.
  const bool is_flow = event.role == Role::flow;
  while (!stack.empty() && (stack.back().end < end || (stack.back().dur == 0 && !is_flow))) {
    stack.pop_back();
  }
  Enclosure found;
  if (!stack.empty() && (event.role == Role::nested || is_flow)) found.parent = stack.back().place;
  if (event.role == Role::flow_ahead) {
    waiting_points.push_back(place);
  } else if (event.is_span()) {
    if (event.is_unended()) end = stack.empty() ? INT64_MAX : stack.back().end;
    stack.push_back({end, event.dur, place});
    found.points.swap(waiting_points);
  }
  return found;
}

}  // namespace hrrs::importing
