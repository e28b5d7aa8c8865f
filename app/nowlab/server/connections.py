"""Keeps connections that ask for nothing from crowding out those that do.

uvicorn times a connection only between a response and the next byte, and its limit on connections
refuses the new ones. `LimitedProtocol` is given to its `http` option instead.
"""

import asyncio
import ssl
import sys
from asyncio.sslproto import SSLProtocol
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from nowlab.api.problems import problem
from nowlab.settings import Settings

if sys.platform != "win32":
    import resource

MAX_CONNECTIONS = 4096  # of one API process
OTHER_FILES = 256  # open files that are left for the database, uploads and child processes
FIRST_REQUEST_SECONDS = 20  # from connecting to the end of the first request's headers
KEEP_ALIVE_SECONDS = 75  # longer than the 60 s for which common proxies keep a connection
NEWCOMERS_SHARE = 1 / 8  # of the room; so many get time to ask, however many others are idle


def raise_open_file_limit() -> None:
    """Raises the limit on open files as far as the connections need and the system allows."""
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_CONNECTIONS + OTHER_FILES
        if 0 <= soft < wanted:
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _connection_limit() -> int:
    """Returns how many connections may be open, given the limit on open files."""
    files = -1 if sys.platform == "win32" else resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files < 0:  # no limit
        return MAX_CONNECTIONS
    return min(max(files - OTHER_FILES, files // 2), MAX_CONNECTIONS)


class _OpenConnections:
    """One process's connections, with the idle ones oldest first. For the event loop only."""

    def __init__(self) -> None:
        self.sockets: dict[LimitedProtocol, asyncio.Transport] = {}
        self.newcomers: OrderedDict[LimitedProtocol, None] = OrderedDict()  # no request yet
        self.resting: OrderedDict[LimitedProtocol, None] = OrderedDict()

    def admit(self, connection: "LimitedProtocol", socket: asyncio.Transport) -> None:
        """Adds a connection, and first drops the oldest idle connections if there is no room.

        Connections that are idle between requests go first, unless those that have not yet sent a
        request fill more than NEWCOMERS_SHARE of the room. A busy connection is never dropped.
        """
        room = _connection_limit()
        while len(self.sockets) >= room and (self.newcomers or self.resting):
            crowded = len(self.newcomers) > NEWCOMERS_SHARE * room or not self.resting
            self.drop(next(iter(self.newcomers if crowded else self.resting)))
        self.sockets[connection] = socket
        self.newcomers[connection] = None

    def note_busy(self, connection: "LimitedProtocol") -> None:
        """Takes a connection off both idle lists, so that it is not dropped to make room."""
        self.newcomers.pop(connection, None)
        self.resting.pop(connection, None)

    def note_resting(self, connection: "LimitedProtocol") -> None:
        """Marks an open connection as the most recently idle, so that it may be dropped."""
        self.note_busy(connection)
        if connection in self.sockets:
            self.resting[connection] = None

    def drop(self, connection: "LimitedProtocol") -> None:
        """Stops tracking a connection, and aborts its socket."""
        if (socket := self.forget(connection)) is not None:
            socket.abort()

    def forget(self, connection: "LimitedProtocol") -> asyncio.Transport | None:
        """Stops tracking a connection and cancels its timeout. Returns its socket, if tracked."""
        self.note_busy(connection)
        connection.cancel_timeout()
        return self.sockets.pop(connection, None)


_open = _OpenConnections()


class _TlsLayer(SSLProtocol):
    """The server's side of TLS for one connection, with a smaller buffer than asyncio's."""

    max_size = 32 * 2**10  # of the buffer that each connection gets at once; asyncio's is 256 KiB

    def __init__(self, connection: "LimitedProtocol", context: ssl.SSLContext) -> None:
        super().__init__(connection.loop, connection, context, None, server_side=True)  # type: ignore[arg-type]
        self._connection = connection

    def connection_lost(self, exc: BaseException | None) -> None:
        """Stops tracking the closed connection, also if its handshake never ended."""
        _open.forget(self._connection)  # which is not told if the handshake had not ended
        super().connection_lost(exc)


@cache
def _tls_context() -> ssl.SSLContext | None:
    """Returns the server's TLS context from the PEM file in the settings, or None without TLS."""
    if (pem := Settings().tls) is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


class LimitedProtocol(H11Protocol):
    """HTTP/1.1 that times out a connection with no request, and sheds idle ones when room is short.

    It starts TLS itself: the event loop would hide a connection until its handshake has ended.
    It builds on h11, since httptools loses the body of a POST that offers "Upgrade: h2c".
    """

    _timeout: asyncio.TimerHandle | None = None
    _accepted = False
    _unread = False  # the client is behind in reading its answers

    def connection_made(self, transport: Any) -> None:
        """Registers a new connection, starts the timeout for its first request, and starts any TLS.

        With TLS it is called twice: for the socket, and then for the secured stream.
        """
        if not self._accepted:
            self._accepted = True
            _open.admit(self, transport)
            self._time_out(FIRST_REQUEST_SECONDS, transport.abort)
            if (context := _tls_context()) is not None:
                layer = _TlsLayer(self, context)
                transport.set_protocol(layer)
                layer.connection_made(transport)
                return
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        """Stops tracking the closed connection, and lets uvicorn clean up."""
        _open.forget(self)
        super().connection_lost(exc)

    def handle_events(self) -> None:
        """Parses incoming data. A request cancels the timeout and marks the connection busy."""
        super().handle_events()
        if self._answering():
            self.cancel_timeout()
            if not self._unread:
                _open.note_busy(self)

    def send_400_response(self, msg: str) -> None:
        """Answers a malformed request with a problem document, like every other refusal."""
        answer = problem(400, f"{msg} It is malformed, or its URL or headers are too long.")
        head = [b"HTTP/1.1 400 Bad Request", *map(b": ".join, answer.raw_headers)]
        self.transport.write(b"\r\n".join([*head, b"connection: close", b"", answer.body]))
        self.transport.close()

    def on_response_complete(self) -> None:
        """Marks the connection idle after a response, and sets a timeout for the next request."""
        # uvicorn's own timer ends at the first byte, so half a header would stay for ever.
        if self in _open.sockets:
            self._time_out(KEEP_ALIVE_SECONDS + FIRST_REQUEST_SECONDS, self.transport.close)
            _open.note_resting(self)
        super().on_response_complete()

    def pause_writing(self) -> None:
        """Marks the connection as idle, and so droppable, while its client does not read."""
        self._unread = True
        _open.note_resting(self)
        super().pause_writing()

    def resume_writing(self) -> None:
        """Marks the connection busy again once its client reads, if a response is under way."""
        self._unread = False
        if self._answering():
            _open.note_busy(self)
        super().resume_writing()

    def cancel_timeout(self) -> None:
        if self._timeout is not None:
            self._timeout.cancel()
            self._timeout = None

    def _answering(self) -> bool:
        """Returns whether a request has come whose response is not yet complete."""
        return self.cycle is not None and not self.cycle.response_complete

    def _time_out(self, seconds: float, end: Callable[[], None]) -> None:
        """Schedules `end` to be called after `seconds`, in place of any earlier timeout."""
        self.cancel_timeout()
        self._timeout = self.loop.call_later(seconds, end)
