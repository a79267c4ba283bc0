// JSON's scalars.
#pragma once

#include <charconv>
#include <concepts>
#include <string_view>

#include "columns/buffer.hpp"

namespace hrrs {

// The most bytes that a number is written in.
inline constexpr size_t kMaxNumberText = 32;

template <std::integral T>
void put_json(Buffer& out, T number) {
  char* start = out.reserve(kMaxNumberText);
  out.commit(std::to_chars(start, start + kMaxNumberText, number).ptr);
}

// The shortest text that reads back as the same double, and never as an integer. JSON has no NaN
// or infinity, so they become the strings "NaN", "Infinity" and "-Infinity".
void put_json(Buffer& out, double number);

// `text` must be valid UTF-8.
void put_json(Buffer& out, std::string_view text);

}  // namespace hrrs
