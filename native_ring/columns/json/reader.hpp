// Reads JSON text a token at a time. What is not JSON throws std::invalid_argument, whose message
// goes on from the name of the text: "is not valid JSON".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "columns/buffer.hpp"

namespace hrrs {

class JsonReader {
 public:
  struct Number {
    enum { integer, natural, real, huge } type;
    int64_t as_integer;
    uint64_t as_natural;
    double as_real;
    std::string_view text;
  };

  void start(std::string_view json) {
    rest_ = json;
    ambiguous_ = false;
  }
  std::string_view rest() const { return rest_; }
  // Whether anything was read that parsers differ on: a number such as `01` or `1.`, an integer
  // past 64 bits, half a surrogate pair, or a packed object that may have a key twice.
  bool ambiguous() const { return ambiguous_; }

  // Skips blanks and returns the next character, or zero at the end.
  char peek() {
    for (; !rest_.empty(); rest_.remove_prefix(1)) {
      const char c = rest_.front();
      if (c != ' ' && c != '\n' && c != '\r' && c != '\t') return c;
    }
    return '\0';
  }
  bool at_number() {
    const char first = peek();
    return first == '-' || (first >= '0' && first <= '9');
  }
  bool accept(char wanted) {
    if (peek() != wanted) return false;
    rest_.remove_prefix(1);
    return true;
  }
  void expect(char wanted);
  std::string_view string();  // valid until the next call
  Number number();
  // Appends the next value to `out` as MessagePack.
  void pack(Buffer& out, int depth = 0);

 private:
  bool accept_word(std::string_view word);
  uint32_t code_unit();
  void escape();

  std::string_view rest_;
  std::string unescaped_;
  bool ambiguous_ = false;
};

}  // namespace hrrs
