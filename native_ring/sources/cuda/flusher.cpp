#include "sources/cuda/flusher.hpp"

#include <pthread.h>

#include <csignal>
#include <utility>

namespace hrrs::cuda {

bool start_thread(const char* name, void* (*run)(void*), void* argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  bool started = pthread_create(&thread, nullptr, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!started) return false;
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  return true;
}

bool Flusher::start() {
  auto run = [](void* self) -> void* { return static_cast<Flusher*>(self)->run(), nullptr; };
  return start_thread("hrrs-cupti", run, this);
}

bool Flusher::flush(bool forced, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  uint64_t ticket = ++asked_;
  forced_ |= forced;
  changed_.notify_all();
  return changed_.wait_for(lock, patience, [&] { return done_ >= ticket; });
}

void Flusher::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return asked_ > done_; });
    uint64_t ticket = asked_;
    bool forced = std::exchange(forced_, false);
    lock.unlock();
    cupti_.flush(forced ? kForcedFlush : 0);
    lock.lock();
    done_ = ticket;
    changed_.notify_all();
  }
}

}  // namespace hrrs::cuda
