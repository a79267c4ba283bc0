// The loops that turn a column into byte planes and back. They use AVX2 where the CPU has it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hrrs {

// What is stored for each value x. All arithmetic wraps at 64 bits.
enum class Transform : uint8_t {
  offset,  // x - base
  rising,  // x - the value before - base
  zigzag,  // the same, with its sign moved to the lowest bit
};

inline uint64_t zigzag(uint64_t value) { return value << 1 ^ (0 - (value >> 63)); }
inline uint64_t unzigzag(uint64_t value) { return value >> 1 ^ (0 - (value & 1)); }

struct Range {
  int64_t min, max;
};

Range value_range(std::span<const int64_t> values);
Range value_range(std::span<const uint32_t> values);
// The range of `values[i] + others[i]`. No sum may overflow.
Range sum_range(std::span<const int64_t> values, const int64_t* others);
// Of the differences between neighbours. 32-bit values are indexes, and so below 2^31.
Range step_range(std::span<const int64_t> values);
Range step_range(std::span<const uint32_t> values);

bool has_zero(std::span<const int64_t> values);
// Returns whether all of the values fit.
bool append_narrowed(std::span<const int64_t> values, std::vector<uint32_t>& to);
// Writes each value less one, and returns false if any result is negative.
bool copy_less_one(std::span<const int64_t> values, int64_t* to);

// Writes byte p of the i-th stored word to planes[p * values.size() + i], for each p < width.
// Transforms other than `offset` read the value before `values`.
void split_planes(std::span<const int64_t> values, Transform transform, uint64_t base, int width,
                  uint8_t* planes);
void split_planes(std::span<const uint32_t> values, Transform transform, uint64_t base, int width,
                  uint8_t* planes);

// One byte of every stored word: `bytes`, or if that is null, `constant` throughout.
struct Plane {
  const uint8_t* bytes;
  uint8_t constant;
};

// The inverse, which likewise may read the value before `values`.
void join_planes(std::span<const Plane> planes, Transform transform, uint64_t base,
                 std::span<int64_t> values);

// Lets tests run the portable code. Returns whether vector instructions are now in use.
bool allow_vector_instructions(bool allowed);

}  // namespace hrrs
