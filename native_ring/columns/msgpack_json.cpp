#include <bit>
#include <string>

#include "columns/json/text.hpp"
#include "columns/msgpack.hpp"
#include "columns/msgpack_read.hpp"
#include "columns/utf8.hpp"

namespace hrrs::msgpack {
namespace {

// The extension type that holds an integer past 64 bits, as decimal digits.
constexpr uint64_t kBigInteger = 1;

void put_base64(Buffer& out, std::string_view label, std::string_view bytes) {
  constexpr char kDigits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  out.put('"');
  out.put(label);
  out.put("base64:");
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) group |= uint32_t(uint8_t(bytes[at + i])) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) out.put(i <= count ? kDigits[group >> (18 - 6 * i) & 63] : '=');
  }
  out.put('"');
}

class Renderer {
 public:
  Renderer(Buffer& out, std::string_view packed) : out_(out), in_(packed) {}

  bool render() {
    value(in_.next(), 0);
    return !in_.failed() && in_.rest().empty();
  }

 private:
  void text(std::string_view bytes) {
    if (is_utf8(bytes)) return put_json(out_, bytes);
    put_json(out_, mend_utf8(bytes));
  }

  void value(const Token& token, int depth) {
    switch (token.type) {
      case Token::nil:
        return out_.put("null");
      case Token::boolean:
        return out_.put(token.word ? "true" : "false");
      case Token::natural:
        return put_json(out_, token.word);
      case Token::integer:
        return put_json(out_, int64_t(token.word));
      case Token::real:
        return put_json(out_, std::bit_cast<double>(token.word));
      case Token::text:
        return text(token.payload);
      case Token::bytes:
        return put_base64(out_, "", token.payload);
      case Token::extension:
        if (token.word == kBigInteger) return text(token.payload);
        return put_base64(out_, "ext" + std::to_string(int8_t(token.word)) + ":", token.payload);
      case Token::array:
      case Token::map:
        return container(token, depth);
    }
  }

  void container(const Token& token, int depth) {
    const bool is_map = token.type == Token::map;
    // Each key inside a key would double the backslashes, so keys may hold no maps.
    if (depth >= kMaxDepth || (is_map && in_key_)) {
      in_.skip_children(token);
      return put_json(out_, kTooDeep);
    }
    out_.put(is_map ? '{' : '[');
    for (uint64_t item = 0; item < token.word && !in_.failed(); ++item) {
      if (item) out_.put(',');
      if (is_map) key(depth + 1);
      value(in_.next(), depth + 1);
    }
    out_.put(is_map ? '}' : ']');
  }

  void key(int depth) {
    const size_t start = out_.size();
    in_key_ = true;
    value(in_.next(), depth);
    in_key_ = false;
    if (out_.data()[start] != '"') {
      const std::string json(out_.view().substr(start));
      out_.truncate(start);
      put_json(out_, json);
    }
    out_.put(':');
  }

  Buffer& out_;
  Reader in_;
  bool in_key_ = false;
};

}  // namespace

void to_json(Buffer& out, std::string_view packed) {
  const size_t start = out.size();
  if (Renderer(out, packed).render()) return;
  out.truncate(start);
  put_base64(out, "malformed:", packed);
}

}  // namespace hrrs::msgpack
