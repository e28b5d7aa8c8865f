"""Lets the threads of live requests run one after the other.

SQLite and the numerics release the interpreter's lock dozens of times a request, each time for
microseconds. Threads that run together swap at every release, which costs a fifth of their CPU.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SLICE_SECONDS = 0.02  # enough for all the live threads to make an estimate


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

        The wait ends with the running thread's time slice, and the block then runs regardless.
        """
        taken = self._lock.acquire(timeout=max(self._ends - time.monotonic(), 0.0))
        if taken:
            self._ends = time.monotonic() + SLICE_SECONDS
        try:
            yield
        finally:
            if taken:
                self._lock.release()
