#include "columns/json/parse.hpp"

#include <stdexcept>

namespace hrrs {

void ArgsParser::member(RowWriter& writer) {
  using Number = JsonReader::Number;
  const uint32_t key = writer.key(in_.string());
  in_.expect(':');
  if (in_.peek() == '"') return writer.text_field(key, in_.string());
  if (in_.at_number()) {
    const std::string_view before = in_.rest();
    const Number found = in_.number();
    if (found.type == Number::integer) return writer.integer_field(key, found.as_integer);
    if (found.type == Number::real) return writer.real_field(key, found.as_real);
    in_.start(before);
  }
  packed_.truncate(0);
  in_.pack(packed_);
  writer.packed_field(key, packed_.view());
}

void ArgsParser::parse(std::string_view json, RowWriter& writer) {
  in_.start(json);
  in_.expect('{');
  for (bool first = true; !in_.accept('}'); first = false) {
    if (!first) in_.expect(',');
    member(writer);
  }
  in_.peek();
  if (!in_.rest().empty()) throw std::invalid_argument("args is not a JSON object");
}

}  // namespace hrrs
