// A process's rows of spans and marks, at the finest resolution that fits a budget.
//
// An event at least as long as the resolution is a block of its own, and so is one that is pinned.
// Others in the same row that start in the same interval of that length share a block. The
// resolution doubles whenever the blocks outgrow the budget.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/overview/output.hpp"
#include "analysis/overview/stretches.hpp"

namespace hrrs::overview {

// The report's script has the same numbers.
enum Look : uint8_t { kSpan, kOpen, kMark, kLoss };
inline constexpr int32_t kNoFields = -1, kFieldsLeftOut = 0;

struct Item {
  int64_t start, end;
  int64_t id, parent, parent_process;
  uint32_t name, row;
  Look look;
  bool pinned;
};

struct Fields {
  int32_t keys = kNoFields;  // the number of their keys, or one of the two constants
  std::string values = {};
};

// Renders an item's fields. It is seldom called, since most items are merged into a shared block,
// which has none.
using Values = std::function<Fields()>;

class Blocks {
 public:
  Blocks(size_t budget, size_t field_bytes, int64_t length);

  // Skips the resolutions below 2^`shift` ns. Call it before `add`.
  void start_at(int shift) { shift_ = shift; }
  uint32_t add_row();
  // Items must come in order of their starts.
  void add(const Item& item, const Values& values);
  // For an item that is to be found but not drawn.
  void add_hidden(const Item& item) { stretches_.add(item.name, item.row, item.start, item.end); }
  void write(Output& out);

 private:
  struct Outline {
    int64_t id = 0, start = 0, end = 0;
    uint32_t name = 0, row = 0;
  };
  struct Block : Item, Fields {
    int64_t count, busy;
    bool mixed;
    Outline parent_outline;
  };

  bool is_brief(const Item& item) const;
  bool absorb(Block& last, const Item& next, int64_t count, int64_t busy, bool mixed);
  void drop_details(Block& block);
  void add_block(const Item& item, const Values& values);
  void coarsen();
  void limit_fields(size_t bytes);
  void write_merged_parents(Output& out) const;

  size_t budget_, limit_, count_ = 0;
  size_t field_budget_, field_bytes_ = 0;
  int64_t length_;
  int shift_ = 0;  // the resolution's logarithm
  std::vector<std::vector<Block>> rows_;
  Stretches stretches_;
  // A kernel's launch is short, so it is seldom a block of its own. It is looked up here, by id.
  std::vector<Outline> recent_;
};

// These run for every event, and a call would cost as much as their work.

inline bool Blocks::is_brief(const Item& item) const {
  return item.look != kOpen && !item.pinned && !((item.end - item.start) >> shift_);
}

inline bool Blocks::absorb(Block& last, const Item& next, int64_t count, int64_t busy, bool mixed) {
  if (last.start >> shift_ != next.start >> shift_ || !(last.count > 1 || is_brief(last)) ||
      !(count > 1 || is_brief(next))) {
    return false;
  }
  if (count == 1) add_hidden(next);
  if (last.count == 1) drop_details(last);
  last.mixed |= mixed || last.name != next.name;
  if (busy > last.busy) last.name = next.name;
  last.end = std::max(last.end, next.end);
  last.busy += busy;
  last.count += count;
  return true;
}

inline void Blocks::add(const Item& item, const Values& values) {
  if (item.id)
    recent_[item.id & (recent_.size() - 1)] = {item.id, item.start, item.end, item.name, item.row};
  std::vector<Block>& row = rows_[item.row];
  if (row.empty() || !absorb(row.back(), item, 1, item.end - item.start, false))
    add_block(item, values);
}

}  // namespace hrrs::overview
