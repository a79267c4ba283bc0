// Turns placed events into the tables of each process's batches.
#pragma once

#include <cstdint>
#include <vector>

#include "columns/row_writer.hpp"
#include "importing/body.hpp"
#include "importing/placement.hpp"

namespace hrrs::importing {

class TableMaker {
 public:
  struct Chunk {
    Table table;
    uint64_t next_place;
    std::vector<double> losses;  // the values of the table's loss rows
  };

  // `process_ids` has the capture's id for each of the placement's processes.
  TableMaker(const Placement& placement, std::vector<int64_t> process_ids)
      : placement_(placement), process_ids_(std::move(process_ids)) {}

  // Takes events from `place` on, until their process ends or a limit is reached.
  Chunk make(uint64_t place, size_t most_rows, size_t most_bytes);

 private:
  size_t process_at(uint64_t place) const;
  std::optional<int64_t> tid_at(uint64_t place);
  void add_point(Body& body, const PlacedEvent& point, uint64_t place);
  void add(const Body& body, int64_t ts, std::optional<int64_t> dur, uint64_t own, uint64_t parent);

  const Placement& placement_;
  std::vector<int64_t> process_ids_;
  size_t process_ = 0;  // the one whose table is being made
  RowWriter writer_;
  std::string packed_;
};

}  // namespace hrrs::importing
