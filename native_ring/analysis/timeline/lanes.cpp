#include "analysis/timeline/lanes.hpp"

namespace hrrs {

uint32_t Lanes::add_lane(uint32_t timeline) {
  lanes_.push_back({timeline, timelines_[timeline].count++});
  return static_cast<uint32_t>(lanes_.size() - 1);
}

uint32_t Lanes::add_first_lane(uint32_t timeline) {
  if (timeline >= timelines_.size()) timelines_.resize(timeline + 1);
  return timelines_[timeline].first = add_lane(timeline);
}

uint32_t Lanes::choose_lane(uint32_t timeline, int64_t end, int64_t id, int64_t parent) {
  uint32_t lane = first_lane(timeline);
  if (const auto parents = lane_by_id_.find(parent); parents != lane_by_id_.end() &&
                                                     lanes_[parents->second].timeline == timeline &&
                                                     fits(parents->second, end)) {
    lane = parents->second;
  } else if (!fits(lane, end)) {
    const auto free = free_.lower_bound({timeline, 0});
    lane = free != free_.end() && free->first == timeline ? free->second : add_lane(timeline);
  }
  if (lanes_[lane].number) {
    free_.erase({timeline, lane});
    if (id) lane_by_id_[id] = lane;
  }
  return lane;
}

void Lanes::forget_last_span(uint32_t number) {
  const Lane& lane = lanes_[number];
  lane_by_id_.erase(lane.stack.back().id);
  if (lane.stack.size() == 1) free_.emplace(lane.timeline, number);
}

}  // namespace hrrs
