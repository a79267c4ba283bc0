"""Finds the asyncio task that blocks the loop.

hrrstream capture -o run -- python asyncio_tasks.py
hrrstream summary run --category task.step
"""

import asyncio
import time

from hrrstream.integrations import asyncio as traced


async def fetch():
    await asyncio.sleep(0.05)


async def parse():
    time.sleep(0.2)  # Every other task waits for this.


async def main():
    traced.install()
    await asyncio.gather(fetch(), parse())


asyncio.run(main())
