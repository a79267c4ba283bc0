// The threads and tracks of one process, numbered as they first appear.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "columns/table.hpp"

namespace hrrs {

struct Timeline {
  std::string name;
  bool is_thread;
  int64_t tid;
};

class Timelines {
 public:
  // Past `most` threads or tracks, the rest share one timeline.
  Timelines(size_t most, std::map<int64_t, std::string> thread_names)
      : most_(most), thread_names_(std::move(thread_names)) {}

  const Timeline& operator[](uint32_t number) const { return all_[number]; }

  // Finds the timelines of one table's rows.
  class Finder {
   public:
    Finder(Timelines& timelines, const Table& table);

    uint32_t of(size_t row) {
      if (const uint32_t track = table_.track.at(row)) {
        uint32_t& known = by_string_[track];
        return known != kUnknown ? known : known = timelines_.of_track(table_.strings.at(track));
      }
      // The span of the process's lifetime gets its own timeline. On the main thread it would push
      // the stack down, and make the thread look busy.
      if (is_of_process_[table_.shape[row]]) return timelines_.of_process();
      if (last_thread_ == kUnknown || table_.tid[row] != last_tid_) {
        last_thread_ = timelines_.of_thread(last_tid_ = table_.tid[row]);
      }
      return last_thread_;
    }

   private:
    static constexpr uint32_t kUnknown = UINT32_MAX;

    Timelines& timelines_;
    const Table& table_;
    std::vector<uint32_t> by_string_;
    std::vector<uint8_t> is_of_process_;  // by shape
    int64_t last_tid_ = 0;
    uint32_t last_thread_ = kUnknown;
  };

 private:
  uint32_t of_thread(int64_t tid);
  uint32_t of_track(std::string_view name);
  uint32_t of_process();

  size_t most_;
  std::map<int64_t, std::string> thread_names_;
  std::vector<Timeline> all_;
  std::unordered_map<int64_t, uint32_t> by_tid_;
  std::unordered_map<std::string, uint32_t> by_track_;
};

}  // namespace hrrs
