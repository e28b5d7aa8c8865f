"""Runs a backtest or a screening in a child process while its request lasts, and relays events."""

import asyncio
import pickle
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

from fastapi import Request

from nowlab.api.admission import Capacity
from nowlab.api.bodies import writing_to_disk
from nowlab.api.context import service_of
from nowlab.api.events import EventStream, NextLine
from nowlab.api.uploads import uploaded_pair
from nowlab.backtest.orders import FileOrder, Order
from nowlab.messages.previews import BacktestQuery
from nowlab.messages.progress import event_line
from nowlab.messages.studies import Studies
from nowlab.runtime.scratch import scratch_folder
from nowlab.services.monitoring import past

MAX_BACKTESTS = 2  # for each API process
BACKTEST, SCREENING = "nowlab.backtest.child", "nowlab.screening.child"

_running = Capacity(MAX_BACKTESTS, "backtests")
_FAILED = event_line(
    "problem",
    title="Internal Server Error",
    status=500,
    detail="The work broke off. See the service's log.",
)


async def stream_files(request: Request, query: BacktestQuery, module: str) -> EventStream:
    """Backtests or screens the uploaded files in a child process, and streams its events.

    `module` is BACKTEST or SCREENING. Upload and work are one request, so replicas need no shared
    state.
    """
    async with AsyncExitStack() as resources:
        resources.enter_context(_running.place())
        history, lab = await resources.enter_async_context(uploaded_pair(request, query.lab_bytes))
        child = _child(module, FileOrder(history, lab, query), history.parent)
        return EventStream(await resources.enter_async_context(child), resources.pop_all())


async def stream_sensor_backtest(request: Request, sensor: str, studies: Studies) -> EventStream:
    """Backtests a sensor's stored history in a child process, and streams its events.

    This process caches the outcome, and answers from the cache until the sensor or its history
    changes.
    """
    service = service_of(request)
    async with AsyncExitStack() as resources:
        if kept := await asyncio.to_thread(past.kept_backtest, service.context, sensor, studies):
            lines = iter([kept, b""])
            return EventStream(lambda: asyncio.sleep(0, next(lines)), resources)
        resources.enter_context(_running.place())
        history, keep = await service.run_on_file(
            partial(past.read_past, service.context, sensor, studies)
        )
        with writing_to_disk():
            folder = resources.enter_context(scratch_folder())
        child = _child(BACKTEST, history, folder, keep)
        return EventStream(await resources.enter_async_context(child), resources.pop_all())


async def stream_sensor_screening(request: Request, sensor: str) -> EventStream:
    """Screens a sensor's stored history in a child process, and streams its events."""
    service = service_of(request)
    async with AsyncExitStack() as resources:
        resources.enter_context(_running.place())
        read = partial(past.read_past, service.context, sensor, scored=False)
        history, _ = await service.run_on_file(read)
        with writing_to_disk():
            folder = resources.enter_context(scratch_folder())
        child = _child(SCREENING, history, folder)
        return EventStream(await resources.enter_async_context(child), resources.pop_all())


@asynccontextmanager
async def _child(
    module: str, order: Order, folder: Path, keep: Callable[[bytes], None] = lambda line: None
) -> AsyncIterator[NextLine]:
    """Runs `module` in a child process, and yields a function that awaits its next output line.

    The child's input, `order`, is pickled into `folder`. `keep` gets the last line of a child that
    exits with 0, and leaving the block kills the child. asyncio's subprocess is not used, since
    uvicorn's loop lacks it on Windows with several workers.
    """
    with writing_to_disk(), (folder / "order").open("wb") as file:
        await asyncio.to_thread(pickle.dump, order, file)
    command = [sys.executable, "-m", module, file.name]

    def output() -> Iterator[bytes]:
        """Yields the child's whole lines, and then a `problem` event if it exits with an error."""
        assert child.stdout is not None
        last = b""
        while (line := child.stdout.readline()).endswith(b"\n"):
            yield (last := line)
        if child.wait():
            yield _FAILED
        else:
            keep(last)

    with Popen(command, stdin=PIPE, stdout=PIPE) as child:
        try:
            yield partial(asyncio.to_thread, next, output(), b"")
        finally:
            child.kill()
            await asyncio.to_thread(child.wait)
