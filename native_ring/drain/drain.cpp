#include "drain/drain.hpp"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/file.h>

#include <charconv>
#include <filesystem>

namespace hrrs::drain {

using namespace shared;
using namespace std::chrono_literals;

namespace {

constexpr int64_t kShortestPollNs = 2'000'000, kLongestPollNs = 50'000'000;
constexpr int64_t kRescanNs = 1'000'000'000;  // for a process killed before it could ring
constexpr int64_t kTickPatienceNs = 2'000'000'000;

// A stream costs memory and mappings, and short processes can end faster than sinks store them. So
// from the first backlog on, the rings of ended processes wait unopened, and from the second on,
// all new rings do.
constexpr size_t kBacklogForEnded = 64, kBacklogForLiving = 256;

template <size_t N>
void fill_list(char (&list)[N], const std::vector<std::string>& items, const std::string& what) {
  size_t at = 0;
  for (const std::string& item : items) {
    if (item.empty() || item.find('\0') != item.npos || at + item.size() + 2 > N) {
      throw std::invalid_argument(what + " must not be empty or hold NUL, and may take " +
                                  std::to_string(N - 2) + " bytes in all");
    }
    at += item.copy(list + at, item.size()) + 1;
  }
}

// The entries of a directory that are named by a process id.
std::vector<uint64_t> list_processes(const std::string& directory) {
  std::vector<uint64_t> processes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    uint64_t process = 0;
    std::from_chars(name.data(), name.data() + name.size(), process);
    if (process && process <= kMaxId && name == std::to_string(process))
      processes.push_back(process);
  }
  return processes;
}

}  // namespace

void throw_errno(const std::string& what, int error) {
  throw std::system_error(error, std::generic_category(), what);
}

Drain::Drain(const std::string& directory, const Options& options)
    : ready_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), context_{.directory = directory} {
  if (options.half_bytes < kMinHalfBytes || options.half_bytes > kMaxHalfBytes) {
    throw std::invalid_argument("half a buffer must be between 4 KiB and 16 MiB");
  }
  if (directory.size() >= kMaxDirectory) throw_errno(directory, ENAMETOOLONG);
  const auto draft = std::make_unique<Control>();
  fill_list(draft->output, {options.output}, "the output's path");
  fill_list(draft->categories, options.categories, "categories");
  fill_list(draft->sources, options.sources, "sources");
  fill_list(draft->variables, options.variables, "variables");
  for (const uint32_t device : options.devices) {
    if (device >= 64) throw std::invalid_argument("devices are numbered from 0 to 63");
    draft->devices |= 1ull << device;
  }
  draft->magic = kMagic;
  draft->version = kVersion;
  draft->half_bytes = options.half_bytes / 64 * 64;
  draft->pid_namespace = own_pid_namespace();
  draft->pid = getpid();
  draft->wait_when_full = options.wait_when_full;
  draft->whole_graphs = options.whole_graphs;
  draft->burst_ns = options.burst_ns;
  draft->period_ns = options.period_ns;

  if (mkdir((directory + "/rings").c_str(), 0700)) throw_errno(directory);
  lock_control(O_CREAT | O_EXCL);
  std::memcpy(static_cast<void*>(control_), draft.get(), offsetof(Control, mode));
  control_->mode.store(kRunning, release);  // pairs with the acquire in map_control
  std::this_thread::sleep_for(1ms);         // for the clock's first slope
  start();
  thread_ = std::thread(&Drain::run, this);
}

Drain::Drain(const std::string& abandoned_directory)
    : ready_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      recovering_(true),
      context_{.directory = abandoned_directory} {
  lock_control(0);
  if (control_->magic != kMagic || control_->version != kVersion ||
      control_->half_bytes > kMaxHalfBytes) {
    const std::string version = std::to_string(control_->version);
    unmap_file(control_, sizeof(Control));
    throw std::invalid_argument("the buffers are damaged or of version " + version +
                                ", and this release reads version " + std::to_string(kVersion));
  }
  std::this_thread::sleep_for(50ms);  // A ring never read before is timed backwards from now.
  start();
  // Processes that were only seen from outside have a journal and no ring.
  for (const uint64_t process : list_processes(context_.directory)) {
    if (access(context_.ring_path(process).c_str(), F_OK)) stream_of(process);
  }
  thread_ = std::thread(&Drain::run, this);
}

