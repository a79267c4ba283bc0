#include "analysis/digest/digest.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "columns/select.hpp"

namespace hrrs {
namespace {

constexpr size_t kMostNames = 20'000, kMostLanes = 4096, kMostCurves = 512, kMostKeptRows = 4096;
constexpr std::string_view kProfilerStep = "ProfilerStep#";

enum Key {
  kGroup,
  kMembers,
  kDtype,
  kSite,
  kNumber,
  kPeer,
  kBytes,
  kUneven,
  kQueued,
  kError,
  kStep,
  kPartial,
  kNonblocking,
  kGpu,
  kGpuNs,
  kBurstNumber,
  kKeys
};
constexpr std::string_view kKeyNames[kKeys] = {
    "group",  "members", "dtype", "site",    "number",      "peer", "bytes",  "uneven",
    "queued", "error",   "step",  "partial", "nonblocking", "gpu",  "gpu_ns", kBurst};

// The wanted fields of one row.
class Fields {
 public:
  explicit Fields(const Table& table) : table_(table) {}

  void set(Key key, FieldType type, int64_t word) {
    present_ |= 1 << key, values_[key] = {type, word};
  }
  bool has(Key key) const { return present_ >> key & 1; }
  std::optional<int64_t> integer(Key key) const {
    return is(key, FieldType::integer) ? std::optional(values_[key].word) : std::nullopt;
  }
  std::string_view text(Key key) const {
    return is(key, FieldType::text) ? table_.strings.at(values_[key].word) : "";
  }
  bool is_true(Key key) const {
    return is(key, FieldType::packed) ? table_.packed.at(values_[key].word) == "\xc3"
                                      : integer(key).value_or(0);
  }

  OperationFields of_operation() const {
    return {text(kGroup),   text(kMembers),  text(kDtype),     text(kSite),      integer(kNumber),
            integer(kPeer), integer(kBytes), is_true(kUneven), is_true(kQueued), has(kError)};
  }

 private:
  bool is(Key key, FieldType type) const { return has(key) && values_[key].type == type; }

