"""Counts requests. Processes that share a port add up their counts through a folder.

prometheus-client's own multiprocess mode maps sparse files, and a full disk then kills the
process. Here a request only touches memory, and a file that cannot be written is merely late.
"""

import json
import os
import secrets
import threading
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
SHARE_SECONDS = 1.0

Series = tuple[str, str, str]  # method, route, status
# How many fell in each bucket, then how many beyond the last, then the sum of their seconds.
Counts = dict[Series, list[float]]


class RequestMetrics:
    def __init__(self, folder: Path | None) -> None:
        self._counts: Counts = {}
        self._folder = folder
        # The file of a process that died stays, so that no total ever falls.
        self._name = f"{os.getpid()}-{secrets.token_hex(4)}"
        self._shared: Counts = {}
        self._sharing = threading.Lock()

    def add(self, series: Series, seconds: float) -> None:
        """For the event loop only."""
        counts = self._counts.get(series)
        if counts is None:
            counts = self._counts[series] = [0.0] * (len(BUCKETS) + 2)
        counts[bisect_left(BUCKETS, seconds)] += 1
        counts[-1] += seconds

    def total(self) -> Counts:
        if self._folder is None:
            return self._snapshot()
        self._share(self._folder)
        total: Counts = {}
        for file in self._folder.glob("*.json"):
            for labels, counts in json.loads(file.read_bytes()):
                before = total.get(tuple(labels), [0.0] * len(counts))
                total[tuple(labels)] = [sum(pair) for pair in zip(before, counts, strict=True)]
        return total

    def share_until(self, stop: threading.Event) -> None:
        while self._folder is not None and not stop.wait(SHARE_SECONDS):
            self._share(self._folder)

    def _snapshot(self) -> Counts:
        return {series: counts.copy() for series, counts in self._counts.copy().items()}

    def _share(self, folder: Path) -> None:
        with self._sharing, suppress(OSError):
            counts = self._snapshot()
            if counts != self._shared:
                draft = folder / self._name
                draft.write_text(json.dumps(list(counts.items())))
                draft.replace(draft.with_suffix(".json"))
                self._shared = counts
