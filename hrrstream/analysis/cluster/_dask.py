"""Runs tasks on a Dask cluster, and turns its failures into errors that users can act on."""

# mypy: allow-untyped-calls

import asyncio
import collections
import contextlib
import logging
import pickle
import pkgutil
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import distributed

import hrrstream
from hrrstream.analysis.cluster._task import Answer, Task
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._text import listed, plural

_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 60
_POLL_SECONDS = 1
_MOST_WORKERS_NAMED = 3


class Cluster:
    def __init__(self, client: Any, address: str, tell: Callable[[str], None]) -> None:
        self._client, self._address, self._tell = client, address, tell

    def threads(self) -> int:
        with self._explained():
            return sum(self._client.nthreads().values())

    def check_workers(self) -> None:
        """Refuses workers that lack this release of hrrstream, and names them.

        Each task checks its worker too, since more may join later, but its error names no worker.
        """
        with self._explained():
            ask = pkgutil.resolve_name, "hrrstream:__version__"
            versions = self._client.run(*ask, on_error="return")
        faults = collections.defaultdict(list)
        for worker, version in sorted(versions.items()):
            if isinstance(version, ImportError | AttributeError):
                faults[f"cannot import hrrstream ({version})"].append(worker)
            elif isinstance(version, str) and version != hrrstream.__version__:
                faults[f"would run hrrstream {version}"].append(worker)
        for fault, workers in faults.items():
            who = f"{plural(len(workers), 'worker')} {listed(workers, _MOST_WORKERS_NAMED)}"
            raise _wrong_install(f"the Dask {who} {fault}")

    def run(self, tasks: Iterable[Task]) -> Iterator[Answer]:
        """Yields the answers in order. Dask runs a task again if its worker dies meanwhile."""
        with self._explained():
            pickles = list(map(pickle.dumps, tasks))
            futures = collections.deque(
                self._client.submit(
                    pickle.loads, x, key=f"hrrstream-{uuid.uuid4().hex}", priority=-number
                )
                for number, x in enumerate(pickles)
            )
        while futures:
            with self._explained():
                answer = self._result(futures.popleft())
            yield pickle.loads(answer)

    def _result(self, future: Any) -> Any:
        """Gives up on a cluster that stays without workers, where Dask would wait for ever."""
        deadline = None
        while True:
            with contextlib.suppress(TimeoutError):
                return future.result(_POLL_SECONDS)
            if self._client.nthreads():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + _WORKERLESS_SECONDS
                self._tell(f"waiting for the Dask cluster at {self._address} to get a worker")
            elif time.monotonic() > deadline:
                raise Error(
                    f"the Dask cluster at {self._address} has had no worker for "
                    f"{_WORKERLESS_SECONDS} s; start some with `dask worker {self._address}`"
                )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise _wrong_install(f"a Dask worker cannot run this hrrstream ({error})") from None
        except distributed.KilledWorker as error:
            raise Error(
                f"every Dask worker that took one part of the capture died, the last being "
                f"{error.last_worker.address}; see its log, and whether it had enough memory"
            ) from None
        except (OSError, CancelledError, distributed.client.ClosedClientError):
            raise Error(
                f"lost the Dask cluster at {self._address}; run this again once it is back"
            ) from None


@contextlib.contextmanager
def connect(address: str, tell: Callable[[str], None]) -> Iterator[Cluster]:
    # Dask starts a cluster of its own when it is given no address, and guesses a port.
    if not re.fullmatch(r"(\w+://)?[^/\s]+:[0-9]{1,5}", address):
        raise UsageError(
            f"--dask takes a scheduler's address, such as tcp://HOST:8786, not {address!r}"
        )
    with contextlib.ExitStack() as stack:
        logging.disable(logging.CRITICAL)  # Dask logs a traceback with each error that it raises.
        stack.callback(logging.disable, logging.NOTSET)
        try:
            # A Client would wait for ever on a port that takes the connection and stays silent.
            asyncio.run(asyncio.wait_for(_greet(address), _CONNECT_SECONDS))
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:  # Another service's reply can cause any exception.
            cause = str(error) or f"none answered within {_CONNECT_SECONDS} s"
            raise Error(
                f"cannot reach a Dask scheduler at {address} ({cause}); give the address that "
                "`dask scheduler` prints"
            ) from None
        cluster = Cluster(stack.enter_context(client), address, tell)
        cluster.check_workers()
        yield cluster


async def _greet(address: str) -> None:
    tls = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, connection_args=tls) as peer:
        if (kind := (await peer.identity())["type"]) in ("Worker", "Nanny"):
            raise ValueError(f"that is a {kind.lower()}")


def _wrong_install(fault: str) -> Error:
    return Error(f"{fault}; install hrrstream {hrrstream.__version__} on every worker")
