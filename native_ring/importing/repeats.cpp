#include "importing/repeats.hpp"

#include <tuple>
#include <utility>

#include "importing/body.hpp"

namespace hrrs::importing {
namespace {

// Past this size all models are forgotten, which bounds memory when every event has its own name.
constexpr size_t kMostModelBytes = 16 << 20;
constexpr size_t kBytesPerModel = 300;
// A longer event is not learnt, since finding its variables by name takes quadratic time.
constexpr size_t kLongestModel = 64 << 10;

// The text from the next item of an array on, if a comma and an object follow.
std::optional<std::string_view> next_object(std::string_view text) {
  JsonReader in;
  in.start(text);
  return in.accept(',') && in.peek() == '{' ? std::optional(in.rest()) : std::nullopt;
}

}  // namespace

RepeatStager::Progress RepeatStager::take(std::string_view items, uint64_t before,
                                          bool with_backslashes) {
  Progress taken;
  unknown_.clear();
  for (std::string_view rest = items; text_.read(rest);) {
    const std::string_view event = rest.substr(0, rest.size() - text_.rest().size());
    if (!with_backslashes && event.find('\\') != event.npos) break;
    const auto model = models_.find(text_.pattern());
    if (model == models_.end()) {
      if (event.size() <= kLongestModel) unknown_ = event;
      break;
    }
    const std::optional<std::string_view> next = next_object(text_.rest());
    if (!next) break;
    stage(model->second, before + ++taken.events);
    taken.latest = std::max(taken.latest, *text_.ts);
    rest = *next;
    taken.bytes = items.size() - rest.size();
  }
  position_ = before + taken.events + 1;
  events_staged_ = log_.size();
  flow_ends_held_ = flows_.size();
  return taken;
}

void RepeatStager::stage(const Model& model, uint64_t position) {
  if (const FlowEnd* end = std::get_if<FlowEnd>(&model)) {
    const Key id = text_.id ? Key::of(*text_.id) : end->id;
    return flows_.add({id, *text_.ts, end->details, end->is_start});
  }
  const StagedEvent event = fill(std::get<EventModel>(model), position);
  log_.add(event, body_.view());
  Tally& tally = tallies_[event.slot];
  tally.events += 1;
  tally.digest += event.digest;
}

// Returns the event at hand as the model has it, and leaves its body in `body_`.
StagedEvent RepeatStager::fill(const EventModel& model, uint64_t position) {
  const std::string_view fixed = model.body;
  body_.truncate(0);
  size_t done = 0;
  for (const auto [offset, variable] : model.gaps) {
    body_.put(fixed.substr(done, offset - done));
    body_.put(text_.packed_variable(variable));
    done = offset;
  }
  body_.put(fixed.substr(done));

  StagedEvent event = model.event;
  event.ts = *text_.ts;
  if (event.is_span()) event.dur = text_.dur.value_or(0);
  if (event.tie) event.tie = int64_t(position);
  if (event.key && text_.correlation) event.key = Key::of(*text_.correlation);
  if (event.cause && text_.correlation) event.cause = Key::of(*text_.correlation);
  if (event.is_point() && text_.id) event.flow_id = *text_.id;
  event.digest = digest_of(event.ts, std::max<int64_t>(event.dur, 0), body_.view());
  return event;
}

void RepeatStager::learn() {
  const std::string event = std::exchange(unknown_, {});
  const uint64_t new_events = log_.size() - events_staged_;
  if (new_events + flows_.size() - flow_ends_held_ != 1) return;
  if (event.empty() || !text_.read_with_names(event)) return;
  std::optional<Model> model = new_events ? model_of_event() : model_of_flow_end();
  if (!model) return;
  if (model_bytes_ > kMostModelBytes) {
    models_.clear();
    model_bytes_ = 0;
  }
  model_bytes_ += kBytesPerModel + text_.pattern().size();
  if (const EventModel* of_event = std::get_if<EventModel>(&*model)) {
    model_bytes_ += of_event->body.capacity() + of_event->gaps.capacity() * sizeof(EventModel::Gap);
  }
  models_.emplace(text_.pattern(), std::move(*model));
}

std::optional<RepeatStager::Model> RepeatStager::model_of_event() {
  const StagedEvent staged = log_.get(log_.size());
  const std::string_view packed = log_.body(staged);
  EventModel model{staged};
  const char* uncopied = packed.data();
  Body(packed).each_field([&](std::string_view key, const msgpack::Token&, std::string_view value) {
    if (const std::optional<size_t> variable = text_.variable_named(key)) {
      model.body.append(uncopied, value.data());
      model.gaps.push_back({model.body.size(), *variable});
      uncopied = value.data() + value.size();
    }
  });
  model.body.append(uncopied, packed.data() + packed.size());

  const auto varying = [](const StagedEvent& event) {
    return std::tie(event.ts, event.dur, event.tie, event.key, event.cause, event.flow_id,
                    event.digest);
  };
  const StagedEvent again = fill(model, position_);
  if (varying(again) != varying(staged) || body_.view() != packed) return std::nullopt;
  return model;
}

std::optional<RepeatStager::Model> RepeatStager::model_of_flow_end() const {
  const FlowEnd held = flows_.get(flows_.size() - 1);
  if (held.ts != text_.ts || (text_.id && held.id != Key::of(*text_.id))) return std::nullopt;
  return held;
}

}  // namespace hrrs::importing
