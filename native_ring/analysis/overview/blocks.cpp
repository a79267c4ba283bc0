#include "analysis/overview/blocks.hpp"

#include <bit>
#include <map>
#include <ranges>

namespace hrrs::overview {
namespace {

constexpr size_t kBlocksAStretch = 8, kFewestStretches = 64;
constexpr size_t kFewestRecent = 1 << 14, kMostRecent = 1 << 17;

}  // namespace

Blocks::Blocks(size_t budget, size_t field_bytes, int64_t length)
    : budget_(budget),
      limit_(budget),
      field_budget_(field_bytes),
      length_(length),
      stretches_(std::max(budget / kBlocksAStretch, kFewestStretches), length),
      recent_(std::bit_ceil(std::clamp(budget, kFewestRecent, kMostRecent))) {}

uint32_t Blocks::add_row() {
  rows_.emplace_back();
  return static_cast<uint32_t>(rows_.size() - 1);
}

void Blocks::drop_details(Block& block) {
  add_hidden(block);
  block.id = block.parent = block.parent_process = 0;
  block.keys = kNoFields;
  block.parent_outline = {};
  field_bytes_ -= std::exchange(block.values, {}).size();
}

void Blocks::add_block(const Item& item, const Values& values) {
  std::vector<Block>& row = rows_[item.row];
  const int64_t busy = item.end - item.start;
  const Outline& parent = recent_[item.parent & (recent_.size() - 1)];
  const bool known = parent.id == item.parent && !item.parent_process;
  row.push_back({item, values(), 1, busy, false, known ? parent : Outline{}});
  field_bytes_ += row.back().values.size();
  if (++count_ > limit_) coarsen();
  // Merging will yet free some of the room, so until the end the limit only bounds memory.
  if (field_bytes_ > 8 * field_budget_) limit_fields(4 * field_budget_);
}

void Blocks::coarsen() {
  while (count_ > budget_ * 3 / 4 && length_ >> shift_) {
    ++shift_;
    for (std::vector<Block>& row : rows_) {
      size_t kept = 0;
      for (Block& block : row) {
        if (kept && absorb(row[kept - 1], block, block.count, block.busy, block.mixed)) {
          field_bytes_ -= block.values.size();
        } else if (Block& place = row[kept++]; &place != &block) {
          place = std::move(block);
        }
      }
      count_ -= row.size() - kept;
      row.erase(row.begin() + kept, row.end());
    }
  }
  limit_ = std::max(budget_, count_ * 4 / 3);
}

// Fields can outweigh all the rest. Pinned events keep theirs first, and then the longest.
void Blocks::limit_fields(size_t bytes) {
  if (field_bytes_ <= bytes) return;
  std::vector<Block*> described;
  for (Block& block : std::views::join(rows_)) {
    if (!block.values.empty()) described.push_back(&block);
  }
  std::ranges::stable_sort(described, std::greater(), [](const Block* block) {
    return std::tuple(block->look == kOpen, block->pinned, block->busy);
  });
  field_bytes_ = 0;
  for (Block* block : described) {
    if (field_bytes_ + block->values.size() <= bytes) {
      field_bytes_ += block->values.size();
    } else {
      std::string().swap(block->values);
      block->keys = kFieldsLeftOut;
    }
  }
}

void Blocks::write_merged_parents(Output& out) const {
  std::map<int64_t, Outline> parents;
  for (const Block& block : std::views::join(rows_)) {
    const Outline& parent = block.parent_outline;
    if (parent.id && !((parent.end - parent.start) >> shift_)) parents[parent.id] = parent;
  }
  for (const Block& block : std::views::join(rows_)) parents.erase(block.id);
  const auto all = std::views::values(parents);
  out.differences("start", all, [](const Outline& x) { return x.start; });
  out.column("length", all, [](const Outline& x) { return x.end - x.start; });
  out.differences("id", all, [](const Outline& x) { return x.id; });
  out.column("name", all, [](const Outline& x) { return x.name; });
  out.column("row", all, [](const Outline& x) { return x.row; });
}

void Blocks::write(Output& out) {
  limit_fields(field_budget_);
  out.member("resolution", shift_ ? int64_t{1} << std::min(shift_, 62) : 0);
  out.list("rows", rows_, [&](const std::vector<Block>& row) {
    // An id of 0 among others would spoil two differences, so ids are only those of lone events.
    std::vector<const Block*> lone;
    for (const Block& block : row) {
      if (block.count == 1) lone.push_back(&block);
    }
    out.object([&] {
      out.differences("start", row, [](const Block& x) { return x.start; });
      out.column("length", row, [](const Block& x) { return x.end - x.start; });
      out.column("name", row, [](const Block& x) { return x.name; });
      out.column("look", row, [](const Block& x) { return x.look; });
      out.column("others", row, [](const Block& x) { return x.count - 1; });
      out.column("mixed", row, [](const Block& x) { return x.mixed; });
      out.column("idleTenths", row, [](const Block& x) {
        return x.end > x.start ? static_cast<int>(10 - 10.0 * x.busy / (x.end - x.start)) : 0;
      });
      out.object("lone", [&] {
        out.differences("id", lone, [](const Block* x) { return x->id; });
        out.differences("parent", lone, [](const Block* x) { return x->parent; });
        out.column("parentProcess", lone, [](const Block* x) { return x->parent_process; });
        out.column("keys", lone, [](const Block* x) { return x->keys; });
        out.column("values", lone, [](const Block* x) { return std::string_view(x->values); });
      });
    });
  });
  out.object("stretches", [&] { stretches_.write(out); });
  out.object("mergedParents", [&] { write_merged_parents(out); });
}

}  // namespace hrrs::overview
