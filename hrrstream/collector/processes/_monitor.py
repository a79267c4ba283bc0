"""Finds the processes of a tree from outside, and sees how they end."""

import collections
import contextlib
import os
import resource
import select
import signal
import time
from collections.abc import Callable, Iterator

import msgspec

from hrrstream.collector.processes._oom import OomEvidence
from hrrstream.collector.processes._sampler import FIRST_SAMPLE_SECONDS, Sampler
from hrrstream.system import _procfs
from hrrstream.system._helpers import is_helper
from hrrstream.system._procfs import Key

_WALK_SECONDS = 5.0
_MOST_NEW_PIDS = 256
_ENDED_KEPT = 16384


class Probes(msgspec.Struct, frozen=True, kw_only=True):
    """What a monitor can see, and how soon. Tests narrow it, as old kernels and containers do."""

    can_see: Callable[[], bool] = _procfs.is_ours
    status: Callable[[int], _procfs.ProcessStat | None] = _procfs.status
    key: Callable[[int, int, int], Key] = _procfs.key
    oom_counter: Callable[[int], str | None] = _procfs.oom_counter
    uses_pidfds: bool = True
    first_sample_seconds: float = FIRST_SAMPLE_SECONDS


class WatchedProcess:
    """One process of the system, which may run several programs in turn."""

    def __init__(self, pid: int, key: Key, status: _procfs.ProcessStat, sampler: Sampler) -> None:
        self.pid = pid
        self.key = key
        self.parent_pid = status.parent_pid
        self.start_ts = _procfs.start_ts(status.start_ticks)
        self.name = status.name
        self.command = [status.name]
        self.is_described = False
        self.environment: list[bytes] = []
        self.pidfd: int | None = None
        self.oom_counter: str | None = None
        self.end_ts: int | None = None
        self.wait_status: int | None = None
        self.oom_killed = False
        self.sampler = sampler


