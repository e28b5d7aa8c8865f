"""Answers that report on long work while it runs, as one JSON object a line."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from nowlab.api.problems import failure, response_to
from nowlab.errors import RefusalError
from nowlab.messages.base import Problem
from nowlab.messages.progress import event_line
from nowlab_storage.db.database import StorageUnavailableError

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/x-ndjson"
RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {MEDIA_TYPE: {}}}}
HEARTBEAT_SECONDS = 2.0  # proxies cut a response that is silent for long

NextLine = Callable[[], Awaitable[bytes]]  # gives b"" at the end
Work = Callable[[Callable[[int, int], None]], BaseModel]  # is given a function for its progress


class EventStream(StreamingResponse):
    """A response that streams lines of JSON events, with heartbeats in between.

    It closes `resources` however it ends, even if it never began.
    """

    def __init__(self, next_line: NextLine, resources: AsyncExitStack) -> None:
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(_with_heartbeats(next_line), 200, headers, MEDIA_TYPE)
        self._next_line, self._resources = next_line, resources

    async def last_line(self) -> bytes:
        """Runs the stream to its end without sending, and returns its `done` or `problem` line."""
        last = b""
        async with self._resources:
            while line := await self._next_line():
                last = line
        return last

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Sends the streamed response, and then closes the stream's resources."""
        async with self._resources:
            await super().__call__(scope, receive, send)


async def _with_heartbeats(next_line: NextLine) -> AsyncIterator[bytes]:
    """Yields each event's line, and a `working` event whenever none comes for a while."""
    heartbeat = event_line("working")
    yield heartbeat
    while True:
        reading = asyncio.ensure_future(next_line())
        try:
            while not (await asyncio.wait([reading], timeout=HEARTBEAT_SECONDS))[0]:
                yield heartbeat
        finally:
            reading.cancel()
        if not (line := reading.result()):
            return
        yield line


class _AbandonedError(Exception):
    """Raised in the work's thread to end the work, once the client no longer reads its events."""


@asynccontextmanager
async def reported(
    work: Work, in_thread: Callable[[Callable[[], None]], Awaitable[None]]
) -> AsyncIterator[NextLine]:
    """Runs `work` through `in_thread`, and yields a function that awaits the next event's line.

    The events are `working`, `progress`, and at last `done` or `problem`. Leaving the block ends
    the work at its next report of progress.
    """
    loop, abandoned = asyncio.get_running_loop(), threading.Event()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def send(line: bytes) -> None:
        """Queues a line for the event loop. Raises _AbandonedError if the reader has left."""
        if abandoned.is_set():
            raise _AbandonedError
        loop.call_soon_threadsafe(lines.put_nowait, line)

    def progress(done: int, total: int) -> None:
        """Queues a `progress` event."""
        send(event_line("progress", done=done, total=total))

    def run() -> None:
        """Runs the work, and queues a `working` event, the outcome, and b"" to mark the end."""
        with suppress(_AbandonedError):
            send(event_line("working"))  # it may have been abandoned while it queued
            send(_outcome(lambda: work(progress)))
            send(b"")

    running = asyncio.ensure_future(in_thread(run))
    try:
        yield lines.get
    finally:
        abandoned.set()
        await running


def _outcome(work: Callable[[], BaseModel]) -> bytes:
    """Runs `work`, and returns a `done` event with the result, or on an error a `problem` event."""
    try:
        return event_line("done", **dict(work()))
    except _AbandonedError:
        raise
    except (RefusalError, StorageUnavailableError) as error:
        response = response_to(error)
    except Exception:
        log.exception("The work of a request failed.")
        response = failure()
    return event_line("problem", **Problem.model_validate_json(bytes(response.body)).model_dump())
