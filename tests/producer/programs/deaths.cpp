// deaths HOW WHEN PROGRESS: emits numbered marks inside two spans, and dies. PROGRESS is a file
// that ends up holding the number of calls that returned. WHEN is `idle` or a delay in us.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <hrrstream.hpp>
#include <string>

std::atomic<int64_t>* returned;
std::string how;
bool idle;

int recurse(int depth) {
  volatile char frame[256] = {};
  if (depth % 16 == 0) HRRS_MARK("deep");
  return depth < 0 ? 0 : recurse(depth + 1) + frame[depth % 256];
}

void* emit(void*) {
  HRRS_SPAN("outer");
  HRRS_SPAN("inner", "where", "here");
  for (int64_t n = 0; !idle || n < 1000; ++n) {
    if (n % 2) {
      HRRS_MARK("mark", "n", n, "twice", 2 * n);
    } else {
      HRRS_MARK("mark", "n", n, "twice", 2 * n, "text", "written the general way");
    }
    returned->store(n + 1);
    if (n > 100000) usleep(10);  // Bounds the test if the killer is slow to be scheduled.
  }
  if (how == "overflow") recurse(0);
  while (true) pause();
}

int main(int, char** words) {
  how = words[1];
  idle = words[2] == std::string("idle");
  const int file = open(words[3], O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, 8)) return 1;
  returned = static_cast<std::atomic<int64_t>*>(
      mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));

  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  pthread_attr_setstacksize(&small_stack, 64 << 10);
  pthread_t thread;
  pthread_create(&thread, &small_stack, emit, nullptr);
  while (*returned < (idle ? 1000 : 1)) usleep(50);
  usleep(std::atoi(words[2]));
  if (how == "kill") raise(SIGKILL);
  if (how == "segv") pthread_kill(thread, SIGSEGV);
  if (how == "abort") std::abort();
  if (how == "_exit") _exit(3);
  pthread_join(thread, nullptr);
}
