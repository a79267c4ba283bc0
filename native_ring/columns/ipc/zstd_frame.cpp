#include "columns/ipc/zstd_frame.hpp"

#include <array>
#include <bit>
#include <string>

namespace hrrs {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kMagic = 0xFD2FB528;
constexpr int kWindowLog = 17;
constexpr size_t kMaxBlock = 1 << kWindowLog, kMinMatch = 3;
// A block of sequences has to save more than this, which covers its own headers and the next's.
constexpr size_t kBlockOverhead = 20;

enum class BlockType : uint32_t { raw, rle, compressed };

// A length of a match, as a code and the extra bits that follow it.
struct MatchLength {
  uint32_t code, extra = 0, extra_bits = 0;

  explicit MatchLength(size_t length) : code(uint32_t(length - kMinMatch)) {
    constexpr uint32_t kDirectCodes = 32;
    constexpr uint8_t kBits[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  4, 5,
                                 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    if (code < kDirectCodes) return;
    extra = code - kDirectCodes;
    for (code = kDirectCodes; extra >> (extra_bits = kBits[code - kDirectCodes]); ++code)
      extra -= 1u << extra_bits;
  }
};

// A match's distance as the format gives it: the lowest values stand for recent distances.
constexpr uint32_t kSameDistance = 1;
constexpr uint32_t new_distance(size_t bytes) { return uint32_t(bytes) + 3; }

// `to` must have room for all eight bytes of `word`, however few are kept.
char* put_bytes(char* to, uint64_t word, size_t bytes) {
  std::memcpy(to, &word, sizeof word);
  return to + bytes;
}

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

class FrameWriter {
 public:
  FrameWriter(Buffer& out, size_t size) : out_(out) {
    constexpr uint8_t kSingleSegment = 0x20, kSizeInFourBytes = 0x80;
    char* to = put_bytes(out.reserve(kRoomForHeaders), kMagic, 4);
    if (size <= UINT8_MAX) {
      to = put_bytes(to, kSingleSegment | size << 8, 2);
    } else {
      to = put_bytes(to, kSizeInFourBytes | (kWindowLog - 10) << 11 | size << 16, 6);
    }
    out.commit(to);
  }

  void finish() { out_.data()[last_block_] |= 1; }

  void raw(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); at += kMaxBlock) {
      const std::string_view part = bytes.substr(at, kMaxBlock);
      out_.commit(block_header(out_.reserve(kRoomForHeaders), BlockType::raw, part.size()));
      out_.put(part);
    }
  }

  void zeros(size_t size) {
    for (size_t at = 0; at < size; at += kMaxBlock) {
      const size_t part = std::min(size - at, kMaxBlock);
      out_.commit(block_header(out_.reserve(kRoomForHeaders), BlockType::rle, part));
      out_.put('\0');
    }
  }

  // Repeats the last `period` bytes to make `size` more, which must be at least kMinMatch.
  void repeat(size_t period, size_t size) {
    while (size) {
      const size_t part = size <= kMaxBlock ? size : std::min(kMaxBlock, size - kMinMatch);
      sequences(1, 0, part, new_distance(period), [](char*) {});
      size -= part;
    }
  }

  // Values that differ from the one before only in their `low` lowest bytes.
  template <typename T>
  void similar(std::span<const T> values, size_t low) {
    if (!low) return repeat(sizeof(T), values.size_bytes());
    const auto block = [&](std::span<const T> part, uint32_t distance) {
      sequences(part.size(), low, sizeof(T) - low, distance, [=](char* to) {
        if (low == 1) {  // The commonest case can be done in vectors.
          for (const T value : part) *to++ = char(value);
        } else {
          for (const T value : part) to = put_bytes(to, uint64_t(value), low);
        }
      });
    };
    if (!std::exchange(has_distance_, true)) {
      block(values.first(1), new_distance(sizeof(T)));
      values = values.subspan(1);
    }
    block(values, kSameDistance);
  }

 private:
  static constexpr size_t kRoomForHeaders = 32;

  char* block_header(char* to, BlockType type, size_t size) {
    last_block_ = size_t(to - out_.data());
    const uint32_t header = uint32_t(type) << 1 | uint32_t(size) << 3;
    std::memcpy(to, &header, 3);
    return to + 3;
  }

