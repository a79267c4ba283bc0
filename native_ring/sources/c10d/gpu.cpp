#include "sources/c10d/gpu.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <list>
#include <map>

#include "producer/internal.h"
#include "sources/common/loaded.hpp"
#include "sources/common/thread.hpp"

namespace hrrs::c10d {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kMaxPending = 4096;
// `diagnose` loses a wait whose end is noted over 5 ms late; see analysis/digest/waits.hpp.
constexpr Clock::duration kShortestPause = 250us, kLongestPause = 3ms;
constexpr Clock::duration kThoroughEvery = 100ms, kIdleTime = 1s;
constexpr Clock::duration kLongestWaitForPoll = 200ms;

constexpr int kCudaNotReady = 600, kEventWithoutTiming = 2, kRelaxedCapture = 2;
constexpr int kTimeout = 1;  // Of c10d::ErrorType.

struct Functions {
  int (*get_context)(void**);
  int (*set_context)(void*);
  int (*stream_context)(void* stream, void**);
  int (*is_capturing)(void* stream, int*);
  int (*exchange_capture_mode)(int*);
  int (*create_event)(void**, unsigned flags);
  int (*record_event)(void* event, void* stream);
  int (*query_event)(void*);
  int (*error_name)(int, const char**);
  int (*current_stream)(int device, void**);
  void (*copy_work)(void* to, const Work*);
  bool (*work_is_done)(Work*);
  int (*backend_error)(Backend*);

  bool bind_all() {
    using sources::bind;
    void* const cuda = sources::open_loaded("libcuda.so");
    void* const torch = sources::open_loaded("libtorch_cuda.so");
    return cuda && torch && bind(get_context, cuda, "cuCtxGetCurrent") &&
           bind(set_context, cuda, "cuCtxSetCurrent") &&
           bind(stream_context, cuda, "cuStreamGetCtx") &&
           bind(is_capturing, cuda, "cuStreamIsCapturing") &&
           bind(exchange_capture_mode, cuda, "cuThreadExchangeStreamCaptureMode") &&
           bind(create_event, cuda, "cuEventCreate") && bind(record_event, cuda, "cuEventRecord") &&
           bind(query_event, cuda, "cuEventQuery") && bind(error_name, cuda, "cuGetErrorName") &&
           bind(current_stream, torch, "aoti_torch_get_current_cuda_stream") &&
           bind(copy_work, torch, "_ZN4c10d16ProcessGroupNCCL8WorkNCCLC1ERKS1_") &&
           bind(work_is_done, torch,
                "_ZNK4c10d16ProcessGroupNCCL8WorkNCCL28finishedGPUExecutionInternalEv") &&
           bind(backend_error, torch, "_ZN4c10d16ProcessGroupNCCL8getErrorEv");
  }
} call;

// The copy of a work that PyTorch makes for its watchdog: it has the events, and not the outputs.
struct WorkCopy {
  explicit WorkCopy(const Work* work) { call.copy_work(storage, work); }
  WorkCopy(const WorkCopy&) = delete;
  ~WorkCopy() {
    const auto destructor = reinterpret_cast<void (*)(void*)>(work()->vtable[0]);
    destructor(storage);
  }

  Work* work() { return std::launder(reinterpret_cast<Work*>(storage)); }

  alignas(std::max_align_t) char storage[2048];  // This is about three times its size.
};

struct Pending {
  std::shared_ptr<Health> health;
  void* context;
  Rows rows;
  std::unique_ptr<WorkCopy> work;
  void* event = nullptr;  // Ours, for an operation that has no work.
  Clock::time_point issued = Clock::now();

  void fail(std::string_view error) const {
    for (const auto& row : rows) row->set_error(error);
  }
};

// Keeps our calls of CUDA out of the `cuda-api` source's rows.
struct Muted {
  Muted() { hrrs_private_mute_thread(true); }
  ~Muted() { hrrs_private_mute_thread(false); }
};

// Lets this thread use events of `context` while another thread captures a graph.
class UsingContext {
 public:
  explicit UsingContext(void* context) : context_(context) {
    call.get_context(&before_);
    if (before_ != context_) call.set_context(context_);
    call.exchange_capture_mode(&mode_);
  }
  UsingContext(const UsingContext&) = delete;
  ~UsingContext() {
    call.exchange_capture_mode(&mode_);
    if (before_ != context_) call.set_context(before_);
  }

 private:
  void *context_, *before_ = nullptr;
  int mode_ = kRelaxedCapture;
};

bool has_ended(const Pending& pending) {
  const Muted muted;
  bool ended = true;
  try {
    const UsingContext context(pending.context);
    if (pending.work) {
      ended = call.work_is_done(pending.work->work());
    } else if (const int result = call.query_event(pending.event); result == kCudaNotReady) {
      ended = false;
    } else if (result) {
      const char* name = nullptr;
      call.error_name(result, &name);
      pending.fail(name ? name : "");
    }
  } catch (const std::exception& error) {
    pending.fail(error.what());
  }
  const std::string_view failure = pending.health->failure();
  if (!failure.empty()) pending.fail(failure);
  return ended || !failure.empty();
}

// Only its own thread queries CUDA, and without the mutex, so that a hung query holds up no other.
class Poller {
 public:
  const pid_t process = getpid();

