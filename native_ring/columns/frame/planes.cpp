#include "columns/frame/planes.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

namespace hrrs {
namespace {

// Words handled at a time, so that all passes but the first stay in the nearest cache.
constexpr size_t kChunk = 512;

#if defined(__x86_64__)
// Relaxed throughout: either setting gives the same results.
std::atomic<bool> vectors_allowed{true};

bool use_avx2() {
  return vectors_allowed.load(std::memory_order_relaxed) && __builtin_cpu_supports("avx2");
}

template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] auto with_avx2(Loop loop) {
  return loop();
}
#endif

// Each loop is written once and compiled twice, so both paths give the same bytes.
template <typename Loop>
auto vectorized(Loop loop) {
#if defined(__x86_64__)
  if (use_avx2()) return with_avx2(loop);
#endif
  return loop();
}

template <typename Item>
Range range_of(size_t count, Item item) {
  return vectorized([=] {
    using T = decltype(item(0));
    // Several independent minima, since a comparison takes cycles to finish.
    constexpr size_t kLanes = 32;
    T lows[kLanes], highs[kLanes];
    std::ranges::fill(lows, std::numeric_limits<T>::max());
    std::ranges::fill(highs, std::numeric_limits<T>::min());
    const auto include = [&](size_t lane, T value) {
      lows[lane] = value < lows[lane] ? value : lows[lane];
      highs[lane] = value > highs[lane] ? value : highs[lane];
    };
    size_t at = 0;
    for (; at + kLanes <= count; at += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) include(lane, item(at + lane));
    }
    for (; at < count; ++at) include(0, item(at));
    return Range{std::ranges::min(lows), std::ranges::max(highs)};
  });
}

// `Word` is the narrowest type that holds `width` bytes: the more fit in a vector, the faster.
template <typename Word, typename T>
void split_words(std::span<const T> values, Transform transform, Word base, int width,
                 uint8_t* planes) {
  vectorized([=] {
    Word words[kChunk];
    for (size_t start = 0; start < values.size(); start += kChunk) {
      const size_t count = std::min(kChunk, values.size() - start);
      const T* x = values.data() + start;
      if (transform == Transform::offset) {
        for (size_t i = 0; i < count; ++i) words[i] = Word(x[i]) - base;
      } else {
        for (size_t i = 0; i < count; ++i) words[i] = Word(x[i]) - Word((x - 1)[i]) - base;
      }
      if (transform == Transform::zigzag) {
        for (size_t i = 0; i < count; ++i) {
          words[i] = Word(words[i] << 1) ^ Word(0 - (words[i] >> (8 * sizeof(Word) - 1)));
        }
      }
      for (int plane = 0; plane < width; ++plane) {
        uint8_t* out = planes + plane * values.size() + start;
        for (size_t i = 0; i < count; ++i) out[i] = uint8_t(words[i]);
        if (plane + 1 == width) break;
        for (size_t i = 0; i < count; ++i) words[i] >>= 8;
      }
    }
  });
}

template <typename T>
void split(std::span<const T> values, Transform transform, uint64_t base, int width,
           uint8_t* planes) {
  if (width <= 2) return split_words(values, transform, uint16_t(base), width, planes);
  if (width <= 4) return split_words(values, transform, uint32_t(base), width, planes);
  split_words(values, transform, base, width, planes);
}

// `Word` is as in `split_words`. `constants` has the bytes of the planes that do not vary.
template <typename Word>
void join_words(std::span<const Plane> planes, Word constants, Transform transform, uint64_t base,
                std::span<int64_t> values) {
  vectorized([=] {
    alignas(32) Word words[kChunk];
    for (size_t start = 0; start < values.size(); start += kChunk) {
      const size_t count = std::min(kChunk, values.size() - start);
      std::fill_n(words, count, constants);
      for (size_t plane = 0; plane < planes.size(); ++plane) {
        if (!planes[plane].bytes) continue;
        const uint8_t* in = planes[plane].bytes + start;
        const Word weight = Word(Word{1} << 8 * plane);
        if constexpr (sizeof(Word) == 2) {  // GCC would widen a shift of these to 32 bits.
          for (size_t i = 0; i < count; ++i) words[i] |= Word(in[i] * weight);
        } else {
          for (size_t i = 0; i < count; ++i) words[i] |= Word{in[i]} << 8 * plane;
        }
      }
      int64_t* x = values.data() + start;
      if (transform == Transform::zigzag) {
        for (size_t i = 0; i < count; ++i) x[i] = int64_t(unzigzag(words[i]) + base);
      } else {
        for (size_t i = 0; i < count; ++i) x[i] = int64_t(words[i] + base);
      }
      if (transform == Transform::offset) continue;
      uint64_t sum = uint64_t(x[-1]);
#pragma GCC unroll 8
      for (size_t i = 0; i < count; ++i) x[i] = int64_t(sum += uint64_t(x[i]));
    }
  });
}

}  // namespace

