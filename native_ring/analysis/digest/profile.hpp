// Where each step's time went: into waiting for peers, and into the self time of each name.
//
// Spans may come in any order within a window of some hundred thousand. They are taken in the order
// of their ends, in which a span's children lie on top of its lane's stack.
#pragma once

#include <functional>
#include <optional>

#include "analysis/digest/periods.hpp"
#include "analysis/digest/waits.hpp"

namespace hrrs {

class Profile {
 public:
  // The name under which time in no span is counted.
  static constexpr uint32_t kNoSpan = 0;

  // What cuts the time into periods. A job without steps has the rounds of one collective.
  struct Cadence {
    Role role;
    uint32_t name, channel, lane;
  };
  // How well a step, collective or named wait would do as the cadence. Higher is better.
  using Fitness = std::function<int64_t(const DigestSpan&)>;

  Profile(size_t most_periods, size_t window, int least_precedence, Fitness fitness)
      : periods_(most_periods),
        window_(window),
        least_precedence_(least_precedence),
        fitness_(std::move(fitness)) {}

  void add(const DigestSpan& span) {
    pending_.push_back(span);
    waits_and_steps_ += is_wait_or_step(span.role);
    if (pending_.size() >= window_) settle(pending_.size() / 2);
  }
  // Without a cadence, all the time is one period of no steps.
  void finish();

  const std::optional<Cadence>& cadence() const { return cadence_; }
  const Periods& periods() const { return periods_; }

 private:
  struct Finished {
    int64_t start, worked;
  };

  static bool is_wait_or_step(Role role) { return is_wait(role) || role == Role::step; }

  void settle(size_t count);
  void choose_cadence();
  bool ends_period(const DigestSpan& span) const;
  void end_period(const DigestSpan& span);
  void add_work(const DigestSpan& span, const Waits& waits);
  void add_load(int64_t start, int64_t worked);
  int64_t loaded_before(int64_t time) const;
  void count(uint32_t name, int64_t ns);
  std::vector<SelfTime> take_self_times();

  Periods periods_;
  size_t window_;
  int least_precedence_;
  Fitness fitness_;
  std::vector<DigestSpan> pending_;
  // How many of `pending_` are waits or steps. With none, `settle` skips several passes.
  size_t waits_and_steps_ = 0;
  std::vector<std::vector<Finished>> stacks_;  // by lane: the spans that have no parent so far

  std::optional<Cadence> cadence_;
  std::optional<int64_t> period_start_;
  int64_t earlier_start_ = 0, first_start_ = INT64_MAX, settled_until_ = 0;
  int64_t last_number_ = -1, key_offset_ = 0;

  // These are of the period that has not ended yet.
  int64_t waited_ = 0, doubtful_ = 0, covered_ = 0;
  std::vector<Finished> loads_;       // the outermost waits for input data
  std::vector<SelfTime> self_times_;  // by name
  std::vector<uint32_t> names_used_;
};

}  // namespace hrrs
