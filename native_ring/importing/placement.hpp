// Puts staged events in time order and gives each its parent.
//
// An event's place counts up from 1 through one process after another. Its id in the capture is
// that place, counted from its process's first. Zero stands for no place.
#pragma once

#include <cstdint>
#include <vector>

#include "importing/event_log.hpp"

namespace hrrs::importing {

// Which process a slot turned out to belong to, and what is added to its timestamps.
struct SlotOwner {
  uint32_t process;
  int64_t shift;
};

struct PlacedEvent {
  uint64_t number;  // in the log
  int64_t ts;       // with the shift
  uint64_t parent = 0;
  uint64_t target = 0;  // of a link: the event that it leads to
  uint64_t origin = 0;  // of a flow's point: the anchor of the point before it
  Role role;
  bool has_next = false;  // of a flow's point: whether another follows

  // A point's anchor is the span that it is attached to, or else the point itself.
  uint64_t anchor(uint64_t own_place) const { return parent ? parent : own_place; }
};

struct PlacedProcess {
  uint32_t process;
  uint64_t first, last;  // places
  int64_t start, end;
  uint64_t digest;
};

class Placement {
 public:
  // `owners` has an item for each slot.
  Placement(EventLog& log, const std::vector<SlotOwner>& owners);

  EventLog& log() const { return log_; }
  const std::vector<PlacedProcess>& processes() const { return processes_; }
  PlacedEvent at(uint64_t place) const { return placed_.get(place - 1); }

 private:
  struct References;

  void sweep(const std::vector<SlotOwner>& owners, References& references);
  void follow_causes(References& references);
  void follow_flows(References& references);
  bool may_descend(uint64_t place, uint64_t ancestor) const;
  template <typename Change>
  void change(uint64_t place, Change apply);

  EventLog& log_;
  ScratchArray<PlacedEvent> placed_;
  std::vector<PlacedProcess> processes_;
};

}  // namespace hrrs::importing