class Monitor:
    """`scan`, `sample` and `reap` yield after each process, so that other work can go between.

    Beside a host's busy thread, every system call is followed by a 5 ms wait for the GIL.
    """

    def __init__(
        self,
        variables: list[str],
        probes: Probes,
        *,
        on_found: Callable[[WatchedProcess], None],
        on_sample: Callable[[WatchedProcess, dict[str, float] | None], None],
        on_ended: Callable[[WatchedProcess], None],
    ) -> None:
        """Of each process's environment only `variables` are kept.

        A sample holds what changed, and is None for a process that has not even run.
        """
        self._on_found, self._on_sample, self._on_ended = on_found, on_sample, on_ended
        self._prefixes = tuple(f"{name}=".encode() for name in variables)
        self._probes = probes
        self._can_see = probes.can_see()
        self._namespace = _procfs.namespace("self")
        self._epoll = select.epoll()
        self._by_pidfd: dict[int, WatchedProcess] = {}
        self._by_key: dict[Key, WatchedProcess] = {}
        self._ended: collections.OrderedDict[Key, None] = collections.OrderedDict()
        self.by_pid: dict[int, WatchedProcess] = {}
        self._claims: Callable[[int], bool] = lambda _: False
        self.follows_children = True
        self._newest_pid = _procfs.newest_pid()
        self._unclaimed: dict[int, float] = {}
        self._walked_at = time.monotonic()
        self._oom = OomEvidence()
        self.last_change = time.monotonic()

    def fileno(self) -> int:
        """Readable when `reap` has work."""
        return self._epoll.fileno()

    def close(self) -> None:
        while self._by_pidfd:
            os.close(self._by_pidfd.popitem()[0])
        self._epoll.close()

    def claim(self, belongs: Callable[[int], bool]) -> None:
        """`belongs` picks the descendants of this process, also those passed over so far."""
        self._claims, self._walked_at = belongs, float("-inf")

    def watch(self, pid: int) -> WatchedProcess | None:
        # `is_helper` is asked before the status is read. Otherwise a helper that is reaped in
        # between would pass for one of the job's processes.
        status = self._probes.status(pid) if self._can_see and not is_helper(pid) else None
        if status is None or status.is_thread:
            return None
        if known := self.by_pid.get(pid):
            if known.key.start_ticks == status.start_ticks:
                return known
            self._end(known)
        key = self._probes.key(pid, status.start_ticks, self._namespace)
        if namesake := self._by_key.get(key):  # Its pid namespace was made again within a tick.
            self._end(namesake)
        if key in self._ended:  # A zombie that its parent has yet to reap.
            return None
        sampler = Sampler(pid, status, self._probes.first_sample_seconds)
        watched = self.by_pid[pid] = self._by_key[key] = WatchedProcess(pid, key, status, sampler)
        if self._probes.uses_pidfds:
            self._open_pidfd(watched)
        self.refresh(watched)
        self.last_change = time.monotonic()
        self._on_found(watched)
        return watched

    def _open_pidfd(self, watched: WatchedProcess) -> None:
        """Without a pidfd, as on old kernels, a death is noticed at the next sample."""
        # An embedded collector shares the host's descriptors, and leaves it most of them.
        if len(self._by_pidfd) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
            with contextlib.suppress(OSError, AttributeError):
                watched.pidfd = os.pidfd_open(watched.pid)
                self._by_pidfd[watched.pidfd] = watched
                self._epoll.register(watched.pidfd, select.EPOLLIN)

    def refresh(self, watched: WatchedProcess) -> bool:
        """Reads what exec may have changed. False if the process runs no program any more."""
        command = _procfs.command(watched.pid)
        if command and (command != watched.command or not watched.is_described):
            watched.command, watched.is_described = command, True
            watched.environment = self.launcher_variables(watched.pid)
            watched.oom_counter = counter = self._probes.oom_counter(watched.pid)
            if counter:
                self._oom.follow(counter)
        return bool(command)

    def launcher_variables(self, pid: int) -> list[bytes]:
        return [x for x in _procfs.environment(pid) if x.startswith(self._prefixes)]

    def sees(self, key: Key) -> bool:
        """Whether its pid means the same here, so that not finding it proves it gone."""
        return self._can_see and key.namespace == self._namespace

    def is_running(self, key: Key) -> bool:
        return self._can_see and _procfs.is_running(key.pid, key.start_ticks)

    def find(self, key: Key) -> WatchedProcess | None:
        """The process that describes itself as `key`, if it can be seen from here."""
        if key in self._by_key or key in self._ended or not self._can_see:
            return self._by_key.get(key)
        for pid in [key.pid] if key.namespace == self._namespace else _procfs.all_pids():
            status = self._probes.status(pid)
            started_then = status and status.start_ticks == key.start_ticks
            if started_then and self._probes.key(pid, key.start_ticks, self._namespace) == key:
                return self.watch(pid)
        return None

    def scan(self, *, thoroughly: bool = False) -> Iterator[None]:
        """Looks for new processes. Pids are given out in order, so mostly a few need a look."""
        if not self.follows_children or not self._can_see:
            return
        now, previous, self._newest_pid = time.monotonic(), self._newest_pid, _procfs.newest_pid()
        if not 0 <= self._newest_pid - previous <= _MOST_NEW_PIDS:
            thoroughly = True
        if thoroughly or now - self._walked_at > _WALK_SECONDS:
            self._walked_at = now
            roots = {*self.by_pid, os.getpid()}
            for pid in _procfs.with_descendants(roots):
                if pid not in roots:
                    self._consider(pid, descendant=True)
                yield
            return
        self._unclaimed |= dict.fromkeys(range(previous + 1, self._newest_pid + 1), now)
        for pid, since in list(self._unclaimed.items()):
            if self._consider(pid) or now - since > FIRST_SAMPLE_SECONDS:
                del self._unclaimed[pid]
            yield

    def _consider(self, pid: int, descendant: bool = False) -> bool:
        """Watches `pid` if it is ours. False if it is worth another look, as before its exec."""
        status = self._probes.status(pid)
        if status is None or status.is_thread:
            return True
        ours = status.parent_pid == os.getpid()
        if status.parent_pid in self.by_pid and not ours:
            self.watch(pid)
        elif ours or descendant:
            return self._claims(pid) and self.watch(pid) is not None
        return True

    def sample(self) -> Iterator[None]:
        now = time.monotonic()
        for watched in [x for x in self.by_pid.values() if x.sampler.is_due(now)]:
            if watched.end_ts is not None:
                continue
            if watched.sampler.skip_if_dormant(now):
                self._on_sample(watched, None)
                yield
                continue
            if watched.sampler.is_new:
                self.refresh(watched)
            watched.sampler.back_off()
            if not self.measure(watched):
                self._end(watched)
            yield

    def measure(self, watched: WatchedProcess) -> bool:
        """False if the process has ended."""
        status = self._probes.status(watched.pid)
        if status is None:
            # Failing to read, for want of descriptors say, is no sign of death.
            return os.path.exists(f"/proc/{watched.pid}")
        if status.start_ticks != watched.key.start_ticks:
            return False
        if status.name != watched.name and self.refresh(watched):  # It has run exec.
            watched.name = status.name
        self._on_sample(watched, watched.sampler.take(status))
        return not status.dead

    def read_oom_counters(self) -> None:
        """Call it every second or so, to keep an old kill from explaining a new death."""
        self._oom.update({watched.oom_counter for watched in self.by_pid.values()})

    def reap(self) -> Iterator[None]:
        for watched in [self._by_pidfd[pidfd] for pidfd, _ in self._epoll.poll(0)]:
            if watched.end_ts is None:
                self.end(watched)
                yield

    def reap_all(self) -> Iterator[None]:
        """Also notices the deaths of processes without a pidfd, which get no next sample."""
        yield from self.reap()
        for watched in [x for x in self.by_pid.values() if x.pidfd is None]:
            if watched.end_ts is None and not self.measure(watched):
                self._end(watched)
            yield

    def end(self, watched: WatchedProcess, wait_status: int | None = None) -> None:
        """Takes note of a death; of a zombie it also takes the last readings."""
        watched.wait_status = wait_status
        self.measure(watched)
        self._end(watched)

    def _end(self, watched: WatchedProcess) -> None:
        watched.end_ts = time.time_ns()
        if watched.wait_status is None:
            start_ticks = watched.key.start_ticks
            watched.wait_status = _procfs.wait_status(watched.pid, start_ticks, watched.pidfd)
        if watched.wait_status == signal.SIGKILL and watched.oom_counter:
            watched.oom_killed = self._oom.explains_death(watched.oom_counter)
        if watched.pidfd is not None:
            # Closing is not enough: a forked child of the host may hold a copy.
            with contextlib.suppress(OSError):
                self._epoll.unregister(watched.pidfd)
            del self._by_pidfd[watched.pidfd]
            os.close(watched.pidfd)
        del self.by_pid[watched.pid], self._by_key[watched.key]
        self._ended[watched.key] = None
        if len(self._ended) > _ENDED_KEPT:
            self._ended.popitem(last=False)
        self.last_change = time.monotonic()
        self._on_ended(watched)
