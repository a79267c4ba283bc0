"""soak_worker.py DIRECTORY: emits numbered marks on three threads and forks, until it is killed.

DIRECTORY/<process> holds, for each thread, how many of its calls have returned.
"""

import mmap
import os
import random
import signal
import sys
import threading
import time

import hrrstream as hs

THREADS = 3


def emit(thread: int, returned: memoryview) -> None:
    while True:
        with hs.span("burst"):
            for _ in range(random.randrange(200)):
                hs.mark("soak", thread=thread, n=returned[thread])
                returned[thread] += 1
        time.sleep(random.random() / 50)


def live(seconds: float, may_fork: bool) -> None:
    hs.mark("born")
    if os.path.exists(sys.argv[1] + ".closed"):
        os._exit(0)  # Born after the collector's death, it belongs to no capture.
    with open(os.path.join(sys.argv[1], hs.current().token.split("-")[1]), "w+b") as file:
        file.truncate(8 * THREADS)
        returned = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    for thread in range(THREADS):
        threading.Thread(target=emit, args=(thread, returned), daemon=True).start()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(random.random())
        if may_fork and os.fork() == 0:
            live(random.random() / 2, may_fork=False)
    os.kill(os.getpid(), random.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGUSR2]))
    signal.pause()


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
live(3600, may_fork=True)
