// forks SCENARIO
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <hrrstream.hpp>
#include <string>
#include <thread>

void reap(pid_t child) {
  int status;
  while (waitpid(child, &status, 0) < 0) {
  }
  if (status) _exit(9);
}

// 2,000 forks while other threads record, intern names and come and go. One child in 20 records.
void storm() {
  std::atomic<bool> done{false};
  std::atomic<long> marks{0};
  const auto record = [&] {
    while (!done) {
      std::thread([&] {
        for (int n = 0; n < 20; ++n) {
          const long mark = marks++;
          HRRS_MARK("name " + std::to_string(mark % 5000), "n", mark);
        }
      }).join();
      usleep(2000);
    }
  };
  std::thread first(record), second(record);
  for (int n = 0; n < 2000; ++n) {
    pid_t child;
    {
      HRRS_SPAN("forking", "n", n);
      child = fork();
      if (!child && n % 20 == 0) HRRS_MARK("child", "n", n);
    }
    if (!child) hrrs_finalize(), _exit(0);
    reap(child);
  }
  done = true;
  first.join();
  second.join();
  std::printf("%ld\n", marks.load());
}

void without_handlers() {
  HRRS_SPAN("parent");
  for (int n = 0; n < 2; ++n) {
    const pid_t child = n ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : -1;
    HRRS_MARK("mark", "in_child", int(child == 0));
    if (!child) _exit(0);
    if (n) reap(child);
  }
}

// A handler forks, most likely in the middle of an emit, and the child returns into that emit.
void in_handler() {
  static volatile sig_atomic_t forks, is_child;
  signal(SIGALRM, [](int) {
    if (const pid_t child = fork()) {
      reap(child);
      forks = forks + 1;
    } else {
      is_child = 1;
    }
  });
  long n = 0;
  for (int armed = -1; forks < 30; ++n) {
    if (armed != forks) {
      armed = forks;
      ualarm(50, 0);
    }
    HRRS_MARK("mark", "n", n);
    if (is_child) _exit(0);
  }
  ualarm(0, 0);
  std::printf("%ld\n", n);
}

void after_finalization() {
  HRRS_MARK("parent");
  hrrs_finalize();
  const pid_t child = fork();
  if (child) return reap(child);
  HRRS_MARK("child");
  _exit(hrrs_enabled());
}

void plain_fork() {
  const pid_t child = fork();
  if (child) return reap(child);
  HRRS_MARK("child");
  std::exit(0);
}

void after_a_loss() {
  HRRS_MARK("parent");
  hrrs_count_lost(5);
  plain_fork();
}

void daemonize() {
  int done[2];
  if (pipe(done)) _exit(1);
  HRRS_MARK("parent");
  if (const pid_t child = fork()) {
    close(done[1]);
    reap(child);
    if (read(done[0], done, 1)) _exit(1);
    return;
  }
  if (daemon(0, 0)) _exit(1);
  for (int fd = 0; fd < 1024; ++fd) {
    if (fd != done[1]) close(fd);
  }
  for (int n = 0; n < 50000; ++n) HRRS_MARK("daemon", "n", n);
  std::exit(0);
}

// Runs before any library's constructor, so these handlers run inside the library's own.
void register_early(int, char** words, char**) {
  if (strcmp(words[1], "early_handlers")) return;
  pthread_atfork([] { HRRS_MARK("prepare"); }, [] { HRRS_MARK("parent"); },
                 [] { HRRS_MARK("child"); });
}
__attribute__((section(".preinit_array"), used)) auto* const early = register_early;

// The child can open no file for its first marks, and goes on until one has been stored.
void without_descriptors() {
  if (const pid_t child = fork()) return reap(child);
  rlimit limit, none;
  getrlimit(RLIMIT_NOFILE, &limit);
  none = {0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  int marks = 0;
  for (; marks < 10; ++marks) HRRS_MARK("mark");
  setrlimit(RLIMIT_NOFILE, &limit);
  for (bool stored = false; !stored; ++marks, usleep(10000)) {
    HRRS_MARK("mark");
    stored = hrrs_flush(60000);
  }
  std::printf("%d\n", marks);
  std::exit(0);
}

int main(int, char** words) {
  const std::string scenario = words[1];
  if (scenario == "storm") storm();
  if (scenario == "without_handlers") without_handlers();
  if (scenario == "in_handler") in_handler();
  if (scenario == "after_finalization") after_finalization();
  if (scenario == "after_a_loss") after_a_loss();
  if (scenario == "early_handlers") plain_fork();
  if (scenario == "without_descriptors") without_descriptors();
  if (scenario == "daemonize") daemonize();
  if (scenario == "exec" || scenario == "again") HRRS_MARK(scenario);
  if (scenario == "exec") execl(words[0], words[0], "again", nullptr);
}
