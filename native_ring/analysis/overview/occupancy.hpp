// In which intervals of time a process's events start. Events share a block only within an
// interval, so this rules out the finest resolutions before any block is made at them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace hrrs::overview {

class Occupancy {
 public:
  // Times count from 0 to `length`.
  Occupancy(size_t most_blocks, int64_t length)
      : most_blocks_(std::max<size_t>(most_blocks, 1)),
        shift_(int(std::bit_width(uint64_t(length) / (8 * most_blocks_)))),
        occupied_((length >> shift_) + 1) {}

  void note(int64_t start) {
    if (const auto interval = uint64_t(start >> shift_); interval < occupied_.size()) {
      occupied_[interval] = 1;
    }
  }

  // The logarithm of a resolution below which the events are sure to need too many blocks.
  int least_shift() && {
    int least = 0;
    for (int shift = shift_; size_t(std::ranges::count(occupied_, 1)) > most_blocks_;) {
      least = ++shift;
      occupied_.resize(occupied_.size() + occupied_.size() % 2);
      for (size_t at = 0; at < occupied_.size() / 2; ++at) {
        occupied_[at] = occupied_[2 * at] | occupied_[2 * at + 1];
      }
      occupied_.resize(occupied_.size() / 2);
    }
    return least;
  }

 private:
  size_t most_blocks_;
  int shift_;
  std::vector<uint8_t> occupied_;
};

}  // namespace hrrs::overview
