"""Lets the threads of live requests run one after the other.

SQLite and the numerics release the interpreter's lock dozens of times a request, each time for
microseconds. Threads that run together swap at every release, which can double their CPU time.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SLICE_SECONDS = 0.02  # several times what an estimate or a shared commit takes


class TimeSlices:
    """Turns for threads, for speed only: they guard no data.

    If a thread overruns its slice, as by loading a model, the others go ahead without waiting.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ends = 0.0  # of the present slice

    @contextmanager
    def take(self) -> Iterator[None]:
        """Runs the block in this thread's turn, so that threads mostly run one at a time.

        If the running thread overruns its time slice, the wait ends and the block runs regardless.
        """
        taken = self._lock.acquire(blocking=False)
        # Each thread that gets its turn meanwhile starts a new slice, which is waited for too.
        while not taken and (left := self._ends - time.monotonic()) > 0:
            taken = self._lock.acquire(timeout=left)
        if taken:
            self._ends = time.monotonic() + SLICE_SECONDS
        try:
            yield
        finally:
            if taken:
                self._lock.release()
