#include "columns/ipc/numbers_read.hpp"

#include <bit>
#include <cstdint>
#include <cstring>

namespace hrrs {
namespace {

// The magic number, no checksum, a window of 128 KiB, and a size in four bytes to follow.
constexpr std::string_view kFrameStart = "\x28\xB5\x2F\xFD\x80\x38";
constexpr uint32_t kRawBlock = 0, kCompressedBlock = 2;
constexpr uint32_t kRawWithLongSize = 3 << 2, kAllInRleMode = 0b01'01'01'00, kSameDistance = 1;
// A sequences section has, after its count, the modes, three RLE codes and one byte of bitstream.
constexpr size_t kSequenceBytes = 5, kMinMatch = 3;

uint32_t number_in(std::string_view bytes) {
  uint32_t number = 0;
  for (size_t at = bytes.size(); at--;) number = number << 8 | uint8_t(bytes[at]);
  return number;
}

// Each value is `low` literals and the high bytes of the one before. It reads up to six bytes past
// the literals, which the rest of their block covers.
template <typename T>
void expand(const char* literals, size_t count, size_t low, char* to) {
  T high;
  std::memcpy(&high, to - sizeof(T), sizeof(T));
  const T mask = (T{1} << 8 * low) - 1;
  high &= ~mask;
  const auto put = [=](size_t at, T value) { std::memcpy(to + at * sizeof(T), &value, sizeof(T)); };
  if (low == 1) {
    for (size_t at = 0; at < count; ++at) put(at, high | uint8_t(literals[at]));
    return;
  }
  for (size_t at = 0; at < count; ++at) {
    T word;
    std::memcpy(&word, literals + at * low, sizeof(T));
    put(at, high | (word & mask));
  }
}

class Reader {
 public:
  explicit Reader(std::span<char> out) : out_(out) {}

  bool is_full() const { return filled_ == out_.size(); }

  bool raw(std::string_view block) {
    if (block.size() > out_.size() - filled_) return false;
    filled_ += block.copy(out_.data() + filled_, block.size());
    return true;
  }

  bool sequences(std::string_view block) {
    const uint32_t header = number_in(block.substr(0, 3));
    const size_t literal_bytes = header >> 4;
    if ((header & 15) != kRawWithLongSize || block.size() <= 3 + literal_bytes + kSequenceBytes) {
      return false;
    }
    std::string_view rest = block.substr(3 + literal_bytes);
    size_t count = uint8_t(rest[0]);
    if (count == 0xFF || rest.size() != 1 + (count >= 0x80) + kSequenceBytes) return false;
    if (count >= 0x80) count = (count - 0x80) << 8 | uint8_t(rest[1]);
    rest.remove_prefix(rest.size() - kSequenceBytes);
    const uint32_t modes = uint8_t(rest[0]), low = uint8_t(rest[1]),
                   distance_code = uint8_t(rest[2]), distance = uint8_t(rest[4]),
                   width = low + uint8_t(rest[3]) + kMinMatch;
    const bool steps_one_back =
        distance == kSameDistance ? distance_ == width : count == 1 && distance == width + 3;
    if (modes != kAllInRleMode || (width != 4 && width != 8) || !low || !count || !steps_one_back ||
        distance >> (distance_code & 31) != 1 || distance_code > 3 ||
        count * low != literal_bytes || filled_ < width || count * width > out_.size() - filled_) {
      return false;
    }
    (width == 4 ? expand<uint32_t> : expand<uint64_t>)(&block[3], count, low, &out_[filled_]);
    filled_ += count * width;
    distance_ = width;
    return true;
  }

 private:
  std::span<char> out_;
  size_t filled_ = 0;
  uint32_t distance_ = 0;  // the latest that was stated
};

}  // namespace

bool read_numbers_frame(std::string_view frame, std::span<char> out) {
  static_assert(std::endian::native == std::endian::little);
  const size_t header_size = kFrameStart.size() + 4;
  if (frame.size() < header_size || !frame.starts_with(kFrameStart) ||
      number_in(frame.substr(kFrameStart.size(), 4)) != out.size()) {
    return false;
  }
  frame.remove_prefix(header_size);
  Reader reader(out);
  while (frame.size() >= 3) {
    const uint32_t header = number_in(frame.substr(0, 3)), type = header >> 1 & 3;
    const std::string_view block = frame.substr(3, header >> 3);
    if (block.size() != header >> 3) return false;
    if (type == kRawBlock ? !reader.raw(block)
                          : type != kCompressedBlock || !reader.sequences(block)) {
      return false;
    }
    frame.remove_prefix(3 + block.size());
    if (header & 1) return frame.empty() && reader.is_full();
  }
  return false;
}

}  // namespace hrrs
