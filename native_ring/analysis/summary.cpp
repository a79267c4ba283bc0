#include "analysis/summary.hpp"

#include <algorithm>
#include <utility>

namespace hrrs {
namespace {

constexpr size_t kMostBusyPieces = 1 << 20;
constexpr size_t kMostKeyBytes = 32 << 20;
constexpr size_t kMostOverflowGroups = 1000;
constexpr std::string_view kOtherNames = "(other names)";
constexpr std::string_view kOtherCategories = "(other categories)";

std::string key_of(std::string_view category, std::string_view name) {
  return std::string(category).append(1, '\xff').append(name);  // a byte that UTF-8 never has
}

}  // namespace

Summary::Group& Summary::group(std::string_view category, std::string_view name) {
  if (!options_.by_name) name = {};
  std::string key = key_of(category, name);
  const bool full = groups_.size() >= options_.most_groups || key_bytes_ >= kMostKeyBytes;
  if (full && !groups_.contains(key)) {
    if (options_.by_name) name = kOtherNames;
    // The few GPU categories always keep a row, since readers tell GPU time by them.
    const bool has_room = options_.by_name && overflow_groups_ < kMostOverflowGroups;
    if (!has_room && !is_gpu_work(category) && !groups_.contains(key_of(category, name))) {
      category = kOtherCategories;
    }
    key = key_of(category, name);
  }
  auto [place, fresh] = groups_.try_emplace(std::move(key));
  if (fresh) {
    place->second.category = category, place->second.name = name;
    in_order_.push_back(&place->second);
    key_bytes_ += place->first.size();
    overflow_groups_ += full;
  }
  return place->second;
}

void Summary::add(const Table& all, const Table& selected) {
  struct Plan {
    bool counted, on_gpu;
    std::optional<uint32_t> burst_column;
    Group* group = nullptr;
    GpuWork work{};
  };
  std::vector<Plan> plans;
  for (const Shape& shape : all.shapes) {
    const std::string_view category = all.strings.at(shape.category);
    const bool shown = category == kProcessCategory ? options_.process_spans : category != kBurst;
    plans.push_back({shape.kind == Kind::span && shown, is_gpu_work(category), {}});
    for (const uint32_t column : shape.fields) {
      const FieldColumn& field = all.fields[column];
      if (field.type == FieldType::integer && all.strings.at(field.key) == kBurst) {
        plans.back().burst_column = column;
      }
    }
  }
  std::vector<size_t> cursors(all.fields.size());

  size_t next_selected = 0;
  for (size_t row = 0; row < all.rows(); ++row) {
    const bool wanted =
        next_selected < selected.rows() && selected.seq_of(next_selected) == all.seq_of(row);
    next_selected += wanted;
    Plan& plan = plans[all.shape[row]];
    const std::optional<uint32_t> column = plan.burst_column;
    const int64_t burst = column ? all.fields[*column].values[cursors[*column]++] : 0;
    if (!plan.counted) continue;

    const int64_t start = std::max(all.ts[row], options_.start);
    const int64_t end = std::min(reach_of(all, row), options_.end);
    // GPU work runs beside the call that launched it, not instead of it.
    if (const int64_t parent = all.parent.at(row);
        parent && !plan.on_gpu && !all.parent_process.at(row)) {
      child_time_.add_child(parent, start, end);
    }

    const int64_t dur_plus_one = all.dur_plus_one.at(row);
    Int128* account = nullptr;
    if (wanted && dur_plus_one <= 0) {
      ++unfinished_;
    } else if (wanted) {
      const Shape& shape = all.shapes[all.shape[row]];
      if (!plan.group) {
        const auto category = all.strings.at(shape.category), name = all.strings.at(shape.name);
        plan.group = &group(category, name);
        if (plan.on_gpu) plan.work = gpu_work_of(category, communicates_(category, name));
      }
      plan.group->durations.add(dur_plus_one - 1);
      plan.group->in_window += length_of(start, end);
      account = &plan.group->in_children;
      if (plan.on_gpu) {
        GpuUsage& gpu = gpu_of(gpus_, all.strings.at(all.track.at(row))).second;
        ++gpu.calls;
        gpu.total += dur_plus_one - 1;
        gpu.add(start, end, plan.work, burst, kMostBusyPieces);
      }
    }
    if (const int64_t id = all.id.at(row)) child_time_.add_span(id, start, end, account);
  }
}

void Summary::merge(std::string_view category, std::string_view name, std::string_view durations,
                    Int128 self) {
  Group& merged = group(category, name);
  merged.durations.merge(durations);
  merged.in_window += self;
}

Gpus Summary::end_process() {
  child_time_.settle_all();
  return std::exchange(gpus_, {});
}

}  // namespace hrrs
