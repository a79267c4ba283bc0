"""Turns `--start`, `--end` and `--last` into times."""

import contextlib
import datetime
import functools
import re
from collections.abc import Iterator
from fractions import Fraction

from hrrstream.analysis._capture import SqlCapture
from hrrstream.model._errors import UsageError
from hrrstream.model._filter import Filter
from hrrstream.model._text import format_duration, parse_duration
from hrrstream.store.read._capture import StoredCapture

_SECOND = 10**9
_NUMBER = r"\d{1,19}(?:\.\d{1,20})?"
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d[T ])?(\d\d?:\d\d(?::\d\d)?)(?:\.(\d{1,9}))?(Z|[+-][\d:]+)?")


def resolve_window(
    capture: SqlCapture, start: str | None, end: str | None, last: str | None
) -> tuple[int | None, int | None]:
    """The window's edges in epoch ns; None for an edge that was not asked for."""
    if last is not None and start is not None:
        raise UsageError("--last and --start both say where the window begins; give one")
    length = None if last is None else parse_duration(last)
    if (start, end, last) == (None, None, None) or not (extent := capture.time_range()):
        return None, None
    first_ts, last_ts = extent
    start_ts = None if start is None else _moment(capture, "--start", start, extent)
    end_ts = None if end is None else _moment(capture, "--end", end, extent)
    if length is not None:
        start_ts = (last_ts if end_ts is None else end_ts) - length
    if start_ts is not None and end_ts is not None and end_ts < start_ts:
        raise UsageError(f"the window ends {format_duration(start_ts - end_ts)} before it starts")
    if (start_ts is not None and start_ts > last_ts) or (end_ts is not None and end_ts < first_ts):
        raise UsageError(
            f"the window lies outside the capture, which lasts "
            f"{format_duration(last_ts - first_ts)} (ts {first_ts} to {last_ts})"
        )
    # Only the edge that points away from the capture can be out of an int64's range.
    return (
        None if start_ts is None else max(start_ts, -(2**63) + 1),
        None if end_ts is None else min(end_ts, 2**63 - 1),
    )


def _moment(capture: SqlCapture, option: str, text: str, extent: tuple[int, int]) -> int:
    first_ts, last_ts = extent
    if text.startswith("mark:"):
        return _marker(capture, option, text.removeprefix("mark:"))
    if re.fullmatch(f"{_NUMBER}%", text):
        if (share := Fraction(text[:-1]) / 100) > 1:
            raise UsageError(f"{option} {text} is past the end; use 0% to 100%")
        return first_ts + int(share * (last_ts - first_ts))
    if re.fullmatch(r"@-?\d{1,19}", text):
        return int(text[1:])
    if re.fullmatch(_NUMBER, text) and (number := Fraction(text)) >= _SECOND:
        # Nobody means an offset of 31 years: it is a `ts`, or what `date +%s` prints.
        in_seconds = abs(number * _SECOND - first_ts) < abs(number - first_ts)
        return int(number * _SECOND if in_seconds else number)
    if match := _CLOCK.fullmatch(text):
        return _clock_time(option, match, extent)
    with contextlib.suppress(UsageError):
        offset = parse_duration(text[1:] if text.startswith(("+", "-")) else text)
        return last_ts - offset if text.startswith("-") else first_ts + offset
    return _marker(capture, option, text)


def _clock_time(option: str, match: re.Match[str], extent: tuple[int, int]) -> int:
    day, clock, fraction, zone = (part or "" for part in match.groups())
    clock = clock if clock[2] == ":" else "0" + clock
    began = datetime.date.fromtimestamp(extent[0] // _SECOND)
    # A time without a date is on whichever day puts it nearest to the capture.
    days = [day] if day else [f"{began + datetime.timedelta(n)}T" for n in (0, 1, -1)]
    try:
        seconds = [datetime.datetime.fromisoformat(day + clock + zone).timestamp() for day in days]
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{option} {match[0]} is not a time: {error}") from None
    times = [int(second) * _SECOND + int(fraction.ljust(9, "0")) for second in seconds]
    return min(times, key=lambda ts: max(extent[0] - ts, ts - extent[1], 0))


def _marker(capture: SqlCapture, option: str, name: str) -> int:
    """Ranks repeat a marker, so the window takes in all: from the first, to the last."""
    everyone = list(capture._inventory.by_process)
    edges = list(capture._map(functools.partial(_edges_of, name), everyone))
    if not edges:
        raise UsageError(
            f"{option}: no mark or span is named {name!r}; give a name, an offset (10s), "
            "a percentage (25%) or a time (14:03:20)"
        )
    return min(edges) if option == "--start" else max(edges)


def _edges_of(name: str, capture: StoredCapture, processes: list[int]) -> Iterator[int]:
    wanted = Filter(names=(name,))
    for recording in (x for process in processes for x in capture._inventory.by_process[process]):
        for batch in (each._filter(wanted) for each in recording.batches()):
            yield from (edge for edge in (batch.start_ts, batch.end_ts) if edge is not None)
