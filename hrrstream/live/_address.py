"""Socket addresses as users write them: unix:PATH, tcp://HOST:PORT and tls://HOST:PORT."""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from hrrstream.model._errors import UsageError

SCHEMES = ("unix:", "tcp:", "tls:")
_NETWORK = re.compile(r"(tcp|tls)://(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?([0-9]{1,5})/?", re.ASCII)
_MOST_PATH_BYTES = 107


class UnixAddress(msgspec.Struct, frozen=True):
    path: str
    """A leading @ means Linux's abstract namespace."""

    def __str__(self) -> str:
        return f"unix:{self.path}"

    @property
    def abstract(self) -> bool:
        return self.path.startswith("@")

    @contextmanager
    def socket_name(self) -> Iterator[str]:
        """A name that `bind` and `connect` accept, however deep the directory is."""
        if self.abstract:
            yield "\0" + self.path[1:]
        elif len(os.fsencode(self.path)) <= _MOST_PATH_BYTES:
            yield self.path
        else:
            directory, name = os.path.split(os.path.abspath(self.path))
            descriptor = os.open(directory, os.O_PATH | os.O_DIRECTORY)
            try:
                yield f"/proc/self/fd/{descriptor}/{name}"
            finally:
                os.close(descriptor)


class TcpAddress(msgspec.Struct, frozen=True):
    host: str
    port: int
    tls: bool = False

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'tls' if self.tls else 'tcp'}://{host}:{self.port}"

    @property
    def loopback(self) -> bool:
        """Decided without a lookup, whose answer could change before it is used."""
        import ipaddress

        try:
            return self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


Address = UnixAddress | TcpAddress


def parse_address(text: str) -> Address:
    if text.startswith("unix:") and "\0" not in text:
        if path := text.removeprefix("unix:").removeprefix("//"):
            return UnixAddress(os.path.expanduser(path))
    elif (match := _NETWORK.fullmatch(text)) and int(match[4]) < 1 << 16:
        return TcpAddress(match[2] or match[3] or "127.0.0.1", int(match[4]), match[1] == "tls")
    raise UsageError(f"{text!r} is not an address; write unix:PATH or tcp://HOST:PORT")


def peer_is_this_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    uid: int = struct.unpack("iII", credentials)[1]
    return uid == os.geteuid()


def tune_tcp(connection: socket.socket) -> None:
    """Sends at once, and notices within half a minute a peer that vanished while idle."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_NODELAY, 1),
        (socket.TCP_KEEPIDLE, 10),
        (socket.TCP_KEEPINTVL, 5),
        (socket.TCP_KEEPCNT, 3),
    ):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
