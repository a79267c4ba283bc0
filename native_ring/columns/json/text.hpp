// JSON's scalars.
#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

#include "columns/buffer.hpp"

namespace hrrs {

// The most bytes that a number is written in.
inline constexpr size_t kMaxNumberText = 32;

// The four decimal digits of each number below 10,000, from 0 to 9 in a byte each, with the first
// in the lowest byte. Looking them up takes half as long as working them out.
extern const std::array<uint32_t, 10'000> kFourDigits;

// The same for eight digits.
inline uint64_t spread_digits(uint32_t number) {
  static_assert(std::endian::native == std::endian::little);
  return kFourDigits[number / 10'000] | uint64_t{kFourDigits[number % 10'000]} << 32;
}

// Needs room for kMaxNumberText bytes, and returns the end. Unlike std::to_chars, it hardly
// branches on the number's length.
template <std::integral T>
char* write_integer(char* to, T number) {
  constexpr uint32_t kGroup = 100'000'000;
  const auto group = [&to](uint64_t value, bool leading) {
    const uint64_t digits = spread_digits(uint32_t(value));
    const int zeros = leading ? std::countr_zero(digits | uint64_t{1} << 56) / 8 : 0;
    const uint64_t text = (digits | 0x3030303030303030) >> 8 * zeros;
    std::memcpy(to, &text, sizeof text);
    to += sizeof text - zeros;
  };
  auto magnitude = uint64_t(number);
  if (std::cmp_less(number, 0)) {
    *to++ = '-';
    magnitude = 0 - magnitude;
  }
  if (magnitude >= kGroup) {
    const uint64_t upper = magnitude / kGroup;
    if (upper >= kGroup) group(upper / kGroup, true);
    group(upper % kGroup, upper < kGroup);
    group(magnitude % kGroup, false);
  } else {
    group(magnitude, true);
  }
  return to;
}

template <std::integral T>
void put_json(Buffer& out, T number) {
  out.commit(write_integer(out.reserve(kMaxNumberText), number));
}

// The shortest text that reads back as the same double, and never as an integer. JSON has no NaN
// or infinity, so they become the strings "NaN", "Infinity" and "-Infinity".
void put_json(Buffer& out, double number);

// `text` must be valid UTF-8.
void put_json(Buffer& out, std::string_view text);

}  // namespace hrrs
