"""A collector's options, checked before anything starts."""

import datetime
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from hrrstream.model._errors import UsageError
from hrrstream.model._text import format_size, parse_duration, parse_size
from hrrstream.sources._source import Source
from hrrstream.sources.native._cuda_plan import GpuPlan

DEFAULT_BUFFER_BYTES = 2 << 20
_BUFFER_BYTES = range(8 << 10, (32 << 20) + 1)

Duration = str | float | datetime.timedelta


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    output: Path | None
    sinks: dict[str, Any]
    sources: list[Source]
    source_options: dict[str, list[str]]
    gpu_plan: GpuPlan
    asked_for: list[Source]
    """The sources that the user named, as against the defaults."""
    if_used: list[Source]
    """The sources that only `auto` added. They are expected only where a process uses them."""
    categories: list[str]
    devices: list[int]
    wait_when_full: bool
    buffer_dir: Path | None
    half_bytes: int
    append: bool
    job: str | None
    keep_ns: int | None
    max_bytes: int | None
    close_seconds: float
    live_options: dict[str, Any]


def words(given: str | Iterable[str]) -> list[str]:
    """The items of some comma-separated lists."""
    text = given if isinstance(given, str) else ",".join(given)
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def path(given: str | os.PathLike[str] | None, option: str) -> Path | None:
    if given == "":
        raise UsageError(f"the {option} is an empty string; name a directory")
    return None if given is None else Path(given).expanduser()


def job(given: str | None) -> str | None:
    # An unset variable in a script would otherwise make one job of all runs.
    if given is not None and not (isinstance(given, str) and given.strip()):
        raise UsageError(f"the job's id is {given!r}; give text that all of its collectors share")
    return given


def nanoseconds(given: Duration, option: str) -> int:
    if isinstance(given, str):
        return parse_duration(given)
    seconds = given.total_seconds() if isinstance(given, datetime.timedelta) else given
    if not 0 <= seconds < 2**33:
        raise UsageError(f"{option}={given!r} is not a number of seconds")
    return int(seconds * 1e9)


def size(given: str | float) -> int:
    if isinstance(given, str):
        return parse_size(given)
    if not 0 <= given < 2**63:
        raise UsageError(f"{given!r} is not a number of bytes")
    return int(given)


def positive(number: int, option: str) -> int:
    if number <= 0:
        raise UsageError(f"{option} must be more than zero")
    return number


def half_bytes(buffer_size: str | int) -> int:
    total = size(buffer_size)
    if total not in _BUFFER_BYTES:
        # Smaller sizes are taken as a wish for the smallest.
        if 0 < total < _BUFFER_BYTES.start:
            return _BUFFER_BYTES.start // 2
        limits = f"{format_size(_BUFFER_BYTES.start)} to {format_size(_BUFFER_BYTES[-1])}"
        raise UsageError(f"a thread's buffer is {limits}, not {buffer_size}")
    return 1 << (total // 2).bit_length() - 1
