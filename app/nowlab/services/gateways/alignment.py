"""Event alignment: makes an asset's samples from reports of single tags, in any order.

A snapshot has every tag's last report as of one sample time. A sample is its snapshot's values,
without those whose hold has run out.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from nowlab.services.asset import STANDING, Asset
from nowlab.services.gateways.holds import learned_hold
from nowlab.services.ingest import clock_checks
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.reasons import Reason
from nowlab_storage.clock import MAX_SKEW, MICROSECOND, latest_on_time, now
from nowlab_storage.historian import tag_snapshots
from nowlab_storage.historian.fast_clocks import Stamps
from nowlab_storage.historian.interleaving import interleaved
from nowlab_storage.historian.misdated import MisdatedSample
from nowlab_storage.historian.sample_set import Readings, SampleSet
from nowlab_storage.historian.tag_snapshots import (
    DISPUTED,
    FILLED,
    FOREIGN,
    MERGED,
    REPORT,
    WITHDRAWN,
    TagSnapshot,
)

PAGE = 64
# A late report of a standing tag is carried through so many samples, or cells, in one commit.
MAX_CARRIED, MAX_CARRIED_CELLS = 20_000, 500_000
_STANDING = STANDING // MICROSECOND


class TagReport(NamedTuple):
    slot: int
    time: int
    value: float
    hold: int
    learns_hold: bool  # `hold` is then the longest


class Effect(IntFlag):
    """What became of a report."""

    NONE = 0
    STORED = 1
    CONFLICT = 2  # the stored reading stays
    HOLD_ENDED = STORED | CONFLICT  # it is bad, and has the time of a good reading


@dataclass(frozen=True)
class Alignment:
    """The samples that some reports make, with what became of each report."""

    changed: list[TagSnapshot]
    readings: Readings  # to store
    as_sent: Readings  # the samples that are due an estimate, with the values that are not stored
    doubts: dict[int, Reason]  # about the sender's clock, by sample time
    effects: list[Effect]  # for each report
    news: list[TagReport]  # those that are no repeat, even if a later one of their scan stands
    reported: Stamps  # the readings to store that are not just held
    refused: list[MisdatedSample]  # the readings in conflict


def align(
    connection: Connection, asset: Asset, reports: Sequence[TagReport], earlier: dict[int, int]
) -> Alignment:
    """Merges timestamped tag values, sorted by time, into an asset's samples. Stores nothing.

    Each report enters the snapshot of its scan, and is carried into later snapshots while its hold
    lasts. A stored reading that came another way, as by an import, is never replaced. `earlier`
    has, by slot, the time of the last report that the payload's earlier pieces stored.
    """
    walk, entered = _Walk(connection, asset, reports[0].time), dict(earlier)
    closed_before = min(asset.state.last_sample or 0, now()) - MAX_SKEW
    homes, effects, news = [], [], []  # `homes` has each report's snapshot
    for report in reports:
        snapshot = walk.snapshot_for(report.time)
        closed = snapshot.time < closed_before and entered.get(report.slot, 0) < snapshot.start
        flags = snapshot.flags[report.slot]
        effect = _enter_report(snapshot, report, closed)
        if effect is Effect.STORED:
            entered[report.slot] = report.time
        if Effect.STORED in effect or snapshot.flags[report.slot] != flags:
            walk.changed[snapshot.time] = snapshot
        if effect or snapshot.flags[report.slot] != flags:
            news.append(report)
        homes.append(snapshot)
        effects.append(effect)
    due = {snapshot.time: snapshot for snapshot in homes}
    # A late report also changes later samples. The newest of them may be what a controller sees.
    if (last := walk.carry_forward()) is not None:
        due[last.time] = last
    foreign = _foreign_readings(connection, asset, walk, due | walk.changed)
    for index, (report, snapshot) in enumerate(zip(reports, homes, strict=True) if foreign else ()):
        if snapshot.time in foreign and not math.isnan(kept := foreign[snapshot.time][report.slot]):
            effects[index] = Effect.NONE if report.value == kept else Effect.CONFLICT
            if report.value != kept and not math.isnan(report.value):
                snapshot.flags[report.slot] |= DISPUTED
                walk.changed[snapshot.time] = snapshot
    changed, asked = list(walk.changed.values()), [due[time] for time in sorted(due)]
    return Alignment(
        changed,
        _snapshot_readings(changed, asset.layout.width),
        _overriding_readings(asked, reports, homes, effects),
        _clock_reasons(connection, asset, walk, asked),
        effects,
        news,
        stamps_of(
            report._replace(time=snapshot.time)
            for report, snapshot, effect in zip(reports, homes, effects, strict=True)
            if effect is Effect.STORED
        ),
        _conflicts_as_misdated(reports, effects),
    )


def stamps_of(reports: Iterable[TagReport]) -> Stamps:
    """Returns the tag column and the time of each reported value that is not NaN."""
    return Stamps.of_pairs((one.slot, one.time) for one in reports if not math.isnan(one.value))


def _conflicts_as_misdated(
    reports: Sequence[TagReport], effects: Sequence[Effect]
) -> list[MisdatedSample]:
    """Groups the reports that conflict with stored readings into misdated samples, by time.

    A tag's second report for one time goes into a second sample, and so on.
    """
    samples: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    repeats = Counter[tuple[int, int]]()
    for (slot, time, value, *_), effect in zip(reports, effects, strict=True):
        if effect is Effect.CONFLICT and not math.isnan(value):
            repeats[time, slot] += 1
            samples[time, repeats[time, slot]][slot] = value
    return [
        MisdatedSample(time, "", arrived, "conflict", readings)
        for arrived, ((time, _), readings) in enumerate(samples.items(), now())
    ]


def _foreign_readings(
    connection: Connection, asset: Asset, walk: "_Walk", snapshots: dict[int, TagSnapshot]
) -> dict[int, Floats]:
    """Returns, by snapshot time, the stored readings that did not come from gateway events.

    Such a reading differs from what its snapshot had, or is flagged FOREIGN already. Other slots
    are NaN. The snapshots' FOREIGN flags are updated in place.
    """
    times = [time for time in snapshots if not asset.state.is_after_all(time)]
    stored, found = asset.reader(connection).at(np.array(times, np.int64)), {}
    for (time, batch), values in zip(stored.identities(), stored.values, strict=True):
        if batch:
            continue
        flags = snapshots[time].flags
        unexplained = values != walk.values_before.get(time, np.nan)
        foreign = ~np.isnan(values) & (unexplained | (flags & FOREIGN > 0))
        flags[:] = np.where(foreign, flags | FOREIGN, flags & ~np.uint8(FOREIGN))
        if foreign.any():
            found[time] = np.where(foreign, values, np.nan)
    return found


def _snapshot_readings(snapshots: Sequence[TagSnapshot], width: int) -> Readings:
    """Converts snapshots of tags' last values to samples, with only gateway-fed readings."""
    if not snapshots:
        return Readings(SampleSet.empty(width))
    times = np.array([one.time for one in snapshots], np.int64)
    sent = np.stack([(one.reports["time"] > 0) & (one.flags & FOREIGN == 0) for one in snapshots])
    return Readings(SampleSet(times, np.stack([one.values() for one in snapshots])), sent)


