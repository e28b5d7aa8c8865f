"""asyncio helpers: concurrent jobs, and blocking calls off the event loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from nowlab_storage.db.database import StorageUnavailableError

Result = TypeVar("Result")

LAST_SECONDS = 2  # for a thread's call to end, once nobody waits for its outcome


class SerialExecutor:
    """Runs blocking calls one at a time on its own thread, with an optional timeout.

    Each kind of database call has one, so that a call that hangs blocks no other kind.
    """

    def __init__(self, name: str, timeout: float | None = None) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._timeout = timeout

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls `work(*arguments)` on the executor's thread, and returns the result.

        Raises StorageUnavailableError if the timeout passes first.
        """
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._timeout):
                return await loop.run_in_executor(self._thread, work, *arguments)
        except TimeoutError:
            raise StorageUnavailableError("it did not answer in time") from None


def start_thread(work: Callable[[], Result]) -> Future[Result]:
    """Starts `work` on a new daemon thread, and returns a future for its result.

    This suits a call that may hang for good: unlike a pool's, the thread does not delay the exit.
    """
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        """Calls `work`, and puts its result or exception in the future."""
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


async def on_own_thread(work: Callable[[], Result]) -> Result:
    """Runs a blocking call on a new daemon thread, and returns its result.

    If the wait is cancelled, the call still gets LAST_SECONDS to end.
    """
    outcome = start_thread(work)
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        await asyncio.to_thread(wait, [outcome], LAST_SECONDS)
        raise


async def run_until_one_ends(*jobs: Coroutine[Any, Any, Any]) -> None:
    """Runs the jobs concurrently until one ends, and raises that job's error, if any.

    The other jobs are cancelled, and are awaited while they clean up.
    """
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


async def pause(seconds: float) -> None:
    """Sleeps, but first raises a pending cancellation, which Python 3.11's `wait_for` can lose."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
    await asyncio.sleep(seconds)
