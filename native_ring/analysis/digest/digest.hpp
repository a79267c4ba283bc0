// All that the detectors need of one process's rows, gathered in one pass and in bounded memory.
#pragma once

#include <string>
#include <unordered_map>

#include "analysis/digest/channels.hpp"
#include "analysis/digest/curve.hpp"
#include "analysis/digest/profile.hpp"
#include "analysis/digest/streams.hpp"
#include "columns/table.hpp"

namespace hrrs {

class Digest {
 public:
  static constexpr std::string_view kOtherNames = "(other names)", kNoSpanName = "(no span)";

  struct Limits {
    size_t periods, operations, window;
    int least_precedence;  // of the cadence
  };
  // The finished spans of one category and name.
  struct Name {
    std::string category, name;
    Role role;
    bool loads = false;  // whether they are waits for input data
    int64_t calls = 0, total = 0, longest = 0, second_longest = 0;
    int64_t first_start = kLatestTime;
  };
  using RoleOf = std::function<Role(std::string_view category, std::string_view name)>;
  using Loads = std::function<bool(std::string_view name)>;
  using Curves = std::map<std::tuple<std::string, std::string, std::string>, Curve, std::less<>>;

  Digest(int64_t pid, Limits limits, RoleOf role_of, Loads loads);
  Digest(const Digest&) = delete;

  static std::span<const std::string_view> keys();  // the field keys that a digest reads

  // Returns the rows to keep as they are: marks of Role::evidence, spans that never ended, and
  // collectives that failed.
  Table add(const Table& table);
  void finish() { profile_.finish(), streams_.finish(); }

  const std::vector<Name>& names() const { return names_; }
  const Profile& profile() const { return profile_; }
  const Channels& channels() const { return channels_; }
  const Streams& streams() const { return streams_; }
  const Curves& curves() const { return curves_; }
  // The latest row on the main thread that shows the program to get somewhere; 0 for none.
  int64_t last_progress() const { return last_progress_; }

 private:
  struct Plan;

  Plan plan_for(const Table& table, const Shape& shape);
  uint32_t name_of(std::string_view category, std::string_view name);
  uint32_t lane_of(int64_t tid, std::string_view track);
  int64_t fitness(const DigestSpan& span) const;
  void add_reading(const Table& table, size_t row);

  int64_t pid_, last_progress_ = 0;
  RoleOf role_of_;
  Loads loads_;
  std::vector<Name> names_;
  std::unordered_map<std::string, uint32_t> name_numbers_;
  std::unordered_map<uint64_t, uint32_t> lanes_;
  Profile profile_;
  Channels channels_;
  Streams streams_;
  Curves curves_;
};

}  // namespace hrrs
