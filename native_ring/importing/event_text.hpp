// Splits the JSON text of one Trace Event into its pattern and its variables.
//
//   {"ph": "X", "name": "gemm", "ts": 5.25, "dur": 2, "args": {"stream": 7, "grid": [4, 1, 1]}}
//
// has the variables `ts`, `dur` and `grid`. Its pattern is all the other text:
//
//   {"ph": "X", "name": "gemm", "ts": _, "dur": _, "args": {"stream": 7, "grid": _}}
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "columns/buffer.hpp"
#include "columns/json/reader.hpp"

namespace hrrs::importing {

// Which values are variables, besides the times and the whole numbers `id` and `args.correlation`.
struct VariableNames {
  std::vector<std::string> members;     // Of the event's members, only these vary.
  std::vector<std::string> fixed_args;  // Of its `args`, all but these vary.
};

class EventText {
 public:
  explicit EventText(VariableNames names) : names_(std::move(names)) {}

  // Reads the object that `text` starts with. Returns false if it is cut short, is not strict
  // JSON, or has times that are anything but plain numbers in range.
  bool read(std::string_view text);
  // The same, for an event whose variables will be looked up by name. No key may appear twice.
  bool read_with_names(std::string_view text);

  std::string_view rest() const { return in_.rest(); }
  std::string_view pattern() const { return pattern_.view(); }
  std::optional<size_t> variable_named(std::string_view name) const;
  std::string_view packed_variable(size_t index) const {
    return packed_.view().substr(ends_[index], ends_[index + 1] - ends_[index]);
  }

  std::optional<int64_t> ts, dur;  // in nanoseconds
  std::optional<int64_t> id, correlation;

 private:
  bool read_member();
  void read_arg();
  std::string_view read_key(std::vector<std::string>& seen);
  bool read_time(std::optional<int64_t>& time);
  void read_identifier(std::optional<int64_t>& identifier, bool may_be_zero);
  void read_variable();
  void end_variable(std::string_view value);
  void read_fixed();
  void cut_out(std::string_view value);

  VariableNames names_;
  JsonReader in_;
  Buffer pattern_, packed_;
  std::vector<size_t> ends_;        // of the variables in packed_, after a zero
  const char* uncopied_ = nullptr;  // where the text starts that is not yet in the pattern

  bool naming_ = false;
  std::string last_key_;
  std::vector<std::string> member_keys_, arg_keys_, variable_keys_;
};

}  // namespace hrrs::importing
