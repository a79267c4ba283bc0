"""Messages for the person at the terminal."""

import contextlib
import sys

from hrrstream.model._text import printable


def say(message: str) -> None:
    """One line on stderr. A closed stderr is no reason to stop collecting."""
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"hrrstream: {printable(message)}\n")
        sys.stderr.flush()
