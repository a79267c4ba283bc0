#include "importing/body.hpp"

#include <stdexcept>
#include <string>

namespace hrrs::importing {
namespace {

using msgpack::Token;

std::optional<std::string_view> text_in(const Token& token) {
  return token.type == Token::text ? std::optional(token.payload) : std::nullopt;
}

std::optional<Kind> kind_in(const Token& token) { return kind_named(token.payload); }

std::optional<double> number_in(const Token& token) {
  if (token.type == Token::real) return std::bit_cast<double>(token.word);
  if (token.type == Token::natural) return double(token.word);
  return integer_in(token);
}

std::optional<uint64_t> pairs_in(const Token& token) {
  return token.type == Token::map ? std::optional(token.word) : std::nullopt;
}

template <typename T>
T required(const Token& token, std::optional<T> (*convert)(const Token&), const char* member) {
  if (const std::optional<T> value = convert(token)) return *value;
  throw std::invalid_argument(std::string("an event's ") + member + " cannot be stored");
}

template <typename T>
std::optional<T> nullable(const Token& token, std::optional<T> (*convert)(const Token&),
                          const char* member) {
  if (token.type == Token::nil) return std::nullopt;
  return required(token, convert, member);
}

}  // namespace

std::optional<int64_t> integer_in(const Token& token) {
  const bool fits =
      token.type == Token::integer || (token.type == Token::natural && token.word <= INT64_MAX);
  return fits ? std::optional(int64_t(token.word)) : std::nullopt;
}

Body::Body(std::string_view packed) {
  msgpack::Reader in(packed);
  in.next();  // the head of the array
  kind = required(in.next(), kind_in, "kind");
  category = required(in.next(), text_in, "category");
  name = required(in.next(), text_in, "name");
  tid = nullable(in.next(), integer_in, "tid");
  track = nullable(in.next(), text_in, "track");
  value = nullable(in.next(), number_in, "value");
  external = nullable(in.next(), text_in, "external id");
  field_count = nullable(in.next(), pairs_in, "args").value_or(0);
  fields = in.rest();
}

}  // namespace hrrs::importing