  // Writes a block of `count` sequences (fewer than 32,512), each of `literals` bytes (fewer than
  // 16) and a match. If there are several, they must need no extra bits, so the match must be short
  // and its distance kSameDistance.
  template <typename Fill>
  void sequences(size_t count, size_t literals, size_t match, uint32_t distance, Fill fill) {
    constexpr uint32_t kRawWithLongSize = 3 << 2, kAllInRleMode = 0b01'01'01'00;
    const size_t literal_bytes = count * literals;
    char* const start = out_.reserve(literal_bytes + kRoomForHeaders);
    char* to = put_bytes(start + 3, kRawWithLongSize | literal_bytes << 4, 3);
    fill(to);
    to += literal_bytes;
    if (count >= 0x80) *to++ = char(0x80 | count >> 8);
    *to++ = char(count);
    const MatchLength length(match);
    const uint32_t distance_code = std::bit_width(distance) - 1;
    to = put_bytes(to, kAllInRleMode | literals << 8 | distance_code << 16 | length.code << 24, 4);
    // zstd reads the bitstream backwards from a marker bit, for which the distance's top bit
    // serves.
    const uint64_t bits = uint64_t{distance} << length.extra_bits | length.extra;
    to = put_bytes(to, bits, (std::bit_width(bits) + 7) / 8);
    block_header(start, BlockType::compressed, size_t(to - start) - 3);
    out_.commit(to);
  }

  Buffer& out_;
  size_t last_block_ = 0;
  bool has_distance_ = false;
};

// How many low bytes of each value to write out; all of them if the others seldom repeat.
template <typename T>
size_t cheapest_low_bytes(std::span<const T> sample) {
  // A block is charged more than its bytes, since it also takes a reader's time.
  constexpr size_t kBlockCost = 2 * kBlockOverhead;
  std::array<size_t, sizeof(T) + 1> changing{};  // by the number of low bytes that change
  for (size_t at = 1; at < sample.size(); ++at)
    ++changing[(std::bit_width(std::make_unsigned_t<T>(sample[at] ^ sample[at - 1])) + 7) / 8];
  const size_t steps = sample.size() - 1;
  size_t best = sizeof(T), least_cost = steps * sizeof(T), blocks = steps;
  for (size_t low = 0; low + kMinMatch <= sizeof(T); ++low) {
    blocks -= changing[low];
    const size_t cost = steps * low + blocks * kBlockCost;
    if (cost < least_cost) best = low, least_cost = cost;
  }
  return best;
}

// The first values, up to one that differs from `before` in more than its `low` lowest bytes.
template <typename T>
std::span<const T> similar_prefix(std::span<const T> values, T before, size_t low) {
  constexpr size_t kGroup = 8;  // These are compared at once, in vectors.
  const T high = T(~0ull << 8 * low);
  size_t count = 0;
  for (; count + kGroup <= values.size(); count += kGroup) {
    T changes = 0;
    for (size_t at = 0; at < kGroup; ++at) changes |= values[count + at] ^ before;
    if (changes & high) break;
  }
  while (count < values.size() && !((values[count] ^ before) & high)) ++count;
  return values.first(count);
}

template <typename T>
void put_numbers(Buffer& out, std::span<const T> values) {
  constexpr size_t kChunk = 4096, kSample = 256;
  FrameWriter frame(out, values.size_bytes());
  size_t written = 0;
  for (size_t start = 1; start < values.size(); start += kChunk) {
    const size_t stop = std::min(start + kChunk, values.size());
    const size_t low =
        cheapest_low_bytes(values.subspan(start - 1, std::min(kSample, stop - start) + 1));
    if (low == sizeof(T)) continue;
    for (size_t at = start; at < stop; ++at) {
      const auto run = similar_prefix(values.subspan(at, stop - at), values[at - 1], low);
      if (run.size() * (sizeof(T) - low) > kBlockOverhead) {
        frame.raw(bytes_of(values.subspan(written, at - written)));
        frame.similar(run, low);
        written = at + run.size();
      }
      at += run.size();
    }
  }
  frame.raw(bytes_of(values.subspan(written)));
  frame.finish();
}

}  // namespace

void put_stored_frame(Buffer& out, const std::function<std::string_view()>& next_part) {
  FrameWriter frame(out, UINT32_MAX);
  uint32_t size = 0;
  const size_t size_at = out.size() - sizeof size;  // It ends the frame's header.
  for (std::string_view part; !(part = next_part()).empty(); size += uint32_t(part.size()))
    frame.raw(part);
  std::memcpy(out.data() + size_at, &size, sizeof size);
  frame.finish();
}

void put_zeros_frame(Buffer& out, size_t size) {
  FrameWriter frame(out, size);
  frame.zeros(size);
  frame.finish();
}

void put_repeated_frame(Buffer& out, std::string_view unit, size_t times) {
  const size_t size = unit.size() * times, rest = size - unit.size();
  FrameWriter frame(out, size);
  if (rest > kBlockOverhead) {
    frame.raw(unit);
    frame.repeat(unit.size(), rest);
  } else {
    std::string whole;
    while (times--) whole += unit;
    frame.raw(whole);
  }
  frame.finish();
}

void put_numbers_frame(Buffer& out, std::span<const int32_t> values) { put_numbers(out, values); }
void put_numbers_frame(Buffer& out, std::span<const int64_t> values) { put_numbers(out, values); }

}  // namespace hrrs
