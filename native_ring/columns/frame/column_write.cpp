#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cmath>
#include <numeric>

#include "columns/frame/column_codec.hpp"

namespace hrrs {
namespace {

using Values = std::span<const int64_t>;

// Shorter columns are simply listed.
constexpr size_t kFewValues = 16;
// Shorter planes are not worth a second zstd frame.
constexpr size_t kLeastNoise = 4096;
// Smaller divisors save too little to pay for the division.
constexpr uint64_t kLeastUnit = 16;
constexpr size_t kMostKeptBytes = 4 << 20;

template <typename T>
std::span<T> scratch(Buffer& buffer, size_t count) {
  return {reinterpret_cast<T*>(buffer.reserve(count * sizeof(T))), count};
}

int width_of(uint64_t largest) { return int(std::bit_width(largest) + 7) / 8; }

// Runs of neighbours spread over a column, each value with the step that led to it.
struct Sample {
  std::vector<uint64_t> offsets, steps;

  template <typename T>
  Sample(std::span<const T> values) {
    constexpr size_t kRuns = 4, kRunLength = 64;
    const size_t stride = (values.size() - 1) / kRuns;
    const size_t run = std::min(stride, kRunLength);
    offsets.reserve(kRuns * run);
    steps.reserve(kRuns * run);
    int64_t least = INT64_MAX;
    bool falls = false;
    for (size_t start = 1; offsets.size() < kRuns * run; start += stride) {
      for (size_t at = start; at < start + run; ++at) {
        least = std::min<int64_t>(least, values[at]);
        falls |= values[at] < values[at - 1];
        offsets.push_back(values[at]);
        steps.push_back(uint64_t(values[at]) - values[at - 1]);
      }
    }
    for (uint64_t& offset : offsets) offset -= least;
    if (falls) std::ranges::transform(steps, steps.begin(), zigzag);
  }
};

// About how many bits the words' planes would compress to.
double estimate_bits(std::span<const uint64_t> words) {
  uint64_t varying = 0;
  for (const uint64_t word : words) varying |= word ^ words.front();
  double bits = 0;
  for (int shift = 0; shift < 64; shift += 8) {
    if (!uint8_t(varying >> shift)) continue;
    std::array<uint32_t, 256> counts{};
    for (const uint64_t word : words) ++counts[uint8_t(word >> shift)];
    bits += double(words.size()) * std::log2(double(words.size()));
    for (const uint32_t count : counts) {
      if (count > 1) bits -= count * std::log2(double(count));
    }
  }
  return bits;
}

// The largest number that divides all distances between values, or any below kLeastUnit.
template <typename T>
uint64_t common_divisor(std::span<const T> values) {
  uint64_t divisor = 0;
  for (const T value : values) {
    const uint64_t distance = uint64_t(std::max(value, values[0])) - std::min(value, values[0]);
    if (!divisor || distance % divisor) divisor = std::gcd(divisor, distance);
    if (divisor && divisor < kLeastUnit) break;
  }
  return divisor;
}

bool looks_random(std::span<const uint8_t> bytes) {
  // This many random bytes take about 221 different values.
  constexpr size_t kProbes = 512, kEnough = 200;
  std::bitset<256> seen;
  const size_t stride = (bytes.size() / kProbes - 1) | 1;
  for (size_t probe = 0; probe < kProbes; ++probe) seen[bytes[probe * stride]] = true;
  return seen.count() >= kEnough;
}

}  // namespace

void ContentWriter::reset() {
  for (Buffer* buffer : {&main, &noise, &present_, &quotients_, &planes_}) {
    if (buffer->capacity() > kMostKeptBytes) *buffer = {};
    buffer->truncate(0);
  }
}

void ContentWriter::number(uint64_t value) {
  for (; value >= 0x80; value >>= 7) main.put(char(value | 0x80));
  main.put(char(value));
}

void ContentWriter::insert_length(size_t start) {
  const size_t end = main.size(), length = end - start - kUsualLengthBytes;
  number(length);
  char digits[10];
  const size_t count = main.size() - end;
  char* const room = main.data() + start;
  std::memcpy(digits, main.data() + end, count);
  if (count != kUsualLengthBytes) std::memmove(room + count, room + kUsualLengthBytes, length);
  std::memcpy(room, digits, count);
  main.truncate(start + count + length);
}

void ContentWriter::column(Values values) { dense(values); }

void ContentWriter::column(std::span<const uint32_t> values) { dense(values); }

void ContentWriter::nullable_column(Values values) {
  if (values.size() < kFewValues || !has_zero(values)) {
    return column(values);
  }
  const auto mask = scratch<uint8_t>(planes_, values.size());
  const auto present = scratch<int64_t>(present_, values.size());
  size_t count = 0;
  for (size_t at = 0; at < values.size(); ++at) {
    present[count] = values[at];
    count += mask[at] = values[at] != 0;
  }
  number(uint64_t(Encoding::masked));
  plane(mask);
  column(present.first(count));
}

template <typename T>
void ContentWriter::dense(std::span<const T> values) {
  if (values.empty()) return;
  if (!std::memcmp(values.data(), values.data() + 1, values.size_bytes() - sizeof(T))) {
    number(uint64_t(Encoding::offset));
    signed_number(values.front());
    return number(0);
  }
  if (values.size() < kFewValues) {
    number(uint64_t(Encoding::listed));
    uint64_t before = 0;
    for (const uint64_t value : values) number(zigzag(value - std::exchange(before, value)));
    return;
  }
  const Sample sample(values);
  const double step_bits = estimate_bits(sample.steps);
  const auto transform =
      step_bits < estimate_bits(sample.offsets) ? Transform::rising : Transform::offset;
  // Times that were microseconds, and aligned sizes and addresses, share a divisor.
  if (const uint64_t unit = step_bits ? common_divisor(values) : 1; unit >= kLeastUnit) {
    const uint64_t least = value_range(values).min;
    const auto quotients = scratch<int64_t>(quotients_, values.size());
    for (size_t at = 0; at < values.size(); ++at)
      quotients[at] = int64_t((values[at] - least) / unit);
    number(uint64_t(Encoding::scaled));
    signed_number(int64_t(least));
    number(unit);
    return transformed(Values(quotients), transform);
  }
  transformed(values, transform);
}

template <typename T>
void ContentWriter::transformed(std::span<const T> values, Transform transform) {
  const Range range = transform == Transform::offset ? value_range(values) : step_range(values);
  uint64_t base = range.min, largest = range.max - base;
  if (transform != Transform::offset && range.min < 0 && largest) {
    // One long step back, as at a change of thread, would make every other step large.
    transform = Transform::zigzag;
    base = 0;
    largest = zigzag(range.min) | zigzag(range.max);
  }
  number(uint64_t(transform));
  signed_number(int64_t(base));
  if (transform != Transform::offset) {
    signed_number(values.front());
    values = values.subspan(1);
  }
  const int width = width_of(largest);
  number(width);
  if (!width) return;
  const auto planes = scratch<uint8_t>(planes_, width * values.size());
  split_planes(values, transform, base, width, planes.data());
  for (int p = 0; p < width; ++p) plane(planes.subspan(p * values.size(), values.size()));
}

void ContentWriter::plane(std::span<const uint8_t> bytes) {
  const std::string_view view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (view.substr(1) == view.substr(0, view.size() - 1)) {
    number(uint64_t(PlaneHome::constant));
    main.put(view.front());
  } else if (bytes.size() >= kLeastNoise && looks_random(bytes)) {
    number(uint64_t(PlaneHome::noise));
    number(noise.size());
    noise.put(view);
  } else {
    number(uint64_t(PlaneHome::main));
    main.put(view);
  }
}

}  // namespace hrrs
