"""For verbs that make scratch files, which can be as large as their output."""

import signal
import sys


def unwind_when_terminated() -> None:
    """Makes SIGTERM and SIGHUP run `finally` blocks, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
