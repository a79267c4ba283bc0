#include "analysis/timeline/timelines.hpp"

#include "columns/categories.hpp"

namespace hrrs {
namespace {

constexpr std::string_view kOthers = "(other threads and tracks)";

}  // namespace

Timelines::Finder::Finder(Timelines& timelines, const Table& table)
    : timelines_(timelines), table_(table) {
  if (!table.track.values.empty()) by_string_.resize(table.strings.size(), kUnknown);
  for (const Shape& shape : table.shapes) {
    is_of_process_.push_back(table.strings.at(shape.category) == kProcessCategory);
  }
}

uint32_t Timelines::of_thread(int64_t tid) {
  if (const auto known = by_tid_.find(tid); known != by_tid_.end()) return known->second;
  if (by_tid_.size() >= most_) return of_track(kOthers);
  const auto named = thread_names_.find(tid);
  all_.push_back(
      {named == thread_names_.end() ? "thread " + std::to_string(tid) : named->second, true, tid});
  return by_tid_[tid] = static_cast<uint32_t>(all_.size() - 1);
}

uint32_t Timelines::of_track(std::string_view name) {
  const std::string key(name);
  if (const auto known = by_track_.find(key); known != by_track_.end()) return known->second;
  // A crowd of tasks must not push out the GPU's streams.
  const size_t most = most_ * (name.starts_with("GPU ") || name == kProcessCategory ? 2 : 1);
  if (by_track_.size() >= most && name != kOthers) return of_track(kOthers);
  all_.push_back({key, false, 0});
  return by_track_[key] = static_cast<uint32_t>(all_.size() - 1);
}

uint32_t Timelines::of_process() { return of_track(kProcessCategory); }

}  // namespace hrrs
