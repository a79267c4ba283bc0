#include "columns/stats.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "columns/categories.hpp"
#include "columns/frame/planes.hpp"

namespace hrrs {
namespace {

// Zero between calls to `summarize`.
using Counts = std::array<uint64_t, 64 << kHistogramBits>;

int dropped_bits(int64_t dur) {
  return std::max(0, int(std::bit_width(uint64_t(dur))) - kHistogramBits);
}

uint64_t& count_of(Counts& counts, int64_t dur) {
  return counts[dropped_bits(dur) << kHistogramBits | dur >> dropped_bits(dur)];
}

void summarize(NameStats& stats, std::span<const int64_t> durations, Counts& counts) {
  stats.timed = durations.size();
  if (durations.empty()) return;
  for (const int64_t dur : durations) {
    stats.total += uint64_t(dur);
    stats.min = std::min(stats.min, dur);
    stats.max = std::max(stats.max, dur);
    const int dropped = dropped_bits(dur);
    if (!count_of(counts, dur)++) stats.histogram.emplace_back(dur >> dropped << dropped, 0);
  }
  for (auto& [least, count] : stats.histogram) count = std::exchange(count_of(counts, least), 0);
}

}  // namespace

Extent extent(const Table& table) {
  if (!table.rows()) return {};
  const Range starts = value_range(table.ts);
  Extent extent{starts.min, starts.max, false};
  const std::span<const int64_t> stored = table.dur_plus_one.values;
  const size_t rows = table.has_kind(Kind::span) ? table.rows() : stored.size();
  size_t row = 0;
  // Most often all these rows have durations, and no sum can overflow.
  if (const Range durations = value_range(stored);
      !stored.empty() && durations.min > 0 && starts.max <= INT64_MAX - durations.max) {
    row = stored.size();
    extent.end_ts = std::max(starts.max, sum_range(stored, table.ts.data()).max - 1);
  }
  for (; row < rows; ++row) {
    extent.end_ts = std::max(extent.end_ts, table.end_of(row));
    extent.unended |= table.unended(row);
  }
  return extent;
}

std::optional<int64_t> latest_own_end(const Table& table) {
  std::vector<char> ignored;
  for (const Shape& shape : table.shapes) {
    ignored.push_back(is_observed(table.strings.at(shape.category), shape.kind == Kind::span));
  }
  std::optional<int64_t> latest;
  // Backwards, since the latest row is usually near the end and the branch is then predictable.
  for (size_t row = table.rows(); row--;) {
    if (table.end_of(row) > latest && !ignored[table.shape[row]]) latest = table.end_of(row);
  }
  return latest;
}

std::optional<int64_t> last_progress(const Table& table, int64_t tid) {
  std::vector<char> counts;
  for (const Shape& shape : table.shapes) {
    const std::string_view category = table.strings.at(shape.category);
    counts.push_back(shape.kind != Kind::retire && category != "gc" &&
                     !is_observed(category, shape.kind == Kind::span) && !is_gpu_work(category));
  }
  // A batch often has the rows of one thread only, and memcmp is the quickest way to tell.
  const std::vector<int64_t>& tids = table.tid;
  if (tids.empty() || (tids[0] != tid && std::equal(tids.begin() + 1, tids.end(), tids.begin())))
    return std::nullopt;
  for (size_t row = table.rows(); row--;) {
    if (tids[row] == tid && counts[table.shape[row]]) return table.end_of(row);
  }
  return std::nullopt;
}

std::vector<NameStats> stats_by_name(const Table& table) {
  constexpr uint32_t kLeftOut = UINT32_MAX;
  std::vector<NameStats> groups;
  std::vector<uint32_t> group_of_shape;
  std::unordered_map<uint64_t, uint32_t> group_of_name;
  for (const Shape& shape : table.shapes) {
    if (shape.kind != Kind::span && shape.kind != Kind::mark && shape.kind != Kind::counter) {
      group_of_shape.push_back(kLeftOut);
      continue;
    }
    const auto [entry, added] = group_of_name.try_emplace(
        uint64_t{shape.category} << 32 | shape.name, uint32_t(groups.size()));
    if (added) groups.push_back({table.strings.at(shape.category), table.strings.at(shape.name)});
    group_of_shape.push_back(entry->second);
  }
  std::vector<std::vector<int64_t>> durations(groups.size());
  for (size_t row = 0; row < table.rows(); ++row) {
    const uint32_t group = group_of_shape[table.shape[row]];
    if (group == kLeftOut) continue;
    ++groups[group].count;
    if (const int64_t stored = table.dur_plus_one.at(row)) durations[group].push_back(stored - 1);
  }
  Counts counts{};
  for (size_t group = 0; group < groups.size(); ++group) {
    summarize(groups[group], durations[group], counts);
  }
  std::erase_if(groups, [](const NameStats& stats) { return !stats.count; });
  return groups;
}

std::vector<NameHistogram> histograms_by_name(const Table& table, std::span<const int64_t> bounds) {
  constexpr uint32_t kUnseen = UINT32_MAX;
  std::vector<NameHistogram> groups;
  std::vector<uint32_t> group_of_shape(table.shapes.size(), kUnseen);
  std::unordered_map<uint64_t, uint32_t> group_of_name;
  for (size_t row = 0; row < table.dur_plus_one.values.size(); ++row) {
    const int64_t dur = table.dur_plus_one.values[row] - 1;
    const Shape& shape = table.shape_of(row);
    if (dur < 0 || shape.kind != Kind::span) continue;
    uint32_t& group = group_of_shape[table.shape[row]];
    if (group == kUnseen) {
      const auto [entry, added] = group_of_name.try_emplace(
          uint64_t{shape.category} << 32 | shape.name, uint32_t(groups.size()));
      if (added) {
        groups.push_back({table.strings.at(shape.category), table.strings.at(shape.name),
                          std::vector<uint64_t>(bounds.size() + 1)});
      }
      group = entry->second;
    }
    ++groups[group].counts[std::ranges::lower_bound(bounds, dur) - bounds.begin()];
    groups[group].total += uint64_t(dur);
  }
  return groups;
}

}  // namespace hrrs
