"""Directs a recorder or a replayer. native_ring/reproduce/channel.hpp is the other end."""

import array
import socket
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hrrstream.model._errors import Error
from hrrstream.reproduce._format import GLOBALS, GRANULE, Global, Gpu, split

_HEADER = struct.Struct("16sQQ")


class GoneError(Error):
    """The agent's process has ended."""


class DriverError(Error):
    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


class FaultError(DriverError):
    """The process can no longer use its GPU. The text is the error's name."""


class Message(NamedTuple):
    verb: str
    numbers: Sequence[int]
    payload: bytes

    @property
    def text(self) -> str:
        return self.payload.decode(errors="replace")

    def error(self) -> DriverError:
        """Returns the error that a `failed` message reports."""
        status, is_fault = self.numbers
        return (FaultError if is_fault else DriverError)(self.text, status)


class Agent:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._moved: dict[int, int] = {}
        """For each granule of a global, how far it lies from its address in the reproducer."""

    def close(self) -> None:
        self._reader.close()
        self._connection.close()

    def set_timeout(self, seconds: float | None) -> None:
        """Makes later calls raise TimeoutError if the agent stays silent for that long."""
        self._connection.settimeout(seconds)

    def receive(self) -> Message:
        verb, count, size = _HEADER.unpack(self._read(_HEADER.size))
        numbers = array.array("Q", self._read(8 * count))
        return Message(verb.rstrip(b"\0").decode(), numbers, self._read(size))

    def send(self, verb: str, *numbers: int, payload: bytes = b"") -> None:
        header = _HEADER.pack(verb.encode(), len(numbers), len(payload))
        try:
            self._connection.sendall(header + array.array("Q", numbers).tobytes())
            if payload:
                self._connection.sendall(payload)
        except ConnectionError:
            raise GoneError from None

    def ask(self, verb: str, *numbers: int, payload: bytes = b"") -> Message:
        self.send(verb, *numbers, payload=payload)
        answer = self.receive()
        if answer.verb == "failed":
            raise answer.error()
        return answer

    def gpu(self, ordinal: int) -> Gpu:
        _, (major, minor, processors, driver), payload = self.ask("gpu", ordinal)
        name, version = payload[16:].decode(errors="replace"), divmod(driver // 10, 100)
        return Gpu(name, payload[:16].hex(), f"sm_{major}{minor}", processors, "%d.%d" % version)  # noqa: UP031

    def find_global(self, module: int, variable: Global) -> int:
        """Returns the global's address in the agent's process, and remembers it for `locate`."""
        address = self.ask("global", module, payload=variable.symbol.encode()).numbers[0]
        for start, _ in split(variable.address, variable.size):
            self._moved[start // GRANULE] = address - variable.address
        return address

    def locate(self, address: int) -> int:
        return address if address < GLOBALS else address + self._moved[address // GRANULE]

    def read(self, address: int, size: int) -> bytes:
        return self.ask("read", self.locate(address), size).payload

    def digests(self, ranges: Iterable[tuple[int, int]]) -> Sequence[int]:
        numbers = [x for address, size in ranges for x in (self.locate(address), size)]
        return self.ask("digest", *numbers).numbers if numbers else []

    def _read(self, size: int) -> bytes:
        try:
            data = self._reader.read(size)
        except ConnectionError:
            raise GoneError from None
        if len(data) < size:
            raise GoneError
        return data
