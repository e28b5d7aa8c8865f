"""Running things side by side, and off the event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from nowlab_storage.db.database import StorageUnavailableError

Result = TypeVar("Result")


class Lane:
    """A thread of its own, so that a call that hangs on the database holds up no other kind."""

    def __init__(self, name: str, patience: float | None = None) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._patience = patience

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._patience):
                return await loop.run_in_executor(self._thread, work, *arguments)
        except TimeoutError:
            raise StorageUnavailableError("it did not answer in time") from None


async def together(*jobs: Coroutine[Any, Any, Any]) -> None:
    """Run jobs until one ends or fails. The others are cancelled, and may clean up."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


async def pause(seconds: float) -> None:
    """Sleep. Every loop calls it, since `wait_for` in Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
    await asyncio.sleep(seconds)
