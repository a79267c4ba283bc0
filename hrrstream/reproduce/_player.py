"""Runs a reproducer's steps in a replayer process."""

import contextlib
import socket
import struct
import subprocess
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import msgspec

from hrrstream.model._errors import Error
from hrrstream.model._text import format_size
from hrrstream.reproduce._agent import Agent, DriverError, FaultError, GoneError
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._format import (
    GRANULE,
    Copy,
    Gpu,
    Launch,
    Load,
    Piece,
    Reproducer,
    Set,
    Step,
    Write,
    runs,
)
from hrrstream.sources._routes import library

TYPES = ("bytes", "f16", "bf16", "f32", "f64")
"""The types that memory can be compared as, in the order of replayer/compare.hpp."""

_NO_MEMORY, _NOT_FOUND = 2, 500
_RESERVED_TOGETHER = 16  # granules, which is how the driver deals out addresses
# Each process has its libraries at other addresses, so another may have room where one had none.
_ATTEMPTS = 20
_SHARED_MEMORY_LIMIT = 8
_EXIT_SECONDS = 60  # A profiler in the replayer may have much to write.


class Tolerance(NamedTuple):
    type: str = "bytes"
    limit: float = 0


class Difference(NamedTuple):
    address: int
    """The address of the first byte that differs."""
    bytes: int
    too_far: int
    largest: float


