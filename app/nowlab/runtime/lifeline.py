"""Joins `serve` and a child process by two pipes.

The child learns that its parent is done with it, or dead, when its input closes. The parent learns
that the child hangs when the pulse on its output stops.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

PULSE = b"\0"
PULSE_SECONDS = 1.0


def when_input_ends(action: Callable[[], object]) -> None:
    """Calls `action` in another thread when standard input closes.

    From now on, standard input is the null device.

    On Windows, loading OpenBLAS inspects standard input, and hangs for as long as a thread is
    blocked in reading it (github.com/numpy/numpy/issues/24290). So the pipe is moved aside first.
    """
    pipe, null = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)

    def wait() -> None:
        """Blocks until the pipe from the parent closes, and then calls `action`."""
        os.read(pipe, 1)
        action()

    threading.Thread(target=wait, daemon=True).start()


def start_pulse() -> None:
    """Starts a thread that writes to standard output at intervals, to show the process is alive."""

    def beat() -> None:
        """Writes a PULSE byte to standard output every PULSE_SECONDS, until the pipe breaks."""
        with suppress(OSError):  # the parent is gone
            while True:
                os.write(1, PULSE)
                time.sleep(PULSE_SECONDS)

    threading.Thread(target=beat, daemon=True).start()
