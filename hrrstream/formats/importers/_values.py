"""Checks the values that importers read, and makes them fit to be stored."""

from decimal import Decimal
from typing import Any

import msgspec

from hrrstream.formats.importers.reading._input import InputFile

LATEST = 2**62
"""Times and durations stay below this, so that their sums fit in 64 bits."""
MAX_DEPTH = 64

Fields = dict[str, Any]

_ENCODER = msgspec.msgpack.Encoder(decimal_format="number")


def in_range(value: Any) -> int:
    if not 0 <= int(value) < LATEST:
        raise ValueError(f"{value} is out of range")
    return int(value)


def duration(input_file: InputFile, start: int, end: int, args: Fields) -> int | None:
    if end >= start:
        return end - start
    input_file.notes["spans that end before they start, kept without a duration"] += 1
    args["end_timestamp"] = end
    return None


def as_id(value: Any) -> int:
    """Checks a pid or tid. Some writers make up negative ones."""
    if not -(2**63) <= int(value) < 2**63:
        raise ValueError(f"{value} is out of range")
    return int(value)


def pack(value: object) -> bytes:
    try:
        return _ENCODER.encode(value)
    except (OverflowError, UnicodeEncodeError, RecursionError):
        return _ENCODER.encode(storable(value))


def storable(value: Any, depth: int = 0) -> Any:
    """Returns `value` without what JSON allows and MessagePack does not."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, dict | list) and depth > MAX_DEPTH:
        return "(nested too deeply)"
    if isinstance(value, dict):
        return {storable(key): storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    return value
