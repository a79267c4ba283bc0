// One counter's readings: each by itself while they fit a budget, and else joined by time.
#pragma once

#include <cstdint>
#include <map>

#include "analysis/overview/output.hpp"

namespace hrrs::overview {

class Readings {
 public:
  explicit Readings(size_t most) : most_(most) {}

  // Readings may come in any order. Of those before time 0 only the latest is kept, since it is the
  // counter's value at time 0.
  void add(int64_t ts, double value);
  void write(Output& out) const;

 private:
  struct Bucket {
    int64_t first_ts, last_ts, count, not_finite;
    double low, high;  // of the finite readings
    double last;
  };

  void insert(const Bucket& bucket);

  size_t most_;
  int shift_ = 0;
  std::map<int64_t, Bucket> buckets_;
};

}  // namespace hrrs::overview
