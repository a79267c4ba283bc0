// Files and arrays of any size that take a fixed amount of memory. Small ones never reach the disk.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace hrrs::importing {

// A scratch file could not be made, written or read. The usual cause is a full disk.
struct ScratchError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Owns the descriptors of one import's scratch files, which have no names.
class ScratchSpace {
 public:
  // `cache_bytes` is for each file. `poll` is called during long work, and may throw to stop it.
  ScratchSpace(std::string directory, size_t cache_bytes, std::function<void()> poll)
      : directory_(std::move(directory)), cache_bytes_(cache_bytes), poll_(std::move(poll)) {}
  ScratchSpace(const ScratchSpace&) = delete;
  ~ScratchSpace() { close(); }

  // On NFS, a directory cannot be removed while a file of it is open, even an unlinked one.
  void close();
  size_t cache_bytes() const { return cache_bytes_; }

 private:
  friend class ScratchFile;

  size_t open_file();
  void close_file(size_t file);
  void transfer(size_t file, bool writing, uint64_t offset, char* bytes, size_t size);

  std::string directory_;
  size_t cache_bytes_;
  std::function<void()> poll_;
  std::vector<int> descriptors_;
  uint64_t transfers_ = 0;
};

// A file behind a write-back cache. A mapping would be simpler, but its pages count as the
// process's memory, and a full disk would be a SIGBUS.
class ScratchFile {
 public:
  explicit ScratchFile(ScratchSpace& space);
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile();

  void read(uint64_t offset, void* to, size_t size);
  void write(uint64_t offset, const void* from, size_t size);

 private:
  struct Page {
    uint64_t number = UINT64_MAX;
    bool changed = false;
    std::unique_ptr<char[]> bytes;
  };

  Page& page(uint64_t number);

  ScratchSpace& space_;
  std::vector<Page> cache_;  // A page can only be at its number modulo the size, a power of two.
  size_t file_ = 0;
  uint64_t pages_on_disk_ = 0;  // The file is opened when the first page leaves the cache.
};

// Byte strings, which are written once and read by their extents.
class ScratchBytes {
 public:
  struct Extent {
    uint64_t offset = 0, size = 0;
  };

  explicit ScratchBytes(ScratchSpace& space) : file_(space) {}

  Extent add(std::string_view bytes);
  std::string_view get(Extent extent);  // valid until the next call

 private:
  ScratchFile file_;
  uint64_t size_ = 0;
  std::string found_;
};

template <typename T>
class ScratchArray {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit ScratchArray(ScratchSpace& space)
      : space_(&space), file_(std::make_unique<ScratchFile>(space)) {}

  uint64_t size() const { return size_; }
  T get(uint64_t index) const {
    if (index >= size_) throw std::out_of_range("there is no such item in a scratch array");
    T item;
    file_->read(index * sizeof(T), &item, sizeof(T));
    return item;
  }
  void set(uint64_t index, const T& item) { file_->write(index * sizeof(T), &item, sizeof(T)); }
  void push_back(const T& item) { set(size_++, item); }
  void pop_back() { --size_; }

  // Sorts by `<`: first runs that fit in memory, which are then merged in one pass.
  void sort() {
    const uint64_t run_length = std::max<size_t>(2 * space_->cache_bytes() / sizeof(T), 1);
    std::vector<SortedRun> runs;
    for (uint64_t first = 0; first < size_; first += run_length) {
      SortedRun run{first, std::min(first + run_length, size_)};
      refill(run, run_length);
      std::sort(run.items.begin(), run.items.end());
      file_->write(first * sizeof(T), run.items.data(), run.items.size() * sizeof(T));
      runs.push_back({first, run.stop});
    }
    if (runs.size() > 1) merge(runs, std::max<uint64_t>(run_length / runs.size(), kLeastRefill));
  }

 private:
  static constexpr uint64_t kLeastRefill = 64;

  struct SortedRun {
    uint64_t next, stop;  // the part of the array still to be read
    std::vector<T> items = {};
    size_t used = 0;
  };

  bool refill(SortedRun& run, uint64_t most) {
    run.items.resize(std::min(most, run.stop - run.next));
    file_->read(run.next * sizeof(T), run.items.data(), run.items.size() * sizeof(T));
    run.next += run.items.size();
    run.used = 0;
    return !run.items.empty();
  }

  void merge(std::vector<SortedRun>& runs, uint64_t refill_length) {
    const auto later = [](const SortedRun* a, const SortedRun* b) {
      return b->items[b->used] < a->items[a->used];
    };
    std::vector<SortedRun*> heap;
    for (SortedRun& run : runs) {
      refill(run, refill_length);
      heap.push_back(&run);
    }
    std::ranges::make_heap(heap, later);
    ScratchArray merged(*space_);
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, later);
      SortedRun& run = *heap.back();
      merged.push_back(run.items[run.used++]);
      if (run.used < run.items.size() || refill(run, refill_length)) {
        std::ranges::push_heap(heap, later);
      } else {
        heap.pop_back();
      }
    }
    *this = std::move(merged);
  }

  ScratchSpace* space_;
  std::unique_ptr<ScratchFile> file_;
  uint64_t size_ = 0;
};

}  // namespace hrrs::importing
