#include "analysis/digest/waits.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace hrrs {
namespace {

using Moments = std::unordered_map<uint32_t, std::vector<int64_t>>;

// For each lane that has collectives, the moments at which it was seen to run.
Moments signs_of_life(std::span<const DigestSpan> spans) {
  Moments moments;
  for (const DigestSpan& span : spans) {
    if (span.role == Role::collective) moments[span.lane].push_back(span.start);
  }
  if (moments.empty()) return moments;
  for (const DigestSpan& span : spans) {
    if (span.role != Role::work) continue;
    if (const auto lane = moments.find(span.lane); lane != moments.end())
      lane->second.push_back(span.end);
  }
  for (auto& [lane, times] : moments) std::ranges::sort(times);
  return moments;
}

// For each lane, the start of each call that waits, by its end.
using Calls = std::unordered_map<uint32_t, std::multimap<int64_t, int64_t>>;

Calls waiting_calls(std::span<const DigestSpan> spans) {
  Calls calls;
  if (std::ranges::none_of(spans, &DigestSpan::may_be_awaited)) return calls;
  for (const DigestSpan& span : spans) {
    if (span.role != Role::named_wait) continue;
    auto& own = calls[span.lane];
    own.emplace_hint(own.end(), span.end, span.start);
  }
  return calls;
}

// A transfer that ends within a later call, such as MPI_Wait, held nobody up before that call.
// Otherwise all the work in between that has no span would pass for waiting.
int64_t awaited_since(const DigestSpan& span, const Calls& calls) {
  const auto lane = calls.find(span.lane);
  if (!span.may_be_awaited || lane == calls.end()) return span.start;
  const auto call = lane->second.lower_bound(span.end);
  return call != lane->second.end() && call->second <= span.end ? call->second : span.start;
}

// An asynchronous collective is open while its thread works on, and that is no waiting.
int64_t blocked_since(const DigestSpan& span, const std::vector<int64_t>& moments) {
  const int64_t latest = surely_open_until(span);
  return *std::prev(std::ranges::upper_bound(moments, latest));  // Its own start is among them.
}

}  // namespace

Waits::Waits(std::span<const DigestSpan> spans, bool with_gpu_transfers) {
  const Moments moments = signs_of_life(spans);
  const Calls calls = waiting_calls(spans);
  std::vector<std::pair<int64_t, size_t>> starts;
  for (size_t index = 0; index < spans.size(); ++index) {
    const DigestSpan& span = spans[index];
    if (!is_wait(span.role) || (span.is_gpu_transfer && !with_gpu_transfers)) continue;
    int64_t since = span.start;
    if (span.role == Role::collective)
      since = std::max(blocked_since(span, moments.at(span.lane)), awaited_since(span, calls));
    starts.emplace_back(since, index);
  }
  if (starts.empty()) return;
  std::ranges::sort(starts);
  shares_.resize(spans.size());
  int64_t total = 0;
  for (const auto& [since, index] : starts) {
    const int64_t start = pieces_.empty() ? since : std::max(since, pieces_.back().end);
    const int64_t end = spans[index].end;
    if (end <= start) continue;
    pieces_.push_back({start, end, total});
    total += shares_[index] = end - start;
  }
}

int64_t Waits::until(int64_t time) const {
  const auto after = std::ranges::upper_bound(pieces_, time, {}, &Piece::start);
  if (after == pieces_.begin()) return 0;
  const Piece& piece = *std::prev(after);
  return piece.earlier + std::min(time, piece.end) - piece.start;
}

}  // namespace hrrs
