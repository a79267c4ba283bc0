#include "analysis/timeline/sorter.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <tuple>

#include "analysis/nearly_sorted.hpp"

namespace hrrs {
namespace {

constexpr size_t kChunk = 128 << 10;

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

}  // namespace

void Sorter::add(const Event& event) {
  keys_.push_back({event.start, event.end, static_cast<uint32_t>(payloads_.size()),
                   static_cast<uint32_t>(event.payload.size())});
  payloads_ += event.payload;
  if (payloads_.size() + keys_.size() * sizeof(Key) >= memory_) spill();
}

void Sorter::sort() {
  sort_nearly_sorted(keys_, [](const Key& a, const Key& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  });
}

void Sorter::spill() {
  sort();
  const uint64_t position = file_size_;
  std::string chunk;
  for (const Key& key : keys_) {
    chunk.append(reinterpret_cast<const char*>(&key), sizeof key);
    chunk.append(payloads_, key.offset, key.size);
    if (chunk.size() >= kChunk) write(chunk), chunk.clear();
  }
  write(chunk);
  runs_.push_back({position, file_size_});
  keys_.clear();
  payloads_.clear();
}

void Sorter::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(fd_, bytes.data(), bytes.size(), file_size_);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail(errno);
    bytes.remove_prefix(written);
    file_size_ += written;
  }
}

const char* Sorter::read(SortedRun& run, size_t size) {
  while (run.buffer.size() - run.used < size) {
    run.buffer.erase(0, run.used);
    run.used = 0;
    const size_t held = run.buffer.size();
    run.buffer.resize(held + std::min<uint64_t>(std::max(kChunk, size), run.stop - run.position));
    const ssize_t got = pread(fd_, &run.buffer[held], run.buffer.size() - held, run.position);
    if (got == 0 || (got < 0 && errno != EINTR)) fail(got ? errno : EIO);
    run.buffer.resize(held + std::max<ssize_t>(got, 0));
    run.position += run.buffer.size() - held;
  }
  run.used += size;
  return run.buffer.data() + run.used - size;
}

bool Sorter::later(uint32_t a, uint32_t b) const {
  const Key &x = runs_[a].head, &y = runs_[b].head;
  return std::tie(x.start, y.end, a) > std::tie(y.start, x.end, b);
}

void Sorter::queue(uint32_t index) {
  SortedRun& run = runs_[index];
  if (run.position == run.stop && run.used == run.buffer.size()) return;
  std::memcpy(&run.head, read(run, sizeof(Key)), sizeof(Key));
  heap_.push_back(index);
  std::push_heap(heap_.begin(), heap_.end(), [this](auto a, auto b) { return later(a, b); });
}

bool Sorter::next(Event& event) {
  if (!reading_) {
    reading_ = true;
    runs_.empty() ? sort() : spill();
    for (uint32_t run = 0; run < runs_.size(); ++run) queue(run);
  } else if (!runs_.empty()) {
    queue(given_);  // only now, as reading moves the payload that was last given out
  }

  if (runs_.empty() && given_ < keys_.size()) {
    const Key& key = keys_[given_++];
    event = {key.start, key.end, std::string_view(payloads_).substr(key.offset, key.size)};
    return true;
  }
  if (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), [this](auto a, auto b) { return later(a, b); });
    SortedRun& run = runs_[given_ = heap_.back()];
    heap_.pop_back();
    event = {run.head.start, run.head.end, {read(run, run.head.size), run.head.size}};
    return true;
  }

  if (file_size_ && ftruncate(fd_, 0)) fail(errno);
  keys_.clear();
  payloads_.clear();
  runs_.clear();
  file_size_ = given_ = 0;
  reading_ = false;
  return false;
}

}  // namespace hrrs
