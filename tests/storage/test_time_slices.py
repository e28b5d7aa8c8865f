"""Threads take turns, however many wait."""

import time
from unittest.mock import Mock

from nowlab_storage.db.time_slices import TimeSlices


def test_a_thread_keeps_waiting_while_others_take_their_turns():
    def acquire(**_):
        slices._ends = time.monotonic() + 3600  # another thread has just begun its slice
        return next(outcomes)

    slices, outcomes = TimeSlices(), iter([False, False, False, True])
    slices._lock = Mock(acquire=acquire)
    with slices.take():
        assert list(outcomes) == []
    slices._lock.release.assert_called_once()
