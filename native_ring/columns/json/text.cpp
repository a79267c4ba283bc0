#include "columns/json/text.hpp"

#include <cmath>
#include <cstdint>

namespace hrrs {

constexpr std::array<uint32_t, 10'000> kFourDigits = [] {
  std::array<uint32_t, 10'000> digits;
  for (uint32_t n = 0; n < digits.size(); ++n)
    digits[n] = n / 1000 | n / 100 % 10 << 8 | n / 10 % 10 << 16 | n % 10 << 24;
  return digits;
}();

void put_json(Buffer& out, double number) {
  if (std::isnan(number)) return out.put(R"("NaN")");
  if (std::isinf(number)) return out.put(number > 0 ? R"("Infinity")" : R"("-Infinity")");
  char* start = out.reserve(kMaxNumberText);
  char* end = std::to_chars(start, start + kMaxNumberText, number).ptr;
  out.commit(end);
  if (std::none_of(start, end, [](char c) { return c == '.' || c == 'e'; })) out.put(".0");
}

void put_json(Buffer& out, std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t", kLetters = "\"\\nrt";
  out.put('"');
  size_t plain_from = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const uint8_t byte = text[at];
    if (byte >= 0x20 && byte != '"' && byte != '\\') continue;
    out.put(text.substr(plain_from, at - plain_from));
    plain_from = at + 1;
    out.put('\\');
    if (const size_t special = kSpecial.find(char(byte)); special != kSpecial.npos) {
      out.put(kLetters[special]);
    } else {
      out.put(byte < 0x10 ? "u000" : "u001");
      out.put("0123456789abcdef"[byte & 0xF]);
    }
  }
  out.put(text.substr(plain_from));
  out.put('"');
}

}  // namespace hrrs
