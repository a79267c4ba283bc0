// The union of intervals that arrive in any order, in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace hrrs {

// Past `limit` separate pieces, the earliest are folded into stretches that remember only how
// much of them is covered. That stays exact unless a later interval or question cuts through such
// a stretch, which is then taken to be covered evenly.
class Coverage {
 public:
  void add(int64_t start, int64_t end, size_t limit);
  int64_t within(int64_t start, int64_t end);
  size_t pieces() const { return pieces_.size(); }

 private:
  struct Piece {
    int64_t start, end, covered;
    int64_t covered_within(int64_t from, int64_t to) const;
  };

  void merge();
  void fold(size_t limit);

  std::vector<Piece> pieces_;
  size_t merged_ = 0;  // this many at the front are in order and apart
};

}  // namespace hrrs