Drain::~Drain() { stop(); }

void Drain::lock_control(int flags) {
  const std::string path = context_.directory + "/control";
  if (!ready_ || !is_private_directory(context_.directory.c_str())) throw_errno(context_.directory);
  const Descriptor file(path.c_str(), O_RDWR | flags);
  if (!file || (flags && !reserve(file.get(), 0, sizeof(Control)))) throw_errno(path);
  if (file.private_size() < int64_t(sizeof(Control))) throw_errno(path, EPERM);
  // Whoever asks if the collector lives holds the lock for a moment.
  for (int tries = 0; flock(file.get(), LOCK_EX | LOCK_NB); ++tries) {
    if (errno != EWOULDBLOCK || tries == 40) throw_errno(path);
    std::this_thread::sleep_for(5ms);
  }
  if (!(control_ = static_cast<Control*>(map_file(file.get(), sizeof(Control))))) throw_errno(path);
}

void Drain::start() {
  context_.half_bytes = control_->half_bytes;
  context_.retiring = has_item(control_->sources, "retire");
  context_.deliver = [this](RawBatch batch) {
    const std::lock_guard lock(mutex_);
    outbox_.push_back(std::move(batch));
    if (outbox_.size() == 1) signal_ready();
  };
  context_.beat = [this] {
    // Waiting for us is no use while the sinks are not served; they may need the waiter's GIL.
    if (context_.now - ticked_at_.load(relaxed) > kTickPatienceNs) return;
    control_->heartbeat.store(control_->heartbeat.load(relaxed) + 1, relaxed);
  };
  context_.now = now_ns(CLOCK_MONOTONIC);
  for (Calibrator& clock : context_.clocks) clock.update(context_.now);
  tick();
}

void Drain::signal_ready() { eventfd_write(ready_.get(), 1); }

Stream* Drain::stream_of(uint64_t process) {
  if (finished_.contains(process)) return nullptr;
  if (const auto found = streams_.find(process); found != streams_.end())
    return found->second.get();
  ended_and_waiting_.erase(process);
  auto stream = std::make_unique<Stream>(context_, process);
  if (!recovering_) {
    stream->start();
  } else if (const bool stored =
                 Descriptor(stream->ring_path().c_str(), O_RDONLY).private_size() == 0;
             stored || !stream->recover()) {
    finished_.insert(process);
    const std::lock_guard lock(mutex_);
    if (!stored) unrecoverable_.push_back(process);
    return nullptr;
  }
  return (streams_[process] = std::move(stream)).get();
}

// Whether a ring that has no stream may have one now.
bool Drain::admit(uint64_t process) {
  if (admits_all_) return true;
  if (backlog_ >= kBacklogForLiving) return false;
  if (!ended_and_waiting_.contains(process)) {
    if (RingReader::is_alive(context_.ring_path(process))) return true;
    ended_and_waiting_.insert(process);
  }
  return backlog_ < kBacklogForEnded && ++backlog_;
}

void Drain::find_rings() {
  const uint32_t arrivals = control_->arrivals.load(acquire);  // pairs with add_ring
  const bool has_room_again = waiting() && backlog_ < kBacklogForEnded / 2;
  if (std::exchange(arrivals_, arrivals) == arrivals && !has_room_again &&
      context_.now - scanned_at_ < kRescanNs) {
    return;
  }
  scanned_at_ = context_.now;
  const bool closed = control_->mode.load(relaxed) == kClosed;
  const auto listed = list_processes(context_.directory + "/rings");
  // The programs that one pid ran in turn come in together, or an exec would pass for a death.
  std::unordered_set<uint64_t> firsts(listed.begin(), listed.end());
  const auto all = firsts;
  for (const uint64_t process : listed) firsts.erase(next_process_id(process));
  size_t waiting = 0;
  for (const uint64_t first : listed) {
    context_.beat();
    if (!firsts.contains(first)) continue;
    if (!streams_.contains(first) && !finished_.contains(first) && !admit(first)) {
      ++waiting;
      continue;
    }
    for (uint64_t process = first; all.contains(process); process = next_process_id(process)) {
      if (Stream* stream = stream_of(process)) stream->find_ring();
    }
  }
  // From then on a sync covers every ring, even one that was being made at the close.
  admits_all_ |= closed && !waiting;
  waiting_count_.store(waiting, relaxed);
}

