// The spans that have begun and not ended, oldest first, within a cap.
#pragma once

#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "drain/entry.hpp"

namespace hrrs::drain {

struct OpenSpan {
  int64_t ts, tid;
  uint64_t moment;               // when its begin was read, as the decoder counts
  std::vector<uint64_t> record;  // the begin

  uint64_t id() const { return record[2]; }
  void each(auto& visit) { visit(ts, tid, moment, record); }
};

class OpenSpans {
 public:
  static constexpr size_t kMaxSpans = 65536, kMaxBytes = 8 << 20;
  // The very first are likely the job's outer phases, and those that follow the leak.
  static constexpr size_t kNeverEvicted = 64;

  const std::list<OpenSpan>& all() const { return spans_; }
  bool contains(uint64_t id) const { return by_id_.contains(id); }

  // The id must not be open already.
  void add(OpenSpan span) {
    bytes_ += span.record.size() * 8;
    const uint64_t id = span.id();
    by_id_[id] = spans_.insert(spans_.end(), std::move(span));
  }

  std::optional<OpenSpan> take(uint64_t id) {
    const auto found = by_id_.find(id);
    if (found == by_id_.end()) return std::nullopt;
    OpenSpan span = std::move(*found->second);
    bytes_ -= span.record.size() * 8;
    spans_.erase(found->second);
    by_id_.erase(found);
    return span;
  }

  // Takes one span out if there are too many.
  std::optional<OpenSpan> evict() {
    if (spans_.size() <= kNeverEvicted || (spans_.size() <= kMaxSpans && bytes_ <= kMaxBytes)) {
      return std::nullopt;
    }
    return take(std::next(spans_.begin(), kNeverEvicted)->id());
  }

  void each(auto& visit) {
    visit(spans_);
    if (by_id_.size() == spans_.size()) return;
    for (auto span = spans_.begin(); span != spans_.end(); ++span) {  // They were just loaded.
      by_id_[span->record.at(2)] = span;
      bytes_ += span->record.size() * 8;
    }
  }

 private:
  std::list<OpenSpan> spans_;
  std::unordered_map<uint64_t, std::list<OpenSpan>::iterator> by_id_;
  size_t bytes_ = 0;
};

}  // namespace hrrs::drain
