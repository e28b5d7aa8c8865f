"""Keeps the C library from holding on to freed memory once for each thread."""

import ctypes
import platform

_M_ARENA_MAX = -8  # from glibc's malloc.h


def use_one_arena() -> None:
    """Makes all threads share one heap. Call it before any thread starts.

    glibc gives each thread a heap of its own. Sample windows are replaced by whichever thread
    answers, so the heaps together grew to twice what the windows hold. Python's threads allocate in
    turn, so one heap is no slower.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
