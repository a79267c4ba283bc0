#include "analysis/coverage.hpp"

#include <algorithm>

#include "analysis/rows.hpp"

namespace hrrs {

int64_t Coverage::Piece::covered_within(int64_t from, int64_t to) const {
  const int64_t shared = length_of(std::max(from, start), std::min(to, end));
  const int64_t length = length_of(start, end);
  return covered == length ? shared : static_cast<int64_t>(Int128{covered} * shared / length);
}

void Coverage::add(int64_t start, int64_t end, size_t limit) {
  if (end <= start) return;
  if (merged_ == pieces_.size() && (pieces_.empty() || pieces_.back().end <= start)) ++merged_;
  pieces_.push_back({start, end, length_of(start, end)});
  if (pieces_.size() < limit) return;
  merge();
  if (pieces_.size() > limit * 3 / 4) fold(limit);
}

int64_t Coverage::within(int64_t start, int64_t end) {
  merge();
  Int128 covered = 0;
  for (const Piece& piece : pieces_) covered += piece.covered_within(start, end);
  return static_cast<int64_t>(std::min<Int128>(covered, kForever));
}

void Coverage::merge() {
  if (merged_ == pieces_.size()) return;
  const auto by_start = [](const Piece& a, const Piece& b) { return a.start < b.start; };
  std::sort(pieces_.begin() + merged_, pieces_.end(), by_start);
  std::inplace_merge(pieces_.begin(), pieces_.begin() + merged_, pieces_.end(), by_start);

  size_t last = 0;
  for (size_t next = 1; next < pieces_.size(); ++next) {
    Piece& kept = pieces_[last];
    const Piece piece = pieces_[next];
    if (piece.start >= kept.end) {
      pieces_[++last] = piece;
      continue;
    }
    // Of the two, one at least is solid, and it counts whatever the other covers there twice.
    const int64_t twice = std::min(kept.covered_within(piece.start, piece.end),
                                   piece.covered_within(kept.start, kept.end));
    kept.end = std::max(kept.end, piece.end);
    kept.covered = static_cast<int64_t>(std::min<Int128>(
        Int128{kept.covered} + piece.covered - twice, length_of(kept.start, kept.end)));
  }
  pieces_.resize(merged_ = last + 1);
}

// Folds the earlier half by sixteens.
void Coverage::fold(size_t limit) {
  constexpr size_t kRun = 16;
  const size_t stretches = limit / 2 / kRun;
  for (size_t stretch = 0; stretch < stretches; ++stretch) {
    const Piece* run = &pieces_[stretch * kRun];
    Int128 covered = 0;
    for (size_t i = 0; i < kRun; ++i) covered += run[i].covered;
    pieces_[stretch] = {run[0].start, run[kRun - 1].end,
                        static_cast<int64_t>(std::min<Int128>(covered, kForever))};
  }
  pieces_.erase(pieces_.begin() + stretches, pieces_.begin() + stretches * kRun);
  merged_ = pieces_.size();
}

}  // namespace hrrs
