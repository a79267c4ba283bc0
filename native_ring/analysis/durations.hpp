// Statistics of one group's durations, in memory that does not grow with their number.
#pragma once

#include <cstdint>
#include <vector>

#include "analysis/rows.hpp"

namespace hrrs {

class Durations {
 public:
  // Up to this many are kept as they are; more go into buckets 1/128 of their value wide.
  static constexpr uint64_t kMostExact = 1000;

  void add(int64_t duration);

  uint64_t calls() const { return calls_; }
  Int128 total() const { return total_; }
  int64_t min() const { return min_; }
  int64_t max() const { return max_; }
  double stddev() const;            // of a sample, so it needs two calls
  int64_t percentile(int percent);  // by nearest rank: exact, or within 0.4%

 private:
  void count(int64_t duration);

  Int128 total_ = 0;
  uint64_t calls_ = 0;
  int64_t min_ = kForever, max_ = 0;
  double mean_ = 0, squares_ = 0;  // Welford's, as a sum of squares cancels for steady durations
  std::vector<int64_t> values_;    // the durations, or counts from first_bucket_ on
  uint32_t first_bucket_ = 0;
};

}  // namespace hrrs
