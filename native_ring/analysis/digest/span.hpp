// A span as the digest keeps it for a while: without its fields, and with the part that it plays.
#pragma once

#include <cstdint>

namespace hrrs {

// hrrstream/diagnosis/_digest.py gives each category and name one of these, by its number.
enum class Role : uint8_t {
  work,
  named_wait,  // a span that is only named like a collective
  collective,  // a numbered one, or a transfer
  step,
  gpu_work,
  gpu_wait,    // a kernel that communicates
  background,  // work that does not show that the program gets anywhere, such as a gc pause
  evidence,    // rows that are kept as they are: crashes, and what was observed from outside
};

inline bool is_wait(Role role) {
  return role == Role::named_wait || role == Role::collective || role == Role::gpu_wait;
}

// Stored times may be anything. The digest's lie between 0 and this, so that two can be added.
inline constexpr int64_t kLatestTime = INT64_MAX / 2;

inline int64_t saturated_sum(int64_t a, int64_t b) {
  return a + b < kLatestTime ? a + b : kLatestTime;
}

struct DigestSpan {
  int64_t start, end;
  int64_t number;  // of a step or a collective; -1 for none
  uint32_t name, lane;
  uint32_t channel;  // of a collective, counted from 1
  Role role;
  bool loads = false;  // whether it is a wait for input data
  bool on_main_thread = false;
  bool may_be_awaited = false;   // whether it may stay open until a later call waits for it
  bool is_gpu_transfer = false;  // whether its thread only queued it, and went on
};

}  // namespace hrrs
