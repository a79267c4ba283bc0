// Reads a staged event's body, which is an `EventBody` of _stage.py as MessagePack.
#pragma once

#include <optional>
#include <string_view>

#include "columns/msgpack_read.hpp"
#include "columns/table.hpp"

namespace hrrs::importing {

// The texts point into the packed bytes.
struct Body {
  // Throws std::invalid_argument if a member has the wrong type.
  explicit Body(std::string_view packed);

  // Calls `visit(key, token, bytes)` for each field, with its value's first token and all its
  // bytes.
  template <typename Visit>
  void each_field(Visit visit) const {
    msgpack::Reader in(fields);
    for (uint64_t field = 0; field < field_count && !in.failed(); ++field) {
      const std::string_view key = in.next().payload, from_value = in.rest();
      const msgpack::Token token = in.next();
      in.skip_children(token);
      visit(key, token, from_value.substr(0, from_value.size() - in.rest().size()));
    }
  }

  Kind kind;
  std::string_view category, name;
  std::optional<int64_t> tid;
  std::optional<std::string_view> track;
  std::optional<double> value;
  std::optional<std::string_view> external;
  uint64_t field_count;
  std::string_view fields;
};

// The token's value, if it is an integer that fits.
std::optional<int64_t> integer_in(const msgpack::Token& token);

}  // namespace hrrs::importing