def _overriding_readings(
    asked: Sequence[TagSnapshot],
    reports: Sequence[TagReport],
    homes: Sequence[TagSnapshot],
    effects: Sequence[Effect],
) -> Readings:
    """Returns the readings that override the stored ones when the `asked` snapshots are estimated.

    A report that conflicts with a stored reading counts with the value sent. A reading later
    reported as bad is NaN, though it stays in the history. `reports[i]` belongs to `homes[i]`.
    """
    rows = {snapshot.time: row for row, snapshot in enumerate(asked)}
    last_reports = np.stack([snapshot.reports for snapshot in asked])
    withdrawn = (last_reports["time"] > 0) & (last_reports["until"] == WITHDRAWN)
    withdrawn &= np.stack([one.flags & FOREIGN == 0 for one in asked])
    values, sent = np.full(last_reports.shape, np.nan), np.zeros(last_reports.shape, bool)
    for report, snapshot, effect in zip(reports, homes, effects, strict=True):
        cell = rows[snapshot.time], report.slot
        last_is_bad = math.isnan(report.value) and report.time >= last_reports["time"][cell]
        values[cell] = report.value
        sent[cell] = Effect.CONFLICT in effect or (
            last_is_bad and bool(snapshot.flags[report.slot] & FILLED)
        )
    values[withdrawn & ~sent] = np.nan
    return Readings(SampleSet(np.array(list(rows), np.int64), values), sent | withdrawn)


