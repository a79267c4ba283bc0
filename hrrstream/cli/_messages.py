"""Messages for the person at the terminal."""

import contextlib
import sys

from hrrstream.model._text import printable


def say(message: str) -> None:
    """One line on stderr. A closed stderr is no reason to stop collecting."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:  # Given None, print would write to the job's stdout.
            print(f"hrrstream: {printable(message)}", file=sys.stderr, flush=True)
