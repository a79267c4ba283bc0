#include "importing/event_text.hpp"

#include <algorithm>
#include <stdexcept>

#include "columns/msgpack.hpp"
#include "importing/event_log.hpp"

namespace hrrs::importing {
namespace {

bool holds(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool has_duplicates(std::vector<std::string> names) {
  std::ranges::sort(names);
  return std::ranges::adjacent_find(names) != names.end();
}

// Converts microseconds such as `12.3456` exactly, rounding a half to even. Null for a sign, an
// exponent, a time out of range, or more digits than Python's Decimal calculates with.
std::optional<int64_t> nanoseconds_in(std::string_view number) {
  constexpr size_t kMostDigits = 28, kMostWholeDigits = 16;
  const size_t point = std::min(number.find('.'), number.size());
  const std::string_view whole = number.substr(0, point);
  const std::string_view fraction = number.substr(std::min(point + 1, number.size()));
  if (number.size() > kMostDigits || whole.size() > kMostWholeDigits) return std::nullopt;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  if (!std::ranges::all_of(whole, is_digit) || !std::ranges::all_of(fraction, is_digit)) {
    return std::nullopt;
  }
  int64_t time = 0;
  for (const char digit : whole) time = 10 * time + (digit - '0');
  if (time >= kLatest / 1000) return std::nullopt;
  for (size_t at = 0; at < 3; ++at) {
    time = 10 * time + (at < fraction.size() ? fraction[at] - '0' : 0);
  }
  if (fraction.size() <= 3) return time;
  const bool is_half = fraction[3] == '5' && fraction.find_first_not_of('0', 4) == fraction.npos;
  return time + (is_half ? time % 2 : fraction[3] >= '5');
}

}  // namespace

bool EventText::read(std::string_view text) {
  in_.start(text);
  pattern_.truncate(0);
  packed_.truncate(0);
  ends_.assign(1, 0);
  ts = dur = id = correlation = std::nullopt;
  in_.peek();
  uncopied_ = in_.rest().data();
  try {
    in_.expect('{');
    do {
      if (!read_member()) return false;
    } while (in_.accept(','));
    in_.expect('}');
  } catch (const std::invalid_argument&) {
    return false;
  }
  pattern_.put({uncopied_, in_.rest().data()});
  return ts && !in_.ambiguous();
}

bool EventText::read_with_names(std::string_view text) {
  member_keys_ = arg_keys_ = variable_keys_ = {};
  naming_ = true;
  const bool is_plain = read(text);
  naming_ = false;
  return is_plain && !has_duplicates(member_keys_) && !has_duplicates(arg_keys_) &&
         !has_duplicates(variable_keys_);
}

std::optional<size_t> EventText::variable_named(std::string_view name) const {
  const auto found = std::ranges::find(variable_keys_, name);
  if (found == variable_keys_.end()) return std::nullopt;
  return found - variable_keys_.begin();
}

std::string_view EventText::read_key(std::vector<std::string>& seen) {
  const std::string_view key = in_.string();
  if (naming_) seen.push_back(last_key_ = key);
  in_.expect(':');
  in_.peek();
  return key;
}

bool EventText::read_member() {
  const std::string_view key = read_key(member_keys_);
  if (key == "ts") return read_time(ts);
  if (key == "dur") return read_time(dur);
  if (key == "id") {
    read_identifier(id, true);
  } else if (key == "args" && in_.accept('{')) {
    for (bool first = true; !in_.accept('}'); first = false) {
      if (!first) in_.expect(',');
      read_arg();
    }
  } else if (holds(names_.members, key)) {
    read_variable();
  } else {
    read_fixed();
  }
  return true;
}

void EventText::read_arg() {
  const std::string_view key = read_key(arg_keys_);
  // A correlation id of zero means that there is none, so such an event is of another kind.
  if (key == "correlation") return read_identifier(correlation, false);
  holds(names_.fixed_args, key) ? read_fixed() : read_variable();
}

bool EventText::read_time(std::optional<int64_t>& time) {
  if (!in_.at_number()) return false;
  const std::string_view number = in_.number().text;
  cut_out(number);
  time = nanoseconds_in(number);
  return time.has_value();
}

void EventText::read_identifier(std::optional<int64_t>& identifier, bool may_be_zero) {
  if (!in_.at_number()) return read_fixed();
  const JsonReader::Number number = in_.number();
  if (number.type != number.integer || (!number.as_integer && !may_be_zero)) return;
  identifier = number.as_integer;
  msgpack::put_int(packed_, number.as_integer);
  end_variable(number.text);
}

void EventText::read_variable() {
  const char* const start = in_.rest().data();
  in_.pack(packed_);
  end_variable({start, in_.rest().data()});
}

void EventText::end_variable(std::string_view value) {
  ends_.push_back(packed_.size());
  if (naming_) variable_keys_.push_back(last_key_);
  cut_out(value);
}

void EventText::read_fixed() {
  if (in_.peek() == '"') {
    in_.string();
  } else {
    in_.pack(packed_);
    packed_.truncate(ends_.back());
  }
}

void EventText::cut_out(std::string_view value) {
  pattern_.put({uncopied_, value.data()});
  pattern_.put('_');
  uncopied_ = value.data() + value.size();
}

}  // namespace hrrs::importing
