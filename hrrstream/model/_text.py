"""Durations, sizes, counts and users' text, as people write and read them."""

import re
from collections.abc import Iterable, Sequence

from hrrstream.model._errors import UsageError

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}
_QUANTITY = re.compile(r"\s*(\d{1,20})(?:\.(\d{1,20}))?\s*([a-zµ]*)\s*")
_RANGE = re.compile(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?")
_MOST_NUMBERS = 1 << 17
# Controls, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _scaled(text: str, units: dict[str, int]) -> int | None:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[3] not in units:
        return None
    fraction = match[2] or ""
    return int(int(match[1] + fraction) * units[match[3]] // 10 ** len(fraction))


def parse_duration(text: str) -> int:
    """Nanoseconds in `500ms` or `1.5h`. A bare number is in seconds."""
    nanoseconds = _scaled(text, _NANOSECONDS | {"": 10**9})
    if nanoseconds is None or nanoseconds >= 2**63:
        raise UsageError(f"{text!r} is not a duration; write it like 500ms, 10s, 5m or 2h")
    return nanoseconds


def parse_size(text: str) -> int:
    """Bytes in `64K` or `2GiB`. Units are powers of 1024."""
    units = {"": 1, "b": 1}
    for power, letter in enumerate("kmgt", 1):
        units |= dict.fromkeys((letter, letter + "b", letter + "ib"), 1024**power)
    size = _scaled(text, units)
    if size is None or size >= 2**63:
        raise UsageError(f"{text!r} is not a size; write it like 64K, 500M or 2G")
    return size


def parse_numbers(flag: str, lists: Iterable[str]) -> tuple[int, ...]:
    """The numbers in lists such as `0,4-7`. Errors name the `flag`."""
    numbers: set[int] = set()
    for word in (word for text in lists for word in text.split(",")):
        match = _RANGE.fullmatch(word)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{flag} takes numbers and ranges, such as 0,4-7, not {word!r}")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > _MOST_NUMBERS:
            raise UsageError(f"{flag} takes at most {_MOST_NUMBERS:,} numbers; narrow {word!r}")
        numbers.update(span)
    return tuple(sorted(numbers))


def format_duration(nanoseconds: float) -> str:
    for unit, least in (("h", 2), ("min", 2), ("s", 1), ("ms", 1), ("us", 1)):
        if abs(nanoseconds) >= least * _NANOSECONDS[unit]:
            return f"{_three_digits(nanoseconds / _NANOSECONDS[unit])} {unit}"
    return f"{nanoseconds:.0f} ns"


def format_size(size: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{_three_digits(size / 1024**power)} {unit}"
    return f"{size:.0f} B"


def _three_digits(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 100 else f"{number:.3g}"


def plural(count: int, one: str, many: str | None = None) -> str:
    """`rank` or `ranks`, to go with `count`. Give `many` where an ending does not make it."""
    return one if count == 1 else many or one + ("es" if one.endswith("s") else "s")


def counted(count: int, one: str, many: str | None = None) -> str:
    """`1 process`, or `2,048 processes`."""
    return f"{count:,} {plural(count, one, many)}"


def listed(items: Sequence[object], most: int, total: int | None = None) -> str:
    """`a, b and 3 more`, naming `most` items. Give `total` where `items` is only a sample."""
    named = items[:most]
    more = (len(items) if total is None else total) - len(named)
    return ", ".join(map(str, named)) + (f" and {more:,} more" if more > 0 else "")


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice of which `word` is probably a misspelling."""
    from difflib import get_close_matches  # It is needed only after a mistake.

    return next(iter(get_close_matches(word, list(choices), n=1)), None)


def printable(text: str) -> str:
    """`text` with everything that could steer a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def typed_text(word: str) -> str:
    """A word of the command line, with the bytes that the locale could not decode read as UTF-8."""
    return word.encode(errors="surrogateescape").decode(errors="surrogateescape")


def valid_text(text: str) -> str:
    """`text` with its lone surrogates, which UTF-8 cannot hold, written as escapes."""
    return text.encode(errors="backslashreplace").decode()


def format_lost(events: int, *, exact: bool) -> str:
    """`0 lost` is a promise, so it is kept for when nothing can have gone uncounted."""
    if exact:
        return f"{events:,} lost"
    return f"at least {events:,} lost" if events else "an unknown number lost"