  // False if the work cannot be watched.
  bool watch(std::shared_ptr<Health> health, Work* work, int device, Rows& rows) {
    const Muted muted;
    void *stream, *context;
    int capturing;
    if (call.current_stream(device, &stream) || call.is_capturing(stream, &capturing) ||
        capturing || call.stream_context(stream, &context) || count_ >= kMaxPending) {
      return false;
    }
    Pending pending{std::move(health), context};
    if (work) {
      pending.work = std::make_unique<WorkCopy>(work);
    } else if (!(pending.event = take_event(context)) || call.record_event(pending.event, stream)) {
      return false;
    }
    const std::lock_guard lock(mutex_);
    if (stopping_) return false;
    pending.rows = std::move(rows);
    inbox_.push_back(std::move(pending));
    ++count_;
    if (idle_) wake_.notify_one();
    return true;
  }

  void poll_now(bool then_stop) {
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    stopping_ = then_stop;
    const uint64_t request = ++requested_;
    wake_.notify_one();
    polled_.wait_for(lock, kLongestWaitForPoll, [&] { return served_ >= request; });
  }

  void run() {
    std::unique_lock lock(mutex_);
    const auto is_requested = [&] { return requested_ > served_; };
    for (auto last_busy = Clock::now();;) {
      const uint64_t request = requested_;
      const bool is_last = stopping_;
      pending_.splice(pending_.end(), inbox_);
      if (!pending_.empty()) last_busy = Clock::now();
      const bool thorough = is_requested();
      lock.unlock();
      poll(thorough);
      lock.lock();
      served_ = request;
      polled_.notify_all();
      if (is_last) return;

      // Waking this thread would cost the job more than all else, so it blocks only when long idle.
      const auto now = Clock::now();
      if ((idle_ = now - last_busy > kIdleTime)) {
        wake_.wait(lock, [&] { return count_ || is_requested(); });
        idle_ = false;
      } else {
        const auto waited = pending_.empty() ? Clock::duration() : now - last_progress_;
        wake_.wait_for(lock, std::clamp(waited / 32, kShortestPause, kLongestPause), is_requested);
      }
    }
  }

 private:
  void poll(bool thorough) {
    // A group's operations mostly end in order, and each query takes a lock of the driver's. So
    // those behind an unfinished one are asked about only now and then.
    const auto now = Clock::now();
    thorough |= now - last_thorough_ > kThoroughEvery;
    if (thorough) last_thorough_ = now;
    if (!pending_.empty()) last_progress_ = std::max(last_progress_, pending_.back().issued);
    std::vector<Health*> busy;
    count_ -= pending_.remove_if([&](Pending& pending) {
      if (std::ranges::count(busy, pending.health.get())) return false;
      if (!has_ended(pending)) {
        if (!thorough) busy.push_back(pending.health.get());
        return false;
      }
      pending.rows.clear();
      last_progress_ = now;
      const std::lock_guard lock(mutex_);
      if (pending.event) spare_events_[pending.context].push_back(pending.event);
      return true;
    });
  }

  void* take_event(void* context) {
    void* event = nullptr;
    {
      const std::lock_guard lock(mutex_);
      if (auto& spare = spare_events_[context]; !spare.empty()) {
        event = spare.back();
        spare.pop_back();
        return event;
      }
    }
    const UsingContext using_context(context);
    return call.create_event(&event, kEventWithoutTiming) ? nullptr : event;
  }

  // These are the thread's own.
  std::list<Pending> pending_;
  Clock::time_point last_thorough_, last_progress_;

  std::atomic<size_t> count_ = 0;

  std::mutex mutex_;  // It guards what follows.
  std::condition_variable wake_, polled_;
  std::list<Pending> inbox_;
  std::map<void*, std::vector<void*>> spare_events_;
  uint64_t requested_ = 0, served_ = 0;
  bool idle_ = false, stopping_ = false;
};

std::atomic<Poller*> started_poller;

void start_poller() {
  auto poller = std::make_unique<Poller>();
  const auto run = [](void* self) -> void* { return static_cast<Poller*>(self)->run(), nullptr; };
  if (call.bind_all() && sources::start_thread("hrrstream-c10d", run, poller.get())) {
    started_poller = poller.release();
  } else {
    hrrs_private_notice("c10d", "cannot tell when this GPU ends a collective; rows are `queued`");
  }
}

// A forked child has neither the thread nor CUDA.
Poller* own_poller() {
  Poller* const poller = started_poller;
  return poller && poller->process == getpid() ? poller : nullptr;
}

}  // namespace

void Health::forget_backend() {
  const std::lock_guard lock(mutex_);
  backend_ = nullptr;
}

std::string_view Health::failure() {
  if (aborted_) return "the process group was aborted";
  const std::lock_guard lock(mutex_);
  const int error = backend_ ? call.backend_error(backend_) : 0;
  return !error              ? ""
         : error == kTimeout ? "the process group timed out"
                             : "the process group failed";
}

void watch_gpu_work(std::shared_ptr<Health> health, Work* work, int device, Rows rows) {
  std::erase_if(rows, [](const auto& row) { return !row->is_recorded(); });
  if (rows.empty()) return;
  static std::once_flag once;
  std::call_once(once, start_poller);
  Poller* const poller = own_poller();
  const bool is_known = !work || class_name(work->vtable) == "N4c10d16ProcessGroupNCCL8WorkNCCLE";
  if (!poller || !is_known || !poller->watch(std::move(health), work, device, rows)) {
    std::ranges::for_each(rows, &Row::set_queued);
  }
}

void end_finished_gpu_work() {
  if (Poller* const poller = own_poller()) poller->poll_now(false);
}

void stop_watching_gpus() {
  if (Poller* const poller = own_poller()) poller->poll_now(true);
}

}  // namespace hrrs::c10d
