#include "analysis/durations.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace hrrs {
namespace {

constexpr int kBits = 7;

uint32_t bucket_of(uint64_t duration) {
  const int shift = std::max(0, static_cast<int>(std::bit_width(duration)) - kBits - 1);
  return static_cast<uint32_t>((shift << kBits) + (duration >> shift));
}

int64_t middle_of(uint32_t bucket) {
  const int shift = std::max(0, static_cast<int>(bucket >> kBits) - 1);
  return (int64_t{bucket - (shift << kBits)} << shift) + (int64_t{1} << shift) / 2;
}

}  // namespace

void Durations::add(int64_t duration) {
  ++calls_;
  total_ += duration;
  min_ = std::min(min_, duration);
  max_ = std::max(max_, duration);
  const double deviation = static_cast<double>(duration) - mean_;
  mean_ += deviation / static_cast<double>(calls_);
  squares_ += deviation * (static_cast<double>(duration) - mean_);

  if (calls_ <= kMostExact) return values_.push_back(duration);
  if (calls_ == kMostExact + 1) {
    first_bucket_ = bucket_of(min_);
    for (int64_t earlier : std::exchange(values_, {})) count(earlier);
  }
  count(duration);
}

void Durations::count(int64_t duration) {
  const uint32_t bucket = bucket_of(duration);
  if (bucket < first_bucket_) {
    values_.insert(values_.begin(), first_bucket_ - bucket, 0);
    first_bucket_ = bucket;
  }
  if (bucket - first_bucket_ >= values_.size()) values_.resize(bucket - first_bucket_ + 1);
  ++values_[bucket - first_bucket_];
}

double Durations::stddev() const { return std::sqrt(squares_ / static_cast<double>(calls_ - 1)); }

int64_t Durations::percentile(int percent) {
  auto rank = static_cast<int64_t>((calls_ * percent + 99) / 100);
  if (calls_ <= kMostExact) {
    std::nth_element(values_.begin(), values_.begin() + rank - 1, values_.end());
    return values_[rank - 1];
  }
  uint32_t index = 0;
  while ((rank -= values_[index]) > 0) ++index;
  return std::clamp(middle_of(first_bucket_ + index), min_, max_);
}

}  // namespace hrrs
