"""Event alignment: makes an asset's samples from reports of single tags, in any order.

A snapshot holds every tag's last report as of one sample time. A sample is its snapshot's values,
without those whose hold has run out.
"""

import math
import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.services.asset import Asset
from nowlab_storage.clock import MICROSECOND
from nowlab_storage.historian import tag_snapshots
from nowlab_storage.historian.sample_set import Readings, SampleSet
from nowlab_storage.historian.tag_snapshots import REPORT, TagSnapshot

PAGE = 64
_REPLACED = struct.Struct("<iqd")  # slot, time, value
MAX_REPLACED = 1000


class TagReport(NamedTuple):
    slot: int
    time: int
    until: int
    value: float


@dataclass(frozen=True)
class Alignment:
    changed: list[TagSnapshot]
    times: set[int]  # of the samples that are due an estimate
    news: list[bool]  # for each report: did it change anything?

    def readings(self) -> Readings:
        times = np.array([snapshot.time for snapshot in self.changed], np.int64)
        reports = np.stack([snapshot.reports for snapshot in self.changed])
        values = np.where(reports["until"] >= times[:, None], reports["value"], np.nan)
        return Readings(SampleSet(times, values), reports["time"] > 0)


def align(connection: Connection, asset: Asset, reports: Sequence[TagReport]) -> Alignment:
    """Work reports, sorted by time, into an asset's snapshots. Stores nothing."""
    walk = _Walk(connection, asset, reports[0].time)
    times, news = set(), []
    for report in reports:
        snapshot = walk.snapshot_for(report.time)
        times.add(snapshot.time)
        news.append(_enter(snapshot, report))
        if news[-1]:
            walk.changed[snapshot.time] = snapshot
    # A late report also stands in later samples. The newest of them may be what a controller sees.
    if (last := walk.carry_on()) is not None:
        times.add(last)
    return Alignment(list(walk.changed.values()), times, news)


class _Walk:
    """Goes forward through stored snapshots, carrying changed reports from each to the next."""

    def __init__(self, connection: Connection, asset: Asset, start: int) -> None:
        self.changed: dict[int, TagSnapshot] = {}
        self._where = connection, asset.id, asset.layout.width
        self._blank = np.zeros(asset.layout.width, REPORT)
        self._span = max(asset.layout.scan // MICROSECOND, 1)
        self._current = tag_snapshots.last_up_to(*self._where, start)
        self._ahead: deque[TagSnapshot] = deque()
        self._read_to, self._read_all = start, False

    def snapshot_for(self, time: int) -> TagSnapshot:
        while (following := self._peek()) is not None and following.start <= time:
            if not self._step() and not self._ahead:
                self._skip_to(time)
        if self._current is not None and time < self._current.time + self._span:
            return self._current
        if following is not None and following.time < time + self._span:
            self._step()
            snapshot, following.start = following, time
        else:
            held = self._blank if self._current is None else self._current.reports
            snapshot = self._current = TagSnapshot(time, time, held.copy())
        self.changed[snapshot.time] = snapshot
        return snapshot

    def carry_on(self) -> int | None:
        """Returns the time of the last snapshot that changed on the way."""
        last = None
        while (following := self._peek()) is not None and self._step():
            last = following.time
        return last

    def _peek(self) -> TagSnapshot | None:
        if not self._ahead and not self._read_all:
            self._ahead.extend(tag_snapshots.first_after(*self._where, self._read_to, PAGE))
            self._read_all = len(self._ahead) < PAGE
            if self._ahead:
                self._read_to = self._ahead[-1].time
        return self._ahead[0] if self._ahead else None

    def _step(self) -> bool:
        """Move to the next snapshot. True when that took over a report."""
        earlier, snapshot = self._current, self._ahead.popleft()
        self._current = snapshot
        if earlier is None or earlier.time not in self.changed or not _inherit(snapshot, earlier):
            return False
        self.changed[snapshot.time] = snapshot
        return True

    def _skip_to(self, time: int) -> None:
        """Two reports may lie years apart."""
        if time > self._read_to and not self._read_all:
            self._current = tag_snapshots.last_up_to(*self._where, time)
            self._read_to = time


def _enter(snapshot: TagSnapshot, report: TagReport) -> bool:
    time, _, value = snapshot.reports[report.slot].item()
    if report.time < time or (report.time == time and not _overrules(snapshot, report, value)):
        return False
    snapshot.reports[report.slot] = report[1:]
    return True


def _overrules(snapshot: TagSnapshot, report: TagReport, standing: float) -> bool:
    """Of two values for one time the later to arrive wins, but a retry never brings one back."""
    new, old = (
        _REPLACED.pack(report.slot, report.time, math.nan if math.isnan(value) else value)
        for value in (report.value, standing)
    )
    size = _REPLACED.size
    seen = {snapshot.replaced[at : at + size] for at in range(0, len(snapshot.replaced), size)}
    if new == old or new in seen:
        return False
    if len(seen) >= MAX_REPLACED:
        return math.isnan(report.value)
    snapshot.replaced += old
    return True


def _inherit(snapshot: TagSnapshot, earlier: TagSnapshot) -> bool:
    own, other = snapshot.reports, earlier.reports
    differs = own["value"].view("<i8") != other["value"].view("<i8")  # by bits, for NaN's sake
    newer = (other["time"] > own["time"]) | ((other["time"] == own["time"]) & differs)
    taken = newer & (np.maximum(other["until"], own["until"]) >= snapshot.time)
    own[taken] = other[taken]
    return bool(taken.any())
