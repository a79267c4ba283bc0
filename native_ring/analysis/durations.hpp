// Statistics of one group's durations, in memory that does not grow with their number.
// They are all integers, so they do not depend on the order of adding and merging.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/rows.hpp"

namespace hrrs {

class Durations {
 public:
  // Up to this many are kept as they are; more go into buckets 1/128 of their value wide.
  static constexpr uint64_t kMostExact = 1000;

  // The sum of the squares is a 192-bit integer. In floating point, the variance of nearly equal
  // durations would be lost to cancellation.
  struct Sums {
    Int128 total = 0;
    Unsigned128 squares_low = 0;
    uint64_t squares_high = 0, calls = 0;
    int64_t min = kForever, max = 0;
  };

  void add(int64_t duration);
  // `packed` serializes these statistics for `merge`, which may run in another process. `merge`
  // throws std::invalid_argument for any other bytes.
  std::string packed() const;
  void merge(std::string_view packed);

  const Sums& sums() const { return sums_; }
  int64_t percentile(int percent);  // by nearest rank: exact, or within 0.4%

 private:
  bool is_exact() const { return sums_.calls <= kMostExact; }
  void add_sums(const Sums& more);
  void keep(int64_t duration);
  int64_t& count_of(uint32_t bucket);

  Sums sums_;
  std::vector<int64_t> values_;  // the durations, or counts from first_bucket_ on
  uint32_t first_bucket_ = 0;
};

}  // namespace hrrs
