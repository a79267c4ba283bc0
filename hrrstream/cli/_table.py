"""Rows on stdout: an aligned table, JSON lines or CSV."""

import argparse
import csv
import io
import itertools
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Sequence

from hrrstream.cli._terminal import Terminal, cells
from hrrstream.model._json import to_json_lines
from hrrstream.model._text import printable

_ROWS_AT_ONCE = 2000
_NARROWEST = 16
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one JSON object a row")
    formats.add_argument("--csv", action="store_true", help="print CSV with a header")


def print_json(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    encode_lines: Callable[[Iterable[object]], bytes] = to_json_lines,
) -> None:
    terminal = Terminal("never")
    objects = (dict(zip(columns, row, strict=True)) for row in rows)
    while some := list(itertools.islice(objects, _ROWS_AT_ONCE)):
        terminal.write_json(encode_lines(some))


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    escape = printable if Terminal("never").interactive else str

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return escape("'" + value if value.startswith(_FORMULA_STARTS) else value)

    if isinstance(sys.stdout, io.TextIOWrapper):
        # CSV is UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # With this line ending the writer also quotes a lone carriage return.
    writer = csv.writer(sys.stdout, lineterminator="\r\n")
    writer.writerows(map(cell, row) for row in itertools.chain([columns], rows))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int]
) -> None:
    """Text columns are shortened only to fit a terminal. Any number of rows stream through."""
    from rich.cells import set_cell_size

    lines = ([printable(cell) for cell in row] for row in itertools.chain([columns], rows))
    measured = list(itertools.islice(lines, _ROWS_AT_ONCE))
    widths = [max(map(cells, column)) for column in zip(*measured, strict=True)]
    texts = [index for index in range(len(columns)) if index not in numeric]
    room = shutil.get_terminal_size().columns if Terminal("never").interactive else None
    limits = _fit(widths, texts, room) if room else {}
    widths = [
        min(limits.get(index, width), 200 if room else 60) for index, width in enumerate(widths)
    ]

    def padded(index: int, cell: str) -> str:
        if index in limits and cells(cell) > limits[index]:
            cell = set_cell_size(cell, limits[index] - 1) + "…"
        padding = " " * (widths[index] - cells(cell))
        return padding + cell if index in numeric else cell + padding

    for line in itertools.chain(measured, lines):
        print("  ".join(itertools.starmap(padded, enumerate(line))).rstrip())


def _fit(widths: list[int], texts: list[int], room: int) -> dict[int, int]:
    """The one limit on text columns that makes a line fit, if any is needed."""
    spare = room - 2 * (len(widths) - 1) - sum(widths) + sum(widths[index] for index in texts)
    limit = max(spare, _NARROWEST)
    while limit > _NARROWEST and sum(min(widths[index], limit) for index in texts) > spare:
        limit -= 1
    return {index: limit for index in texts if widths[index] > limit}
