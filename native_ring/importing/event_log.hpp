// The events of an import, in the order in which they were read. Python adds them through `Stage`
// in _stage.py.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "importing/scratch.hpp"

namespace hrrs::importing {

// Times and durations stay below this. As a duration, it marks a span that never ended.
inline constexpr int64_t kLatest = int64_t{1} << 62;
inline constexpr int64_t kNoSpan = -1;  // the duration of every other kind of event

// An integer or a text that is only ever compared. A text is kept as its 128-bit hash.
struct Key {
  uint64_t high = 0, low = 0;  // both zero for no key

  static Key of(int64_t number) { return {1, uint64_t(number)}; }
  static Key of(std::string_view text);
  bool is_number() const { return high == 1; }
  explicit operator bool() const { return high || low; }
  auto operator<=>(const Key&) const = default;
};

// `Parenting` in _stage.py has the same values, and says what each means.
enum class Role : uint8_t { nested, detached, link, flow, flow_ahead };

struct StagedEvent {
  int64_t ts = 0, dur = kNoSpan, tie = 0;
  Key lane, key, cause;
  Key fallback;         // For a point of a flow, this is the flow's family.
  int64_t flow_id = 0;  // within that family
  ScratchBytes::Extent body;
  uint32_t slot = 0, digest = 0;
  Role role = Role::nested;
  bool timed = true;  // whether `ts` is known
  bool starts_flow = false, ends_flow = false;

  bool is_point() const { return role >= Role::flow; }
  bool is_span() const { return dur >= 0; }
  bool is_unended() const { return dur == kLatest; }
};

// A checksum of an event that does not depend on the order of its fields. A process's id is made
// from these, so with another formula the same trace could be merged twice.
uint32_t digest_of(int64_t ts, int64_t dur, std::string_view body);

// Events are numbered from 1. A body is an `EventBody` of _stage.py, as MessagePack.
class EventLog {
 public:
  explicit EventLog(ScratchSpace& space) : space_(space), events_(space), bodies_(space) {}

  ScratchSpace& space() const { return space_; }
  uint64_t size() const { return events_.size(); }
  void add(StagedEvent event, std::string_view body) {
    event.body = bodies_.add(body);
    events_.push_back(event);
  }
  StagedEvent get(uint64_t number) const { return events_.get(number - 1); }
  void set(uint64_t number, const StagedEvent& event) { events_.set(number - 1, event); }
  // The result is valid until the next call.
  std::string_view body(const StagedEvent& event) { return bodies_.get(event.body); }
  void replace_body(StagedEvent& event, std::string_view body) { event.body = bodies_.add(body); }
  // Removes the events of the slots from `first` on, which must be the last in the log.
  void discard_slots(uint32_t first) {
    while (size() && get(size()).slot >= first) events_.pop_back();
  }

 private:
  ScratchSpace& space_;
  ScratchArray<StagedEvent> events_;
  ScratchBytes bodies_;
};

}  // namespace hrrs::importing
