// Turns an event into a record (shared/record.hpp), cutting what does not fit.
#pragma once

#include "producer/state.hpp"

namespace hrrs::producer {

// An event with everything that it inherits filled in.
struct Draft {
  Type type;
  uint32_t flags;                // kEpoch, kCut
  uint64_t time, first, second;  // `first` and `second` are the words that the type has
  hrrs_id parent;
  uint64_t parent_process;
  hrrs_text track, external;
  uint32_t site;                // or 0, and then
  std::string_view descriptor;  // this, unless it is empty
  const hrrs_field* fields;
  uint32_t field_count;
};

// Copies at most `limit` bytes, the last of which say so if there were more. Returns how many.
size_t copy_cut(char* out, std::string_view text, size_t limit);

// Writes an event's descriptor in at most `limit` bytes; `keys` is how many keys it holds.
std::string_view describe(const hrrs_event& event, char* out, size_t limit, uint32_t& keys);

// The same descriptor in at most `limit` bytes. `out` may be where it is now.
std::string_view shorten(std::string_view descriptor, char* out, size_t limit, uint32_t& keys);

// Writes a record of at most `limit` bytes, half of which the descriptor may take. Returns its
// size.
uint32_t encode(const Draft& draft, uint64_t* out, uint32_t limit);

}  // namespace hrrs::producer
