"""The names in a capture's directory, and its versioned JSON documents."""

import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from hrrstream.model._errors import Error

VERSION = 1
MANIFEST = "manifest.json"
IMPORT_RECORD = "import.json"
CLAIM = ".claim"
BLOBS = "blobs"
ARCHIVE, ARROW, JSONL = "hrrz", "arrows", "jsonl"
READABLE = {ARCHIVE: "archive", ARROW: "arrow", JSONL: "jsonl"}
"""Each suffix and its sink, in the order in which readers prefer them."""
DELETED, MOVED = "deleted", "moved"
"""The causes of loss for rows that were stored, and that someone else then took away."""
EXCERPT = "excerpt-"

PROCESS_DIRECTORY = re.compile(r"(pid--?[0-9]+)(?:\.prev-([0-9]+))?")
COLLECTOR_FILE = re.compile(r"collector-.+\.json")
EVENTS_FILE = re.compile(r"events-([0-9]{1,18})\.(?!idx$)([a-z0-9]+)")

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_HIGH_19_DIGITS = re.compile(rb"9[0-9]{18}")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
# `os.fsdecode` gives the surrogates that are left out here, for bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_MAX_DOCUMENT_BYTES = 256 << 20

_Document = TypeVar("_Document", bound=msgspec.Struct)


class _Versioned(msgspec.Struct):
    version: int = VERSION


def safe_name(text: str) -> str:
    """`text` as one harmless path component. Imported files can name any host they like."""
    reserved = text == MANIFEST or PROCESS_DIRECTORY.fullmatch(text) or EVENTS_FILE.fullmatch(text)
    if _PLAIN_NAME.fullmatch(text) and not reserved:
        return text
    readable = re.sub(r"[^A-Za-z0-9]+", "_", text[:60])
    return f"{readable}_{zlib.crc32(text.encode(errors='surrogatepass')):08x}"


def is_excerpt(collector: str) -> bool:
    """Whether a filter chose these rows, so that gaps in seq are no losses.

    The id says so because it alone goes with the rows into every file, socket and broker.
    """
    return collector.startswith(EXCERPT)


def collector_file(collector: str) -> str:
    return f"collector-{safe_name(collector)}.json"


def events_file(number: int, suffix: str) -> str:
    return f"events-{number}.{suffix}"


def index_file(number: int, suffix: str) -> str:
    return events_file(number, "idx" if suffix == ARROW else f"{suffix}.idx")


def time_index_file(number: int, suffix: str) -> str:
    return events_file(number, f"{suffix}.times")


def name_index_file(number: int, suffix: str) -> str:
    return events_file(number, f"{suffix}.names")


def newer_version(path: str | Path, version: int) -> Error:
    return Error(
        f"{path} has format version {version}, and this hrrstream reads version {VERSION}; "
        "upgrade hrrstream"
    )


def open_for_reading(path: Path) -> int:
    return open_with_status(path)[0]


def open_with_status(path: str | Path) -> tuple[int, os.stat_result]:
    """Opens a plain file of any owner, since captures are copied, but no FIFO or device."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
        os.close(descriptor)
        raise OSError(0, "not a plain file", str(path))
    return descriptor, status


def read_file(path: str | Path, limit: int) -> bytes:
    """Reads at most `limit` bytes of a plain file."""
    descriptor, status = open_with_status(path)
    try:
        data, size = b"", min(status.st_size, limit)
        while len(data) < size and (more := os.read(descriptor, size - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def encode_document(document: object) -> bytes:
    try:
        compact = msgspec.json.encode(document)
    except UnicodeEncodeError:
        # Paths and commands that are not UTF-8 hold lone surrogates, which only `json` escapes.
        import json

        return json.dumps(msgspec.to_builtins(document), indent=1).encode() + b"\n"
    return msgspec.json.format(compact, indent=1) + b"\n"


def read_document(
    path: str | Path, kind: type[_Document], check: Callable[[_Document], None] = lambda _: None
) -> _Document | None:
    """Returns None if the file is missing or damaged. A newer major version is refused.

    `check` raises ValueError for values that have the right type and still cannot be true.
    """
    try:
        data = read_file(path, _MAX_DOCUMENT_BYTES)
        try:
            document = msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            document = _decode_unusual(data, kind, path)
        version = getattr(document, "version", None)
        if version is None:  # Some kinds decode only a part of the document.
            version = _decode_unusual(data, _Versioned, path).version
        if version > VERSION:
            raise newer_version(path, version)
        # A number overflows an int64 only if it has 20 digits, or 19 that start with a 9. Searching
        # the text for those is quicker than checking every value.
        if _HIGH_19_DIGITS.search(data) or b"0" * 20 in data.translate(_DIGITS_TO_ZERO):
            _check_values(document)
        check(document)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    return document


def _decode_unusual(data: bytes, kind: type[_Document], path: str | Path) -> _Document:
    """Decodes what msgspec refuses: escaped surrogates, or an editor's BOM.

    A newer version is reported as such, whatever shape its document has.
    """
    import json

    content = json.loads(data)
    if (version := msgspec.convert(content, _Versioned).version) > VERSION:
        raise newer_version(path, version)
    document = msgspec.convert(content, kind, str_keys=True)
    _check_values(document)
    return document


def _check_values(value: object) -> None:
    """Raises ValueError for what no column, system call or terminal could take."""
    if isinstance(value, msgspec.Struct):
        _check_values(msgspec.structs.astuple(value))
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            _check_values(item)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("a number is out of range")
    elif isinstance(value, str) and _NOT_TEXT.search(value):
        raise ValueError("a string is not text")


def check_names(*names: str | None) -> None:
    """Raises ValueError for an id or a sink's name that a frame or a file's name cannot hold."""
    if b"\0" in "".join(filter(None, names)).encode():
        raise ValueError("a name has a NUL")


def host_entries(
    output: Path, warn: Callable[[str], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each directory in `output` that could be a host's, with the names in it."""
    with os.scandir(output) as entries:
        hosts = sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))
    for host in hosts:
        try:
            names = os.listdir(output / host)
        except OSError as error:
            if warn and host != "lost+found":
                warn(f"cannot read {output / host}: {error.strerror}; skipped it")
            continue
        yield output / host, names


def holds_capture(output: Path) -> bool:
    return any(
        PROCESS_DIRECTORY.fullmatch(name) or COLLECTOR_FILE.fullmatch(name)
        for _, names in host_entries(output)
        for name in names
    )


def events_files_in(names: list[str]) -> list[tuple[int, str]]:
    """The number and suffix of each events file among `names`, in order."""
    return sorted((int(m[1]), m[2]) for name in names if (m := EVENTS_FILE.fullmatch(name)))
