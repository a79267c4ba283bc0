#include "analysis/child_time.hpp"

#include <algorithm>
#include <utility>

namespace hrrs {
namespace {

constexpr size_t kPages = 2048, kPageSpans = 1024;
constexpr size_t kMostWaiting = 1 << 19, kMostWaitingPieces = 1 << 22;
constexpr size_t kMostPieces = 1 << 14;

}  // namespace

void ChildTime::Span::settle() {
  if (account && children.pieces()) *account += children.within(start, end);
}

ChildTime::Span* ChildTime::recent(int64_t id, bool create) {
  if (recent_.empty()) recent_.resize(kPages);
  const auto index = static_cast<uint64_t>(id);
  auto& page = recent_[index / kPageSpans % kPages];
  if (!page && create) page = std::make_unique<Span[]>(kPageSpans);
  return page ? &page[index % kPageSpans] : nullptr;
}

// Children whose parent was lost or never ends would wait for ever, so the earlier half goes.
void ChildTime::limit_waiting() {
  size_t pieces = 0;
  for (const auto& [id, span] : waiting_) pieces += span.children.pieces();
  if (waiting_.size() < kMostWaiting && pieces < kMostWaitingPieces) return;
  std::vector<std::pair<int64_t, int64_t>> by_end;
  for (const auto& [id, span] : waiting_) by_end.emplace_back(span.end, id);
  std::nth_element(by_end.begin(), by_end.begin() + by_end.size() / 2, by_end.end());
  by_end.resize(by_end.size() / 2);
  for (const auto& [end, id] : by_end) waiting_.extract(id).mapped().settle();
}

ChildTime::Span& ChildTime::waiting(int64_t id) {
  if (++waits_ % (kMostWaiting / 2) == 0) limit_waiting();
  return waiting_[id];
}

void ChildTime::add_child(int64_t parent, int64_t start, int64_t end) {
  if (end <= start) return;
  Span* span = recent(parent, false);
  if (!span || span->id != parent) {
    span = &waiting(parent);
    if (!span->account) span->end = std::max(span->end, end);
  }
  if (span->account) start = std::max(start, span->start), end = std::min(end, span->end);
  span->children.add(start, end, kMostPieces);
}

void ChildTime::add_span(int64_t id, int64_t start, int64_t end, Int128* account) {
  Span arrival{id, start, end, account, {}};
  if (auto early = waiting_.extract(id)) {
    // Two spans with one id are foreign data: the first keeps its children.
    if (early.mapped().account) {
      early.mapped().settle();
    } else {
      arrival.children = std::move(early.mapped().children);
    }
  }
  if (!account) return;
  Span& slot = *recent(id, true);
  if (slot.account && slot.id != id && slot.start <= start && start < slot.end) {
    Span& kept = waiting(slot.id);
    kept = std::move(slot);
  } else {
    slot.settle();
  }
  slot = std::move(arrival);
}

void ChildTime::settle_all() {
  for (const auto& page : std::exchange(recent_, {})) {
    for (size_t i = 0; page && i < kPageSpans; ++i) page[i].settle();
  }
  for (auto& [id, span] : std::exchange(waiting_, {})) span.settle();
}

}  // namespace hrrs
