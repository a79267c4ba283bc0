// How much of each span its children cover, for one process's spans in any order.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "analysis/coverage.hpp"
#include "analysis/rows.hpp"

namespace hrrs {

// A traced span arrives after its children, and an imported one often before them. So children's
// intervals wait for their parent, and a parent stays for a million further spans or so (and for as
// long as arrivals still fall inside it) before what was covered is added to its account.
class ChildTime {
 public:
  void add_child(int64_t parent, int64_t start, int64_t end);
  // `account` must live until `settle_all`. With none, the span's children are just forgotten.
  void add_span(int64_t id, int64_t start, int64_t end, Int128* account);
  void settle_all();

 private:
  struct Span {
    int64_t id = 0, start = 0, end = 0;  // until it arrives, `end` is its latest child's
    Int128* account = nullptr;
    Coverage children;

    void settle();
  };

  Span* recent(int64_t id, bool create);
  Span& waiting(int64_t id);
  void limit_waiting();

  // By the id's low bits, in pages so that a small process costs little. Ids mostly count up.
  std::vector<std::unique_ptr<Span[]>> recent_;
  std::unordered_map<int64_t, Span> waiting_;
  size_t waits_ = 0;
};

}  // namespace hrrs
