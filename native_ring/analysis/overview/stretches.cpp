#include "analysis/overview/stretches.hpp"

#include <bit>

namespace hrrs::overview {

Stretches::Stretches(size_t budget, int64_t length)
    : budget_(budget), limit_(budget), length_(length), latest_(std::bit_ceil(budget)) {}

void Stretches::add_elsewhere(const Key& key, int64_t start, int64_t end,
                              Map::value_type*& latest) {
  latest = &*stretches_.try_emplace(key, Stretch{start, end, 0}).first;
  latest->second.include({start, end, 1});
  if (stretches_.size() > limit_) coarsen();
}

void Stretches::coarsen() {
  std::ranges::fill(latest_, nullptr);
  while (stretches_.size() > budget_ * 3 / 4 && length_ >> shift_) {
    ++shift_;
    for (const auto& [key, stretch] : std::exchange(stretches_, {})) {
      const auto [name, row, interval] = key;
      const Stretch empty{stretch.start, stretch.end, 0};
      stretches_.try_emplace(stretches_.end(), {name, row, interval >> 1}, empty)
          ->second.include(stretch);
    }
  }
  limit_ = std::max(budget_, stretches_.size() * 4 / 3);
}

void Stretches::write(Output& out) const {
  using Entry = Map::value_type;
  out.differences("start", stretches_, [](const Entry& x) { return x.second.start; });
  out.column("length", stretches_, [](const Entry& x) { return x.second.end - x.second.start; });
  out.column("count", stretches_, [](const Entry& x) { return x.second.count; });
  out.column("name", stretches_, [](const Entry& x) { return std::get<0>(x.first); });
  out.column("row", stretches_, [](const Entry& x) { return std::get<1>(x.first); });
}

}  // namespace hrrs::overview