void Drain::find_loss_slots() {
  const size_t count =
      std::min<size_t>(control_->loss_slot_count.load(relaxed), std::size(control_->loss_slots));
  for (size_t index = 0; index < count; ++index) {
    LossSlot& slot = control_->loss_slots[index];
    const uint64_t process = slot.process.load(acquire) & kMaxId;  // pairs with claim_loss_slot
    if (!process || !slot.lost.load(relaxed) || slot.stored.load(relaxed) ||
        !loss_slots_found_.insert(index).second)
      continue;
    if (Stream* stream = stream_of(process)) stream->add_loss_slot(slot);
  }
}

// Returns whether there is more to do at once.
bool Drain::advance() {
  context_.now = now_ns(CLOCK_MONOTONIC);
  for (Calibrator& clock : context_.clocks) clock.update(context_.now);
  std::vector<std::function<void()>> commands;
  {
    const std::lock_guard lock(mutex_);
    commands.swap(commands_);
    if (std::exchange(context_.sync_ticket, sync_asked_) != sync_asked_) scanned_at_ = 0;
    calibration_ = context_.clocks[kCpuCounter].timeline().segments;
  }
  for (const auto& command : commands) command();
  if (stopping_) return false;
  find_rings();
  find_loss_slots();

  bool more = false;
  backlog_ = 0;
  uint64_t synced = context_.sync_ticket;
  for (const auto& [process, stream] : streams_) {
    context_.beat();
    more |= stream->advance();
    synced = std::min(synced, stream->synced());
    backlog_ += stream->is_backlog();
  }
  crowded_.store(backlog_ >= kBacklogForLiving, relaxed);
  const std::lock_guard lock(mutex_);
  if (synced > sync_ready_) sync_ready_ = synced, signal_ready();
  return more;
}

void Drain::run() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);  // They are the host's to handle.
  pthread_setname_np(pthread_self(), "hrrs-drain");
  try {
    while (!stopping_) {
      const uint32_t rung = control_->doorbell.load(acquire);  // pairs with ring_doorbell
      if (advance() || stopping_) continue;
      futex_wait(control_->doorbell, rung,
                 std::clamp(context_.latency_ns, kShortestPollNs, kLongestPollNs));
    }
  } catch (...) {
    // The heartbeat stops, so producers drop and count; a repair can carry on from the journals.
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    signal_ready();
  }
  streams_.clear();
}

void Drain::post(std::function<void()> command) {
  if (!is_ours()) return;
  const std::lock_guard lock(mutex_);
  if (!control_) return;
  commands_.push_back(std::move(command));
  if (commands_.size() == 1) ring_doorbell(*control_);
}

std::vector<RawBatch> Drain::take() {
  if (!is_ours()) return {};
  const std::lock_guard lock(mutex_);
  if (outbox_.empty() && failure_) std::rethrow_exception(failure_);
  eventfd_t count;
  if (!failure_) eventfd_read(ready_.get(), &count);
  synced_taken_.store(sync_ready_, relaxed);
  return std::exchange(outbox_, {});
}

void Drain::acknowledge(uint64_t process, uint64_t sequence) {
  post([=, this] {
    const auto found = streams_.find(process);
    if (found == streams_.end() || !found->second->acknowledge(sequence)) return;
    if (forgotten_.erase(process)) {
      unlink(found->second->ring_path().c_str());
    } else {
      finished_.insert(process);
    }
    streams_.erase(found);
  });
}