Range value_range(std::span<const int64_t> values) {
  return range_of(values.size(), [x = values.data()](size_t i) { return x[i]; });
}

Range value_range(std::span<const uint32_t> values) {
  return range_of(values.size(), [x = values.data()](size_t i) { return x[i]; });
}

Range sum_range(std::span<const int64_t> values, const int64_t* others) {
  return range_of(values.size(), [=, x = values.data()](size_t i) { return x[i] + others[i]; });
}

Range step_range(std::span<const int64_t> values) {
  return range_of(values.size() - 1,
                  [x = values.data()](size_t i) { return int64_t(uint64_t(x[i + 1]) - x[i]); });
}

Range step_range(std::span<const uint32_t> values) {
  return range_of(values.size() - 1,
                  [x = values.data()](size_t i) { return int32_t(x[i + 1] - x[i]); });
}

bool has_zero(std::span<const int64_t> values) {
  return vectorized([=] {
    uint64_t found = 0;
    for (const int64_t value : values) found |= 0 - uint64_t(value == 0);
    return found != 0;
  });
}

bool append_narrowed(std::span<const int64_t> values, std::vector<uint32_t>& to) {
  to.resize(to.size() + values.size());
  return vectorized([=, out = to.data() + to.size() - values.size()] {
    uint64_t all_bits = 0;
    for (size_t i = 0; i < values.size(); ++i) out[i] = uint32_t(values[i]), all_bits |= values[i];
    return all_bits <= UINT32_MAX;
  });
}

bool copy_less_one(std::span<const int64_t> values, int64_t* to) {
  return vectorized([=] {
    int64_t all_bits = 0;
    for (size_t i = 0; i < values.size(); ++i) all_bits |= to[i] = int64_t(uint64_t(values[i]) - 1);
    return all_bits >= 0;
  });
}

void split_planes(std::span<const int64_t> values, Transform transform, uint64_t base, int width,
                  uint8_t* planes) {
  split(values, transform, base, width, planes);
}

void split_planes(std::span<const uint32_t> values, Transform transform, uint64_t base, int width,
                  uint8_t* planes) {
  split(values, transform, base, width, planes);
}

void join_planes(std::span<const Plane> planes, Transform transform, uint64_t base,
                 std::span<int64_t> values) {
  uint64_t constants = 0;
  for (size_t plane = 0; plane < planes.size(); ++plane) {
    if (!planes[plane].bytes) constants |= uint64_t{planes[plane].constant} << 8 * plane;
  }
  // Often no plane varies: a thread's id is constant, and span ids count up.
  if (std::ranges::none_of(planes, &Plane::bytes)) {
    const uint64_t word = base + (transform == Transform::zigzag ? unzigzag(constants) : constants);
    const uint64_t step = transform == Transform::offset ? 0 : word;
    return vectorized([=] {
      uint64_t next = transform == Transform::offset ? word : values.data()[-1] + word;
      for (int64_t& value : values) value = int64_t(next), next += step;
    });
  }
  const size_t width = planes.size();
  if (width <= 2) return join_words(planes, uint16_t(constants), transform, base, values);
  if (width <= 4) return join_words(planes, uint32_t(constants), transform, base, values);
  join_words(planes, constants, transform, base, values);
}

bool allow_vector_instructions([[maybe_unused]] bool allowed) {
#if defined(__x86_64__)
  vectors_allowed.store(allowed, std::memory_order_relaxed);
  return use_avx2();
#else
  return false;
#endif
}

}  // namespace hrrs
