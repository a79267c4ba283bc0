"""A collector inside the caller's program: all of `hs.Collector`, and the base of `capture`'s."""

import abc
import atexit
import errno
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from hrrstream import _producer
from hrrstream.collector import _gpu_claims, _settings
from hrrstream.collector._bursts import TAKES_NO_BURSTS
from hrrstream.collector._limits import Limits
from hrrstream.collector._session import CollectorStats, Session
from hrrstream.collector._settings import Duration, Settings
from hrrstream.collector._stall import OnStall, StallWatch
from hrrstream.model._errors import ConflictError, Error, UsageError
from hrrstream.model._finding import Finding
from hrrstream.sinks._registry import build_sinks
from hrrstream.sources import _activation, _catalog
from hrrstream.sources._source import Source
from hrrstream.sources.native._cuda import CUDA
from hrrstream.sources.native._cuda_plan import GpuPlan
from hrrstream.system._threads import OwnThread, refuse_green_threads, wait_shielded

_MAX_DEVICES = 64
_SHARE_OF_THE_JOBS_GIL = 0.03

_Path = str | os.PathLike[str]


class CollectorBase(abc.ABC):
    """A subclass supplies the diagnosis of stalls, which this layer may not import."""

    def __init__(
        self,
        output: _Path | None = None,
        sinks: Iterable[Any] = ("archive",),
        *,
        trace: str | Iterable[str] = (),
        no_trace: str | Iterable[str] = (),
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        nccl_times: str | Iterable[str] = (),
        cuda_graphs: str | Iterable[str] = (),
        cuda_sample: str | Iterable[str] = (),
        categories: str | Iterable[str] | None = None,
        devices: Iterable[int] = (),
        own_process: bool = True,
        append: bool = False,
        job: str | None = None,
        on_full: Literal["wait", "drop"] = "wait",
        buffer_dir: _Path | None = None,
        buffer_size: str | int = _settings.DEFAULT_BUFFER_BYTES,
        keep: Duration | None = None,
        max_size: str | int | None = None,
        close_timeout: Duration = 60,
        stall_after: Duration | None = None,
        on_stall: OnStall | None = None,
        listen: str | Iterable[str] = (),
        token_file: _Path | None = None,
        tls_cert: _Path | None = None,
        tls_key: _Path | None = None,
        insecure: bool = False,
    ) -> None:
        if on_full not in ("wait", "drop"):
            raise UsageError(f"on_full is 'wait' or 'drop', not {on_full!r}")
        given = {"include": include, "exclude": exclude, "nccl_times": nccl_times}
        given |= {"cuda_graphs": cuda_graphs, "cuda_sample": cuda_sample}
        options = {x.name: x.checked(_settings.words(given[x.name])) for x in _catalog.OPTIONS}
        asked_for = [*_settings.words(trace), *_catalog.implied_by(options)]
        sources = _catalog.resolve(asked_for, _settings.words(no_trace))
        named = [source for source in _catalog.named(asked_for) if source in sources]
        wanted = [] if categories is None else _settings.words(categories)
        if categories is not None and not wanted:
            raise UsageError("the list of categories is empty; leave it out to collect them all")
        keep_ns = None if keep is None else _settings.nanoseconds(keep, "keep")
        max_bytes = None if max_size is None else _settings.size(max_size)
        self._settings = Settings(
            output=_settings.path(output, "output"),
            sinks=build_sinks(sinks),
            sources=sources,
            source_options=options,
            gpu_plan=GpuPlan.from_options(options) if CUDA in sources else GpuPlan(),
            asked_for=named,
            if_used=[source for source in sources if source.auto and source not in named],
            categories=wanted,
            devices=_check_devices(devices, sources),
            wait_when_full=on_full == "wait",
            buffer_dir=_settings.path(buffer_dir, "buffer directory"),
            half_bytes=_settings.half_bytes(buffer_size),
            append=append,
            job=_settings.job(job),
            keep_ns=None if keep_ns is None else _settings.positive(keep_ns, "--keep"),
            max_bytes=None if max_bytes is None else _settings.positive(max_bytes, "--max-size"),
            close_seconds=_settings.nanoseconds(close_timeout, "close_timeout") / 1e9,
            live_options={
                "listen": [listen] if isinstance(listen, str) else list(listen),
                "token_file": token_file,
                "tls_cert": tls_cert,
                "tls_key": tls_key,
                "insecure": insecure,
            },
        )
        self._own_process = own_process
        self._session = Session(self._settings)
        if own_process:
            self._session.limits.delivery.python_share = _SHARE_OF_THE_JOBS_GIL
        if stall_after is not None:
            seconds = (
                _settings.positive(
                    _settings.nanoseconds(stall_after, "stall_after"), "--stall-after"
                )
                / 1e9
            )
            self._session.stalls = StallWatch(
                seconds, on_stall, self._diagnose, self._session.log.warn
            )
        elif on_stall is not None:
            raise UsageError("--on-stall needs --stall-after, to say how long a stall is")
        self._owner: int | None = None
        self._connected = False

    @abc.abstractmethod
    def _diagnose(self, output: Path) -> list[Finding]: ...

    def _with_limits(self, limits: Limits) -> Self:
        """For tests, before the start."""
        self._session.limits = limits
        return self

    def __repr__(self) -> str:
        return f"<Collector {self.id} writing to {self._settings.output or 'a new directory'}>"

    @property
    def id(self) -> str:
        """The `collector` of this collector's batches."""
        return self._session.id

    @property
    def output(self) -> Path:
        """The capture's directory, as an absolute path."""
        return self._started().output

    @property
    def addresses(self) -> list[str]:
        """Where it listens because of `listen` or a sink, with the ports that were chosen."""
        return list(self._started().addresses)

    @property
    def env(self) -> dict[str, str]:
        """The variables to add to a child's environment so that it is collected."""
        session, settings = self._started(), self._settings
        added = _activation.environment(
            settings.sources,
            settings.source_options,
            os.environ,
            session.log.warn,
            settings.if_used,
        )
        outer = os.environ.get("HRRSTREAM_BUFFERS", "").split(":")
        # Ours is first, since a process feeds only the first four.
        directories = dict.fromkeys(filter(None, [str(session.buffers), *outer]))
        return added | {"HRRSTREAM_BUFFERS": ":".join(directories)}

    def stats(self) -> CollectorStats:
        """Counts so far, with each sink's queue and losses. It also works after `close`."""
        if self._owner not in (None, os.getpid()):
            raise Error("the collector runs in the parent process; ask for its stats there")
        return self._started().stats()

    def pause(self) -> None:
        """Stops taking new events. Spans that it saw begin are still delivered."""
        if self._is_running():
            self._session.drain.pause()

    def resume(self) -> None:
        if self._is_running():
            self._session.drain.resume()

    def trigger(self, duration: Duration = 5) -> None:
        """Starts a burst of GPU tracing, as `hrrstream trigger` does, and returns at once.

        In this process the burst has begun by then.
        """
        length_ns = _settings.nanoseconds(duration, "duration")
        if not self._settings.gpu_plan.takes_bursts:
            raise UsageError(f"this collector {TAKES_NO_BURSTS}")
        if self._is_running() and (bursts := self._session.bursts):
            bursts.trigger(length_ns)
            if self._connected:
                _activation.wake_here(self._settings.sources)

    def start(self) -> Self:
        """Starts collecting; a collector starts only once."""
        self._launch()
        try:
            self._session.started.result()
            self._connect()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Stops, and waits until the sinks have finished. In a forked child it does nothing."""
        if self._owner == os.getpid():
            self._request_stop()
            # A sink may close its own collector, and cannot then wait for itself.
            if not isinstance(threading.current_thread(), OwnThread):
                self._session.finished.result()
                self._session.thread.join()
                atexit.unregister(self.close)

    async def aclose(self) -> None:
        """As `close`, without blocking the loop. A cancellation takes effect afterwards."""
        if self._owner == os.getpid():
            self._request_stop()
            await wait_shielded(self._session.finished)
            atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self._launch()
        try:
            await wait_shielded(self._session.started)
            self._session.started.result()
            self._connect()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _started(self) -> Session:
        started = self._session.started
        if self._owner is None or not started.done() or started.exception():
            raise UsageError("the collector has not started; use it in a `with` block")
        return self._session

    def _is_running(self) -> bool:
        return self._owner in (None, os.getpid()) and not self._started().finished.done()

    def _launch(self) -> None:
        if self._owner is not None:
            raise UsageError("a collector starts only once; make a new one")
        refuse_green_threads()
        _gpu_claims.claim(self, repr(self)[1:-1], self._settings.sources, self._settings.devices)
        self._session.launch()
        self._owner = os.getpid()
        atexit.register(self.close)

    def _connect(self) -> None:
        """Runs on the caller's thread, whose calls and task the sources have to see."""
        session = self._session
        if not self._own_process:
            return
        try:
            _producer._connect(os.fsencode(session.buffers))
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise ConflictError("this process feeds four collectors; close one first") from None
            raise Error(f"cannot connect to {session.buffers}: {error.strerror}") from error
        self._connected = True
        settings = self._settings
        _activation.start_here(
            settings.sources, settings.source_options, session.log.warn, settings.if_used
        )

    def _request_stop(self) -> None:
        if self._connected:
            self._connected = False
            _activation.finish_here(self._settings.sources)
            _producer._disconnect(os.fsencode(self._session.buffers))
            _activation.stop_here()
        _gpu_claims.release(self)
        self._session.stop()


def _check_devices(devices: Iterable[int], sources: list[Source]) -> list[int]:
    numbers = sorted(set(devices))
    if any(number not in range(_MAX_DEVICES) for number in numbers):
        raise UsageError(f"devices are numbered from 0 to {_MAX_DEVICES - 1}, not {numbers}")
    if numbers and not any(source.claims_gpus for source in sources):
        raise UsageError("devices are claimed for a GPU source; add trace=['cuda']")
    return numbers