class Player:
    def __init__(
        self, reproducer: Reproducer, chunks: Chunks, timeout: float, *, is_quiet: bool = False
    ) -> None:
        self.reproducer = reproducer
        self.warnings: list[str] = []
        self._chunks, self._timeout, self._is_quiet = chunks, timeout, is_quiet
        self._functions: list[int] = []
        self._is_busy = False

    def __enter__(self) -> Self:
        granules = self.reproducer.granules()
        for _ in range(_ATTEMPTS):
            self._spawn()
            with contextlib.ExitStack() as stack:
                stack.callback(self._close)
                with self._explaining():
                    ordinal = self._choose_gpu()
                    if (taken := self._reserve(granules)) is None:
                        self._prepare(ordinal, granules)
                        stack.pop_all()
                        return self
        raise Error(
            f"the job's addresses near {taken:#x} were not free in {_ATTEMPTS} tries; "
            "extract the work again, which gives it other addresses"
        )

    def __exit__(self, *_: object) -> None:
        self._close()

    def perform(self, step: Step, *, only_changed: bool = False) -> int:
        """Returns a launch's nanoseconds. Raises FaultError, or TimeoutError if it hangs."""
        with self._explaining():
            if isinstance(step, Launch):
                return self._launch(step)
            if isinstance(step, Copy | Set):
                self._transfer(step)
            elif isinstance(step, Load | Write):
                self._put(self.changed(step.pieces) if only_changed else step.pieces)
            return 0

    def digests(self, pieces: Iterable[Piece]) -> list[int]:
        with self._explaining():
            return list(self._agent.digests((piece.address, piece.size) for piece in pieces))

    def changed(self, pieces: list[Piece]) -> list[Piece]:
        """Returns the pieces whose memory now has another digest."""
        return [x for x, now in zip(pieces, self.digests(pieces), strict=True) if x.digest != now]

    def compare(self, pieces: list[Piece], tolerance: Tolerance) -> dict[Piece, Difference]:
        """Compares byte for byte, and returns those that differ."""
        found = {}
        (limit,) = struct.unpack("Q", struct.pack("d", tolerance.limit))
        with self._explaining():
            for piece, recorded in self._chunks.contents(pieces):
                where = self._agent.locate(piece.address), TYPES.index(tolerance.type), limit
                answer = self._agent.ask("compare", *where, payload=recorded)
                count, first, too_far, largest = answer.numbers
                if count:
                    (error,) = struct.unpack("d", struct.pack("Q", largest))
                    found[piece] = Difference(piece.address + first, count, too_far, error)
        return found

    def keep(self, pieces: list[Piece]) -> list[Copy] | None:
        """Copies pieces aside, and returns the steps that put them back; None without room."""
        with self._explaining():
            try:
                at = self._agent.ask("scratch", sum(piece.size for piece in pieces)).numbers[0]
            except DriverError as error:
                if error.status == _NO_MEMORY:
                    return None
                raise
            back = []
            for piece in pieces:
                home = self._agent.locate(piece.address)
                self._transfer(Copy(at, home, piece.size, 1, 1, 0, 0, 0, 0))
                back.append(Copy(home, at, piece.size, 1, 1, 0, 0, 0, 0))
                at += piece.size
            return back

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # What kernels print must not get into a report on stdout.
            output = subprocess.DEVNULL if self._is_quiet else 2
            self._process = subprocess.Popen(
                [library("recorder").with_name("hrrstream-replayer"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        self._agent = Agent(ours)

    def _close(self) -> None:
        self._agent.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self._is_busy else _EXIT_SECONDS)
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FaultError:
            raise
        except GoneError:
            status = self._process.wait()
            raise Error(f"the replayer ended with status {status}; see its output") from None
        except DriverError as error:
            if error.status == _NO_MEMORY:
                needed = format_size(len(self.reproducer.granules()) * GRANULE)
                raise Error(f"the GPU lacks the {needed} that this takes; free some") from None
            raise Error(f"the driver refused: {error}; use one as new as the job's") from None

    def _choose_gpu(self) -> int:
        """The job's own GPU if it is there, and otherwise the first of its architecture."""
        try:
            count = self._agent.ask("init").numbers[0]
        except DriverError as error:
            why = "libcuda.so.1 is missing" if error.status == _NOT_FOUND else error
            raise Error(
                f"there is no NVIDIA GPU to run it on ({why}); check `nvidia-smi`"
            ) from None
        wanted, gpus = self.reproducer.gpu, list(map(self._agent.gpu, range(count)))
        fitting = [gpu for gpu in gpus if gpu.architecture == wanted.architecture]
        if not fitting:
            here = f"{gpus[0].architecture} ({gpus[0].name})" if gpus else "none"
            raise Error(
                f"its code is for {wanted.architecture} ({wanted.name}), and the GPU here is "
                f"{here}; run it on that architecture, or extract it again on this one"
            )
        chosen = next((gpu for gpu in fitting if gpu.uuid == wanted.uuid), fitting[0])
        self.warnings = _differences(wanted, chosen)
        return gpus.index(chosen)

    def _reserve(self, granules: set[int]) -> int | None:
        """Reserves the granules' addresses. Returns the first that is taken, if there is one."""
        size = _RESERVED_TOGETHER * GRANULE
        for run in runs({granule // _RESERVED_TOGETHER for granule in granules}):
            if not self._agent.ask("reserve", run.start * size, len(run) * size).numbers[0]:
                return run.start * size
        return None

    def _prepare(self, ordinal: int, granules: set[int]) -> None:
        ask, reproducer = self._agent.ask, self.reproducer
        ask("start", ordinal, reproducer.stack_size)
        # The gaps stay unmapped, so that a stray access still faults.
        for run in runs(granules):
            ask("map", run.start * GRANULE, len(run) * GRANULE)
        modules = []
        for module in reproducer.modules:
            modules.append(ask("module", payload=self._chunks.get(module.chunk)).numbers[0])
            for variable in module.globals:
                self._agent.find_global(modules[-1], variable)
        # One function may be in the list twice, with limits that the job set at different times.
        limits: dict[tuple[int, str], int] = {}
        for kernel in reproducer.kernels:
            key, attributes = (kernel.module, kernel.symbol), dict(kernel.attributes)
            if _SHARED_MEMORY_LIMIT in attributes:
                limits[key] = max(limits.get(key, 0), attributes[_SHARED_MEMORY_LIMIT])
                attributes[_SHARED_MEMORY_LIMIT] = limits[key]
            pairs = [number for pair in attributes.items() for number in pair]
            found = ask("function", modules[kernel.module], *pairs, payload=kernel.symbol.encode())
            self._functions.append(found.numbers[0])

    def _put(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if not piece.chunk:
                self._transfer(Set(self._agent.locate(piece.address), 0, 1, piece.size, 1, 0))
        for piece, data in self._chunks.contents(x for x in pieces if x.chunk):
            self._agent.ask("write", self._agent.locate(piece.address), payload=data)

    def _transfer(self, step: Copy | Set) -> None:
        self._agent.ask(type(step).__name__.lower(), *msgspec.structs.astuple(step)[:-1])

    def _launch(self, launch: Launch) -> int:
        shape = *launch.grid, *launch.block, launch.shared_memory, len(launch.attributes)
        attributes = b"".join(struct.pack("I4x64s", *x) for x in launch.attributes.items())
        self._agent.set_timeout(self._timeout)
        self._is_busy = True
        function, payload = self._functions[launch.kernel], attributes + launch.arguments
        try:
            nanoseconds = self._agent.ask("launch", function, *shape, payload=payload).numbers[0]
        except Error:
            self._is_busy = False
            raise
        self._is_busy = False
        self._agent.set_timeout(None)
        return nanoseconds


def _differences(recorded: Gpu, here: Gpu) -> list[str]:
    facts = (
        ("count of multiprocessors", recorded.processors, here.processors),
        ("driver's CUDA version", recorded.driver, here.driver),
    )
    return [f"the {what} was {was} and is {now} here" for what, was, now in facts if was != now]
