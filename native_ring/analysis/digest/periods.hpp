// A process's time, cut at the ends of its steps. To stay bounded, neighbouring periods are joined.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace hrrs {

// The self time of one name in one period. Python reads these as three int64s each.
struct SelfTime {
  int64_t name, calls, ns;
};

struct Period {
  int64_t key;    // rises from step to step, and is the same on all ranks
  int64_t step;   // the number of its first step
  int64_t steps;  // how many it holds
  int64_t start, length;
  int64_t inside;  // the part of `length` that the steps' own spans cover
  int64_t waited;
  int64_t doubtful;        // the part of `waited` in which the thread may as well have been working
  int64_t unnamed;         // the time that the stepping thread spent in no span, and not waiting
  int64_t loaded;          // the time that the stepping thread waited for input data
  int64_t loaded_between;  // the part of that outside the steps' own spans
  std::vector<SelfTime> self_times;  // by rising name
};

class Periods {
 public:
  explicit Periods(size_t most) : most_(most) {}

  void add(Period step);
  void clear() { *this = Periods(most_); }

  // All steps whose keys agree after this shift are one period.
  int shift() const { return shift_; }
  const std::vector<Period>& all() const { return periods_; }
  // The latest steps one by one, without their self times.
  const std::deque<Period>& latest() const { return latest_; }

 private:
  void append(Period period);

  size_t most_, self_times_ = 0;
  int shift_ = 0;
  std::vector<Period> periods_;
  std::deque<Period> latest_;
};

}  // namespace hrrs
