"""Finds the trio task that blocks the loop.

hrrstream capture -o run -- python trio_tasks.py
hrrstream summary run --category task.step
"""

import time

import trio

from hrrstream.integrations.trio import TaskInstrument


async def fetch():
    await trio.sleep(0.05)


async def parse():
    time.sleep(0.2)  # Every other task waits for this.


async def main():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fetch)
        nursery.start_soon(parse)


trio.run(main, instruments=[TaskInstrument()])
