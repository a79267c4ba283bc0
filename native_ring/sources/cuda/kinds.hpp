// Switches CUPTI's kinds of records, in only those orders that a job survives.
//
// While records of graphs are on, CUPTI traces a graph as one piece and leaves its kernels alone.
// That is also the only cure for graphs once kernels have been traced: with every kind off, CUPTI
// goes on treating graphs as it last did. These were seen to kill a job:
//
//   launching, with records of graphs on, a graph that was instantiated with them off
//   the same with every kind off, unless kernels were enabled after records of graphs were disabled
//   switching them, or any callback, while another thread is launching a graph
//   cuptiFinalize in a job with graphs
//
// So they are allowed only from before the first graph, they are on during every instantiation, and
// a switch waits until no thread is in a guarded call. The last to leave such a call makes it,
// or after a context's call, the next `set`.
//
// Once a kind has been on beside a context, CUPTI keeps a hook in every launch. Only cuptiFinalize
// removes that, and we never call it: it needs an idle GPU and no other thread inside CUDA.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "sources/cuda/abi.hpp"

namespace hrrs::cuda {

// Calls that no switch may cross: those that use graphs, or create or destroy contexts.
enum class Guard { kNone, kUse, kInstantiation, kContext };

class Kinds {
 public:
  explicit Kinds(const Cupti& cupti);

  // CUPTI 12.9 deadlocks if a switch crosses the loading of a module, which any launch may do.
  bool can_burst() const { return version_ >= kFirstVersionForBursts; }
  // Such a CUPTI leaves graphs alone once kernels are off. But once it has had records of graphs
  // on, it never shows their kernels.
  bool has_one_graph_mode() const { return version_ >= kFirstVersionWithOneGraphMode; }

  // Says that `enter` and `leave` are called from now on, and allows graphs if this CUPTI can trace
  // them. Only while the driver initializes.
  void guard();
  bool is_guarded();
  bool allows_graphs();
  // Whether calls that use graphs have held a switch up for long.
  bool is_overdue();

  // `work` is kernels, copies and sets. Without it, records of graphs wait for the first graph.
  // An error may be that of an earlier switch.
  Result set(bool work, bool graphs);

  // Switches everything off, and allows graphs no more.
  void release();

  // The program's threads call these around each guarded call.
  void enter(Guard call);
  void leave(Guard call);

 private:
  using Clock = std::chrono::steady_clock;

  struct State {
    bool work = false, graphs = false;
    bool operator==(const State&) const = default;
  };

  int& count_of(Guard call);
  void let_switch_pass(std::unique_lock<std::mutex>& lock);
  State next_state() const;
  void switch_if_safe();
  void switch_to(State state);
  Result change(Kind kind, bool on);

  const Cupti& cupti_;
  uint32_t version_ = 0;

  std::mutex mutex_;  // for what follows; it is held while CUPTI is switched
  std::condition_variable switched_;
  State wanted_, actual_;
  bool is_guarded_ = false;  // whether `enter` and `leave` are being called
  bool allows_graphs_ = false;
  bool has_graphs_ = false;
  bool remembers_graphs_ = false;  // Only enabling kernels makes CUPTI forget about whole graphs.
  int uses_ = 0, instantiations_ = 0, context_calls_ = 0;  // under way
  std::optional<Clock::time_point> held_at_;  // when the pending switch first met a use
  Clock::time_point hold_until_;              // New uses wait for that switch until then.
  Result error_ = kSuccess;
};

}  // namespace hrrs::cuda
