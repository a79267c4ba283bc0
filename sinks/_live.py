"""The sink that serves `tail`, `top`, `status` and `subscribe`.

Every capture has one, so until a viewer connects it only notes where each process is.
"""

import os
import socket
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import trio

from hrrstream.live._access import PathName
from hrrstream.live._causes import ReadStacks
from hrrstream.live.server._limits import ServerLimits
from hrrstream.live.server._listeners import Listener, open_listeners
from hrrstream.live.server._tracker import Tracker
from hrrstream.model._batch import Batch
from hrrstream.model._sink import SinkContext

if TYPE_CHECKING:
    from hrrstream.live.server._server import ViewerServer


class LiveSink:
    """Serves viewers. It binds at once, so that a bad address is refused before the job starts."""

    def __init__(
        self,
        listen: str | Iterable[str] = (),
        *,
        token_file: PathName | None = None,
        tls_cert: PathName | None = None,
        tls_key: PathName | None = None,
        insecure: bool = False,
        limits: ServerLimits | None = None,
    ) -> None:
        self._limits = limits or ServerLimits()
        private = f"unix:@hrrstream-{os.urandom(12).hex()}"
        listen = [listen] if isinstance(listen, str) else list(listen)
        self._listeners = open_listeners(
            [private, *listen], token_file, tls_cert, tls_key, insecure
        )
        self.socket = private
        self.addresses = [listener.address for listener in self._listeners[1:]]
        self.read_stacks: ReadStacks | None = None
        """The collector sets this, if it has the `stack` source."""
        self._tracker = Tracker(self._limits.ended_processes)
        self._server: ViewerServer | None = None
        self._accepting: list[trio.CancelScope] = []

    async def open(self, context: SinkContext) -> None:
        assert context.start_task is not None
        self._context = context
        for listener in self._listeners:
            self._accepting.append(trio.CancelScope())
            context.start_task(partial(self._accept, listener, self._accepting[-1]))

    async def write(self, batch: Batch) -> None:
        if self._server is not None:
            self._server.publish(batch)
        self._tracker.update(batch)

    async def close(self) -> None:
        try:
            if self._server is not None:
                await self._server.finish()
        finally:
            for scope, listener in zip(self._accepting, self._listeners, strict=False):
                scope.cancel()
                if listener.socket.fileno() >= 0:
                    trio.lowlevel.notify_closing(listener.socket)
            self.release()

    def release(self) -> None:
        """Gives up the addresses, for a sink that was never opened."""
        for listener in self._listeners:
            listener.close()

    async def _accept(self, listener: Listener, scope: trio.CancelScope) -> None:
        # Each listener has its own count, so that a crowd on TCP cannot fill the private socket.
        connections: set[socket.socket] = set()

        async def serve(server: "ViewerServer", connection: socket.socket, crowded: bool) -> None:
            try:
                await server.serve(listener, connection, crowded)
            finally:
                connections.discard(connection)

        assert self._context.start_task is not None
        with scope:
            while True:
                await trio.lowlevel.wait_readable(listener.socket)
                try:
                    connection, _ = listener.socket.accept()
                except OSError:  # We are out of descriptors, or the peer gave up.
                    await trio.sleep(0.05)
                    continue
                crowded = len(connections) >= self._limits.connections
                if crowded and listener.tls:
                    # To say why would take a handshake, which the peer could stall.
                    connection.close()
                    continue
                if self._server is None:
                    from hrrstream.live.server._server import ViewerServer

                    self._server = ViewerServer(
                        self._context, self._tracker, self._limits, self.read_stacks
                    )
                connections.add(connection)
                self._context.start_task(partial(serve, self._server, connection, crowded))
