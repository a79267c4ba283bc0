// Spreads a timeline's spans over lanes so that those in a lane nest, as trace viewers require.
#pragma once

#include <cstdint>
#include <optional>
#include <queue>
#include <set>
#include <unordered_map>
#include <vector>

namespace hrrs {

// Spans must come in the Sorter's order, each after `take_ended` is exhausted for its start.
class Lanes {
 public:
  struct Place {
    uint32_t lane;    // counts up from 0 over all timelines
    uint32_t number;  // of that lane within its timeline
    uint32_t depth;
  };
  struct Ended {
    int64_t end;
    uint32_t lane;

    Ended(int64_t end, uint32_t lane) : end(end), lane(lane) {}
    bool operator<(const Ended& other) const { return end > other.end; }
  };

  uint32_t first_lane(uint32_t timeline);
  Place place(uint32_t timeline, int64_t end, int64_t id, int64_t parent);
  std::optional<Ended> take_ended(int64_t now);

 private:
  struct Open {
    int64_t end, id;
  };
  struct Lane {
    uint32_t timeline, number;
    std::vector<Open> stack = {};
  };
  struct Timeline {
    uint32_t first = 0, count = 0;
  };

  static constexpr size_t kDeepest = 200;  // Perfetto gives up on much deeper stacks.

  uint32_t add_lane(uint32_t timeline);
  uint32_t add_first_lane(uint32_t timeline);
  uint32_t choose_lane(uint32_t timeline, int64_t end, int64_t id, int64_t parent);
  void forget_last_span(uint32_t lane);
  bool fits(uint32_t lane, int64_t end) const;

  std::vector<Timeline> timelines_;
  std::vector<Lane> lanes_;
  std::priority_queue<Ended> ends_;
  // These two leave out first lanes, so they stay empty while spans simply nest.
  std::set<std::pair<uint32_t, uint32_t>> free_;  // timeline, lane
  std::unordered_map<int64_t, uint32_t> lane_by_id_;
};

// These run for every event, and a call would cost as much as their work.

inline uint32_t Lanes::first_lane(uint32_t timeline) {
  const bool known = timeline < timelines_.size() && timelines_[timeline].count;
  return known ? timelines_[timeline].first : add_first_lane(timeline);
}

inline bool Lanes::fits(uint32_t lane, int64_t end) const {
  const auto& stack = lanes_[lane].stack;
  return stack.empty() || (stack.back().end >= end && stack.size() < kDeepest);
}

inline Lanes::Place Lanes::place(uint32_t timeline, int64_t end, int64_t id, int64_t parent) {
  uint32_t lane = first_lane(timeline);
  if (!lane_by_id_.empty() || !fits(lane, end)) lane = choose_lane(timeline, end, id, parent);
  Lane& chosen = lanes_[lane];
  Open& open = chosen.stack.emplace_back();
  open.end = end, open.id = id;
  ends_.emplace(end, lane);
  return {lane, chosen.number, static_cast<uint32_t>(chosen.stack.size() - 1)};
}

inline std::optional<Lanes::Ended> Lanes::take_ended(int64_t now) {
  if (ends_.empty() || ends_.top().end > now) return std::nullopt;
  const Ended ended = ends_.top();
  ends_.pop();
  if (lanes_[ended.lane].number) forget_last_span(ended.lane);
  lanes_[ended.lane].stack.pop_back();
  return ended;
}

}  // namespace hrrs
