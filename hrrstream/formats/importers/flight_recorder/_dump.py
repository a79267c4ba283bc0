"""Reads one rank's dump, from JSON or from a pickle that may hold nothing but plain data."""

import io
import pickle
import re
from collections.abc import Iterator
from typing import Annotated, Any, NoReturn

import msgspec

from hrrstream.formats.importers._values import LATEST
from hrrstream.formats.importers.reading._input import ByteReader, InputFile, UnknownFormat
from hrrstream.formats.importers.reading._json import JsonStream

# A dump of the default 2,000 entries with their stacks is a few MiB.
MOST_PICKLE_BYTES = 256 << 20
_PICKLED_DICT = re.compile(rb"\x80[\x02-\x05](\x95.{8})?}", re.DOTALL)

_Time = Annotated[int, msgspec.Meta(ge=0, lt=LATEST)]
_Count = Annotated[int, msgspec.Meta(ge=-1, lt=2**53)]


class DumpFrame(msgspec.Struct):
    filename: str = ""
    line: _Count = 0


class Entry(msgspec.Struct):
    process_group: tuple[str, str]
    profiling_name: str
    time_created_ns: _Time
    collective_seq_id: _Count = -1
    pg_id: _Count = -1
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    input_sizes: list[list[_Count]] = []
    input_dtypes: list[str] = []
    duration_ms: Annotated[float, msgspec.Meta(ge=0, lt=1e12)] | None = None
    frames: list[DumpFrame] = []


class Group(msgspec.Struct):
    ranks: str | list[int] = ""


class Counters(msgspec.Struct):
    last_completed_collective: _Count = -1


class Dump(msgspec.Struct):
    entries: list[Entry] = []
    pg_config: dict[str, Group] = {}
    pg_status: dict[str, Counters] = {}
    """Each group's counters by `pg_id`, which unlike the group's name differs between ranks."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """Every way for a pickle to run code starts here."""
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only plain data is read")


def is_pickled_dict(data: ByteReader) -> bool:
    return bool(_PICKLED_DICT.match(data.head))


def from_pickle(data: ByteReader) -> Dump:
    path, content = data.input.path, data.read(MOST_PICKLE_BYTES + 1)
    if len(content) > MOST_PICKLE_BYTES:
        raise UnknownFormat(
            f"{path} is a pickle of over {MOST_PICKLE_BYTES >> 20} MiB, too large for a Flight "
            "Recorder's dump; if it is one, dump it as JSON"
        )
    try:
        document = _PlainUnpickler(io.BytesIO(content)).load()
    except Exception as error:  # Damage can raise nearly anything here.
        cause = f"{path} is a pickle that cannot be read ({error})"
        if b"pg_config" in data.head:
            raise data.input.error(f"the dump cannot be read ({error}); copy it again") from None
        raise UnknownFormat(f"{cause}; of pickles, import reads Flight Recorder dumps") from None
    return _checked(document, data.input)


def from_json(stream: JsonStream, keys: Iterator[str]) -> Dump:
    document: dict[str, Any] = {}
    with stream.to_the_end():
        for key in keys:
            if key == "entries":
                document.setdefault(key, []).extend(stream.values())
            else:
                document[key] = stream.value()
    return _checked(document, stream.input)


def _checked(document: Any, input_file: InputFile) -> Dump:
    entries = document.get("entries") if isinstance(document, dict) else None
    first = entries[0] if isinstance(entries, list) and entries else None
    is_dump = isinstance(first, dict) and "process_group" in first
    if not (is_dump or (isinstance(document, dict) and "pg_config" in document)):
        raise UnknownFormat(f"{input_file.path} is not a Flight Recorder's dump, or another trace")
    try:
        # It is not strict, since the JSON form writes its counters as text.
        return msgspec.convert(document, Dump, strict=False)
    except msgspec.ValidationError as error:
        raise input_file.error(f"the dump is damaged, or older than PyTorch 2.4: {error}") from None
