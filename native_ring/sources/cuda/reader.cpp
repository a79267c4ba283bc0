#include "sources/cuda/reader.hpp"

#include <algorithm>
#include <utility>

#include "producer/internal.h"
#include "sources/common/clock.hpp"

namespace hrrs::cuda {
namespace {

constexpr size_t kAlignment = 8;
constexpr size_t kUsualRecordBytes = 200;
constexpr int kMostCutsBySwitch = 16;  // one for each thread that is launching just then
constexpr int64_t kLongestSwitchNs = 100'000'000;

// A record's size depends on CUPTI's version. CUPTI steps over finished records only, so it is
// asked once, with a buffer in which one begins at every possible place.
size_t measure_record(const Cupti& cupti, Kind kind) {
  std::vector<uint64_t> words(512, kind);
  auto* bytes = reinterpret_cast<uint8_t*>(words.data());
  uint8_t* record = bytes;
  return cupti.next_record(bytes, words.size() * 8, &record) == kSuccess ? record - bytes : 0;
}

bool launched_before(const Work& one, const Work& other) {
  return static_cast<int32_t>(one.correlation - other.correlation) < 0;  // the ids wrap
}

bool keeps(Reader::Phase phase, const Work& work) {
  return work.is_whole_graph ? phase.keeps_whole_graphs : phase.keeps_other_work;
}

}  // namespace

Reader::Reader(const Cupti& cupti, Buffers& buffers, sources::Launches& launches,
               sources::GpuWriter& writer)
    : cupti_(cupti), buffers_(buffers), launches_(launches), writer_(writer) {
  for (Kind kind : kWorkKinds) sizes_[kind] = measure_record(cupti, kind);
  sizes_[kGraph] = measure_record(cupti, kGraph);
}

// Returns 0 where the records end, or cannot be followed further.
size_t Reader::record_size(const Buffer& buffer, size_t offset) {
  size_t limit = buffer.returned ? buffer.used : kBufferBytes;
  if (offset + kAlignment > limit) return 0;
  uint8_t* record = buffer.bytes + offset;
  uint32_t kind = __atomic_load_n(reinterpret_cast<uint32_t*>(record), __ATOMIC_RELAXED);
  auto known = sizes_.find(kind & ~kUnfinishedBit);
  if (known != sizes_.end() && known->second) {
    return known->second <= limit - offset ? known->second : 0;
  }
  if (!buffer.returned || kind == 0) return 0;
  uint8_t* next = record;
  const Result result = cupti_.next_record(buffer.bytes, limit, &next);
  if (result == kNoMoreRecords) return limit - offset;
  if (result != kSuccess || next <= record) return 0;
  if (known != sizes_.end()) known->second = next - record;
  return next - record;
}

// Where records cannot be told apart, their number can only be estimated.
void Reader::lose(size_t bytes) {
  const size_t size = sizes_[kKernel] ? sizes_[kKernel] : kUsualRecordBytes;
  hrrs_count_lost((bytes + size - 1) / size);
  if (std::exchange(has_lost_bytes_, true)) return;
  hrrs_private_notice("cuda",
                      "CUPTI would not step through some of its records, which are counted as lost "
                      "by their size. Check that the driver is as new as the program's CUDA");
}

void Reader::expect_cuts() {
  cuts_left_ = kMostCutsBySwitch;
  cuts_until_ns_ = sources::epoch_ns() + kLongestSwitchNs;
}

// A launch that is under way as a burst begins or ends can leave a record that never gets times.
// That work is at the burst's edge, and no more lost than the work beyond it.
bool Reader::was_cut_by_a_switch(const Work& work) {
  if (!work.burst || work.finished || work.is_awaited) return false;
  if (!cuts_left_ || writer_.is_open(work)) return false;
  --cuts_left_;
  return true;
}

void Reader::read_buffer(const Buffer& buffer, Pass pass, Outcome& outcome) {
  BufferProgress& progress = progress_[buffer.bytes];
  auto& arrivals = progress.arrivals;
  progress.written.resize(kBufferBytes / kAlignment);
  size_t seen_before = arrivals.empty() ? 0 : arrivals.back().end;
  const int64_t unseen_ns = std::max(previous_pass_ns_, buffer.lent_ns);
  arrivals.push_back({SIZE_MAX, unseen_ns, now_ns_, phase_, unseen_ns < cuts_until_ns_});

  auto arrival = arrivals.begin();
  size_t offset = progress.first_unwritten;
  bool waiting = false;
  for (size_t size; (size = record_size(buffer, offset)); offset += size) {
    while (offset >= arrival->end) ++arrival;
    auto written = progress.written[offset / kAlignment];
    std::optional<Work> work = written ? std::nullopt : read_work(buffer.bytes + offset);
    if (work) work->burst = arrival->phase.burst;
    cupti_marks_awaited_ |= work && work->is_awaited;
    const bool is_final = buffer.returned || (cupti_marks_awaited_ && arrival->seen_ns < now_ns_);
    const bool may_be_cut = is_final && arrival->is_at_switch && !pass.forced;
    if (work && (!keeps(arrival->phase, *work) || (may_be_cut && was_cut_by_a_switch(*work)))) {
      written = true;
    } else if (work && work->finished) {
      if (work->graph && !work->is_whole_graph) {
        ++outcome.graph_nodes.count;
        outcome.graph_nodes.total_ns += work->end - work->start;
      }
      writer_.finished(*work, arrival->seen_ns);
      written = true;
    } else if (work) {
      waiting = true;
      // The newest record may be half written; it has no correlation id until it is whole.
      if (work->correlation) note_unfinished({*work, *arrival}, pass, outcome);
      if (buffer.returned) abandoned_.push_back(*work);
    }
    if (!waiting) progress.first_unwritten = offset + size;
  }

  if (buffer.returned && offset < buffer.used) lose(buffer.used - offset);
  arrivals.back().end = offset;
  if (offset <= seen_before) arrivals.pop_back();
  if (!buffer.returned && !waiting && offset <= seen_before) {
    outcome.oldest_unreadable_ns = std::min(outcome.oldest_unreadable_ns, buffer.lent_ns);
  }
}

void Reader::note_unfinished(const Unfinished& unfinished, Pass pass, Outcome& outcome) {
  const auto& [work, arrival] = unfinished;
  unfinished_launches_.insert(work.correlation);
  if (all_unfinished_) all_unfinished_->push_back(unfinished);
  if (arrival.seen_ns < now_ns_) outcome.waiting_devices.insert(work.device);
  auto [place, added] =
      queues_.try_emplace({work.device, work.stream}, StreamQueue{unfinished, work, 0});
  StreamQueue& queue = place->second;
  if (launched_before(work, queue.first.work)) {
    queue.first = unfinished;
  } else {
    queue.last = work;
  }
  ++queue.count;
  if (arrival.seen_ns <= pass.open_before_ns) {
    writer_.open(work, arrival.unseen_ns, arrival.seen_ns);
  }
  if (!writer_.is_open(work)) {
    outcome.oldest_unfinished_ns = std::min(outcome.oldest_unfinished_ns, arrival.seen_ns);
  }
}

// Whether nothing that is unfinished on its device was launched before this queue's first.
bool Reader::is_oldest(const StreamQueue& queue) const {
  return std::ranges::none_of(queues_, [&](const auto& other) {
    const Work& work = other.second.first.work;
    return work.device == queue.first.work.device && launched_before(work, queue.first.work);
  });
}

int64_t Reader::waiting_since_ns(const StreamQueue& queue) {
  return std::max(queue.first.arrival.seen_ns, writer_.last_end_ns(queue.first.work));
}

void Reader::show_stalls(Pass pass, Outcome& outcome) {
  if (pass.flushed) writer_.end_backlogs();
  std::map<uint32_t, int> streams, stalled_streams;  // by device
  std::set<uint32_t> stalled_devices;
  for (const auto& [key, queue] : queues_) {
    const auto& [work, arrival] = queue.first;
    outcome.has_several_streams |= ++streams[work.device] > 1;
    int64_t since = waiting_since_ns(queue);
    if (pass.forced) writer_.open(work, arrival.unseen_ns, arrival.seen_ns);
    if (pass.forced || now_ns_ - since < kStallNs) continue;
    ++stalled_streams[work.device];
    if (pass.flushed ? is_oldest(queue) : queues_.size() == 1 && queue.count == 1) {
      writer_.open(work, arrival.unseen_ns, arrival.seen_ns);
      stalled_devices.insert(work.device);
    } else if (!pass.flushed && !writer_.is_open(work)) {
      writer_.open_backlog(work, queue.last, queue.count, since);
    }
  }
  for (uint32_t device : stalled_devices) outcome.stall_hides_work |= stalled_streams[device] > 1;
}

void Reader::abandon(const Work& work) {
  if (writer_.abandon(work) && !std::exchange(has_lost_work_, true)) {
    hrrs_private_notice(
        "cuda",
        "CUPTI gave no times for some GPU work, which is counted as lost. That happens to work "
        "queued behind a kernel that stalls while other streams are in use");
  }
}

Reader::Outcome Reader::read(Pass pass) {
  launches_.catch_up();
  now_ns_ = sources::epoch_ns();
  Outcome outcome;
  std::vector<Buffer> buffers = buffers_.list();
  for (const Buffer& buffer : buffers) read_buffer(buffer, pass, outcome);
  show_stalls(pass, outcome);
  outcome.has_unfinished = !queues_.empty();
  for (const Work& work : abandoned_) abandon(work);
  for (const Buffer& buffer : buffers) {
    if (!buffer.returned) continue;
    progress_.erase(buffer.bytes);
    buffers_.recycle(buffer);
  }
  launches_.forget(std::min(now_ns_, outcome.oldest_unreadable_ns), unfinished_launches_);
  previous_pass_ns_ = now_ns_;
  queues_.clear();
  unfinished_launches_.clear();
  abandoned_.clear();
  return outcome;
}

void Reader::read_after(const Fault& fault) {
  launches_.catch_up();
  now_ns_ = sources::epoch_ns();
  all_unfinished_.emplace();
  Outcome outcome;
  for (const Buffer& buffer : buffers_.list()) read_buffer(buffer, {true, true, 0}, outcome);
  writer_.end_backlogs();
  writer_.end_abandoned();
  // A stream's only unfinished kernel is where it stopped. Of several, most are likely to have run.
  for (const auto& [key, queue] : queues_) {
    const auto& [work, arrival] = queue.first;
    if (queue.count == 1) {
      writer_.open(work, arrival.unseen_ns, arrival.seen_ns);
    } else {
      writer_.open_backlog(work, queue.last, queue.count, waiting_since_ns(queue));
    }
  }
  std::vector<sources::GpuWork> suspects;
  bool lost = false;
  for (const auto& [work, arrival] : *all_unfinished_) {
    if (work.device == fault.device) suspects.push_back(work);
    if (queues_.at({work.device, work.stream}).count > 1) lost |= writer_.abandon(work);
  }
  writer_.end_abandoned();
  writer_.crashed(fault.device, fault.name, fault.message, suspects);
  if (lost) {
    hrrs_private_notice("cuda",
                        "after a GPU fault CUPTI gives no times for the work since its last flush, "
                        "which is counted as lost");
  }
}

}  // namespace hrrs::cuda
