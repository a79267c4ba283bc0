"""The values in a Trace Event, which writers spell in many ways."""

import zlib
from typing import Any, NamedTuple

from hrrstream.formats.importers._values import Fields, storable

_UNDERSTOOD = frozenset({"ph", "name", "cat", "pid", "tid", "ts", "dur", "args", "bp"})


class Flow(NamedTuple):
    """What the points of one flow have in common. An id that is text is part of the family."""

    family: str
    id: int


def whole_number(holder: Any, key: str) -> int | None:
    if isinstance(holder, dict):
        for name, value in holder.items():
            if name.lower() == key and value is not None:
                number = identifier(value)
                return number if isinstance(number, int) and number >= 0 else None
    return None


def as_text(value: Any) -> str:
    if type(value) is str:
        return value if value.isascii() else str(storable(value))
    return "" if value is None else as_text(str(value))


def identifier(value: Any) -> int | str:
    """A pid, tid or id as a number wherever it is one, however it was written."""
    if type(value) is not int:
        if value is None:
            return 0
        text = as_text(value)
        digits = text.strip().removesuffix(".0")
        if not (len(digits) < 21 and digits.removeprefix("-").isdecimal()):
            return text
        value = int(digits)
    return value if -(2**63) <= value < 2**63 else str(value)


def number_for(pid: int | str) -> int:
    """Named processes get numbers above any that Linux gives out."""
    return pid if isinstance(pid, int) else 2**30 + zlib.crc32(pid.encode()) % 2**30


def placement(pid: int | str, tid: int | str, track: str | None) -> Fields:
    lane = track or f"{pid}/{tid}"
    if isinstance(tid, int):
        return {"tid": tid, "track": track, "lane": lane}
    return {"tid": 0, "track": track or tid or None, "lane": lane}


def with_extras(args: Fields, event: Fields) -> Fields:
    """Adds to `args` the keys of `event` that have no column: thread times, stacks, colours."""
    if not _UNDERSTOOD.issuperset(event):
        for key, value in event.items():
            if key not in _UNDERSTOOD and (key, value) != ("s", "t"):
                args[f"event_{key}" if key in args else key] = value
    return args


def _id(event: Fields) -> tuple[int | str, bool]:
    """An event's id, and whether it holds in its own process only."""
    both = event.get("id2")
    if isinstance(both, dict):
        return identifier(both.get("local", both.get("global"))), "local" in both
    return identifier(event.get("id")), False


def id_scope(event: Fields, pid: int | str) -> str:
    number, local = _id(event)
    return repr((event.get("cat"), event.get("scope"), number, pid if local else None))


def flow_of(event: Fields, pid: int | str, name: str) -> Flow:
    number, local = _id(event)
    family = repr((name, event.get("cat"), event.get("scope"), pid if local else None))
    return Flow(family, number) if isinstance(number, int) else Flow(f"{family} {number!r}", 0)


def async_track(event: Fields) -> str:
    # Nestable events share a track by category and id, and the older kind by name and id.
    family = event.get("cat") if event["ph"] in ("b", "e", "n") else event.get("name")
    return f"{as_text(family) or 'async'} {_id(event)[0]}"
