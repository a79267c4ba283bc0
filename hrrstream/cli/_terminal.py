"""Colour, alignment and safe output for the live verbs, without the cost of importing rich."""

import argparse
import io
import os
import re
import select
import sys

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
# What JSON lets through although a terminal acts on it.
_STEERING = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def add_color_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--color",
        choices=("auto", "always", "never"),
        default="auto",
        help="auto colours a terminal unless NO_COLOR is set",
    )


class Terminal:
    def __init__(self, color: str) -> None:
        self.interactive = sys.stdout.isatty()
        willing = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self.colored = color == "always" or (color == "auto" and self.interactive and willing)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def paint(self, text: str, style: str | None) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.colored and style and text else text

    def write_json(self, lines: bytes) -> None:
        if self.interactive:
            lines = _STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", lines.decode()).encode()
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()

    def check_reader(self) -> None:
        """Notices a closed pipe even when there is nothing to write to it."""
        poll = select.poll()
        poll.register(sys.stdout, 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0)):
            raise BrokenPipeError


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def pad(text: str, width: int) -> str:
    return text + " " * (width - cells(text))
