// The rows in which one thread or track is drawn.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/overview/blocks.hpp"
#include "analysis/timeline/lanes.hpp"

namespace hrrs::overview {

class Strip {
 public:
  Strip(std::string name, bool is_thread) : name_(std::move(name)), is_thread_(is_thread) {}

  // Gives the item its row and adds it to `blocks`. Items come in order of their starts.
  void add(Item& item, Lanes::Place place, const Values& values, Blocks& blocks);
  void write(Output& out) const;

 private:
  using Key = std::tuple<int, uint32_t, uint32_t>;  // losses and marks first, then lane and depth

  static constexpr size_t kMostRows = 96;

  // Gives the span the first free depth of the first lane, from `depth` on, and returns it.
  uint32_t occupy(const Item& span, uint32_t depth);
  Key key_of_span(const Item& span, Lanes::Place place);
  void add_to_row(const Key& key, Item& item, const Values& values, Blocks& blocks);
  std::optional<uint32_t> depth_in_first_lane(const Item& span) const;

  std::string name_;
  bool is_thread_;
  std::map<Key, uint32_t> rows_;
  std::vector<uint32_t> first_lane_rows_;  // from `rows_`, by depth, for speed
  std::optional<uint32_t> overflow_;       // an empty row, which stands for all that are not drawn
  std::vector<int64_t> busy_until_;        // for each depth of the first lane
  std::vector<std::optional<uint32_t>> lane_depths_;  // of those that are drawn in the first lane
};

// These run for every event, and a call would cost as much as their work.

inline uint32_t Strip::occupy(const Item& span, uint32_t depth) {
  while (depth < busy_until_.size() && busy_until_[depth] > span.start) ++depth;
  if (depth < kMostRows) {
    if (depth >= busy_until_.size()) busy_until_.resize(depth + 1, span.start);
    busy_until_[depth] = span.end;
  }
  return depth;
}

inline void Strip::add(Item& item, Lanes::Place place, const Values& values, Blocks& blocks) {
  if (item.look == kMark || item.look == kLoss)
    return add_to_row({-item.look, 0, 0}, item, values, blocks);
  if (place.number) return add_to_row(key_of_span(item, place), item, values, blocks);
  const uint32_t depth = occupy(item, place.depth);
  if (depth >= first_lane_rows_.size()) return add_to_row({0, 0, depth}, item, values, blocks);
  item.row = first_lane_rows_[depth];
  blocks.add(item, values);
}

}  // namespace hrrs::overview
