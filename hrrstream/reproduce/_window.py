"""Records the GPU work of one window, from the events of the recorder that has stopped the job."""

import collections
import itertools
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from hrrstream.model._errors import Error
from hrrstream.reproduce._agent import Agent, FaultError, Message
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._code import CodeSaver, JobKernel
from hrrstream.reproduce._format import (
    Check,
    Copy,
    Launch,
    Load,
    Piece,
    Reproducer,
    Set,
    Step,
    Write,
    split,
    write_manifest,
)
from hrrstream.reproduce._refusals import (
    RefusedError,
    check_kernel_name,
    refusal_of_call,
    short,
)
from hrrstream.reproduce._regions import Memory, Region, Regions, read_regions, words_of

_ATTRIBUTE = struct.Struct("I4x64s")
_KEPT_ATTRIBUTES = {1, 2, 4, 5, 8, 9, 10, 11, 14, 16, 17, 18}
# These are about waiting for other work or overlapping with it, and a rerun does neither.
_DROPPED_ATTRIBUTES = {0, 3, 6, 7, 12}
_COPY_NUMBERS = 9
_LOWEST_POINTER = 1 << 32


def _read_launch(event: Message) -> tuple[JobKernel, Launch, Sequence[int]]:
    """Returns the kernel, the launch, and the offsets of parameters that have a pointer's size."""
    module, image, gx, gy, gz, bx, by, bz, shared, attribute_count, size, count = event.numbers[:12]
    pairs = list(zip(event.numbers[12::2], event.numbers[13::2], strict=True))
    start = attribute_count * _ATTRIBUTE.size
    symbol, name = event.payload[start + size :].decode(errors="replace").split("\0")
    attributes = dict(_ATTRIBUTE.iter_unpack(event.payload[:start]))
    if unknown := attributes.keys() - _KEPT_ATTRIBUTES - _DROPPED_ATTRIBUTES:
        raise RefusedError(f"{short(name)} has launch attribute {min(unknown)}")
    kept = {key: value for key, value in attributes.items() if key in _KEPT_ATTRIBUTES}
    return (
        JobKernel(module, image, symbol, name, tuple(pairs[: count // 2])),
        Launch(0, (gx, gy, gz), (bx, by, bz), shared, kept, event.payload[start : start + size]),
        [offset for offset, length in pairs[count // 2 :] if length == 8],
    )


class Window:
    """Resident memory is loaded whole and hashed after each step.

    Globals and pinned memory are host-writable: the host can change them at any time. So they are
    saved before and after each launch that can reach them.
    """

    def __init__(self, agent: Agent, opening: Message, chunks: Chunks, images: Path) -> None:
        pid, device, stack_size, captures = opening.numbers[:4]
        if captures:
            raise refusal_of_call("cuStreamBeginCapture")
        self.reproducer = Reproducer(gpu=agent.gpu(device), stack_size=stack_size)
        self.regions_seen: list[Region] = []
        self.doubts: list[str] = []
        """Observations that may explain a rerun that goes wrong. Each may also be a coincidence."""
        self.warnings: list[str] = []
        self._agent, self._chunks = agent, chunks
        self._code = CodeSaver(self.reproducer, agent, chunks, images, pid)
        self._regions = Regions()
        self._sizes: dict[int, int] = {}
        self._digests: dict[int, int] = {}
        self._host_writable: dict[int, Piece] = {}
        self._host_writable_in_reach: list[tuple[int, int]] = []
        self._stored: dict[tuple[int, int], str] = {}
        """The chunks so far, by size and digest, so that none is read twice."""
        try:
            agent.ask("sync")
        except FaultError as fault:
            raise Error(
                f"the GPU failed with {fault} before this work; `--fault` finds the kernel"
            ) from None
        agent.ask("begin audit")
        self._allocate(read_regions(opening.numbers[4:]))

    def take(self, event: Message) -> None:
        """Raises FaultError if the work faults."""
        match event.verb:
            case "launch":
                self._begin_launch(event)
            case "launched":
                self._end_launch(event.numbers[0])
            case "copy":
                self._copy(event)
            case "set":
                self._set(Set(*event.numbers))
            case "allocate":
                self._agent.ask("sync")
                self._allocate(read_regions(event.numbers))
            case "free":
                self._free(read_regions(event.numbers))
            case "unsupported":
                raise refusal_of_call(event.text)
            case "second context":
                raise RefusedError("it uses a second GPU or context")
            case "failed":
                raise event.error()

    def write(self) -> None:
        self._chunks.sync()
        write_manifest(self._chunks.reproducer, self.reproducer)

    def finish(self) -> None:
        self._agent.ask("sync")
        self._audit()
        after = [*self._save(self._sizes.items()), *self._host_writable.values()]
        self.reproducer.steps.append(Check(after))
        self.reproducer.ending = "finished"

    def _save(self, ranges: Iterable[tuple[int, int]]) -> list[Piece]:
        ranges = list(ranges)
        found = list(zip(ranges, self._agent.digests(ranges), strict=True))
        new = {
            (size, digest): address
            for (address, size), digest in found
            if digest and (size, digest) not in self._stored
        }
        blocks = (self._agent.read(address, size) for (size, _), address in new.items())
        self._stored.update(zip(new, self._chunks.put_all(blocks), strict=True))
        return [
            Piece(address, size, self._stored.get((size, digest)), digest)
            for (address, size), digest in found
        ]

    def _allocate(self, regions: list[Region]) -> None:
        for region in regions:
            self._regions.add(region)
        resident = [region for region in regions if region.is_resident]
        self.regions_seen += resident
        if pieces := self._save(x for at, size, _ in resident for x in split(at, size)):
            self.reproducer.steps.append(Load(pieces))
        for piece in pieces:
            self._sizes[piece.address], self._digests[piece.address] = piece.size, piece.digest

    def _free(self, regions: list[Region]) -> None:
        freed = filter(None, (self._regions.remove(region.address) for region in regions))
        addresses = [address for at, size, _ in freed for address, _ in split(at, size)]
        pieces = self._save((x, self._sizes.pop(x)) for x in addresses if x in self._sizes)
        pieces += [self._host_writable.pop(x) for x in addresses if x in self._host_writable]
        if pieces:
            self.reproducer.steps.append(Check(pieces))

    def _note_changes(self, step: Step) -> None:
        self._agent.ask("sync")
        digests = self._agent.digests(self._sizes.items())
        now = zip(self._sizes, digests, strict=True)
        step.changes = {at: digest for at, digest in now if digest != self._digests[at]}
        self._digests |= step.changes

    def _begin_launch(self, event: Message) -> None:
        kernel, launch, pointer_offsets = _read_launch(event)
        check_kernel_name(kernel.name)
        launch.kernel = self._code.index_of(kernel)
        reached = [(x.address, x.size) for x in self._code.globals_of(launch.kernel)]
        for offset, word in words_of(launch.arguments):
            region = self._regions.at(word)
            if not region:
                if offset in pointer_offsets and word >= _LOWEST_POINTER:
                    self._check_unknown_pointer(short(kernel.name), word)
            elif region.memory is Memory.PINNED:
                reached.append(region[:2])
                self.regions_seen.append(region)
            elif not region.is_resident:
                raise RefusedError(f"{short(kernel.name)} is given {region.memory.value}")
        self._host_writable_in_reach = [
            x for place in dict.fromkeys(reached) for x in split(*place)
        ]
        if fresh := self._save_host_writable():
            self.reproducer.steps.append(Load(fresh))
        self.reproducer.steps.append(launch)

    def _check_unknown_pointer(self, kernel: str, word: int) -> None:
        if variable := self._code.global_at(word):
            raise RefusedError(f"{kernel} is given the address of the global {variable}")
        if self._agent.ask("memory type", word).numbers[0]:
            what = "memory that the job did not allocate, such as a global"
        elif word >> 47 == 0:
            what = "pageable host memory, or memory that was freed"
        else:
            return
        self.doubts.append(f"{kernel} may be given {what} ({word:#x})")

    def _end_launch(self, result: int) -> None:
        if result:
            self._agent.ask("sync")  # With CUDA_LAUNCH_BLOCKING, the result may be a fault.
            self.reproducer.steps.pop()
            self.warnings.append(f"a launch that failed with CUDA error {result} is left out")
            return
        launch = self.reproducer.steps[-1]
        self._note_changes(launch)
        launch.changes |= {piece.address: piece.digest for piece in self._save_host_writable()}

    def _save_host_writable(self) -> list[Piece]:
        """Saves the launch's host-writable memory, and returns the new or changed pieces."""
        fresh = [
            x
            for x in self._save(self._host_writable_in_reach)
            if self._host_writable.get(x.address) != x
        ]
        self._host_writable |= {piece.address: piece for piece in fresh}
        return fresh

    def _is_resident(self, address: int) -> bool:
        region = self._regions.at(address)
        return bool(region and region.is_resident)

    def _copy(self, event: Message) -> None:
        if not event.numbers:
            raise refusal_of_call(event.text)
        self._agent.ask("sync")
        steps: list[Step] = []
        for at in range(0, len(event.numbers), _COPY_NUMBERS):
            copy = Copy(*event.numbers[at : at + _COPY_NUMBERS])
            if copy.width * copy.height * copy.depth and self._is_resident(copy.target):
                is_inside = self._is_resident(copy.source)
                steps.append(copy if is_inside else Write(self._save(split(*copy.spans()[0]))))
        if steps:
            self.reproducer.steps += steps
            self._note_changes(steps[-1])

    def _set(self, step: Set) -> None:
        if step.width * step.height and self._is_resident(step.target):
            self.reproducer.steps.append(step)
            self._note_changes(step)
        else:
            self._agent.ask("sync")

    def _audit(self) -> None:
        ran = collections.Counter(self._agent.ask("end audit").text.splitlines())
        kernels = self.reproducer.kernels
        recorded = collections.Counter(kernels[x.kernel].name for x in self.reproducer.launches())
        if missed := ran - recorded:
            names = ", ".join(map(short, itertools.islice(missed, 3)))
            raise RefusedError(f"CUPTI saw kernels run that no recorded call launched: {names}")
        if recorded - ran:
            self.warnings.append(
                "CUPTI lacks records of some launches, so one that was missed would go unnoticed; "
                "switch off other profilers, such as torch.profiler"
            )
