"""What a sensor served over a period, and for how long each estimate was its output.

A long period is sampled: short stretches of it are read, each weighted up to its share of the time.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import rank_filter
from sqlalchemy import Connection

from nowlab.messages.reports import Cause, StatusTime
from nowlab.services.monitoring.freshness import (
    ASSUMED_PERIOD,
    HABIT,
    MISSED_ESTIMATES,
    SHORTEST_SILENCE,
)
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.reasons import STATUSES
from nowlab_storage.clock import EARLIEST, SECOND
from nowlab_storage.estimates.periods import OutputReader, OutputRow

STRETCHES = 2000
STRETCH_ROWS = 75
NAMED_TAGS = 5
RHYTHM_GAPS = 21  # around an estimate, which show how long a gap is usual there
_GOLDEN = (5**0.5 - 1) / 2  # its multiples never fall into step with a daily cycle


@dataclass(frozen=True)
class _Stretch:
    rows: list[OutputRow]  # with the last one before its start
    start: int
    end: int
    weight: float  # the time that it stands for, over its own


@dataclass(frozen=True)
class Outputs:
    rows: list[OutputRow]
    seconds: Floats  # of the period, that each row accounts for
    start: int
    end: int
    sampled: bool

    @property
    def inside(self) -> list[OutputRow]:
        """Returns the rows in time order, without those from before the period's start."""
        return sorted(
            (row for row in self.rows if row.time >= self.start), key=lambda row: row.time
        )

    def status_times(self) -> list[StatusTime]:
        """Returns the time spent in each status and in silence, with the causes of each."""
        totals: dict[str, float] = defaultdict(float)
        causes: dict[str, Counter[str]] = defaultdict(Counter)
        tags: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        parsed = cache(_tags_by_reason)
        for row, seconds in zip(self.rows, self.seconds.tolist(), strict=True):
            totals[row.status] += seconds
            for code, named in parsed(row.status, row.reasons).items() if seconds else ():
                causes[row.status][code] += seconds
                tags[row.status, code].update(dict.fromkeys(named, seconds))
        times = [
            StatusTime(
                status=status,
                seconds=totals[status],
                causes=[
                    Cause(code=code, seconds=seconds, tags=_most_blamed_tags(tags[status, code]))
                    for code, seconds in causes[status].most_common()
                ],
            )
            for status in STATUSES
        ]
        silent = round((self.end - self.start) / SECOND - float(self.seconds.sum()), 3)
        return [*times, StatusTime(status="silent", seconds=max(silent, 0), causes=[])]

    def diagnosis_times(self) -> dict[str, float]:
        """Returns the seconds for which each fault was diagnosed, the longest first."""
        times: dict[str, float] = defaultdict(float)
        for row, seconds in zip(self.rows, self.seconds.tolist(), strict=True):
            if row.fault is not None and seconds:
                times[row.fault] += seconds
        return dict(sorted(times.items(), key=lambda item: -item[1]))


def read_outputs(connection: Connection, sensor_id: int, start: int, end: int) -> Outputs:
    """Reads the estimates served in a period, with the seconds for which each was the newest.

    If there are too many, short stretches are sampled, and weighted to stand for the whole period.
    """
    most, reader = STRETCHES * STRETCH_ROWS, OutputReader(connection, sensor_id)
    if sampled := reader.has_more_than(start, end, most):
        stretches = list(_sampled_outputs(reader, start, end))
    else:
        stretches = [_read_range(reader, start, end, most + 1, end - start)]
    times = [np.array([row.time for row in one.rows], np.int64) for one in stretches]
    seconds = [
        one.weight * _time_as_output(own, patience, one) / SECOND
        for one, own, patience in zip(stretches, times, _silence_limits(times), strict=True)
    ]
    rows = [row for one in stretches for row in one.rows]
    return Outputs(rows, np.concatenate(seconds), start, end, sampled)


def _sampled_outputs(reader: OutputReader, start: int, end: int) -> Iterator[_Stretch]:
    """Yields a sample of outputs from each of STRETCHES equal parts of the period.

    Each starts at another offset within its part, so that a daily cycle cannot bias the sample.
    """
    width = (end - start) / STRETCHES
    for part in range(STRETCHES):
        begins = start + int(width * (part + part * _GOLDEN % 1))
        ends = min(begins + int(width), end)
        yield _read_range(reader, begins, ends, STRETCH_ROWS, width)


def _read_range(
    reader: OutputReader, start: int, end: int, limit: int, stands_for: float
) -> _Stretch:
    """Reads up to `limit` served estimates of a range, and the last one before the range.

    They are returned with a weight, so that they represent a period of `stands_for` microseconds.
    """
    rows = reader.first(start, end, limit)
    end = max(rows[-1].time if len(rows) == limit else end, start + 1)
    before = reader.last(EARLIEST, start - 1)
    return _Stretch(before + rows, start, end, stands_for / (end - start))


def _silence_limits(times: list[Ints]) -> list[Floats]:
    """Returns how long after each estimate the sensor counts as silent if no other follows.

    That is MISSED_ESTIMATES times the HABIT-th longest interval nearby, and at least
    SHORTEST_SILENCE. `times` and the answer have one array per time range read, in microseconds.
    """
    gaps = np.concatenate([np.diff(own, append=own[-1:]) for own in times])
    spaced = np.flatnonzero(gaps)
    usual = np.full(len(gaps), float(ASSUMED_PERIOD))
    if len(spaced) > 1:  # one gap is no rhythm
        # Not the median: where samples come unevenly, ordinary gaps are several times that.
        rank = -min(HABIT, len(spaced))
        padded = np.pad(gaps[spaced], RHYTHM_GAPS)  # a mirror would count an outage twice
        recurring = rank_filter(padded, rank, RHYTHM_GAPS)[RHYTHM_GAPS:-RHYTHM_GAPS]
        usual = np.interp(np.arange(len(gaps)), spaced, recurring)
    patience = np.maximum(MISSED_ESTIMATES * usual, SHORTEST_SILENCE)
    return np.split(patience, np.cumsum([len(own) for own in times])[:-1])


def _time_as_output(times: Ints, patience: Floats, stretch: _Stretch) -> Floats:
    """Returns the microseconds within a time range for which each estimate was the newest.

    An estimate lasts until the next one, but no longer than its `patience`.
    """
    until = np.minimum(np.append(times[1:], stretch.end)[: len(times)], times + patience)
    return np.asarray(np.maximum(until - np.maximum(times, stretch.start), 0.0))


def _tags_by_reason(status: str, reasons: str) -> dict[str, list[str]]:
    """Maps each reason code as severe as `status` to the tags it names. `reasons` is JSON."""
    found: dict[str, list[str]] = {}
    for reason in json.loads(reasons) if status != "good" else ():
        if reason["severity"] == status:
            found.setdefault(reason["code"], []).extend(filter(None, [reason.get("tag")]))
    return found


def _most_blamed_tags(tags: Counter[str]) -> list[str]:
    """Returns the NAMED_TAGS tags that caused a status for longest. `tags` counts the seconds."""
    return [tag for tag, _ in tags.most_common(NAMED_TAGS)]
