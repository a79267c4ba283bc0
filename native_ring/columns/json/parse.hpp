// The inverse of JsonArgs: reads an `args` value back into typed fields.
#pragma once

#include <string_view>

#include "columns/buffer.hpp"
#include "columns/json/reader.hpp"
#include "columns/row_writer.hpp"

namespace hrrs {

class ArgsParser {
 public:
  // Gives the object's members to the current row. Throws std::invalid_argument if it is none.
  void parse(std::string_view json, RowWriter& writer);

 private:
  void member(RowWriter& writer);

  JsonReader in_;
  Buffer packed_;
};

}  // namespace hrrs
