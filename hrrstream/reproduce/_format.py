"""A reproducer's manifest. docs/reproduce.md describes the format."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from hrrstream.model._errors import Error
from hrrstream.system._directory import sync_path

MANIFEST = "reproducer.json"
_FORMAT, _VERSION = "hrrstream-reproducer", 1

GRANULE = 2 << 20
"""The unit in which a GPU maps memory. No piece crosses from one to the next."""
GLOBALS = 1 << 62
"""Globals have other addresses in each process, so a reproducer gives them its own from here on."""

_Number = Annotated[int, msgspec.Meta(ge=0)]
_Chunk = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Ending = Literal["finished", "fault", "unfinished"]


class DamagedError(Error):
    def __init__(self, directory: Path, problem: str) -> None:
        super().__init__(f"{directory} is damaged: {problem}; copy or extract it again")


class Piece(msgspec.Struct, array_like=True, frozen=True, gc=False):
    address: _Number
    size: Annotated[int, msgspec.Meta(gt=0, le=GRANULE)]
    chunk: _Chunk | None
    """The chunk that holds the piece's bytes, or None if they are all zero."""
    digest: _Number


class _Step(msgspec.Struct, tag_field="step", tag=str.lower, kw_only=True, omit_defaults=True):
    changes: dict[int, int] = {}
    """The digest, after this step, of each loaded piece that it changed, by address."""


class Load(_Step):
    """Memory as it was when the work began, or when it was allocated or first needed."""

    pieces: list[Piece]


class Check(_Step):
    """Memory as it was when the work ended, or when it was freed."""

    pieces: list[Piece]


class Write(_Step):
    """The bytes that a copy brought from outside the GPU's loaded memory."""

    pieces: list[Piece]


class Copy(_Step):
    target: _Number
    source: _Number
    width: _Number
    height: _Number
    depth: _Number
    target_pitch: _Number
    target_slice: _Number
    source_pitch: _Number
    source_slice: _Number

    def spans(self) -> list[tuple[int, int]]:
        """The address and size of all that lies between the first and last byte of each side."""
        rows, slices = self.height - 1, self.depth - 1
        return [
            (self.target, slices * self.target_slice + rows * self.target_pitch + self.width),
            (self.source, slices * self.source_slice + rows * self.source_pitch + self.width),
        ]


class Set(_Step):
    target: _Number
    value: _Number
    value_size: _Number
    width: _Number
    height: _Number
    pitch: _Number

    def spans(self) -> list[tuple[int, int]]:
        return [(self.target, (self.height - 1) * self.pitch + self.width * self.value_size)]


class Launch(_Step):
    kernel: _Number
    grid: tuple[_Number, _Number, _Number]
    block: tuple[_Number, _Number, _Number]
    shared_memory: _Number
    attributes: dict[_Number, bytes]
    arguments: bytes


Step = Load | Check | Write | Copy | Set | Launch


class Global(msgspec.Struct, array_like=True):
    symbol: str
    address: _Number
    size: _Number


class Module(msgspec.Struct):
    chunk: _Chunk
    globals: list[Global]


class Kernel(msgspec.Struct):
    module: _Number
    symbol: str
    name: str
    attributes: dict[_Number, _Number]


class Gpu(msgspec.Struct):
    name: str
    uuid: str
    architecture: str
    processors: int
    driver: str


class Reproducer(msgspec.Struct, kw_only=True):
    gpu: Gpu
    stack_size: _Number
    modules: list[Module] = []
    kernels: list[Kernel] = []
    steps: list[Step] = []
    ending: Ending = "unfinished"
    """How the last step ended in the job."""
    fault: str | None = None

    def pieces(self) -> Iterator[Piece]:
        for step in self.steps:
            if isinstance(step, Load | Check | Write):
                yield from step.pieces

    def granules(self) -> set[int]:
        """The device memory that it needs, each granule by its number."""
        return {piece.address // GRANULE for piece in self.pieces() if piece.address < GLOBALS}

    def chunks(self) -> set[str]:
        return {x.chunk for x in self.pieces() if x.chunk} | {x.chunk for x in self.modules}

    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]


class _Envelope(msgspec.Struct):
    format: str
    version: int
    sha256: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")


def split(address: int, size: int) -> Iterator[tuple[int, int]]:
    """The address and size of each piece of a range."""
    end = address + size
    while address < end:
        following = min(end, (address // GRANULE + 1) * GRANULE)
        yield address, following - address
        address = following


def runs(numbers: Iterable[int]) -> list[range]:
    """The runs of consecutive numbers."""
    found: list[range] = []
    for number in sorted(numbers):
        start = found.pop().start if found and found[-1].stop == number else number
        found.append(range(start, number + 1))
    return found


def write_durably(path: Path, data: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fdatasync(file.fileno())


def write_manifest(directory: Path, reproducer: Reproducer) -> None:
    content = msgspec.json.encode(reproducer)
    envelope = _Envelope(
        _FORMAT, _VERSION, hashlib.sha256(content).hexdigest(), msgspec.Raw(content)
    )
    draft = directory / f".{MANIFEST}"
    write_durably(draft, msgspec.json.encode(envelope))
    draft.replace(directory / MANIFEST)
    sync_path(directory)


def read_manifest(directory: Path) -> Reproducer:
    path = directory / MANIFEST
    if not path.is_file():
        problem = f"it has no {MANIFEST}" if directory.is_dir() else "there is no such directory"
        raise Error(f"{directory} is not a reproducer: {problem}; `hrrstream extract` makes one")
    try:
        envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
        if envelope.format != _FORMAT:
            raise DamagedError(directory, f"{MANIFEST} is of another format")
        if envelope.version != _VERSION:
            raise Error(
                f"{directory} has format version {envelope.version}, and this hrrstream reads "
                f"version {_VERSION}; upgrade it"
            )
        if hashlib.sha256(envelope.content).hexdigest() != envelope.sha256:
            raise DamagedError(directory, f"{MANIFEST} does not match its checksum")
        reproducer = msgspec.json.decode(envelope.content, type=Reproducer)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DamagedError(directory, f"{MANIFEST} cannot be read ({error})") from None
    if any(x.module >= len(reproducer.modules) for x in reproducer.kernels) or any(
        x.kernel >= len(reproducer.kernels) for x in reproducer.launches()
    ):
        raise DamagedError(directory, f"{MANIFEST} names code that it does not list")
    return reproducer
