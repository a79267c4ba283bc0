// Writes zstd frames (RFC 8878) for data whose repeats are known, and so need not be searched for.
//
// Arrow's only way to shrink a column is zstd or LZ4 over its plain bytes. The library takes longer
// to find that a timestamp's high bytes are those of the one before than a job takes to make the
// event, and at its quickest levels it does not find them. Here such a value becomes one sequence:
// its low bytes as literals, and a match for the rest. When all the sequences of a block are alike,
// zstd's RLE mode states them once, so a value takes only its low bytes and no entropy coder runs.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "columns/buffer.hpp"

namespace hrrs {

// The longest `unit` that can be repeated.
inline constexpr size_t kMaxRepeatedBytes = 4096;

// Each of these appends one frame, which declares the size of its content. The content must
// have from 1 to UINT32_MAX bytes.
void put_zeros_frame(Buffer& out, size_t size);
void put_repeated_frame(Buffer& out, std::string_view unit, size_t times);
void put_numbers_frame(Buffer& out, std::span<const int32_t> values);
void put_numbers_frame(Buffer& out, std::span<const int64_t> values);
// This stores the bytes that `next_part` gives, uncompressed, until it gives none.
void put_stored_frame(Buffer& out, const std::function<std::string_view()>& next_part);

}  // namespace hrrs
