// Stages the Trace Events that repeat an earlier one's pattern, which in a profile nearly all do.
//
// It knows no rule of the format. The reader in chrome/_reader.py applies those to the first
// event of each pattern, and what that staged is the model for the others: they get the same,
// with their own times, ids and variables.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "importing/event_log.hpp"
#include "importing/event_text.hpp"
#include "importing/launch_flows.hpp"

namespace hrrs::importing {

class RepeatStager {
 public:
  struct Progress {
    size_t bytes = 0;
    uint64_t events = 0;
    int64_t latest = 0;
  };
  struct Tally {
    uint64_t events = 0, digest = 0;
  };

  RepeatStager(EventLog& log, LaunchFlows& flows, VariableNames names)
      : log_(log), flows_(flows), text_(std::move(names)) {}

  // `items` starts at an item of an array. This stages items with their commas, and stops before
  // the first that has no model, and before the last. `before` counts the file's events so far.
  Progress take(std::string_view items, uint64_t before, bool with_backslashes);
  // Makes a model of the event at which `take` stopped, from what Python has staged for it since.
  // It does so only if that is one event or one flow's end, and the model reproduces it exactly.
  void learn();
  // What `take` has staged, by slot.
  const std::map<uint32_t, Tally>& tallies() const { return tallies_; }

 private:
  struct EventModel {
    struct Gap {
      size_t offset, variable;
    };

    StagedEvent event;
    std::string body;  // without the variables
    std::vector<Gap> gaps;
  };
  using Model = std::variant<EventModel, FlowEnd>;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::optional<Model> model_of_event();
  std::optional<Model> model_of_flow_end() const;
  StagedEvent fill(const EventModel& model, uint64_t position);
  void stage(const Model& model, uint64_t position);

  EventLog& log_;
  LaunchFlows& flows_;
  EventText text_;
  std::unordered_map<std::string, Model, Hash, std::equal_to<>> models_;
  size_t model_bytes_ = 0;
  std::map<uint32_t, Tally> tallies_;
  Buffer body_;

  // Where `take` stopped: the event's text if its pattern is new, and the sizes at that point.
  std::string unknown_;
  uint64_t position_ = 0, events_staged_ = 0, flow_ends_held_ = 0;
};

}  // namespace hrrs::importing
