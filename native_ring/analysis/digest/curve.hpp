// A counter's readings over any length of time, in a bounded number of points.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

namespace hrrs {

class Curve {
 public:
  using Point = std::pair<int64_t, double>;

  void add(int64_t ts, double value) {
    if (!latest_.empty()) area_ += latest_.back().second * (double(ts) - latest_.back().first);
    latest_.emplace_back(ts, value);
    if (latest_.size() <= kLatest) return;
    // Readings older than the latest few are sampled evenly, and half are dropped at each overflow.
    if (left_++ % stride_ == 0) earlier_.push_back(latest_.front());
    latest_.pop_front();
    if (earlier_.size() < kEarlier) return;
    for (size_t index = 0; index < kEarlier / 2; ++index) earlier_[index] = earlier_[2 * index];
    earlier_.resize(kEarlier / 2);
    stride_ *= 2;
  }

  // The sum of each reading times how long it stood, which thinning out does not change.
  double area() const { return area_; }

  std::vector<Point> points() const {
    std::vector<Point> all = earlier_;
    all.insert(all.end(), latest_.begin(), latest_.end());
    return all;
  }

 private:
  static constexpr size_t kLatest = 32, kEarlier = 128;

  std::vector<Point> earlier_;
  std::deque<Point> latest_;
  uint64_t left_ = 0, stride_ = 1;
  double area_ = 0;
};

}  // namespace hrrs
