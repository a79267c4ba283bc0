"""Asking a running program to feed a collector."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from hrrstream import _native
from hrrstream.collector._session import Session
from hrrstream.collector.processes._monitor import Monitor
from hrrstream.model._errors import Error, UsageError
from hrrstream.sources._routes import IN_PYTHON, Route
from hrrstream.sources._source import Source
from hrrstream.system import _image


class Attachment:
    def __init__(self, pid: int) -> None:
        """Refuses what it can now, before any output is made."""
        if not 0 < pid < 2**31:
            raise UsageError(f"{pid} is not a process id")
        self._pid = pid
        with self._explained():
            _native.check_attachable(pid)

    def check_sources(self, sources: Iterable[Source]) -> None:
        """Refuses the sources whose code can only get into a program as it starts."""
        environ, mapped = _image.environ(self._pid) or {}, _image.mapped_files(self._pid)

        def is_inside(route: Route) -> bool:
            # Nothing in a running Python looks for new requests, whatever its PYTHONPATH.
            given = route.is_in(environ.get(route.variable, "")) or route.path.name in mapped
            return given and route != IN_PYTHON

        if late := [x.name for x in sources if not all(map(is_inside, x.routes))]:
            names = ",".join(late)
            raise UsageError(
                f"{names} cannot be switched on in a program that is running already. Attach "
                f"without it, or restart the program under `hrrstream capture --trace {names}`"
            )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ProcessLookupError:
            raise Error(f"there is no process {self._pid}") from None
        except PermissionError:
            raise Error(
                f"pid {self._pid} is another user's, or in another container; "
                "attach as that user, from inside it"
            ) from None
        except FileNotFoundError:
            raise Error(
                f"pid {self._pid} cannot be attached: it must `import hrrstream` or link "
                "libhrrstream, without HRRSTREAM_ATTACH=0. Or restart it under `hrrstream capture`"
            ) from None
        except ValueError as error:
            raise Error(f"cannot attach to pid {self._pid}: {error}") from None

    def request(self, session: Session) -> None:
        self._session = session
        session.roster.reach.attached_pid = self._pid
        with self._explained():
            _native.request_attach(self._pid, os.fsencode(session.buffers))
        session.with_monitor(self._watch)

    def _watch(self, monitor: Monitor) -> None:
        monitor.follows_children = False
        monitor.watch(self._pid)

    @property
    def is_over(self) -> bool:
        """Whether the program, and each child that it brought along, has ended."""
        return self._session.roster.is_empty
