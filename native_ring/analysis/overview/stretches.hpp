// Where the events lie that have no block of their own, by name, so that a search misses none.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "analysis/overview/output.hpp"

namespace hrrs::overview {

// A stretch counts the events of one name in one row that start in the same interval. The intervals
// double whenever the stretches outgrow the budget.
class Stretches {
 public:
  // No event starts more than `length` after time 0.
  Stretches(size_t budget, int64_t length);

  void add(uint32_t name, uint32_t row, int64_t start, int64_t end) {
    const int64_t interval = std::max<int64_t>(start, 0) >> shift_;
    Map::value_type*& latest = latest_[(name + row * size_t{1021}) & (latest_.size() - 1)];
    if (latest && latest->first == std::tie(name, row, interval))
      return latest->second.include({start, end, 1});
    add_elsewhere({name, row, interval}, start, end, latest);
  }
  void write(Output& out) const;

 private:
  using Key = std::tuple<uint32_t, uint32_t, int64_t>;  // name, row, interval
  struct Stretch {
    int64_t start, end, count;
    void include(const Stretch& other) {
      start = std::min(start, other.start);
      end = std::max(end, other.end);
      count += other.count;
    }
  };
  using Map = std::map<Key, Stretch>;

  void add_elsewhere(const Key& key, int64_t start, int64_t end, Map::value_type*& latest);
  void coarsen();

  size_t budget_, limit_;
  int64_t length_;
  int shift_ = 0;
  Map stretches_;
  std::vector<Map::value_type*> latest_;  // by a hash of name and row
};

}  // namespace hrrs::overview
