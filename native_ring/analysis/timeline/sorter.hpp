// Puts any number of events in order of time, in bounded memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hrrs {

// Events leave by rising start, and the longer first, so a span precedes what it contains. What
// does not fit in memory goes to a scratch file as sorted runs, which are merged in one pass.
class Sorter {
 public:
  struct Event {
    int64_t start, end;
    std::string_view payload;  // valid until the next call
  };

  // The caller keeps `scratch_fd` open. Its failures are thrown as std::system_error.
  Sorter(int scratch_fd, size_t memory) : fd_(scratch_fd), memory_(memory) {}

  void add(const Event& event);
  // Once this has been called, `add` must wait until it has returned false.
  bool next(Event& event);

 private:
  struct Key {
    int64_t start, end;
    uint32_t offset, size;
  };
  struct SortedRun {
    uint64_t position, stop;  // the part of the file still to be read
    std::string buffer = {};
    size_t used = 0;
    Key head = {};
  };

  void sort();
  void spill();
  void write(std::string_view bytes);
  const char* read(SortedRun& run, size_t size);
  void queue(uint32_t run);
  bool later(uint32_t a, uint32_t b) const;

  int fd_;
  size_t memory_;
  std::vector<Key> keys_;
  std::string payloads_;
  uint64_t file_size_ = 0;
  std::vector<SortedRun> runs_;
  std::vector<uint32_t> heap_;  // of runs, by their heads
  bool reading_ = false;
  size_t given_ = 0;
};

}  // namespace hrrs
