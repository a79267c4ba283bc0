// How far out of order a process's events are stored, so that a second reading can sort them as
// they come, without a scratch file.
//
// A span is stored when it ends, so most events lie a little after their place and a few, such as
// an epoch, very far. An event is late if it starts no later than some event that was stored a
// whole window before it. The late ones are fetched first, and the rest never wait longer than a
// window.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace hrrs::overview {

// Where a row is stored. Unlike the bounds of its batch, this is the same in every reading.
struct Position {
  uint32_t part;  // Each of a process's recordings has its own run of seq.
  int64_t seq;

  auto operator<=>(const Position&) const = default;
};

class Arrivals {
 public:
  // A batch of the first reading.
  struct Batch {
    Position stop;
    int64_t first_seq;
    std::optional<int64_t> late_until;
    bool has_late = false;
    // The least start of an event that is not late. After `finish`, it covers later batches too.
    int64_t earliest = INT64_MAX;
    int64_t latest = INT64_MIN;

    bool is_late(int64_t start) const { return late_until && start <= *late_until; }
    void note(int64_t start) {
      if (is_late(start)) {
        has_late = true;
      } else {
        earliest = std::min(earliest, start), latest = std::max(latest, start);
      }
    }
  };

  // Note each of the batch's events in what this returns, before the next call.
  Batch& add(uint32_t part, int64_t first_seq, int64_t next_seq, size_t rows);
  void finish();

  const std::vector<Batch>& batches() const { return batches_; }
  // The first batch that has this position or a later one, or null.
  const Batch* from(Position position) const;

 private:
  std::vector<Batch> batches_;
  std::deque<size_t> window_;  // the rows of each of the latest batches
  size_t window_rows_ = 0;
  std::optional<int64_t> late_until_;
};

}  // namespace hrrs::overview
