"""Runs the worker and the connectors as child processes of `serve`, and restarts them."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 10
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30.0


@contextmanager
def kept_alive(commands: Sequence[Sequence[str]]) -> Iterator[None]:
    stopping = threading.Event()
    keepers = [threading.Thread(target=_keep, args=(one, stopping)) for one in commands]
    try:
        for keeper in keepers:
            keeper.start()
        yield
    finally:
        stopping.set()
        for keeper in filter(threading.Thread.is_alive, keepers):
            keeper.join()


def _keep(arguments: Sequence[str], stopping: threading.Event) -> None:
    pause = FIRST_PAUSE_SECONDS
    while not stopping.is_set():
        started = time.monotonic()
        code = _run(arguments, stopping)
        # One that keeps failing by itself must not take a core with its restarts.
        failing = code > 0 and time.monotonic() - started < LONGEST_PAUSE_SECONDS
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if failing else FIRST_PAUSE_SECONDS
        if not stopping.wait(pause):
            log.warning("nowlab %s ended with code %s; starting it again.", arguments[0], code)


def _run(arguments: Sequence[str], stopping: threading.Event) -> int:
    # The child ends when its input closes, which also happens when this process is killed.
    command = [sys.executable, "-m", "nowlab", *arguments, "--until-input-ends"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE)
    while child.poll() is None and not stopping.wait(0.2):
        pass
    try:
        child.communicate(timeout=SHUTDOWN_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
    return child.wait()
