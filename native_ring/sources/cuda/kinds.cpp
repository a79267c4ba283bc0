#include "sources/cuda/kinds.hpp"

#include <utility>

namespace hrrs::cuda {
namespace {

using namespace std::chrono_literals;

// A launch blocks while the GPU's queue is full, perhaps until the waiting thread goes on.
constexpr auto kPatience = 1s;
// For the same reason new launches are held back only this long, and this seldom.
constexpr auto kHold = 50ms;
constexpr auto kHoldPeriod = 2s;

// The runtime's call contains the driver's, and only the outer one counts. Calls that CUPTI makes
// while it is switched do not count either, since the mutex is held then.
constinit thread_local int depth = 0;

}  // namespace

Kinds::Kinds(const Cupti& cupti) : cupti_(cupti) { cupti_.get_version(&version_); }

void Kinds::guard() {
  std::lock_guard lock(mutex_);
  is_guarded_ = true;
  if (version_ < kFirstVersionForGraphs) return;
  allows_graphs_ = change(kGraph, true) == kSuccess;
  wanted_.graphs = actual_.graphs = remembers_graphs_ = allows_graphs_;
}

bool Kinds::is_guarded() {
  std::lock_guard lock(mutex_);
  return is_guarded_;
}

bool Kinds::allows_graphs() {
  std::lock_guard lock(mutex_);
  return allows_graphs_;
}

bool Kinds::is_overdue() {
  std::lock_guard lock(mutex_);
  return held_at_ && Clock::now() > *held_at_ + kPatience;
}

Result Kinds::set(bool work, bool graphs) {
  std::lock_guard lock(mutex_);
  wanted_ = {work, graphs && allows_graphs_};
  switch_if_safe();
  return error_;
}

void Kinds::release() {
  std::unique_lock lock(mutex_);
  wanted_ = {};
  // Records of graphs that stay on cost the next client some detail, which is the lesser harm.
  switched_.wait_for(lock, kPatience, [&] { return switch_if_safe(), actual_ == next_state(); });
  is_guarded_ = allows_graphs_ = false;
  switch_if_safe();
  error_ = kSuccess;
}

void Kinds::enter(Guard call) {
  if (depth++) return;
  std::unique_lock lock(mutex_);
  if (call == Guard::kUse) let_switch_pass(lock);
  ++count_of(call);
  if (call != Guard::kInstantiation) return;
  has_graphs_ = true;
  auto is_ready = [&] { return switch_if_safe(), actual_.graphs || !allows_graphs_; };
  if (!switched_.wait_for(lock, kPatience, is_ready)) allows_graphs_ = wanted_.graphs = false;
}

void Kinds::leave(Guard call) {
  if (!depth || --depth) return;
  std::lock_guard lock(mutex_);
  --count_of(call);
  // CUPTI may still be at work on a new context when it reports the call's end.
  call == Guard::kContext ? switched_.notify_all() : switch_if_safe();
}

int& Kinds::count_of(Guard call) {
  return call == Guard::kUse ? uses_ : call == Guard::kContext ? context_calls_ : instantiations_;
}

// Threads whose launches overlap would otherwise leave no moment for a switch.
void Kinds::let_switch_pass(std::unique_lock<std::mutex>& lock) {
  auto has_passed = [&] { return !uses_ || actual_ == next_state(); };
  if (has_passed()) return;
  if (Clock::now() > hold_until_ + kHoldPeriod) hold_until_ = Clock::now() + kHold;
  switched_.wait_until(lock, hold_until_, has_passed);
}

Kinds::State Kinds::next_state() const {
  if (!is_guarded_) return {wanted_.work, actual_.graphs};
  if (instantiations_) return {actual_.work, actual_.graphs || allows_graphs_};
  // With no graph there is nothing to keep fast, so launches are spared until the first burst.
  return {wanted_.work, wanted_.graphs && (wanted_.work || has_graphs_)};
}

void Kinds::switch_if_safe() {
  const State next = next_state();
  if (is_guarded_ && next != actual_ && (uses_ || context_calls_)) {
    if (uses_ && !held_at_) held_at_ = Clock::now();
    return;
  }
  held_at_.reset();
  if (next == actual_) return;
  if (next == State{} && remembers_graphs_) {
    switch_to({false, actual_.graphs});
    switch_to({true, false});
  }
  switch_to(next);
  hold_until_ = {};
  switched_.notify_all();
}

void Kinds::switch_to(State state) {
  const State before = std::exchange(actual_, state);
  auto change_or_note = [&](Kind kind, bool on) {
    if (Result result = change(kind, on); on && result) error_ = result;
  };
  if (state.graphs != before.graphs) change_or_note(kGraph, state.graphs);
  for (Kind kind : kWorkKinds) {
    if (state.work != before.work) change_or_note(kind, state.work);
  }
  if (state.graphs || (state.work && !before.work)) remembers_graphs_ = state.graphs;
}

Result Kinds::change(Kind kind, bool on) {
  ++depth;
  const Result result = on ? cupti_.enable(kind) : cupti_.disable(kind);
  --depth;
  return result;
}

}  // namespace hrrs::cuda