def _clock_reasons(
    connection: Connection, asset: Asset, walk: "_Walk", asked: Sequence[TagSnapshot]
) -> dict[int, Reason]:
    """Returns status reasons, by sample time, for conflicting values and set-back clocks.

    A late event of one slow tag is usual. So a sender's clock is suspected only for a new snapshot,
    in which most tags reported, that falls between regular stored samples.
    """
    scans = [
        one
        for one in asked
        if one.time not in walk.values_before
        and not asset.state.is_after_all(one.time)
        and not (one.flags & FOREIGN).any()
        and 2 * (one.reports["time"] >= one.start).sum() > (one.reports["time"] > 0).sum()
    ]
    doubts = {}
    if scans:
        times = np.array([one.time for one in scans], np.int64)
        slots = np.flatnonzero(scans[0].reports["time"] >= scans[0].start).tolist()
        between = times[interleaved(connection, asset.state, times, slots)]
        doubts = dict.fromkeys(between.tolist(), clock_checks.SET_BACK)
    return doubts | {
        one.time: clock_checks.CONFLICT for one in asked if (one.flags & DISPUTED).any()
    }


class _Walk:
    """Goes forward through stored snapshots, carrying changed reports from each to the next."""

    def __init__(self, connection: Connection, asset: Asset, start: int) -> None:
        self.changed: dict[int, TagSnapshot] = {}
        self.values_before: dict[int, Floats] = {}  # of the stored snapshots that it has used
        self._where = connection, asset.id, asset.layout.width
        self._blank = np.zeros(asset.layout.width, REPORT)
        self._span = max(asset.layout.scan // MICROSECOND, 1)
        self._current = tag_snapshots.last_up_to(*self._where, start)
        self._ahead: deque[TagSnapshot] = deque()
        self._read_to, self._read_all = start, False
        self._layout = asset.layout
        self._may_carry = min(MAX_CARRIED, MAX_CARRIED_CELLS // asset.layout.width)

    def snapshot_for(self, time: int) -> TagSnapshot:
        """Moves to the snapshot that a report at this time belongs to, and returns it.

        That is the current snapshot, or else the next, if it is less than one scan away. Otherwise
        a new one is made, which starts with the tags' last reports.
        """
        while (following := self._peek()) is not None and following.start <= time:
            if not self._step(time) and not self._ahead:
                self._skip_to(time)
        if self._current is not None and time < self._current.time + self._span:
            return self._save_original(self._current)
        if following is not None and following.time < time + self._span:
            self._step(time)
            snapshot, following.start = self._save_original(following), time
        else:
            held = self._blank if self._current is None else self._current.reports
            snapshot = self._current = TagSnapshot(
                time, time, self._copy_last_reports(held), np.zeros(len(held), np.uint8)
            )
        self.changed[snapshot.time] = snapshot
        return snapshot

    def carry_forward(self) -> TagSnapshot | None:
        """Carries changed tag values forward into later snapshots, until one is unaffected.

        Returns the last changed snapshot that is not stamped ahead of the server's clock, or None.
        """
        last, limit = None, latest_on_time()
        while (following := self._peek()) is not None and self._step(limit):
            last = following if following.time <= limit else last
        return last

    def _copy_last_reports(self, reports: NDArray[np.void]) -> NDArray[np.void]:
        """Returns a copy of the tags' last reports, for a new snapshot.

        A report that was valid without end gets its tag's present hold, which may be shorter by
        now. It expires at once if the tag has been dropped.
        """
        held = reports.copy()
        for slot in np.flatnonzero(_never_expire(held)).tolist():
            tag = self._layout.tag(self._layout.slots[slot])
            held["until"][slot] = held["time"][slot] + (tag.hold // MICROSECOND if tag else 0)
        return held

    def _save_original(self, snapshot: TagSnapshot) -> TagSnapshot:
        """Saves a stored snapshot's original values in `values_before`; returns the snapshot."""
        if snapshot.time not in self.changed and snapshot.time not in self.values_before:
            self.values_before[snapshot.time] = snapshot.values()
        return snapshot

    def _peek(self) -> TagSnapshot | None:
        """Returns the next stored snapshot without moving to it, or None at the end."""
        if not self._ahead and not self._read_all:
            self._ahead.extend(tag_snapshots.first_after(*self._where, self._read_to, PAGE))
            self._read_all = len(self._ahead) < PAGE
            if self._ahead:
                self._read_to = self._ahead[-1].time
        return self._ahead[0] if self._ahead else None

    def _step(self, goal: int) -> bool:
        """Moves to the next snapshot, copies changed reports into it, and says if any were copied.

        Reports that never expire could be copied through years of snapshots. So after a limited
        number of such copies, it skips ahead to the time `goal`.
        """
        earlier, snapshot = self._current, self._ahead.popleft()
        self._current = snapshot
        if earlier is None or earlier.time not in self.changed:
            return False
        taken = _copy_newer_reports(self._save_original(snapshot), earlier)
        if not taken.any():
            return False
        self.changed[snapshot.time] = snapshot
        if _never_expire(snapshot.reports[taken]).all():
            self._may_carry -= 1
            if self._may_carry <= 0:
                self._queue_last_snapshot(snapshot.time, goal)
        return True

    def _queue_last_snapshot(self, time: int, goal: int) -> None:
        """Makes the last snapshot up to the time `goal` the next to visit, if it is after `time`.

        Skipped snapshots stay as they are, since a change of grade may be stamped months ago.
        """
        last = tag_snapshots.last_up_to(*self._where, goal)
        if last is not None and last.time > time:
            self._ahead, self._read_to, self._read_all = deque([last]), last.time, False

    def _skip_to(self, time: int) -> None:
        """Jumps to the last snapshot up to `time`, without reading all those between."""
        if time > self._read_to and not self._read_all:
            self._current = tag_snapshots.last_up_to(*self._where, time)
            self._read_to = time


def _enter_report(snapshot: TagSnapshot, report: TagReport, closed: bool) -> Effect:
    """Puts one report into its snapshot, and returns whether it was stored, ignored or clashed.

    Within a scan a tag's latest report wins. Of two for one time the first good one wins, and
    another value is a conflict. A bad (NaN) report for the time of a good one leaves the reading,
    but ends its hold. A scan is `closed` once much newer samples are stored. All its times then
    count as one, or a clock that is set back would replace readings by way of its jitter.
    """
    slot = report.slot
    time, until, value = snapshot.reports[slot].item()
    if time < snapshot.start:  # the tag's first report in this scan
        _store_report(snapshot, report)
        return Effect.STORED
    flags = snapshot.flags[slot]
    if report.time != time and (not closed or math.isnan(value)):
        snapshot.flags[slot] |= MERGED
        if report.time < time:
            return Effect.NONE
        _store_report(snapshot, report)
        snapshot.flags[slot] &= ~np.uint8(FILLED)
        return Effect.STORED
    if report.value == value or (report.time < time and flags & MERGED):
        return Effect.NONE
    if math.isnan(report.value):
        if math.isnan(value) or until == WITHDRAWN or flags & FILLED:  # it has come before
            return Effect.NONE
        snapshot.reports["until"][slot] = WITHDRAWN
        return Effect.HOLD_ENDED
    if math.isnan(value):
        _store_report(snapshot, report)
        snapshot.flags[slot] |= FILLED
        return Effect.STORED
    snapshot.flags[slot] |= DISPUTED
    return Effect.CONFLICT


def _store_report(snapshot: TagSnapshot, report: TagReport) -> None:
    """Stores a reported value as its tag's latest in a snapshot, with the time it expires.

    A hold that is learned follows from the time since the tag's previous report.
    """
    hold = report.hold
    if report.learns_hold:
        time, until, _ = snapshot.reports[report.slot].item()
        hold = min(hold, learned_hold(report.time - time, until - time))
    snapshot.reports[report.slot] = report.time, report.time + hold, report.value


def _copy_newer_reports(snapshot: TagSnapshot, earlier: TagSnapshot) -> Bools:
    """Copies the tag values that are newer in `earlier` into `snapshot`; returns their mask.

    A report counts as newer also if it differs for the same time. It is not copied if both reports
    have expired by the snapshot's time.
    """
    own, other = snapshot.reports, earlier.reports
    differs = own["value"].view("<i8") != other["value"].view("<i8")  # by bits, for NaN's sake
    differs |= (other["until"] == WITHDRAWN) & (own["until"] != WITHDRAWN)
    newer = (other["time"] > own["time"]) | ((other["time"] == own["time"]) & differs)
    taken = newer & (np.maximum(other["until"], own["until"]) >= snapshot.time)
    own[taken] = other[taken]
    return np.asarray(taken)


def _never_expire(reports: NDArray[np.void]) -> Bools:
    """Returns a mask of the reports that stay valid until their tag's next report."""
    return np.asarray(reports["until"] - reports["time"] == _STANDING)