void Drain::forget(uint64_t process) {
  post([=, this] {
    if (streams_.contains(process)) forgotten_.insert(process);
    if (finished_.erase(process)) unlink(context_.ring_path(process).c_str());
  });
}

void Drain::flushed(uint64_t process, uint32_t ticket) {
  post([=, this] {
    if (streams_.contains(process)) streams_[process]->flushed(ticket);
  });
}

void Drain::observe(uint64_t process, std::vector<Observation> observations) {
  post([this, process, observations = std::move(observations)]() mutable {
    if (Stream* stream = stream_of(process)) stream->observe(std::move(observations));
  });
}

void Drain::finish(uint64_t process) {
  post([=, this] {
    find_loss_slots();
    if (Stream* stream = stream_of(process)) stream->finish();
  });
}

uint64_t Drain::sync() {
  if (!is_ours()) return 0;
  const std::lock_guard lock(mutex_);
  if (control_) ring_doorbell(*control_);
  return ++sync_asked_;
}

void Drain::set_latency(double seconds) {
  post([=, this] { context_.latency_ns = int64_t(std::clamp(seconds, 0.0, 3600.0) * 1e9); });
}

void Drain::set_paused(bool paused) {
  if (!is_ours()) return;
  const std::lock_guard lock(mutex_);
  if (!control_ || control_->mode.load(relaxed) != (paused ? kRunning : kPaused)) return;
  const uint32_t toggles = control_->toggles.load(relaxed);
  control_->toggled_at[toggles % std::size(control_->toggled_at)].store(now_ns(CLOCK_REALTIME),
                                                                        relaxed);
  control_->toggles.store(toggles + 1, release);  // pairs with the acquire in was_running_at
  control_->mode.store(paused ? kPaused : kRunning, relaxed);
}

void Drain::set_burst(int64_t start_ns, int64_t end_ns, uint32_t cause) {
  if (!is_ours()) return;
  const std::lock_guard lock(mutex_);
  if (!control_) return;
  control_->burst_cause.store(cause, relaxed);
  control_->burst_start.store(start_ns, relaxed);
  control_->burst_end.store(end_ns, release);  // pairs with hrrs_private_gpu_requests
}

// The rings are marked as cut off first, so that the next repair knows of it if this one is killed.
void Drain::cut_off_and_close() {
  const auto cut_off = [this](uint64_t process) {
    const auto ring = RingReader::open(context_.ring_path(process), {}, context_.half_bytes);
    if (ring) ring->cut_off();
  };
  std::unordered_set<uint64_t> seen;
  for (const uint64_t process : list_processes(context_.directory + "/rings")) {
    seen.insert(process);
    if (RingReader::is_alive(context_.ring_path(process))) cut_off(process);
  }
  control_->mode.store(kClosed, relaxed);
  for (const uint64_t process : list_processes(context_.directory + "/rings")) {
    if (!seen.contains(process)) cut_off(process);
  }
  scanned_at_ = 0;
}

void Drain::close_rings() {
  if (recovering_) return post([this] { cut_off_and_close(); });
  if (!is_ours()) return;
  const std::lock_guard lock(mutex_);
  if (control_) control_->mode.store(kClosed, relaxed);
}

std::vector<Segment> Drain::calibration() {
  if (!is_ours()) return {};
  const std::lock_guard lock(mutex_);
  return calibration_;
}

std::vector<uint64_t> Drain::unrecoverable() {
  if (!is_ours()) return {};
  const std::lock_guard lock(mutex_);
  return unrecoverable_;
}

void Drain::stop() {
  if (!is_ours()) return;
  post([this] { stopping_ = true; });
  if (thread_.joinable()) thread_.join();
  const std::lock_guard lock(mutex_);
  if (control_) unmap_file(std::exchange(control_, nullptr), sizeof(Control));
  ready_.reset();  // Python may keep this object long after.
}

}  // namespace hrrs::drain
