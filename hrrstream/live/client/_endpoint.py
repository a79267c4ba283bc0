"""The one place where an address becomes a stream of batches or a list of process states."""

import os
import stat
from pathlib import Path
from typing import Protocol

from hrrstream.live._access import Access, PathName
from hrrstream.live._address import SCHEMES, UnixAddress, parse_address
from hrrstream.live._feed import DEFAULT_CAPACITY, Feed
from hrrstream.live._states import Snapshot
from hrrstream.model._errors import UsageError
from hrrstream.model._filter import Filter


class Endpoint(Protocol):
    """What `tail`, `top`, `status` and `subscribe` need of an address. Both methods block."""

    def follow(self, feed: Feed, filter: Filter, from_start: bool) -> None:
        """Puts matching batches into `feed` until the capture ends, on a thread of its own.

        Calls `feed.mark_ready` once joined, unless there is nothing left to follow, and `feed.tell`
        for gaps and notices. Drops nothing (`wait=True`) if `from_start`, and otherwise begins
        `feed.recent_ns` ago. A batch without rows may report `process.lost`.
        """

    def snapshot(self, *, stacks: bool = False, native: bool = False) -> Snapshot:
        """The state of every process now.

        With `stacks`, the collectors that can be asked read every stack afresh, which takes up to
        25 s. `native` adds C and C++ frames, for which each process is paused a moment.
        """


def open_endpoint(address: PathName, access: Access) -> Endpoint:
    from hrrstream.live.client._directory import DirectoryEndpoint
    from hrrstream.live.client._remote import SocketEndpoint

    if isinstance(address, str) and not os.path.isdir(address):
        if address.startswith("nats:"):
            return _open_nats(address, access)
        if address.startswith(SCHEMES):
            return SocketEndpoint(parse_address(address), access)
        if "://" in address or not address:
            raise UsageError(
                f"cannot watch {address!r}; give a capture's directory, unix:PATH, "
                "tcp://HOST:PORT or nats://HOST:PORT/RUN"
            )
    if os.path.exists(address) and stat.S_ISSOCK(os.stat(address).st_mode):
        return SocketEndpoint(UnixAddress(os.path.abspath(address)), access)
    return DirectoryEndpoint(Path(address), access)


def _open_nats(text: str, access: Access) -> Endpoint:
    from hrrstream.live.nats._address import credentials, parse_nats_address

    address = parse_nats_address(text)
    secrets = credentials(address, access)
    from hrrstream.live.nats._endpoint import (
        NatsEndpoint,  # Only now is the client known to be there.
    )

    return NatsEndpoint(address, secrets)


def open_feed(
    endpoint: Endpoint,
    filter: Filter,
    *,
    from_start: bool,
    capacity: int = DEFAULT_CAPACITY,
    recent_ns: int = 0,
    since_ts: int | None = None,
    in_time_order: bool = True,
) -> Feed:
    feed = Feed(capacity, recent_ns)
    feed.since_ts, feed.in_time_order = since_ts, in_time_order
    feed.start(lambda: endpoint.follow(feed, filter, from_start))
    return feed
