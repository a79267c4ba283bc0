// Kineto draws an arrow from each launch to its GPU work, which correlation ids mostly join
// already. Arrows therefore wait here until the whole file has been read.
#pragma once

#include <cstdint>
#include <string_view>

#include "importing/event_log.hpp"

namespace hrrs::importing {

struct Arrow {
  Key id;
  uint64_t arrival;
  int64_t ts;
  ScratchBytes::Extent details;  // whatever else the reader needs, which arrows may share

  bool operator<(const Arrow& other) const { return id < other.id; }
};

class HeldArrows {
 public:
  explicit HeldArrows(EventLog& log) : log_(log), arrows_(log.space()), details_(log.space()) {}

  uint64_t size() const { return arrows_.size(); }
  Arrow get(uint64_t index) const { return arrows_.get(index); }
  void add(Key id, int64_t ts, ScratchBytes::Extent details) {
    arrows_.push_back({id, size(), ts, details});
  }
  ScratchBytes& details() { return details_; }

  // Removes those whose id is the key or the cause of an event numbered above `after`.
  void drop_correlated(uint64_t after);

 private:
  EventLog& log_;
  ScratchArray<Arrow> arrows_;
  ScratchBytes details_;
};

}  // namespace hrrs::importing
