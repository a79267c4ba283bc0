#include "drain/ring_reader.hpp"

#include <sys/file.h>

#include <filesystem>
#include <utility>

namespace hrrs::drain {

using namespace shared;

namespace {

constexpr nlink_t kRingNames = 2;  // It has its draft's name too, for a moment or after a kill.

template <size_t N>
std::vector<std::string> split(const char (&list)[N], size_t start, size_t end) {
  const std::string copy(list + start, list + std::clamp(end, start, N));
  std::vector<std::string> items;
  for (size_t at = 0; at < copy.size(); at += items.back().size() + 1) {
    items.emplace_back(copy.c_str() + at);
  }
  return items;
}

}  // namespace

std::unique_ptr<RingReader> RingReader::open(std::string path, std::string directory,
                                             uint32_t half_bytes) {
  errno = 0;
  const Descriptor file(path.c_str(), O_RDWR);
  if (file.private_size(kRingNames) < int64_t(kNamesOffset)) return nullptr;
  auto* ring = static_cast<Ring*>(map_file(file.get(), sizeof(Ring)));
  if (!ring) return nullptr;
  ring->lanes.load(acquire);  // pairs with the release in make_ring
  std::unique_ptr<RingReader> reader(new RingReader);
  reader->path_ = std::move(path);
  reader->directory_ = std::move(directory);
  reader->half_bytes_ = half_bytes;
  reader->ring_ = ring;
  reader->clock_ = ring->clock == kCpuCounter ? kCpuCounter : kMonotonic;
  reader->identity_ = {ring->pid,
                       ring->parent_pid,
                       ring->pid_namespace,
                       ring->start_ticks,
                       ring->opened_ts,
                       split(ring->command, 0, ring->command_bytes),
                       split(ring->variables, 0, ring->variable_bytes)};
  return reader;
}

RingReader::~RingReader() {
  for (const Lane& lane : lanes_) {
    if (lane.shared) unmap_file(lane.shared, lane_bytes());
  }
  unmap_file(ring_, sizeof(Ring));
}

bool RingReader::is_alive(const std::string& path) {
  const Descriptor file(path.c_str(), O_RDONLY);
  // Being out of descriptors, or having the file removed under us, says nothing of the process.
  return !file || flock(file.get(), LOCK_SH | LOCK_NB);
}

std::optional<int> RingReader::exit_code() const {
  const uint32_t code = ring_->exit_code_plus_one.load(relaxed) - 1;
  return code < 256 ? std::optional<int>(code) : std::nullopt;
}

uint32_t RingReader::lanes() const {
  return std::min(ring_->lanes.load(acquire), kMaxLanes);  // pairs with the release in open_lane
}

std::optional<Half> RingReader::peek(uint32_t index) {
  if (index >= lanes_.size()) lanes_.resize(index + 1);
  Lane& lane = lanes_[index];
  if (!lane.shared) {
    errno = 0;
    const Descriptor file((directory_ + "/lane-" + std::to_string(index)).c_str(), O_RDWR);
    if (file.private_size() < int64_t(lane_bytes())) return std::nullopt;
    if (!(lane.shared = static_cast<shared::Lane*>(map_file(file.get(), lane_bytes()))))
      return std::nullopt;
    lane.generation = lane.shared->released.load(relaxed);  // not 0 after a dead collector
  }
  const unsigned half = lane.generation % 2;
  // In this order: the commit word of a half that was seen sealed is its last.
  const uint32_t sealed = lane.shared->sealed.load(acquire);  // pairs with switch_halves
  test_point("between sealed and committed");
  const uint64_t commit = lane.shared->committed[half].load(acquire);  // pairs with Writer::advance
  const char* start =
      reinterpret_cast<char*>(lane.shared) + kHalvesOffset + half * size_t(half_bytes_);
  return Half{reinterpret_cast<const uint64_t*>(start), lane.generation, commit,
              sealed == lane.generation + 1};
}

void RingReader::release(uint32_t index) {
  Lane& lane = lanes_[index];
  lane.shared->released.store(++lane.generation, shared::release);  // pairs with find_room
  futex_wake(lane.shared->released);
}

bool RingReader::read_names(Names& names) {
  // Pairs with the release in publish.
  const uint32_t bytes = std::min(ring_->name_bytes.load(acquire), kMaxNameBytes);
  if (bytes == name_bytes_seen_ || bytes <= name_bytes_) return true;
  const Descriptor file(path_.c_str(), O_RDONLY);
  if (!file) return !is_shortage();
  std::string log(bytes - name_bytes_, 0);
  const ssize_t got = pread(file.get(), log.data(), log.size(), kNamesOffset + name_bytes_);
  if (got < 0) return true;
  name_bytes_ += names.add({log.data(), size_t(got)});
  name_bytes_seen_ = bytes;
  return true;
}

uint64_t RingReader::lost_ends() const {
  return ring_->lost_ends.load(acquire);  // pairs with the release in write_end
}

uint64_t RingReader::retirements() const {
  return ring_->retirements.load(acquire);  // pairs with the release in let_go
}

uint32_t RingReader::flush_requested() const {
  return ring_->flush_requested.load(acquire);  // pairs with the release in hrrs_flush
}

void RingReader::flushed(uint32_t ticket) {
  if (int32_t(ticket - ring_->flush_done.load(relaxed)) <= 0) return;
  ring_->flush_done.store(ticket, shared::release);  // pairs with the acquire in hrrs_flush
  futex_wake(ring_->flush_done);
}

std::vector<std::pair<std::string, std::string>> RingReader::take_notices() {
  // Pairs with the release in hrrs_private_notice.
  const uint32_t end = std::min<size_t>(ring_->notice_bytes.load(acquire), sizeof ring_->notices);
  std::vector<std::pair<std::string, std::string>> notices;
  if (end <= notice_bytes_) return notices;
  const auto items = split(ring_->notices, std::exchange(notice_bytes_, end), end);
  for (size_t at = 0; at + 1 < items.size(); at += 2)
    notices.emplace_back(items[at], items[at + 1]);
  return notices;
}

std::vector<std::string> RingReader::take_blobs(bool look_anyway) {
  const uint64_t bytes = ring_->blob_bytes.load(acquire);  // pairs with the release in hand_over
  std::vector<std::string> paths;
  if (blob_bytes_ == bytes && !look_anyway) return paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory_, error), end; entry != end;
       entry.increment(error)) {
    const std::string path = entry->path();
    if (!entry->path().filename().string().starts_with("blob-") || blobs_out_.contains(path))
      continue;
    struct stat status;
    if (lstat(path.c_str(), &status) || !is_private_file(status, kRingNames)) continue;
    blobs_out_[path] = status.st_size;
    paths.push_back(path);
  }
  if (!error) blob_bytes_ = bytes;
  return paths;
}

void RingReader::remove_blob(const std::string& path) {
  unlink(path.c_str());
  ring_->blob_bytes_stored.fetch_add(blobs_out_[path] + 1, relaxed);
  blobs_out_.erase(path);
}

}  // namespace hrrs::drain
