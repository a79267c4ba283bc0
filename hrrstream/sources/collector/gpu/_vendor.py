"""What the reader needs of each vendor's GPUs, and what it answers the collector."""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from hrrstream.sources.collector.gpu._devices import OpenNodes

Users = dict[int, int | None]
"""The pids of the job's processes on one GPU, with the bytes that each holds if that is known."""
Mark = tuple[str, dict[str, int | str]]


class Identity(msgspec.Struct, frozen=True):
    uuid: str
    number: int
    versions: dict[str, str]
    """The model's name under the key `gpu`, and the driver's version under `driver`."""


class Reading(msgspec.Struct):
    gpu: Identity
    users: Users
    counters: dict[str, float] = {}
    """Empty while another collector of the job records this GPU."""
    marks: list[Mark] = []


class Answer(msgspec.Struct):
    readings: list[Reading] = []
    problems: list[str] = []


class Gpu(Protocol):
    identity: Identity

    def read(self) -> tuple[dict[str, float], list[Mark]]:
        """Its counters, and what has happened since the last call."""


class Vendor(Protocol):
    @property
    def gpus(self) -> Sequence[Gpu]: ...

    def users(self, nodes: OpenNodes) -> list[Users]:
        """Returns the users of each of `gpus`, in the same order."""

    def wait(self, seconds: float) -> None:
        """Returns early if a GPU reports a fault."""
