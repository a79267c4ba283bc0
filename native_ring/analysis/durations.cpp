#include "analysis/durations.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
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

inline void Durations::add_sums(const Sums& more) {
  const bool was_exact = is_exact();
  sums_.calls += more.calls;
  sums_.total += more.total;
  sums_.squares_low += more.squares_low;
  sums_.squares_high += more.squares_high + (sums_.squares_low < more.squares_low);
  sums_.min = std::min(sums_.min, more.min);
  sums_.max = std::max(sums_.max, more.max);
  if (was_exact && !is_exact()) [[unlikely]] {
    first_bucket_ = bucket_of(sums_.min);
    for (int64_t earlier : std::exchange(values_, {})) keep(earlier);
  }
}

inline void Durations::keep(int64_t duration) {
  if (is_exact()) return values_.push_back(duration);
  ++count_of(bucket_of(duration));
}

inline int64_t& Durations::count_of(uint32_t bucket) {
  if (bucket < first_bucket_) {
    values_.insert(values_.begin(), first_bucket_ - bucket, 0);
    first_bucket_ = bucket;
  }
  if (bucket - first_bucket_ >= values_.size()) values_.resize(bucket - first_bucket_ + 1);
  return values_[bucket - first_bucket_];
}

void Durations::add(int64_t duration) {
  add_sums(
      {duration, static_cast<Unsigned128>(Int128{duration} * duration), 0, 1, duration, duration});
  keep(duration);
}

// `first_bucket_` is not stored, since it is always the bucket of the shortest duration.
std::string Durations::packed() const {
  std::string bytes(reinterpret_cast<const char*>(&sums_), sizeof sums_);
  return bytes.append(reinterpret_cast<const char*>(values_.data()),
                      values_.size() * sizeof(int64_t));
}

void Durations::merge(std::string_view packed) {
  Durations other;
  if (packed.size() >= sizeof sums_) std::memcpy(&other.sums_, packed.data(), sizeof sums_);
  const Sums& more = other.sums_;
  const uint32_t first = bucket_of(more.min);
  const size_t size = other.is_exact() ? more.calls : bucket_of(more.max) - first + 1;
  if (packed.size() != sizeof more + size * sizeof(int64_t)) {
    throw std::invalid_argument("these are no packed durations");
  }
  add_sums(more);
  for (uint32_t index = 0; index < size; ++index) {
    int64_t value;
    std::memcpy(&value, packed.data() + sizeof more + index * sizeof value, sizeof value);
    if (other.is_exact()) {
      keep(value);
    } else {
      count_of(first + index) += value;
    }
  }
}

int64_t Durations::percentile(int percent) {
  auto rank = static_cast<int64_t>((sums_.calls * percent + 99) / 100);
  if (is_exact()) {
    std::nth_element(values_.begin(), values_.begin() + rank - 1, values_.end());
    return values_[rank - 1];
  }
  uint32_t index = 0;
  while ((rank -= values_[index]) > 0) ++index;
  return std::clamp(middle_of(first_bucket_ + index), sums_.min, sums_.max);
}

}  // namespace hrrs
