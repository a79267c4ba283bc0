// Puts the events of a second reading in the Sorter's order, without copying them out of their
// tables.
#pragma once

#include <cstdint>
#include <vector>

#include "analysis/nearly_sorted.hpp"

namespace hrrs::overview {

// `Event` has a `start` and an `end`.
template <typename Event>
class Ordering {
 public:
  static bool precedes(const auto& a, const auto& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  }

  void add(const Event& event) { events_.emplace_back() = event; }

  // No event that is yet to be added starts before this.
  void release_before(int64_t start) {
    // A sort passes over every waiting event, so it is put off until a quarter as many are new.
    if ((events_.size() - sorted_) * 4 < sorted_ - given_) return;
    sort();
    due_ = std::partition_point(events_.begin(), events_.end(),
                                [&](const Event& event) { return event.start < start; }) -
           events_.begin();
  }
  void release_all() { sort(), due_ = events_.size(); }

  const Event* next() const { return given_ < due_ ? &events_[given_] : nullptr; }
  void pop() { ++given_; }

 private:
  void sort() {
    events_.erase(events_.begin(), events_.begin() + given_);
    sort_nearly_sorted(events_, [](const Event& a, const Event& b) { return precedes(a, b); });
    given_ = 0, sorted_ = events_.size();
  }

  std::vector<Event> events_;
  size_t given_ = 0, due_ = 0, sorted_ = 0;  // rising places in `events_`
};

}  // namespace hrrs::overview
