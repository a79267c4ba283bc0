"""Follows one request into a pool of processes.

hrrstream capture -o run -- python process_pool.py
hrrstream show run --external req-1
"""

import hrrstream as hs
from hrrstream.integrations.futures import TracedProcessPoolExecutor


def square(number):
    return number * number


if __name__ == "__main__":
    with TracedProcessPoolExecutor(2) as pool, hs.external_id("req-1"), hs.span("request"):
        print(sum(pool.map(square, range(4))))
