"""Keeps a thread that computes without pause from holding up those that make estimates."""

import sys

SWITCH_SECONDS = 0.0002  # Python's default is 0.005; shorter than this gained little


def switch_threads_often() -> None:
    """Shortens the time for which a thread keeps the interpreter's lock while another waits.

    An estimate gives up that lock dozens of times, in the numerics and the database. Beside a busy
    thread, such as one that ranks a large site, it may wait the whole interval each time.
    """
    sys.setswitchinterval(SWITCH_SECONDS)
