#include "importing/arrows.hpp"

namespace hrrs::importing {
namespace {

struct ByArrival {
  Arrow arrow;

  bool operator<(const ByArrival& other) const { return arrow.arrival < other.arrow.arrival; }
};

}  // namespace

void HeldArrows::drop_correlated(uint64_t after) {
  if (!size()) return;
  ScratchArray<Key> ids(log_.space());
  for (uint64_t number = after + 1; number <= log_.size(); ++number) {
    const StagedEvent event = log_.get(number);
    if (const Key id = event.key ? event.key : event.cause) ids.push_back(id);
  }
  ids.sort();
  arrows_.sort();
  ScratchArray<ByArrival> kept(log_.space());
  for (uint64_t index = 0, next = 0; index < size(); ++index) {
    const Arrow arrow = get(index);
    while (next < ids.size() && ids.get(next) < arrow.id) ++next;
    if (next == ids.size() || ids.get(next) != arrow.id) kept.push_back({arrow});
  }
  kept.sort();
  arrows_ = ScratchArray<Arrow>(log_.space());
  for (uint64_t index = 0; index < kept.size(); ++index) arrows_.push_back(kept.get(index).arrow);
}

}  // namespace hrrs::importing