  const Table& table_;
  uint32_t present_ = 0;
  // Only the keys in `present_` have a value, since clearing the array would cost more than the
  // rest of the work on a row.
  struct Value {
    FieldType type;
    int64_t word;
  } values_[kKeys];
};

void note_duration(Digest::Name& name, int64_t duration) {
  ++name.calls;
  name.total = saturated_sum(name.total, duration);
  name.second_longest = std::max(name.second_longest, std::min(name.longest, duration));
  name.longest = std::max(name.longest, duration);
}

}  // namespace

std::span<const std::string_view> Digest::keys() { return kKeyNames; }

// What is done with the rows of one shape.
struct Digest::Plan {
  Kind kind;
  Role role;
  uint32_t name;
  int64_t step = -1;      // where the name holds it
  bool launches = false;  // whether it is a call that may launch GPU work
  std::optional<GpuWork> gpu_work;
  std::vector<std::pair<uint32_t, Key>> columns;
};

Digest::Digest(int64_t pid, Limits limits, RoleOf role_of, Loads loads)
    : pid_(pid),
      role_of_(std::move(role_of)),
      loads_(std::move(loads)),
      names_{{"", std::string(kNoSpanName), Role::work},
             {"", std::string(kOtherNames), Role::work}},
      profile_(limits.periods, limits.window, limits.least_precedence,
               [this](const DigestSpan& span) { return fitness(span); }),
      channels_(limits.operations),
      streams_(limits.window) {}

int64_t Digest::fitness(const DigestSpan& span) const {
  if (span.role == Role::step) return names_[span.name].category == "step";
  if (!span.channel) return 0;
  const Channel& channel = channels_.all()[span.channel - 1];
  return channel.peer ? 0 : channel.size;
}

uint32_t Digest::name_of(std::string_view category, std::string_view name) {
  std::string key(category);
  key.append(1, '\xff').append(name);  // a byte that UTF-8 never has
  if (const auto known = name_numbers_.find(key); known != name_numbers_.end())
    return known->second;
  // A flood of names must not hide the few categories that the detectors depend on.
  const bool full = names_.size() >= kMostNames;
  const Role role = role_of_(category, full ? "" : name);
  if (full && (role == Role::work || role == Role::background || role == Role::gpu_work ||
               names_.size() >= 2 * kMostNames))
    return 1;
  names_.push_back({std::string(category), std::string(name), role, loads_(name)});
  return name_numbers_[std::move(key)] = names_.size() - 1;
}

uint32_t Digest::lane_of(int64_t tid, std::string_view track) {
  const uint64_t key = track.empty() ? tid : std::hash<std::string_view>()(track);
  if (const auto known = lanes_.find(key); known != lanes_.end()) return known->second;
  if (lanes_.size() == kMostLanes) return kMostLanes + key % kMostLanes;
  return lanes_.emplace(key, lanes_.size()).first->second;
}

Digest::Plan Digest::plan_for(const Table& table, const Shape& shape) {
  std::string_view name = table.strings.at(shape.name);
  Plan plan{shape.kind};
  if (name.starts_with(kProfilerStep)) {
    std::from_chars(name.data() + kProfilerStep.size(), name.data() + name.size(), plan.step);
    name = kProfilerStep.substr(0, kProfilerStep.size() - 1);
  }
  // Only a span's role depends on its name, and marks often have a new name each.
  plan.name = name_of(table.strings.at(shape.category), shape.kind == Kind::span ? name : "");
  plan.role = names_[plan.name].role;
  const std::string_view category = table.strings.at(shape.category);
  plan.launches = category == "cuda" || category == "hip";
  if (is_gpu_work(category)) plan.gpu_work = gpu_work_of(category, plan.role == Role::gpu_wait);
  for (const uint32_t column : shape.fields) {
    const auto key = std::ranges::find(kKeyNames, table.strings.at(table.fields[column].key));
    if (key != std::end(kKeyNames)) plan.columns.emplace_back(column, Key(key - kKeyNames));
  }
  return plan;
}

void Digest::add_reading(const Table& table, size_t row) {
  const Shape& shape = table.shape_of(row);
  const std::tuple key{table.strings.at(shape.category), table.strings.at(shape.name),
                       table.strings.at(table.track.at(row))};
  auto curve = curves_.find(key);
  if (curve == curves_.end()) {
    if (curves_.size() == kMostCurves) return;
    curve = curves_.emplace(key, Curve()).first;
  }
  curve->second.add(table.ts[row], std::bit_cast<double>(table.value.at(row)));
}

Table Digest::add(const Table& table) {
  std::vector<Plan> plans;
  for (const Shape& shape : table.shapes) plans.push_back(plan_for(table, shape));
  std::vector<size_t> cursors(table.fields.size());
  std::vector<uint32_t> kept;
  std::pair<int64_t, uint32_t> lane_key{0, UINT32_MAX};
  uint32_t lane = 0;
  std::vector<std::optional<uint32_t>> streams;  // by the track's string

  for (size_t row = 0; row < table.rows(); ++row) {
    const Plan& plan = plans[table.shape[row]];
    Fields fields(table);
    for (const auto& [column, key] : plan.columns)
      fields.set(key, table.fields[column].type, table.fields[column].values[cursors[column]++]);
    if (plan.role == Role::evidence) {
      if (plan.kind == Kind::counter) add_reading(table, row);
      if (plan.kind == Kind::mark) kept.push_back(row);
      continue;
    }
    const int64_t start = std::clamp<int64_t>(table.ts[row], 0, kLatestTime);
    const int64_t end = std::clamp(table.end_of(row), start, kLatestTime);
    const bool ended = !table.unended(row), failed = fields.has(kError);
    if (table.tid[row] == pid_ && plan.role == Role::work && plan.kind <= Kind::counter && !failed)
      last_progress_ = std::max(last_progress_, end);
    if (plan.kind != Kind::span) continue;

    DigestSpan span{start,
                    end,
                    -1,
                    plan.name,
                    0,
                    0,
                    plan.role,
                    names_[plan.name].loads,
                    table.tid[row] == pid_};
    if (plan.role == Role::collective) {
      span.channel = channels_.add(names_[plan.name].name, fields.of_operation(), start, ended);
      span.number = fields.integer(kNumber).value_or(-1);
      span.is_gpu_transfer = fields.has(kPeer) && (fields.has(kGpu) || fields.has(kGpuNs));
      // No call waits for a transfer on a GPU, which ends within one only by chance.
      span.may_be_awaited =
          !span.is_gpu_transfer && (fields.has(kPeer) || fields.is_true(kNonblocking));
      if (!span.channel) span.role = Role::named_wait;
    } else if (plan.role == Role::step) {
      span.number = fields.integer(kStep).value_or(plan.step);
    }
    const bool cut_short = fields.is_true(kPartial) || (failed && plan.role == Role::step);
    if (!ended || cut_short || (failed && plan.role == Role::collective)) kept.push_back(row);
    if (!ended || cut_short) continue;
    // On a GPU all the queued collectives fail together, and their wait would then seem usual.
    if (!failed || plan.role != Role::collective) note_duration(names_[plan.name], end - start);
    names_[plan.name].first_start = std::min(names_[plan.name].first_start, start);
    if (plan.launches) streams_.add_launch(table.id.at(row), start);
    const int64_t burst = fields.integer(kBurstNumber).value_or(0);
    if (plan.gpu_work) {
      const uint32_t track = table.track.at(row);
      if (track >= streams.size()) streams.resize(track + 1);
      if (!streams[track]) streams[track] = streams_.stream_of(table.strings.at(track));
      const int64_t launch = table.parent_process.at(row) ? 0 : table.parent.at(row);
      streams_.add_work(*streams[track], start, end, *plan.gpu_work, launch, burst);
    }
    // Only some steps have sampled work, and they would seem to differ from the others by it.
    if (burst && (plan.gpu_work || plan.launches)) continue;
    // A collective or step counts for the thread that issued it, whatever track it is drawn on.
    const bool by_thread = plan.role == Role::collective || plan.role == Role::step;
    if (const std::pair key{table.tid[row], by_thread ? 0 : table.track.at(row)}; key != lane_key)
      lane = lane_of(key.first, table.strings.at(key.second)), lane_key = key;
    span.lane = lane;
    profile_.add(span);
  }
  return take(table, std::span(kept).last(std::min(kept.size(), kMostKeptRows)));
}

}  // namespace hrrs
