// What every timeline format needs: spans in order of time, on lanes where they nest, with their
// arrows. A format adds only its encoding.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "analysis/timeline/flows.hpp"
#include "analysis/timeline/lanes.hpp"
#include "analysis/timeline/sorter.hpp"
#include "analysis/timeline/timelines.hpp"
#include "analysis/timeline/trace_row.hpp"
#include "columns/table.hpp"

namespace hrrs {

// Calls: `survey` every table; then for each process `begin_process`, `add` its tables, and
// `drain` until that returns false. `take` the output at any time.
class TraceWriter {
 public:
  struct Process {
    int64_t process, pid;
    std::string label;
    std::map<int64_t, std::string> threads;
  };

  TraceWriter(int scratch_fd, size_t sort_memory, size_t most_timelines)
      : sorter_(scratch_fd, sort_memory), most_timelines_(most_timelines) {}
  virtual ~TraceWriter() = default;

  void survey(const Table& table, int64_t process) { flows_.survey(table, process); }
  void begin_process(Process process);
  void add(const Table& table);
  bool drain();
  std::string take() { return std::exchange(out_, {}); }

  uint64_t drained() const { return drained_; }
  // What the output lacks, in words for the user, and how much of each. Ask after the last drain.
  std::map<std::string_view, uint64_t> left_out() const;

 protected:
  static constexpr std::string_view kCrowdedArrows = "arrows past the limit of memory";

  using Field = TraceField;
  using Row = TraceRow;
  struct Event {
    int64_t start, end;  // kForever for a span that never ended
    int64_t id, parent;  // 0 for a parent in another process
    bool instant;
    Lanes::Place place;
    std::string_view body;
    std::span<const uint64_t> leaving, arriving;
  };

  virtual void write_process() = 0;
  virtual void write_lane(Lanes::Place place, const Timeline& timeline) = 0;
  // Keeps what `write_event` will need of a span, mark or loss.
  virtual void encode(const Row& row, std::string& body) = 0;
  virtual void write_event(const Event& event) = 0;
  virtual void write_end(Lanes::Ended) {}
  virtual void write_counter(const Row& row) = 0;

  std::string counter_name(const Row& row) { return counter_names_.of(row); }

  // Viewers take pids and tids to be unique, which across hosts and containers they are not.
  // This gives `wanted` if it is still free, and otherwise a number that Linux never uses.
  int32_t unique_number(int64_t wanted);
  int32_t thread_number(int64_t tid);

  Process process_;
  int32_t pid_ = 0;
  uint32_t processes_ = 0;
  std::string out_;
  std::map<std::string_view, uint64_t> left_out_;

 private:
  struct Header {
    int64_t id, parent;
    uint32_t timeline, leaving, arriving, instant;
  };

  void queue(const Table& table, size_t index, const Row& row, uint32_t timeline);
  void end_spans(int64_t now);

  Sorter sorter_;
  Flows flows_;
  Lanes lanes_;
  size_t most_timelines_;
  Timelines timelines_{0, {}};
  CounterNames counter_names_;
  uint32_t lanes_written_ = 0;
  std::unordered_set<int32_t> numbers_;
  int32_t spare_number_ = 1 << 23;
  uint64_t drained_ = 0;
  std::string payload_;
  std::vector<uint64_t> arrows_;
};

}  // namespace hrrs
