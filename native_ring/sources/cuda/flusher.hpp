// Flushes CUPTI from a thread of its own. A flush waits for as long as a synchronous copy of the
// program's does, which is for ever in a hung job, and the reader has to go on meanwhile.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "sources/cuda/abi.hpp"

namespace hrrs::cuda {

// Starts a detached thread that takes none of the program's signals.
bool start_thread(const char* name, void* (*run)(void*), void* argument);

class Flusher {
 public:
  explicit Flusher(const Cupti& cupti) : cupti_(cupti) {}

  bool start();

  // False if the flush is still waiting after `patience`.
  bool flush(bool forced, std::chrono::milliseconds patience);

 private:
  void run();

  const Cupti& cupti_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t asked_ = 0, done_ = 0;
  bool forced_ = false;
};

}  // namespace hrrs::cuda
