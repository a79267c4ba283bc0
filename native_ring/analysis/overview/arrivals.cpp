#include "analysis/overview/arrivals.hpp"

namespace hrrs::overview {
namespace {

// The window's batches may all be in memory at once. Their fields' sizes are not known yet.
constexpr size_t kWindowRows = 1 << 19, kWindowBatches = 16;

}  // namespace

Arrivals::Batch& Arrivals::add(uint32_t part, int64_t first_seq, int64_t next_seq, size_t rows) {
  while (window_rows_ > kWindowRows || window_.size() > kWindowBatches) {
    const Batch& leaving = batches_[batches_.size() - window_.size()];
    if (leaving.earliest <= leaving.latest) {
      late_until_ = std::max(late_until_, std::optional(leaving.latest));
    }
    window_rows_ -= window_.front();
    window_.pop_front();
  }
  window_.push_back(rows);
  window_rows_ += rows;
  return batches_.emplace_back(Batch{{part, next_seq}, first_seq, late_until_});
}

void Arrivals::finish() {
  for (size_t at = batches_.size(); at > 1; --at) {
    batches_[at - 2].earliest = std::min(batches_[at - 2].earliest, batches_[at - 1].earliest);
  }
}

const Arrivals::Batch* Arrivals::from(Position position) const {
  const auto found = std::partition_point(
      batches_.begin(), batches_.end(), [&](const Batch& batch) { return batch.stop <= position; });
  return found == batches_.end() ? nullptr : &*found;
}

}  // namespace hrrs::overview
