"""The memory that a job holds, by address."""

import bisect
import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Memory(enum.Enum):
    """The kinds of memory, in the order of native_ring/reproduce/recorder/ledger.hpp."""

    DEVICE = "device memory"
    MAPPED = "mapped device memory"
    PINNED = "pinned memory"
    MANAGED = "managed memory"
    SHARED = "memory that is shared by IPC or multicast"
    GRAPH = "memory that a CUDA graph allocates"
    OTHER_GPU = "peer memory, of a second GPU or context"


class Region(NamedTuple):
    address: int
    size: int
    memory: Memory

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_resident(self) -> bool:
        """Whether nothing but the GPU's own work changes it."""
        return self.memory in (Memory.DEVICE, Memory.MAPPED)


def read_regions(numbers: Sequence[int]) -> list[Region]:
    kinds = list(Memory)
    return [
        Region(numbers[at], numbers[at + 1], kinds[numbers[at + 2]])
        for at in range(0, len(numbers), 3)
    ]


def words_of(data: bytes) -> Iterator[tuple[int, int]]:
    """The offset and value of each aligned word, any of which may be a pointer."""
    words = memoryview(data)[: len(data) // 8 * 8].cast("Q")
    return ((8 * index, word) for index, word in enumerate(words))


class Regions:
    """Regions that do not overlap."""

    def __init__(self, regions: Iterable[Region] = ()) -> None:
        self._regions = sorted(regions, key=_address)

    def __iter__(self) -> Iterator[Region]:
        return iter(self._regions)

    def add(self, region: Region) -> None:
        bisect.insort(self._regions, region, key=_address)

    def remove(self, address: int) -> Region | None:
        if region := self.at(address):
            self._regions.remove(region)
        return region

    def at(self, address: int) -> Region | None:
        index = bisect.bisect_right(self._regions, address, key=_address) - 1
        return self._regions[index] if index >= 0 and address < self._regions[index].end else None


def as_allocations(regions: Iterable[Region]) -> Regions:
    """Merges regions that overlap, having reused an address, and mappings that are adjacent."""
    joined: list[Region] = []
    for region in sorted(regions, key=_address):
        last = joined[-1] if joined else None
        if last and region.address < last.end + (last.memory == region.memory == Memory.MAPPED):
            joined[-1] = last._replace(size=max(last.end, region.end) - last.address)
        else:
            joined.append(region)
    return Regions(joined)


def _address(region: Region) -> int:
    return region.address
