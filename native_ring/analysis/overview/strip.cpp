#include "analysis/overview/strip.hpp"

namespace hrrs::overview {
namespace {

constexpr int64_t kSlightOverlap = 16;  // as a divisor of a span's length

}  // namespace

// An annotation begins inside the call that opens it and outlasts that, so it does not nest and has
// a lane of its own. Drawn there, all that it holds would lie far below a hole in its caller.
std::optional<uint32_t> Strip::depth_in_first_lane(const Item& span) const {
  uint32_t depth = 0;
  bool straddles = false;
  for (uint32_t row = 0; row < busy_until_.size(); ++row) {
    const int64_t end = busy_until_[row];
    if (end <= span.start) continue;
    depth = row + 1;
    if (end >= span.end) continue;
    if (end - span.start > (span.end - span.start) / kSlightOverlap) return std::nullopt;
    straddles = true;
  }
  return straddles ? std::optional(depth) : std::nullopt;
}

Strip::Key Strip::key_of_span(const Item& span, Lanes::Place place) {
  if (!place.number) return {0, 0, occupy(span, place.depth)};
  if (place.number >= lane_depths_.size()) lane_depths_.resize(place.number + 1);
  std::optional<uint32_t>& first = lane_depths_[place.number];
  if (!place.depth) first = depth_in_first_lane(span);
  return first ? Key{0, 0, occupy(span, *first + place.depth)} : Key{0, place.number, place.depth};
}

void Strip::add_to_row(const Key& key, Item& item, const Values& values, Blocks& blocks) {
  const auto [order, lane, depth] = key;
  auto row = rows_.find(key);
  if (row == rows_.end()) {
    if (!order && (rows_.size() >= kMostRows || depth >= kMostRows)) {
      if (!overflow_) overflow_ = blocks.add_row();
      item.row = *overflow_;
      return blocks.add_hidden(item);
    }
    row = rows_.emplace(key, blocks.add_row()).first;
  }
  item.row = row->second;
  if (!order && !lane && depth == first_lane_rows_.size()) first_lane_rows_.push_back(item.row);
  blocks.add(item, values);
}

void Strip::write(Output& out) const {
  out.object([&] {
    out.member("name", name_);
    out.member("isThread", is_thread_);
    out.list("rows", rows_, [&](const auto& row) { out.value(row.second); });
    if (overflow_) out.member("overflow", *overflow_);
  });
}

}  // namespace hrrs::overview
