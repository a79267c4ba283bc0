"""A small job scheduler with a collector inside it.

python scheduler.py
hrrstream show run --external job-1
"""

import asyncio
import os
import sys

import hrrstream as hs

JOB = """
import sys, hrrstream as hs
with hs.span("work", parent=sys.argv[1]):
    sum(range(100_000))
"""


async def run_job(name, slots, env):
    with hs.external_id(name), hs.span("job") as job:
        waiting = hs.begin("queued")
        async with slots:
            waiting.end()
            command = [sys.executable, "-c", JOB, job.token]
            child = await asyncio.create_subprocess_exec(*command, env=env)
            job.set(status=await child.wait())


async def main():
    async with hs.Collector("run") as collector:
        env = {**os.environ, **collector.env}
        slots = asyncio.Semaphore(2)
        await asyncio.gather(*(run_job(f"job-{n}", slots, env) for n in range(3)))


asyncio.run(main())
