// exits SCENARIO: emits from every place that runs late, or at a bad moment.
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <hrrstream.hpp>
#include <string>
#include <thread>

struct Farewell {
  const char* name;
  ~Farewell() {
    if (name) HRRS_SPAN(name);
  }
};

Farewell at_static_destruction;
thread_local Farewell at_thread_exit;

void destructors() {
  at_static_destruction.name = "static destructor";
  at_thread_exit.name = "main thread's destructor";
  std::atexit([] { HRRS_SPAN("exit handler"); });
  std::thread([] {
    at_thread_exit.name = "thread's destructor";
    HRRS_MARK("thread");
    pthread_key_t key;  // Made after the library's own, so its destructor runs later.
    pthread_key_create(&key, [](void*) { HRRS_SPAN("key destructor"); });
    pthread_setspecific(key, &key);
  }).join();
}

void daemon_threads() {
  static std::atomic<int> started;
  for (int thread = 0; thread < 4; ++thread) {
    std::thread([thread] {
      for (long n = 0; n < 200000; ++n) {
        HRRS_SPAN("span");
        HRRS_MARK("mark", "thread", thread, "n", n);
        if (n == 100) ++started;
      }
    }).detach();
  }
  while (started < 4) usleep(10);
}

void null_ids() {
  hrrs_event event = {};
  event.name = hrrs_cstr("early");
  hrrs_span early, late;
  const hrrs_id early_id = hrrs_enter(&early, &event);
  hrrs_finalize();
  event.name = hrrs_cstr("late");
  const hrrs_id id = hrrs_enter(&late, &event) | hrrs_record(&event, 1, 2);
  {
    HRRS_SPAN("late");
  }
  hrrs_retain(id);
  hrrs_release(id);
  hrrs_link(id, &event);
  hrrs_end(&late, nullptr, 0);
  hrrs_end(&early, nullptr, 0);
  std::printf("%d %d\n", early_id != 0, id != 0);
}

void signals() {
  static volatile sig_atomic_t handled;
  signal(SIGALRM, [](int) {
    const int n = handled;
    HRRS_SPAN("handler", "n", n, "text", "from a handler");
    handled = n + 1;
  });
  long n = 0;
  for (int armed = -1; handled < 500; ++n) {
    if (armed != handled) {
      armed = handled;
      ualarm(5, 0);
    }
    HRRS_SPAN("interrupted", "n", n);
  }
  signal(SIGALRM, SIG_IGN);
  std::printf("%ld %d\n", n, int(handled));
}

int main(int, char** words) {
  const std::string scenario = words[1];
  if (scenario == "destructors") destructors();
  if (scenario == "daemon_threads") daemon_threads();
  if (scenario == "null_ids") null_ids();
  if (scenario == "signals") signals();
}
