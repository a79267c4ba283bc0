// What the report draws: a line of JSON for each process, whose size does not grow with its events.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "analysis/timeline/formats.hpp"

namespace hrrs {

// The writer reads each process twice, for the reason given in arrivals.hpp. For each process, call
// `begin_process`, then `survey` on all its tables, then `add_late` on those that hold the
// `late_rows`. Next call `add` on every table, each followed by `drain` until that returns false.
// Finish with `end_tables`, `drain` in the same way, and `take`.
class OverviewWriter {
 public:
  // A process's rough limits: its blocks, its bytes of fields, and the points of each counter.
  using Budget = std::tuple<size_t, size_t, size_t>;
  // A part, a range of seq in it, and a time after which none of the late rows there starts.
  using LateRows = std::tuple<uint32_t, int64_t, int64_t, int64_t>;

  virtual ~OverviewWriter() = default;

  virtual void begin_process(int64_t process, std::map<int64_t, std::string> threads, Budget) = 0;
  // It needs only `ts`, `dur`, `tid`, `track` and the shapes' kinds, categories and names.
  virtual void survey(const Table& table, uint32_t part) = 0;
  virtual std::vector<LateRows> late_rows() = 0;
  virtual void add_late(const Table& table, uint32_t part) = 0;
  virtual void add(std::shared_ptr<const Table> table, uint32_t part) = 0;
  virtual void add_counters(const Table& table) = 0;  // It ignores all other rows.
  virtual void end_tables() = 0;
  virtual bool drain() = 0;
  virtual std::string take() = 0;
};

// Times are from `options.start`.
std::unique_ptr<OverviewWriter> overview_writer(const WriterOptions& options);

}  // namespace hrrs
