// limits SCENARIO [COUNT]: far more of something than is good for anyone.
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <hrrstream.hpp>
#include <string>
#include <thread>
#include <vector>

void print_buffer_kib() {
  std::fflush(stdout);
  if (std::system("du -sk \"$HRRSTREAM_BUFFERS\" | cut -f1")) std::exit(1);
}

void print_mappings() {
  int mappings = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) ++mappings;
  std::printf("%d\n", mappings);
}

int main(int, char** words) {
  const std::string scenario = words[1];
  const int count = std::atoi(words[2]);
  if (scenario == "threads") {
    pthread_barrier_t all;
    pthread_barrier_init(&all, nullptr, count + 1);
    std::vector<std::thread> threads;
    for (int thread = 0; thread < count; ++thread) {
      threads.emplace_back([&] {
        for (int n = 0; n < 2000; ++n) HRRS_MARK("mark", "n", n);
        pthread_barrier_wait(&all);
        pthread_barrier_wait(&all);
      });
    }
    pthread_barrier_wait(&all);
    print_buffer_kib();
    pthread_barrier_wait(&all);
    for (auto& thread : threads) thread.join();
    return 0;
  }
  if (scenario == "file_size") {
    const rlimit limit{rlim_t(count), rlim_t(count)};
    setrlimit(RLIMIT_FSIZE, &limit);
    for (int n = 0; n < 100; ++n) HRRS_MARK("mark");
    return 0;
  }
  for (int n = 0; n < count; ++n) {
    if (scenario == "short_threads") std::thread([] { HRRS_MARK("mark"); }).join();
    if (scenario == "names") HRRS_MARK("name " + std::to_string(n), "n", n);
    if (scenario == "unended") {
      hrrs_span span;
      hrrs_event event = {};
      event.name = hrrs_cstr("unended");
      hrrs_enter(&span, &event);
    }
  }
  print_mappings();
  print_buffer_kib();
}
