// Writes the overview's JSON, in which a list of records is an object with an array for each field.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "analysis/timeline/json.hpp"

namespace hrrs::overview {

inline std::string shortened(std::string_view text, size_t most) {
  if (text.size() <= most) return std::string(text);
  while ((text[most] & 0xc0) == 0x80) --most;
  return std::string(text.substr(0, most)) + "…";
}

class Output {
 public:
  explicit Output(std::string& out) : out_(out) {}

  template <typename Value>
  void value(const Value& value) {
    separate();
    if constexpr (std::is_floating_point_v<Value>) {
      append_json_real(out_, value);
    } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
      append_json_string(out_, value);
    } else {
      append_json_integer(out_, static_cast<int64_t>(value));
    }
  }

  template <typename Value>
  void member(std::string_view name, const Value& content) {
    key(name), value(content);
  }

  void verbatim(std::string_view json) { separate(), out_ += json; }

  template <typename Write>
  void array(Write write) {
    separate(), out_ += '[', write(), out_ += ']';
  }

  template <typename Write>
  void object(Write write) {
    separate(), out_ += '{', write(), out_ += '}';
  }

  template <typename Write>
  void object(std::string_view name, Write write) {
    key(name), object(write);
  }

  template <typename Items, typename Write>
  void list(std::string_view name, const Items& items, Write write) {
    key(name);
    array([&] {
      for (const auto& item : items) write(item);
    });
  }

  // Similar values compress best side by side. A column of nothing but zeros is left out.
  template <typename Items, typename Get>
  void column(std::string_view name, const Items& items, Get get) {
    const auto is_blank = [&](const auto& item) { return get(item) == decltype(get(item)){}; };
    if (std::ranges::all_of(items, is_blank)) return;
    list(name, items, [&](const auto& item) { value(get(item)); });
  }

  // A column of each value less the one before it. Its name begins with `+`.
  template <typename Items, typename Get>
  void differences(std::string_view name, const Items& items, Get get) {
    uint64_t previous = 0;
    list(std::string("+").append(name), items, [&](const auto& item) {
      const auto now = static_cast<uint64_t>(get(item));
      value(now - std::exchange(previous, now));
    });
  }

 private:
  void key(std::string_view name) { value(name), out_ += ':'; }
  void separate() {
    if (!out_.empty() && std::string_view("[{:\n").find(out_.back()) == std::string_view::npos) {
      out_ += ',';
    }
  }

  std::string& out_;
};

}  // namespace hrrs::overview
