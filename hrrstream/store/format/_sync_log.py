"""A collector's sync log: copies of the small batches whose own files it has not synced yet."""

import contextlib
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hrrstream.store.format._layout import read_file, safe_name

_MAGIC = b"HRRL"
_RECORD = struct.Struct("<4sIqI")
_SEGMENT = re.compile(r"sync-(.+)-([0-9]{1,18})\.log")
_MOST_SEGMENT_BYTES = 64 << 20


def segment_file(collector: str, number: int) -> str:
    return f"sync-{safe_name(collector)}-{number}.log"


def segments_in(names: list[str]) -> dict[str, list[str]]:
    """The files of each log among `names`, oldest first, by the safe name of its collector."""
    found = defaultdict(list)
    matches = (_SEGMENT.fullmatch(name) for name in names if name.startswith("sync-"))
    for match in sorted(filter(None, matches), key=lambda match: int(match[2])):
        found[match[1]].append(match[0])
    return found


def pack_record(process: int, frame: bytes) -> bytes:
    return _RECORD.pack(_MAGIC, len(frame), process, zlib.crc32(frame)) + frame


def read_log(host: Path, segments: list[str]) -> dict[int, list[bytes]]:
    """The frames of each process."""
    frames = defaultdict(list)
    for name in segments:
        # A running collector deletes a segment once the events files have been synced.
        with contextlib.suppress(FileNotFoundError):
            for process, frame in _records(read_file(host / name, _MOST_SEGMENT_BYTES)):
                frames[process].append(frame)
    return frames


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = data.find(_MAGIC)
    while 0 <= position <= len(data) - _RECORD.size:
        _, size, process, checksum = _RECORD.unpack_from(data, position)
        start = position + _RECORD.size
        frame = data[start : start + size] if start + size <= len(data) else b""
        if intact := frame and zlib.crc32(frame) == checksum:
            yield process, frame
        position = data.find(_MAGIC, start + size if intact else position + 1)
