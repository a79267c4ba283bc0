// Field values that are not plain numbers or text are kept as MessagePack and shown as JSON.
#pragma once

#include <cstdint>
#include <string_view>

#include "columns/buffer.hpp"

namespace hrrs::msgpack {

// Arrays and maps inside more than this many others are shown as kTooDeep.
inline constexpr int kMaxDepth = 64;
inline constexpr std::string_view kTooDeep = "<nested too deeply>";

// Writes valid JSON in valid UTF-8, whatever `packed` holds. docs/events.md has the rules.
void to_json(Buffer& out, std::string_view packed);

// These write the shortest form, as msgspec does, so a value has the same bytes from either.
void put_nil(Buffer& out);
void put_bool(Buffer& out, bool value);
void put_int(Buffer& out, int64_t value);
void put_uint(Buffer& out, uint64_t value);
void put_double(Buffer& out, double value);
void put_text(Buffer& out, std::string_view text);
void put_bytes(Buffer& out, std::string_view bytes);

// Puts the head of an array or map in front of its items, which were written from `start` on.
void close_array(Buffer& out, size_t start, size_t items);
void close_map(Buffer& out, size_t start, size_t pairs);

}  // namespace hrrs::msgpack
