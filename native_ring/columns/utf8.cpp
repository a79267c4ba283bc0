#include "columns/utf8.hpp"

#include <cstdint>
#include <cstring>

namespace hrrs {
namespace {

struct Sequence {
  size_t length;
  bool valid;
};

// The character at the start of `bytes`, or else the longest prefix that could have begun one.
Sequence first_sequence(std::string_view bytes) {
  const uint8_t lead = bytes[0];
  if (lead < 0x80) return {1, true};
  if (lead < 0xC2 || lead > 0xF4) return {1, false};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t at = 1; at < length; ++at, low = 0x80, high = 0xBF) {
    if (at == bytes.size() || uint8_t(bytes[at]) < low || uint8_t(bytes[at]) > high) {
      return {at, false};
    }
  }
  return {length, true};
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (uint64_t word; bytes.size() >= sizeof word) {
      std::memcpy(&word, bytes.data(), sizeof word);
      if (!(word & 0x8080808080808080)) {
        bytes.remove_prefix(sizeof word);
        continue;
      }
    }
    const Sequence sequence = first_sequence(bytes);
    if (!sequence.valid) return false;
    bytes.remove_prefix(sequence.length);
  }
  return true;
}

std::string mend_utf8(std::string_view bytes) {
  std::string mended;
  mended.reserve(bytes.size());
  while (!bytes.empty()) {
    const Sequence sequence = first_sequence(bytes);
    mended += sequence.valid ? bytes.substr(0, sequence.length) : "\xEF\xBF\xBD";
    bytes.remove_prefix(sequence.length);
  }
  return mended;
}

}  // namespace hrrs
