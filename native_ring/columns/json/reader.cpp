#include "columns/json/reader.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <vector>

#include "columns/msgpack.hpp"

namespace hrrs {
namespace {

[[noreturn]] void refuse() { throw std::invalid_argument("is not valid JSON"); }

bool is_digit(char c) { return c >= '0' && c <= '9'; }

template <typename T, typename... Base>
bool read_whole(std::string_view text, T& value, Base... base) {
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return result.ec == std::errc() && result.ptr == text.data() + text.size();
}

void put_utf8(std::string& out, uint32_t point) {
  const int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  out += char("\x00\xC0\xE0\xF0"[trailing] | point >> 6 * trailing);
  for (int i = trailing; i--;) out += char(0x80 | (point >> 6 * i & 0x3F));
}

}  // namespace

void JsonReader::expect(char wanted) {
  if (!accept(wanted)) refuse();
}

bool JsonReader::accept_word(std::string_view word) {
  if (!rest_.starts_with(word)) return false;
  rest_.remove_prefix(word.size());
  return true;
}

uint32_t JsonReader::code_unit() {
  uint32_t unit;
  if (rest_.size() < 4 || !read_whole(rest_.substr(0, 4), unit, 16)) refuse();
  rest_.remove_prefix(4);
  return unit;
}

void JsonReader::escape() {
  constexpr std::string_view kLetters = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
  if (accept_word("u")) {
    uint32_t point = code_unit();
    const std::string_view after = rest_;
    if (point >> 10 == 0xD800 >> 10 && accept_word("\\u")) {
      if (const uint32_t low = code_unit(); low >> 10 == 0xDC00 >> 10) {
        point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
      } else {
        rest_ = after;
      }
    }
    const bool unpaired = point >= 0xD800 && point <= 0xDFFF;
    ambiguous_ |= unpaired;
    return put_utf8(unescaped_, unpaired ? 0xFFFD : point);
  }
  const size_t letter = rest_.empty() ? kLetters.npos : kLetters.find(rest_.front());
  if (letter == kLetters.npos) refuse();
  unescaped_ += kMeanings[letter];
  rest_.remove_prefix(1);
}

std::string_view JsonReader::string() {
  expect('"');
  unescaped_.clear();
  while (true) {
    const size_t quote = rest_.find('"');
    if (quote == rest_.npos) refuse();
    // The quotation mark may be an escaped one. If so, the search goes on from behind it.
    const char* const end = rest_.data() + quote;
    while (rest_.data() <= end) {
      const std::string_view text(rest_.data(), end);
      const std::string_view plain = text.substr(0, text.find('\\'));
      const bool closed = plain.size() == text.size();
      rest_.remove_prefix(plain.size() + 1);
      if (closed && unescaped_.empty()) return plain;
      unescaped_ += plain;
      if (closed) return unescaped_;
      escape();
    }
  }
}

JsonReader::Number JsonReader::number() {
  size_t length = rest_.starts_with('-');
  if (length == rest_.size() || !is_digit(rest_[length])) refuse();
  const auto digit_at = [this](size_t at) { return at < rest_.size() && is_digit(rest_[at]); };
  ambiguous_ |= rest_[length] == '0' && digit_at(length + 1);
  bool whole = true;
  for (; length < rest_.size(); ++length) {
    const char c = rest_[length];
    if (is_digit(c)) continue;
    if (c != '.' && c != 'e' && c != 'E' && c != '+' && c != '-') break;
    ambiguous_ |= c == '.' && !digit_at(length + 1);
    whole = false;
  }
  Number number{Number::huge, 0, 0, 0, rest_.substr(0, length)};
  rest_.remove_prefix(length);
  if (!whole) {
    if (!read_whole(number.text, number.as_real)) {
      throw std::invalid_argument("has a number that is malformed or out of range");
    }
    number.type = Number::real;
  } else if (read_whole(number.text, number.as_integer)) {
    number.type = Number::integer;
  } else if (read_whole(number.text, number.as_natural)) {
    number.type = Number::natural;
  } else {
    ambiguous_ = true;
  }
  return number;
}

void JsonReader::pack(Buffer& out, int depth) {
  const char first = peek();
  if (first == '[' || first == '{') {
    if (depth >= msgpack::kMaxDepth) throw std::invalid_argument("is nested too deeply");
    rest_.remove_prefix(1);
    const char last = first == '[' ? ']' : '}';
    const size_t start = out.size();
    size_t count = 0;
    std::vector<size_t> key_hashes;
    for (; !accept(last); ++count) {
      if (count) expect(',');
      if (first == '{') {
        const std::string_view key = string();
        key_hashes.push_back(std::hash<std::string_view>()(key));
        msgpack::put_text(out, key);
        expect(':');
      }
      pack(out, depth + 1);
    }
    std::ranges::sort(key_hashes);
    ambiguous_ |= std::ranges::adjacent_find(key_hashes) != key_hashes.end();
    return (first == '[' ? msgpack::close_array : msgpack::close_map)(out, start, count);
  }
  if (first == '"') return msgpack::put_text(out, string());
  if (accept_word("null")) return msgpack::put_nil(out);
  if (accept_word("true")) return msgpack::put_bool(out, true);
  if (accept_word("false")) return msgpack::put_bool(out, false);
  switch (const Number found = number(); found.type) {
    case Number::integer:
      return msgpack::put_int(out, found.as_integer);
    case Number::natural:
      return msgpack::put_uint(out, found.as_natural);
    case Number::real:
      return msgpack::put_double(out, found.as_real);
    case Number::huge:
      return msgpack::put_text(out, found.text);
  }
}

}  // namespace hrrs
