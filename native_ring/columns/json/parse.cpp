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

void ArgsParser::parse(std::string_view json, RowWriter& writer) try {
  in_.start(json);
  if (!in_.accept('{')) throw std::invalid_argument("is not a JSON object");
  for (bool first = true; !in_.accept('}'); first = false) {
    if (!first) in_.expect(',');
    member(writer);
  }
  in_.peek();
  if (!in_.rest().empty()) throw std::invalid_argument("is not valid JSON");
} catch (const std::invalid_argument& fault) {
  throw std::invalid_argument(std::string("args ") + fault.what());
}

}  // namespace hrrs
