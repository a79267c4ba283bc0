// Span statistics by category and name, and GPU busy time, from tables given process by process.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/child_time.hpp"
#include "analysis/durations.hpp"
#include "analysis/gpu/usage.hpp"
#include "columns/table.hpp"

namespace hrrs {

class Summary {
 public:
  struct Options {
    bool by_name;        // else by category alone
    bool process_spans;  // those of category `process`, which cover a whole life
    int64_t start, end;  // self and busy time count only what lies between
    size_t most_groups;  // further names, and then further categories, are counted together
  };
  struct Group {
    std::string category, name;
    Durations durations;
    Int128 in_window = 0, in_children = 0;
  };
  using Communicates = std::function<bool(std::string_view category, std::string_view name)>;

  Summary(Options options, Communicates communicates)
      : options_(options), communicates_(std::move(communicates)) {}
  Summary(const Summary&) = delete;

  // `selected` is the part of `all` to count; the other rows still count as children.
  void add(const Table& all, const Table& selected);
  // Returns the process's GPUs.
  Gpus end_process();

  // Adds a group of another summary, which saw other processes.
  void merge(std::string_view category, std::string_view name, std::string_view durations,
             Int128 self);

  // The groups in order of first appearance, which decides who keeps a row of its own in a merge.
  const std::vector<Group*>& groups() { return in_order_; }
  uint64_t unfinished() const { return unfinished_; }

 private:
  Group& group(std::string_view category, std::string_view name);

  Options options_;
  Communicates communicates_;
  std::unordered_map<std::string, Group> groups_;
  std::vector<Group*> in_order_;
  size_t key_bytes_ = 0, overflow_groups_ = 0;
  Gpus gpus_;
  ChildTime child_time_;
  uint64_t unfinished_ = 0;
};

}  // namespace hrrs
