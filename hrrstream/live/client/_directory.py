"""A capture's directory as an endpoint: its collectors where they answer, and else its files."""

import socket
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeVar

from hrrstream.live._access import Access
from hrrstream.live._address import Address, TcpAddress, parse_address
from hrrstream.live._feed import Feed, FeedClosed
from hrrstream.live._protocol import Positions, StatusRequest
from hrrstream.live._states import Snapshot, shifted
from hrrstream.live.client._connection import ClientConnection
from hrrstream.live.client._remote import START_SECONDS, Follower, connect, read_states
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.model._text import listed, plural
from hrrstream.store.format._collectors import CollectorInfo, collector_alive, read_collectors
from hrrstream.store.format._layout import holds_capture
from hrrstream.store.read._alignment import read_clocks, unaligned

_Answer = TypeVar("_Answer")

_MOST_AT_ONCE = 256
_MOST_HOSTS_NAMED = 8
_POLL_SECONDS = 0.5
_ENDING_SECONDS = 0.2
"""A collector closes its sockets a moment before it records its end."""


class DirectoryEndpoint:
    def __init__(self, path: Path, access: Access) -> None:
        self._shown = path
        self._output = path.absolute()
        self._access = access

    def snapshot(self, *, stacks: bool = False, native: bool = False) -> Snapshot:
        self._require_capture()
        infos = read_collectors(self._output)
        request = StatusRequest(stacks, native)
        answers = _ask_all(_unended(infos), lambda info: read_states(self._connect(info), request))
        clocks = read_clocks(self._output) if answers else {}
        states = [
            shifted(state, clocks.get(info.id))
            for info, answer in answers
            if isinstance(answer, Snapshot)
            for state in answer.states
        ]
        failures = [(info, answer) for info, answer in answers if isinstance(answer, Error)]
        if len(answers) - len(failures) < len(infos) or not infos:
            from hrrstream.live._stored import read_stored_states

            states += read_stored_states(self._output, {s.process.process for s in states})
        notices = self._describe_failures(failures, "showing the last stored state")
        notices += dict.fromkeys(
            x for _, a in answers if isinstance(a, Snapshot) for x in a.notices
        )
        return Snapshot(states, notices)

    def follow(self, feed: Feed, filter: Filter, from_start: bool) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._is_capture() and time.monotonic() < deadline:
            feed.sleep(0.02)
        self._require_capture()
        infos = read_collectors(self._output)
        feed.clocks = read_clocks(self._output)
        for notice in unaligned((info.host, feed.clocks.get(info.id)) for info in infos):
            feed.tell(notice)
        stored: Positions = {}
        if from_start:
            feed.mark_ready()
            self._feed_stored(feed, filter, stored, None)
        known: set[str] = set()
        threads: list[Thread] = []
        errors: list[BaseException] = []

        def join(info: CollectorInfo, whole: bool) -> Follower:
            follower = Follower(
                feed,
                filter,
                self._access,
                # A replay's batches keep the ids of the collectors that first wrote them.
                positions={s: n for s, n in stored.items() if s[0] == info.id or s[0] not in live}
                if whole
                else None,
                lossless=from_start,
                output=self._output,
            )
            follower.join(self._connect(info))
            return follower

        def run(follower: Follower) -> None:
            try:
                follower.run()
            except FeedClosed:
                pass
            except BaseException as error:
                errors.append(error)
                if sum(thread.is_alive() for thread in threads) > 1:
                    feed.tell(str(error))

        while True:
            # A collector that turns up later is followed from its start.
            whole = from_start or bool(known)
            fresh = [info for info in infos if info.id not in known]
            live = {info.id for info in _unended(infos) if info.socket}
            answers = _ask_all(_unended(fresh), partial(join, whole=whole))
            failures = [(info, answer) for info, answer in answers if isinstance(answer, Error)]
            for _, answer in answers:
                if isinstance(answer, Follower):
                    threads.append(feed.spawn(partial(run, answer)))
            unreached = {info.id for info, _ in failures}
            if known:
                unreached |= {info.id for info in fresh if info.ended_ts is not None}
            if whole and unreached:
                # A replay stores rows under other collectors' ids, so every collector's files are
                # read where that repeats no row.
                everyone = from_start and not threads
                self._feed_stored(feed, filter, stored, None if everyone else unreached)
            self._say_unreached(feed, failures, whole, bool(threads))
            if threads:
                feed.mark_ready()
            known |= {info.id for info in fresh}
            over = not _wait_for(threads, feed)
            infos = read_collectors(self._output) if self._output.is_dir() else []
            if over and all(info.id in known for info in infos):
                if errors:
                    raise errors[-1]
                return
            feed.mark_ready()

    def _say_unreached(
        self, feed: Feed, failures: list[tuple[CollectorInfo, Error]], whole: bool, reached: bool
    ) -> None:
        notices = self._describe_failures(
            failures, "showing only its stored events" if whole else ""
        )
        running = any(collector_alive(self._output, info) for info, _ in failures)
        if running and not (reached or whole):
            raise Error("; ".join(notices))
        for notice in notices:
            feed.tell(notice)
        if not (reached or whole):
            feed.tell(f"the capture in {self._shown} has ended; --from-start shows its events")

    def _feed_stored(
        self, feed: Feed, filter: Filter, positions: Positions, collectors: set[str] | None
    ) -> None:
        from hrrstream.live._stored import feed_stored

        feed_stored(feed, self._output, filter, positions, collectors)

    def _is_capture(self) -> bool:
        return self._output.is_dir() and holds_capture(self._output)

    def _require_capture(self) -> None:
        if not self._is_capture():
            cause = "holds no capture" if self._output.exists() else "does not exist"
            raise Error(f"{self._shown} {cause}; give the directory that `capture -o` writes")

    def _connect(self, info: CollectorInfo) -> ClientConnection:
        addresses: list[Address] = [parse_address(a) for a in (info.socket, *info.listen) if a]
        if not addresses:
            raise Error("it serves no viewers")
        if info.host != socket.gethostname():
            # That host's loopback is not ours. From a container, its private socket may answer.
            remote = [a for a in addresses if isinstance(a, TcpAddress) and not a.loopback]
            try:
                connection = connect([*remote, addresses[0]], self._access)
            except Error:
                if remote:
                    raise
                raise Error("run this on that host, or capture with --listen tcp://") from None
        else:
            connection = connect(addresses[:1], self._access)
        if connection.welcome.collector != info.id:
            connection.close()
            raise Error("another capture has taken its address")
        return connection

    def _describe_failures(
        self, failures: list[tuple[CollectorInfo, Error]], consequence: str
    ) -> list[str]:
        """A sentence for each cause. Collectors that have ended meanwhile need none."""
        if not failures:
            return []
        if any(collector_alive(self._output, info) for info, _ in failures):
            time.sleep(_ENDING_SECONDS)
        unended = {info.id for info in _unended(read_collectors(self._output))}
        by_cause: dict[str | None, list[CollectorInfo]] = defaultdict(list)
        for info, error in failures:
            if info.id in unended:
                cause = str(error).removeprefix(f"{info.socket}: ")
                by_cause[cause if collector_alive(self._output, info) else None].append(info)
        sentences = []
        for reason, infos in by_cause.items():
            hosts = [f"{info.host} (pid {info.pid})" for info in infos]
            who = f"the {plural(len(infos), 'collector')} on {listed(hosts, _MOST_HOSTS_NAMED)}"
            sentence = (
                f"{who} died, and `hrrstream repair {self._shown}` recovers the last events"
                if reason is None
                else f"cannot reach {who}: {reason}"
            )
            sentences.append(f"{sentence}; {consequence}" if consequence else sentence)
        return sentences


def _unended(infos: list[CollectorInfo]) -> list[CollectorInfo]:
    return [info for info in infos if info.ended_ts is None]


def _ask_all(
    infos: list[CollectorInfo], ask: Callable[[CollectorInfo], _Answer]
) -> list[tuple[CollectorInfo, _Answer | Error]]:
    def attempt(info: CollectorInfo) -> tuple[CollectorInfo, _Answer | Error]:
        try:
            return info, ask(info)
        except Error as error:
            return info, error

    if len(infos) <= 1:
        return list(map(attempt, infos))
    with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
        return list(threads.map(attempt, infos))


def _wait_for(threads: list[Thread], feed: Feed) -> bool:
    """Waits a little. Returns whether any of them is still running."""
    deadline = time.monotonic() + _POLL_SECONDS * (1 + len(threads) // 64)
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    feed.sleep(0)
    return any(thread.is_alive() for thread in threads)
