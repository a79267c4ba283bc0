#include "sources/cuda/tracer.hpp"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "producer/internal.h"
#include "sources/common/clock.hpp"
#include "sources/common/loaded.hpp"
#include "sources/common/thread.hpp"

namespace hrrs::cuda {
namespace {

using namespace std::chrono_literals;
using sources::epoch_ns;

// A flush holds up launches while it runs. This period is also what a SIGKILL can take.
constexpr auto kFlushPeriod = 250ms;
constexpr auto kIdleFlushPeriod = 5s;    // between bursts, when there is nothing to store
constexpr auto kBurstPollPeriod = 50ms;  // for bursts that a collector has just asked for
constexpr auto kFlushTimeout = 250ms;
constexpr auto kSettleTime = 1s;
constexpr auto kRequestTimeout = 5s;

constexpr char kRival[] =
    "another CUPTI client, such as torch.profiler or Nsight, is in this process. CUPTI was left "
    "to it, so GPU work was not traced from then on. Run without that tool to trace it all";

constexpr char kStaysOn[] =
    "CUPTI 12 cannot be switched safely, so it stayed on between bursts and kept graphs whole if "
    "it could. Only the bursts were stored, but sampling saved no time. CUDA 13 has no such limit";
constexpr char kStaysWhole[] =
    "this CUPTI cannot go back from whole graphs to their kernels, so graphs stayed whole. Plain "
    "`--trace cuda` shows the kernels";

constexpr char kOverdue[] =
    "a burst began or ended over a second late, or was missed, because some thread was always in a "
    "launch of a CUDA graph. If the job was not hung then, use `--cuda-graphs whole` instead";

// CUPTI's clock is the epoch's, but for WSL, where it counts from boot.
int64_t clock_offset_ns(const Cupti& cupti) {
  uint64_t theirs = 0;
  if (cupti.get_timestamp(&theirs) || cupti.get_timestamp(&theirs)) return 0;  // the first is slow
  int64_t offset = epoch_ns() - static_cast<int64_t>(theirs);
  return std::abs(offset) < 60'000'000'000 ? 0 : offset;
}

// A second cuInit returns only once the first has, and the program is in that one already.
void wait_for_driver() {
  int (*initialize)(unsigned flags) = nullptr;
  void* driver = sources::open_loaded("libcuda.so");
  if (!driver || !sources::bind(initialize, driver, "cuInit")) return;
  hrrs_private_mute_thread(1);  // The call is not the program's.
  initialize(0);
  hrrs_private_mute_thread(0);
}

// A CUPTI that refuses works all the same.
template <typename Value>
void set_attribute(const Cupti& cupti, int attribute, Value value) {
  size_t size = sizeof value;
  cupti.set_attribute(attribute, &size, &value);
}

}  // namespace

Tracer::Tracer(const Cupti& cupti)
    : cupti_(cupti), writer_("cuda", read_operation, launches_, clock_offset_ns(cupti)) {}

bool Tracer::start_threads() {
  auto run = [](void* self) -> void* { return static_cast<Tracer*>(self)->run(), nullptr; };
  return flusher_.start() && sources::start_thread("hrrs-cuda", run, this);
}

void Tracer::after_fork_in_child() {
  forked_ = true;
  callbacks_.abandon();
}

void Tracer::take_back(void* context, uint32_t stream, uint8_t* buffer, size_t used) {
  if (forked_) return;  // The locks may have been held at the fork.
  if (size_t dropped = 0; cupti_.take_dropped(context, stream, &dropped) == kSuccess) {
    dropped_ += dropped;
  }
  buffers_.take_back(buffer, used);
  std::lock_guard lock(mutex_);
  buffer_returned_ = true;
  changed_.notify_all();
}

void Tracer::give_up(Result result) {
  const std::string message = result == kHasSubscriber
                                  ? kRival
                                  : "CUPTI would not trace (" + describe(cupti_, result) +
                                        "); check that the driver is as new as the program's CUDA";
  if (demand_.has_collector) hrrs_private_notice("cuda", message.c_str());
  switch_off();
  given_up_ = true;
}

void Tracer::yield() {
  if (on_ && !finished_) give_up(kHasSubscriber);
  // After a flush that timed out, the other client gets these, and may free them.
  buffers_.disown();
  reader_.forget_buffers();
}

bool Tracer::needs_graph_records() const {
  return demand_.ever_whole || (demand_.has_bursts && !kinds_.has_one_graph_mode());
}

void Tracer::switch_on(Moment moment) {
  // Subscribing is how CUPTI's clients find out about each other.
  Subscriber probe;
  auto ignore = [](void*, Domain, uint32_t, const ApiCall*) {};
  Result result = cupti_.subscribe(&probe, ignore, nullptr);
  if (result == kHasSubscriber) return give_up(result);
  if (result == kSuccess) cupti_.unsubscribe(probe);

  // A buffer for each launching thread would cost its size many times over. CUPTI's own buffers
  // are pinned in the job's memory, and it adds more when it needs them.
  set_attribute(cupti_, kBufferPerThreadAttribute, uint8_t{0});
  set_attribute(cupti_, kDeviceBufferSizeAttribute, size_t{512 << 10});
  // CUPTI would otherwise clear each buffer on the thread that launches.
  set_attribute(cupti_, kZeroedBuffersAttribute, uint8_t{1});
  on_ = has_been_on_ = true;
  result = cupti_.register_buffer_callbacks(on_buffer_wanted, on_buffer_done);
  if (result != kSuccess) return give_up(result);
  if (moment != kAsDriverInitializes || !needs_graph_records()) return;
  if (callbacks_.set_guarded_calls(true) == kSuccess) kinds_.guard();
  callbacks_.set_traced_calls(demand_.calls);
}

// Takes back every record, finished or not.
void Tracer::read_all() {
  read({flusher_.flush(true, kSettleTime), false, 0});
  writer_.end_all();
  buffers_.free_spares();
  awaits_work_ = false;
}

void Tracer::switch_off() {
  if (!std::exchange(on_, false)) return;
  kinds_.release();
  callbacks_.stop();
  recording_ = {};
  bursts_.end();
  read_all();
  flusher_.cancel();
  flushed_ = true;
  forcing_ = false;
  set_attribute(cupti_, kZeroedBuffersAttribute, uint8_t{0});  // The next client's may not be.
}

void Tracer::switch_kinds() {
  const bool hides_kernels =
      kinds_.allows_graphs() && (kinds_.has_one_graph_mode() || !kinds_.can_burst());
  if (stays_on()) {
    hrrs_private_notice("cuda", kStaysOn);
  } else if (hides_kernels && demand_.work && !demand_.whole_graphs) {
    hrrs_private_notice("cuda", kStaysWhole);
  }
  const Recording next{demand_.work, demand_.whole_graphs || hides_kernels,
                       demand_.work && demand_.sampled};
  const Recording before = std::exchange(recording_, next);
  Reader::Phase phase = reader_.phase();
  if (next != before) {
    reader_.expect_cuts();
    read({flushed_, forcing_, 0});
    if (next.in_burst && !before.in_burst) bursts_.begin(demand_.cause);
    phase.burst = next.work && !next.in_burst ? 0 : bursts_.latest();
    phase.keeps_whole_graphs = next.work && (before.work || stays_on());
  }
  phase.keeps_other_work = next.work || !stays_on();
  reader_.begin(phase);
  // Between bursts, records of graphs are what keeps graphs fast.
  const Result result = kinds_.set(next.work || stays_on(), next.whole_graphs || !next.work);
  if (result != kSuccess) return give_up(result);
  if (kinds_.is_overdue()) hrrs_private_notice("cuda", kOverdue);
  if (next == before) return;
  if (!next.in_burst) bursts_.end();
  read({flushed_, forcing_, 0});
  phase.keeps_whole_graphs = next.work;
  reader_.begin(phase);
  awaits_work_ = true;
}

void Tracer::switch_calls() {
  const bool records = demand_.calls && demand_.work;
  if (records) {
    writer_.set_has_parents(true);
    api_calls_.record(recording_.in_burst ? bursts_.latest() : 0);
  } else if (!api_calls_.wind_down() && demand_.has_collector) {
    return;
  }
  if (!kinds_.is_guarded()) {
    if (Result result = callbacks_.set_traced_calls(stays_on() ? demand_.calls : records))
      give_up(result);
  } else if (records && !callbacks_.has_traced_calls()) {
    // The callbacks stay as they were at the start, since switching them can kill the job.
    hrrs_private_notice("cuda-api",
                        "calls cannot be traced in a process that began with --cuda-graphs whole "
                        "or --cuda-sample and without this source. Name it from the start");
  }
}

void Tracer::follow(Moment moment) {
  const bool had_collector = std::exchange(demand_, demand_at(epoch_ns())).has_collector;
  if (!demand_.has_collector) given_up_ = false;  // the next one gets a new try, or the reason
  if (finished_ || given_up_) return;
  if (demand_.has_collector && !on_) switch_on(moment);
  if (on_) switch_kinds();
  if (on_) switch_calls();
  if (!on_ || demand_.has_collector) return;
  // Records of graphs stay on for good, since graphs would be slow or unsafe without them.
  if (!kinds_.allows_graphs()) return switch_off();
  if (had_collector) read_all();
}

void Tracer::follow_collectors(Moment moment) {
  if (forked_) return;
  std::unique_lock lock(control_, kRequestTimeout);
  if (!lock) return;
  if (std::exchange(has_begun_, true)) {
    // Following reads records, which a thread of the collector's could not write.
    lock.unlock();
    return request(0);
  }
  follow(moment);
  driver_is_starting_ = moment == kAsDriverInitializes && demand_.has_bursts;
}

void Tracer::count_drops() {
  if (size_t dropped = 0; flushed_ && cupti_.take_dropped(nullptr, 0, &dropped) == kSuccess) {
    dropped_ += dropped;
  }
  size_t dropped = dropped_.exchange(0);
  if (!dropped) return;
  hrrs_count_lost(dropped);
  if (!std::exchange(has_dropped_, true)) {
    hrrs_private_notice("cuda",
                        "CUPTI dropped records for want of buffers, because too much GPU work was "
                        "queued or the collector fell behind");
  }
}

// The process can run nothing more on any GPU, so this is the end of its records.
void Tracer::report(const Fault& fault) {
  finished_ = true;
  flusher_.flush(true, kSettleTime);
  reader_.read_after(fault);
  bursts_.end();
}

Reader::Outcome Tracer::read(Reader::Pass pass) {
  Reader::Outcome outcome = reader_.read(pass);
  const bool is_late = needs_graph_records() && !kinds_.allows_graphs();
  graph_cost_.add(outcome.graph_nodes, is_late ? GraphCost::kOptionCameLate
                                       : demand_.has_collector && !demand_.has_bursts
                                           ? GraphCost::kNoOption
                                           : GraphCost::kExpected);
  return outcome;
}

Reader::Outcome Tracer::flush_and_read(bool forced, int64_t open_before_ns) {
  if (finished_) return {};
  forcing_ |= forced;
  flushed_ = buffers_.list().empty() || flusher_.flush(forced, kFlushTimeout);
  flushed_at_ = Clock::now();
  if (std::optional<Fault> fault = flusher_.fault()) return report(*fault), Reader::Outcome{};
  Reader::Outcome outcome = read({flushed_, forcing_, open_before_ns});
  awaits_work_ = recording_.work || stays_on() || outcome.has_unfinished;
  flusher_.check_next(outcome.waiting_devices);
  if (flushed_) forcing_ = false;
  count_drops();
  return outcome;
}

void Tracer::write_finished() {
  Reader::Outcome outcome = flush_and_read();
  bool hidden = outcome.stall_hides_work || outcome.oldest_unreadable_ns < epoch_ns() - kStallNs;
  if (flushed_ && hidden) flush_and_read(true);
}

void Tracer::settle() {
  auto deadline = Clock::now() + kSettleTime;
  Reader::Outcome outcome = flush_and_read();
  int64_t asked_ns = epoch_ns();
  while (std::min(outcome.oldest_unfinished_ns, outcome.oldest_unreadable_ns) <= asked_ns) {
    if (Clock::now() >= deadline) {
      bool hidden = outcome.has_several_streams || outcome.oldest_unreadable_ns <= asked_ns;
      bool forced = flushed_ && hidden;
      return void(flush_and_read(forced, forced ? INT64_MAX : asked_ns));
    }
    std::this_thread::sleep_for(5ms);
    outcome = flush_and_read();
  }
}

// Returns how long nothing needs doing, unless somebody asks.
Tracer::Clock::duration Tracer::serve(int requests, bool buffer_returned) {
  std::unique_lock lock(control_);
  if (std::exchange(driver_is_starting_, false)) {
    lock.unlock();
    wait_for_driver();
    lock.lock();
  }
  auto next_flush = [&] { return flushed_at_ + (awaits_work_ ? kFlushPeriod : kIdleFlushPeriod); };
  if (on_ && !finished_) {
    if (requests & kExit) {
      flush_and_read();
      writer_.end_abandoned();
    }
    if (requests & kSettle) {
      settle();
      if (!(requests & kYield)) bursts_.store();
      if (!(requests & kExit)) graph_cost_.close();
    } else if (requests & kWriteFinished || Clock::now() >= next_flush()) {
      write_finished();
    } else if (buffer_returned) {
      read({flushed_, forcing_, 0});
    }
  }
  if (finished_) {  // Calls are still traced after a fault, and no work will ask for them.
    launches_.catch_up();
    launches_.forget(epoch_ns(), {});
  }
  if (requests & kYield) yield();
  if (requests & kExit) {
    finished_ = true;
    flusher_.cancel();
  }
  // A client that is waiting to come in must not find that we have switched on again.
  if (has_begun_ && !(requests & kYield)) follow(kLater);
  Clock::duration rest = demand_.has_bursts ? kBurstPollPeriod : kFlushPeriod;
  if (on_ && !finished_) rest = std::min(rest, next_flush() - Clock::now());
  return std::min<Clock::duration>(rest, std::chrono::nanoseconds(demand_.until_ns - epoch_ns()));
}

void Tracer::run() {
  Clock::duration rest = kBurstPollPeriod;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait_for(lock, rest, [&] { return asked_ > served_ || buffer_returned_; });
    const int requests = std::exchange(requests_, 0);
    const bool buffer_returned = std::exchange(buffer_returned_, false);
    const uint64_t ticket = asked_;
    lock.unlock();
    rest = serve(requests, buffer_returned);
    lock.lock();
    served_ = ticket;
    changed_.notify_all();
  }
}

void Tracer::request(int requests) {
  if (forked_) return;
  std::unique_lock lock(mutex_);
  requests_ |= requests;
  uint64_t ticket = ++asked_;
  changed_.notify_all();
  changed_.wait_for(lock, kRequestTimeout, [&] { return served_ >= ticket; });
}

}  // namespace hrrs::cuda
