// How much of a thread's waiting may have been work.
//
// A thread only queues a transfer on a GPU, and no row tells whether it then blocks or works on.
// All that shows is a silence: the time between two moments at which it was seen to run.
#pragma once

#include <optional>
#include <unordered_map>

#include "analysis/digest/waits.hpp"

namespace hrrs {

class Silences {
 public:
  explicit Silences(std::span<const DigestSpan> spans);

  // A thread has surely waited for transfers only in a silence that outlasts them, and only for as
  // much as that exceeds the longest stretch in which it worked.
  int64_t doubtful_between(int64_t start, int64_t end, const Waits& waits) const;

 private:
  struct Moment {
    int64_t time;
    int64_t open_until;  // the latest end of the transfers that were queued up to here
  };

  // Only the lanes that queue transfers are here.
  std::unordered_map<uint32_t, std::vector<Moment>> lanes_;
  std::optional<Waits> other_waits_;
};

}  // namespace hrrs
