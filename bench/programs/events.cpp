// events MODE EVENTS THREADS: one workload through hrrstream, LTTng-UST, the floor or nothing.
// An event is one of 16 names in turn, a counter and a random 16-bit number. Prints JSON.
#include <hrrstream.hpp>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#define EACH_NAME(X) \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_provider.h"
#endif

namespace {

int64_t now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000ll + time.tv_nsec;
}

uint64_t ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  uint64_t value;
  asm volatile("mrs %0, cntvct_el0" : "=r"(value));
  return value;
#endif
}

int64_t random16(uint64_t& state) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return state >> 48;
}

#define WORKLOAD(function, EVENT)                           \
  void function(int64_t events) {                           \
    [[maybe_unused]] std::vector<uint64_t> buffer(32768);   \
    [[maybe_unused]] uint64_t* const slots = buffer.data(); \
    uint64_t state = 1;                                     \
    for (int64_t a = 0, b; a < events;) {                   \
      EACH_NAME(EVENT)                                      \
    }                                                       \
  }
#define STEP(statement) \
  b = random16(state);  \
  statement;            \
  ++a;

#define NOTHING(n) STEP(asm volatile("" ::"r"(a), "r"(b)))
#define FLOOR(n)                             \
  STEP({                                     \
    uint64_t* slot = slots + a * 4 % 32768;  \
    slot[0] = n;                             \
    slot[1] = ticks();                       \
    slot[2] = a;                             \
    slot[3] = b;                             \
    asm volatile("" ::"r"(slot) : "memory"); \
  })
#define MARK(n) STEP(HRRS_MARK("event" #n, "a", a, "b", b); asm volatile("" ::"r"(a), "r"(b)))
#define SPAN(n) STEP({ HRRS_SPAN("event" #n, "a", a, "b", b); })
WORKLOAD(run_nothing, NOTHING)
WORKLOAD(run_floor, FLOOR)
WORKLOAD(run_marks, MARK)
WORKLOAD(run_spans, SPAN)
#ifdef WITH_LTTNG
#define TRACEPOINT(n) STEP(lttng_ust_tracepoint(peer, event##n, a, b))
WORKLOAD(run_lttng, TRACEPOINT)
#endif

// Each event timed alone, so every figure includes one reading of the clock.
void print_percentiles(int64_t events) {
  std::vector<uint32_t> samples(events);
  uint64_t state = 1;
  const int64_t start = now(CLOCK_MONOTONIC), first_tick = ticks();
  for (int64_t a = 0; a < events; ++a) {
    const int64_t b = random16(state);
    const uint64_t before = ticks();
#ifdef WITH_LTTNG
    lttng_ust_tracepoint(peer, event0, a, b);
#else
    HRRS_MARK("event0", "a", a, "b", b);
#endif
    samples[a] = ticks() - before;
  }
  const double ns = double(now(CLOCK_MONOTONIC) - start) / (ticks() - first_tick);
  std::sort(samples.begin(), samples.end());
  std::printf("{\"p50\": %f, \"p99\": %f, \"p99.9\": %f}\n", ns * samples[events / 2],
              ns * samples[events * 99 / 100], ns * samples[events * 999 / 1000]);
}

}  // namespace

int main(int, char** argv) {
  const std::string mode = argv[1];
  const int64_t events = std::atoll(argv[2]), threads = std::atoll(argv[3]);
  if (mode == "percentiles") return print_percentiles(events), 0;
#ifdef WITH_LTTNG
  const auto run = run_lttng;
#else
  const auto run = mode == "nothing" ? run_nothing
                   : mode == "floor" ? run_floor
                   : mode == "spans" ? run_spans
                                     : run_marks;
#endif
  std::vector<int64_t> cpu(threads);
  std::vector<std::thread> workers;
  const int64_t start = now(CLOCK_REALTIME);
  for (int64_t& spent : cpu) {
    workers.emplace_back([&] {
      spent = -now(CLOCK_THREAD_CPUTIME_ID);
      run(events / threads);
      spent += now(CLOCK_THREAD_CPUTIME_ID);
    });
  }
  int64_t total = 0;
  for (int64_t thread = 0; thread < threads; ++thread) workers[thread].join(), total += cpu[thread];
  std::printf("{\"start_ns\": %lld, \"cpu_ns\": %f}\n", (long long)start, double(total) / events);
}
