"""Runs the worker and the connectors as child processes of `serve`, and replaces them."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from nowlab.runtime.lifeline import PULSE

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 10
POLL_SECONDS = 0.2
SILENT_SECONDS = 20.0  # with no pulse; by then a worker also counts as absent
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30.0


@contextmanager
def kept_alive(commands: Sequence[Sequence[str]]) -> Iterator[None]:
    """Runs each nowlab command as a child process during the block, and restarts any that ends."""
    stopping = threading.Event()
    keepers = [threading.Thread(target=_supervise, args=(one, stopping)) for one in commands]
    try:
        for keeper in keepers:
            keeper.start()
        yield
    finally:
        stopping.set()
        for keeper in filter(threading.Thread.is_alive, keepers):
            keeper.join()


def _supervise(arguments: Sequence[str], stopping: threading.Event) -> None:
    """Runs a nowlab command as a child process, and restarts it until `stopping` is set.

    The pause before a restart doubles while the child keeps failing soon after its start.
    """
    pause = FIRST_PAUSE_SECONDS
    while not stopping.is_set():
        started = time.monotonic()
        code = _run_once(arguments, stopping)
        # One that keeps failing by itself must not take a core with its restarts.
        failing = code > 0 and time.monotonic() - started < LONGEST_PAUSE_SECONDS
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if failing else FIRST_PAUSE_SECONDS
        if not stopping.wait(pause):
            log.warning("nowlab %s ended with code %s; starting it again.", arguments[0], code)


def _run_once(arguments: Sequence[str], stopping: threading.Event) -> int:
    """Runs a nowlab command as a child process once, and returns its exit code.

    The child is killed if it writes nothing, not even its heartbeat, for SILENT_SECONDS. It is told
    to end once `stopping` is set.
    """
    # The child ends when its input closes, which also happens when this process is killed.
    command = [sys.executable, "-m", "nowlab", *arguments, "--until-input-ends"]
    reading, writing = os.pipe()
    child, heard = (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=writing),
        threading.Event(),
    )
    os.close(writing)
    threading.Thread(target=_relay_output, args=(reading, heard), daemon=True).start()
    silence = 0.0  # counted in polls, so that a pause of the whole machine is none
    while child.poll() is None and not stopping.wait(POLL_SECONDS):
        silence = 0.0 if heard.is_set() else silence + POLL_SECONDS
        heard.clear()
        if silence > SILENT_SECONDS:
            log.error("nowlab %s has hung for %d s; ending it.", arguments[0], SILENT_SECONDS)
            child.kill()
            break
    try:
        child.communicate(timeout=SHUTDOWN_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
    return child.wait()


def _relay_output(pipe: int, heard: threading.Event) -> None:
    """Copies a child's output, without heartbeat bytes, to stdout. Sets `heard` at each read."""
    with open(pipe, "rb", buffering=0) as output:
        while written := output.read(4096):
            heard.set()
            if text := written.replace(PULSE, b""):
                with suppress(OSError):
                    os.write(1, text)
