// Splits MessagePack, which may be malformed, into tokens.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace hrrs::msgpack {

struct Token {
  enum Type { nil, boolean, natural, integer, real, text, bytes, extension, array, map } type;
  uint64_t word = 0;  // the value's bits, the extension's type, or the count of items or pairs
  std::string_view payload = {};

  uint64_t children() const { return type == array ? word : type == map ? 2 * word : 0; }
};

// Reading past the end gives zeros and makes `failed` true, so that only loops need to check.
class Reader {
 public:
  explicit Reader(std::string_view packed) : rest_(packed) {}

  bool failed() const { return failed_; }
  std::string_view rest() const { return rest_; }

  Token next() {
    const uint64_t tag = number(1);
    // Runs of tags differ only in the width of what follows, which doubles from one to the next.
    const auto width = [tag](uint64_t first) { return size_t{1} << (tag - first); };
    if (tag <= 0x7F) return {Token::natural, tag};
    if (tag <= 0x8F) return {Token::map, tag & 0xF};
    if (tag <= 0x9F) return {Token::array, tag & 0xF};
    if (tag <= 0xBF) return {Token::text, 0, take(tag & 0x1F)};
    failed_ |= tag == 0xC1;
    if (tag <= 0xC1) return {Token::nil};
    if (tag <= 0xC3) return {Token::boolean, tag & 1};
    if (tag <= 0xC6) return {Token::bytes, 0, take(number(width(0xC4)))};
    if (tag <= 0xC9) return extension(number(width(0xC7)));
    if (tag == 0xCA) {
      const double widened = std::bit_cast<float>(uint32_t(number(4)));
      return {Token::real, std::bit_cast<uint64_t>(widened)};
    }
    if (tag == 0xCB) return {Token::real, number(8)};
    if (tag <= 0xCF) return {Token::natural, number(width(0xCC))};
    if (tag <= 0xD3) {
      const size_t unused_bits = 64 - 8 * width(0xD0);
      return {Token::integer, uint64_t(int64_t(number(width(0xD0)) << unused_bits) >> unused_bits)};
    }
    if (tag <= 0xD8) return extension(width(0xD4));
    if (tag <= 0xDB) return {Token::text, 0, take(number(width(0xD9)))};
    if (tag <= 0xDD) return {Token::array, number(2 * width(0xDC))};
    if (tag <= 0xDF) return {Token::map, number(2 * width(0xDE))};
    return {Token::integer, uint64_t(int8_t(tag))};
  }

  // Moves past the items of the token just read, if it is an array or a map.
  void skip_children(const Token& token) {
    for (uint64_t left = token.children(); left && !failed_; --left) left += next().children();
  }

 private:
  std::string_view take(size_t bytes) {
    failed_ |= bytes > rest_.size();
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    for (const uint8_t byte : take(bytes)) value = value << 8 | byte;
    return value;
  }

  Token extension(size_t bytes) { return {Token::extension, number(1), take(bytes)}; }

  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace hrrs::msgpack
