// Reads CUPTI's buffers, those that it has returned and those that it still holds.
//
// CUPTI withholds a buffer while any record in it is unfinished, which on a busy GPU is always. A
// forced flush would get it back, but the unfinished records then never get their times. An
// ordinary flush does fill in the times of finished records, in memory that is ours, so we read
// them where they are. It does so in launch order and stops at the first that is unfinished, so
// forcing is still needed when a stalled kernel hides other streams' work, and for a CUPTI whose
// held buffers show nothing.
#pragma once

#include <map>
#include <set>
#include <unordered_set>
#include <vector>

#include "sources/common/gpu_writer.hpp"
#include "sources/cuda/buffers.hpp"
#include "sources/cuda/fault.hpp"
#include "sources/cuda/graph_cost.hpp"
#include "sources/cuda/work.hpp"

namespace hrrs::cuda {

// Work that has been next on its stream for this long is shown as open.
constexpr int64_t kStallNs = 2'000'000'000;

class Reader {
 public:
  Reader(const Cupti& cupti, Buffers& buffers, sources::Launches& launches,
         sources::GpuWriter& writer);

  struct Pass {
    bool flushed;            // false while the flush is stuck behind a call of the program's
    bool forced;             // the flush takes back unfinished records
    int64_t open_before_ns;  // all unfinished work that was seen by this time is opened
  };

  // A record is made at launch, and so belongs to the phase in which a pass first sees it.
  struct Phase {
    uint32_t burst = 0;
    bool keeps_whole_graphs = false;  // Between bursts, their records only keep graphs fast.
    bool keeps_other_work = true;     // False between bursts if CUPTI cannot be switched off.
  };

  struct Outcome {
    int64_t oldest_unfinished_ns = INT64_MAX;  // when it was first seen
    int64_t oldest_unreadable_ns = INT64_MAX;  // when a held buffer that shows nothing was lent
    bool has_several_streams = false;          // with unfinished work, on one device
    bool stall_hides_work = false;
    std::set<uint32_t> waiting_devices;  // with work that was unfinished in the last pass too
    bool has_unfinished = false;
    GraphNodes graph_nodes;  // that have finished
  };

  Outcome read(Pass pass);

  // The caller makes a pass first, which sees the records of the phase that ends.
  void begin(Phase phase) { phase_ = phase; }
  Phase phase() const { return phase_; }

  // CUPTI is about to be switched, which can cut through the launches that are under way.
  void expect_cuts();

  // Goes with Buffers::disown.
  void forget_buffers() { progress_.clear(); }

  // The last pass: stores what has finished, and names the rest as the fault's suspects.
  void read_after(const Fault& fault);

 private:
  // The records from the previous Arrival's `end` up to this one's appeared between these times.
  struct Arrival {
    size_t end;
    int64_t unseen_ns, seen_ns;
    Phase phase;
    bool is_at_switch;
  };

  struct BufferProgress {
    std::vector<Arrival> arrivals;
    std::vector<bool> written;  // by offset / 8
    size_t first_unwritten = 0;
  };

  struct Unfinished {
    Work work;
    Arrival arrival;
  };

  struct StreamQueue {
    Unfinished first;
    Work last;
    size_t count;
  };

  void read_buffer(const Buffer& buffer, Pass pass, Outcome& outcome);
  void note_unfinished(const Unfinished& unfinished, Pass pass, Outcome& outcome);
  bool was_cut_by_a_switch(const Work& work);
  void abandon(const Work& work);
  void show_stalls(Pass pass, Outcome& outcome);
  bool is_oldest(const StreamQueue& queue) const;
  int64_t waiting_since_ns(const StreamQueue& queue);
  size_t record_size(const Buffer& buffer, size_t offset);
  void lose(size_t bytes);

  const Cupti& cupti_;
  Buffers& buffers_;
  sources::Launches& launches_;
  sources::GpuWriter& writer_;
  std::map<uint32_t, size_t> sizes_;  // by kind
  std::map<const uint8_t*, BufferProgress> progress_;
  int64_t now_ns_ = 0, previous_pass_ns_ = 0;
  Phase phase_;
  int cuts_left_ = 0;  // launches that the latest switch may still have cut through
  int64_t cuts_until_ns_ = 0;
  bool cupti_marks_awaited_ = false;
  bool has_lost_work_ = false, has_lost_bytes_ = false;

  // What this pass found.
  std::map<std::pair<uint32_t, uint32_t>, StreamQueue> queues_;
  std::unordered_set<uint32_t> unfinished_launches_;
  std::vector<Work> abandoned_;
  std::optional<std::vector<Unfinished>> all_unfinished_;  // kept only after a fault
};

}  // namespace hrrs::cuda
