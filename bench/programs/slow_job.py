"""slow_job.py PROCESSES SECONDS: each process reports a counter once a second, at its own phase."""

import os
import random
import sys
import time

import hrrstream as hs

processes, seconds = map(int, sys.argv[1:])
children = []
while len(children) < processes - 1 and (child := os.fork()):
    children.append(child)
is_parent = len(children) == processes - 1
start = time.monotonic() + random.random()
for second in range(seconds):
    time.sleep(max(start + second - time.monotonic(), 0))
    hs.counter("loss", random.random())
for child in children if is_parent else ():
    os.waitpid(child, 0)
