#include "analysis/digest/silences.hpp"

namespace hrrs {

Silences::Silences(std::span<const DigestSpan> spans) {
  for (const DigestSpan& span : spans) {
    if (span.is_gpu_transfer) lanes_.try_emplace(span.lane);
  }
  if (lanes_.empty()) return;
  other_waits_.emplace(spans, /*with_gpu_transfers=*/false);
  for (const DigestSpan& span : spans) {
    const auto lane = lanes_.find(span.lane);
    if (lane == lanes_.end()) continue;
    lane->second.push_back({span.start, span.is_gpu_transfer ? surely_open_until(span) : 0});
    if (span.role != Role::collective) lane->second.push_back({span.end, 0});
  }
  for (auto& [lane, moments] : lanes_) {
    std::ranges::sort(moments, {}, &Moment::time);
    int64_t latest = 0;
    for (Moment& moment : moments) latest = moment.open_until = std::max(latest, moment.open_until);
  }
}

int64_t Silences::doubtful_between(int64_t start, int64_t end, const Waits& waits) const {
  int64_t most = 0;
  for (const auto& [lane, moments] : lanes_) {
    auto next = std::ranges::upper_bound(moments, start, {}, &Moment::time);
    std::vector<int64_t> waited;
    int64_t longest_work = 0, doubtful = 0;
    for (int64_t from = start; from < end && next != moments.end(); ++next) {
      const int64_t to = std::min(next->time, end), wait = waits.between(from, to);
      waited.push_back(wait - other_waits_->between(from, to));
      const bool went_on = next != moments.begin() && std::prev(next)->open_until > next->time;
      longest_work = std::max(longest_work, to - from - (went_on ? 0 : wait));
      from = to;
    }
    for (const int64_t wait : waited) doubtful += std::min(wait, longest_work);
    most = std::max(most, doubtful);
  }
  return most;
}

}  // namespace hrrs
