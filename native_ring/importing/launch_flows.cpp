#include "importing/launch_flows.hpp"

namespace hrrs::importing {
namespace {

struct ByArrival {
  FlowEnd end;

  bool operator<(const ByArrival& other) const { return end.arrival < other.end.arrival; }
};

// Moves `next` on to `id` in the sorted `ids`, and returns whether it is there.
bool seek(const ScratchArray<Key>& ids, uint64_t& next, Key id) {
  while (next < ids.size() && ids.get(next) < id) ++next;
  return next < ids.size() && ids.get(next) == id;
}

}  // namespace

void LaunchFlows::drop_correlated(uint64_t after) {
  if (!size()) return;
  ScratchArray<Key> keys(log_.space()), causes(log_.space());
  for (uint64_t number = after + 1; number <= log_.size(); ++number) {
    const StagedEvent event = log_.get(number);
    if (event.key) keys.push_back(event.key);
    if (event.cause) causes.push_back(event.cause);
  }
  keys.sort();
  causes.sort();
  ends_.sort();
  ScratchArray<ByArrival> kept(log_.space());
  for (uint64_t first = 0, stop = 0, key = 0, cause = 0; first < size(); first = stop) {
    const Key id = get(first).id;
    uint64_t starts = 0;
    for (; stop < size() && get(stop).id == id; ++stop) starts += get(stop).is_start;
    const bool is_whole = starts && starts < stop - first;
    const int holders = seek(keys, key, id) + seek(causes, cause, id);
    if (holders > is_whole) continue;
    for (uint64_t index = first; index < stop; ++index) kept.push_back({get(index)});
  }
  kept.sort();
  ends_ = ScratchArray<FlowEnd>(log_.space());
  for (uint64_t index = 0; index < kept.size(); ++index) ends_.push_back(kept.get(index).end);
}

}  // namespace hrrs::importing
