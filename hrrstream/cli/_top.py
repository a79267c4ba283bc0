"""Live statistics: rate, p50 and p99 by name, counters, the oldest open spans and losses.

In a terminal, s changes the order, space pauses and q quits. For a finished capture it prints
the statistics of the whole.

  hrrstream top run
  hrrstream top run --category kernel --once
"""

import argparse
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.live import Live

from hrrstream.analysis._watch import Watch
from hrrstream.cli._dashboard import ORDERS, Screen, render
from hrrstream.cli._filters import add_filter_arguments, filter_from
from hrrstream.cli._listen import add_viewer_arguments, endpoint_from
from hrrstream.cli._terminal import Terminal
from hrrstream.diagnosis._now import failures_now
from hrrstream.model._errors import UsageError
from hrrstream.model._text import parse_duration

_KEY_SECONDS = 0.05
_PLAIN_HEIGHT = 60
_PLAIN_WIDTH = 110
_ENDING_OR_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_viewer_arguments(parser)
    parser.add_argument(
        "--interval", default="1s", metavar="DURATION", help="time between updates (default: 1s)"
    )
    parser.add_argument(
        "--window", default="10s", metavar="DURATION", help="what statistics cover (default: 10s)"
    )
    parser.add_argument(
        "--sort", choices=list(ORDERS), default="time", help="the order of names (default: time)"
    )
    parser.add_argument("--once", action="store_true", help="print one update and exit")
    add_filter_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    interval, window = (
        parse_duration(text) / 1e9 for text in (arguments.interval, arguments.window)
    )
    if not 0.1 <= interval <= 3600:
        raise UsageError("--interval has to be between 100ms and 1h")
    if not 0 < window <= 600 * interval:
        raise UsageError("--window has to be above 0 and at most 600 intervals")
    terminal = Terminal("auto")
    width = None if terminal.interactive else _PLAIN_WIDTH
    console = Console(width=width, highlight=False)
    endpoint = endpoint_from(arguments)
    with closing(Watch(endpoint, filter_from(arguments), window, interval, failures_now)) as watch:

        def screen() -> Screen:
            rates, seconds = watch.rates()
            moment = "ended" if watch.ended else time.strftime("%H:%M:%S")
            return Screen(
                title=f"hrrstream top  {arguments.address}  {moment}",
                rates=rates,
                seconds=seconds,
                status=watch.status,
                warnings=watch.warnings(),
            )

        if console.is_terminal and not console.is_dumb_terminal and not arguments.once:
            if watch.ended or _interact(console, watch, screen, arguments.sort, interval):
                console.print(render(screen(), arguments.sort, console.width, console.height - 1))
            return
        while True:
            watch.absorb(interval)
            with console.capture() as text:
                console.print(render(screen(), arguments.sort, console.width, _PLAIN_HEIGHT))
            print(*(line.rstrip() for line in text.get().splitlines()), sep="\n", flush=True)
            if arguments.once or watch.ended:
                return
            print()


def _interact(
    console: Console, watch: Watch, screen: Callable[[], Screen], order: str, interval: float
) -> bool:
    """Returns whether the capture ended, as against the user leaving."""
    shown, paused = screen(), False
    due = time.monotonic() + min(interval, 0.25)
    while not watch.ended:  # Once more after each Ctrl-Z.
        with (
            _held_signals() as held,
            _keyboard() as read_keys,
            Live(console=console, screen=True, auto_refresh=False) as live,
        ):
            size = None
            while not (watch.ended or held):
                keys = read_keys()
                if "q" in keys:
                    return False
                paused ^= keys.count(" ") % 2 == 1
                order = list(ORDERS)[(list(ORDERS).index(order) + keys.count("s")) % len(ORDERS)]
                if fresh := time.monotonic() >= due:
                    due, newest = time.monotonic() + interval, screen()
                    shown = shown if paused else newest
                if fresh or keys or size != console.size:
                    size, space = console.size, "resume" if paused else "pause"
                    help = f"s: order (now {order})   space: {space}   q: quit"
                    live.update(render(shown, order, *size, help), refresh=True)
                watch.absorb(_KEY_SECONDS)
    return True


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Gives the signals that have come. They act after the block, with the terminal put back."""
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda came, _: held.append(came))
        for number in _ENDING_OR_STOPPING
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield held
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for came in dict.fromkeys(held):
            signal.raise_signal(came)


@contextmanager
def _keyboard() -> Iterator[Callable[[], str]]:
    if sys.stdin is None or not sys.stdin.isatty():
        yield lambda: ""
        return
    descriptor = sys.stdin.fileno()

    def read_keys() -> str:
        if not select.select([descriptor], [], [], 0)[0]:
            return ""
        return os.read(descriptor, 64).decode(errors="replace").lower() or "q"

    saved = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor)
    try:
        yield read_keys
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, saved)
