// The records in a lane. Each is a whole number of 64-bit words, in this order:
//
//   header, time
//   by type   mark: nothing       counter: value       begin, end, link: id
//             span: id, end time  retire: id, ordinal  thread: tid, name (text)
//   by flag   parent, parent process, track (text), external (text), descriptor (text)
//   values    one for each key of the site: a raw number, or MessagePack as a text
//
// A text is a 32-bit length and its bytes, padded to a word. A descriptor is the category, the
// name and the keys, each a 16-bit length and its bytes; a site is an interned descriptor.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace hrrs::shared {

enum class Type : uint32_t { mark, counter, begin, end, span, link, retire, thread };

enum Flag : uint32_t {
  kParent = 1,
  kRemote = 2,
  kTrack = 4,
  kExternal = 8,
  kInline = 16,  // a descriptor in place of a site
  kEpoch = 32,   // times are ns since the epoch, not clock readings
  kCut = 64,     // some fields did not fit
};

enum Value : uint32_t { kInteger, kReal, kPacked };

constexpr uint32_t kMaxRecordBytes = 64 << 10;
constexpr uint32_t kMaxFields = 64;
constexpr uint32_t kTypedFields = 12;  // later ones are always kPacked
constexpr uint64_t kMaxId = (1ull << 53) - 1;
constexpr uint64_t kRetired = 1ull << 63;  // on an id or parent that a row may no longer carry
constexpr uint64_t kProcessSpanId = 1;     // the collector's; producers start above it

// Bits 0-13: length in words. 14-16: Type. 17-23: flags. 24-39: site. 40-63: a Value for each of
// the first fields.
struct Header {
  uint64_t bits;

  static constexpr Header of(Type type, uint32_t flags, uint32_t site, uint32_t values,
                             uint32_t words) {
    return {words | uint64_t(type) << 14 | uint64_t(flags) << 17 | uint64_t(site) << 24 |
            uint64_t(values) << 40};
  }
  constexpr uint32_t words() const { return bits & 0x3fff; }
  constexpr Type type() const { return Type(bits >> 14 & 7); }
  constexpr uint32_t flags() const { return bits >> 17 & 0x7f; }
  constexpr uint32_t site() const { return bits >> 24 & 0xffff; }
  constexpr Value value(size_t field) const {
    return field < kTypedFields ? Value(bits >> (40 + 2 * field) & 3) : kPacked;
  }
};

// Whether a record of this type stands for a row. A span counts at its begin.
constexpr bool is_row(Type type) { return type != Type::end && type != Type::thread; }

constexpr size_t text_words(size_t bytes) { return (4 + bytes + 7) / 8; }

inline char* text_bytes(uint64_t* at) { return reinterpret_cast<char*>(at) + 4; }

// Frames the `bytes` bytes that were put at text_bytes(at). Returns the next word.
inline uint64_t* close_text(uint64_t* at, uint32_t bytes) {
  std::memcpy(at, &bytes, 4);
  std::memset(text_bytes(at) + bytes, 0, text_words(bytes) * 8 - 4 - bytes);
  return at + text_words(bytes);
}

inline uint64_t* put_text(uint64_t* at, std::string_view text) {
  if (!text.empty()) std::memcpy(text_bytes(at), text.data(), text.size());
  return close_text(at, text.size());
}

// Takes the next item from a descriptor; false at its end, or if it is malformed.
inline bool next_item(std::string_view& descriptor, std::string_view& item) {
  uint16_t bytes;
  if (descriptor.size() < 2) return false;
  std::memcpy(&bytes, descriptor.data(), 2);
  if (descriptor.size() - 2 < bytes) return false;
  item = {descriptor.data() + 2, bytes};
  descriptor.remove_prefix(2 + bytes);
  return true;
}

}  // namespace hrrs::shared
