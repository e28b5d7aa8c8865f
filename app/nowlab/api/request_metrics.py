"""Request counts and latencies, summed over the API processes that share a port.

Each process counts in memory and saves a snapshot to a shared folder every second.
prometheus-client's multiprocess mode is not used: it writes to memory-mapped sparse files, so on
a full disk a new series kills the process with SIGBUS. Here a failed write only delays the counts.
"""

import os
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    disable_created_metrics,
    write_to_textfile,
)
from prometheus_client.parser import text_string_to_metric_families

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
SHARE_SECONDS = 1.0

# The `_created` series are start times, which cannot be summed.
disable_created_metrics()  # type: ignore[no-untyped-call]


class RequestMetrics:
    """Counts requests and their latencies for Prometheus, over all processes of one server.

    `folder` is where the processes share their counts, or None if there is only one process.
    """

    def __init__(self, folder: Path | None) -> None:
        self._registry = CollectorRegistry()
        self._requests = Counter(
            "nowlab_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=self._registry,
        )
        self._latency = Histogram(
            "nowlab_request_duration_seconds",
            "Time to answer.",
            ["method", "route"],
            registry=self._registry,
            buckets=BUCKETS,
        )
        # The file of a process that died stays, so that no total ever falls.
        self._file = folder / f"{os.getpid()}-{secrets.token_hex(4)}.prom" if folder else None
        self._unsaved = True
        self._saving = threading.Lock()

    def record(self, method: str, route: str, status: int, seconds: float) -> None:
        """Counts one answered request, and adds its duration to the latency histogram."""
        self._requests.labels(method, route, status).inc()
        self._latency.labels(method, route).observe(seconds)
        self._unsaved = True

    def collect(self) -> list[Metric]:
        """Returns the metrics summed over all API processes, after saving this process's own.

        The other processes' counts are up to SHARE_SECONDS old.
        """
        if self._file is None:
            return list(self._registry.collect())
        self._save(self._file)
        return _summed(file.read_text("utf-8") for file in self._file.parent.glob("*.prom"))

    def share_until(self, stop: threading.Event) -> None:
        """Saves this process's counts at intervals for the other processes, until `stop` is set."""
        while self._file is not None and not stop.wait(SHARE_SECONDS):
            self._save(self._file)

    def _save(self, file: Path) -> None:
        """Writes this process's counts to `file` if they changed. A failed write is tried later."""
        with self._saving:
            if self._unsaved:
                self._unsaved = False  # first, so that a request during the write is not missed
                try:
                    write_to_textfile(str(file), self._registry)
                except OSError:
                    self._unsaved = True


def _summed(snapshots: Iterable[str]) -> list[Metric]:
    """Parses snapshots in Prometheus' text format, and returns each series summed over them.

    prometheus-client can merge only its own memory-mapped files.
    """
    families: dict[str, Metric] = {}
    totals: dict[tuple[str, str, frozenset[tuple[str, str]]], float] = defaultdict(float)
    for snapshot in snapshots:
        for family in text_string_to_metric_families(snapshot):
            families[family.name] = Metric(family.name, family.documentation, family.type)
            for sample in family.samples:
                totals[family.name, sample.name, frozenset(sample.labels.items())] += sample.value
    for (family_name, name, labels), value in totals.items():
        families[family_name].add_sample(name, dict(labels), value)
    return list(families.values())
