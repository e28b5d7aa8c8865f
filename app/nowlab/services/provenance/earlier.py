"""Records the results from before a version's window, to tell cheaply whether any has changed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.result_windows import ResultWindow, TrainingResults
from nowlab.services.provenance.fingerprints import fingerprint
from nowlab.services.sensor import Sensor
from nowlab_models.core.arrays import Bools
from nowlab_models.data import LabResult
from nowlab_models.preprocessing.alignment import PERIOD_ROWS, joined_row
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds
from nowlab_storage.historian.expiry import Span, joined_spans
from nowlab_storage.labels import exclusions, fault_labels
from nowlab_storage.labels.results import ResultPlace
from nowlab_storage.registry import provenance
from nowlab_storage.registry.versions import TRAINING_REVISION, Version

WINDOW = "window"  # in a version's summary
EXAMINED_RESULTS = 200  # of the earlier ones that may have been withdrawn, by one comparison

_FINGERPRINT = np.dtype([("key", "<i8"), ("facts", "<u4"), ("first", "<i8"), ("last", "<i8")])


@dataclass(frozen=True)
class WindowRecord:
    """Where a version's training window lay. The defaults suit versions from before this record."""

    start: Sequence[int] | None = None  # the place of its first result, if any came before
    before: int = 0  # how many did
    last_key: int | None = None  # of the results that were stored
    digest: str | None = None  # of the usable ones among those before, if it has asked for them
    stamp: str = ""  # of all that decides which those are, and what they say
    periods: str = ""  # the digest of the exclusions and fault labels
    removed: int = 0  # how many results had been deleted

    @staticmethod
    def of(version: Version) -> "WindowRecord":
        """Returns the record stored in a version's summary, or the defaults if there is none."""
        return WindowRecord(**version.summary.get(WINDOW, {}))

    @staticmethod
    def taken(results: TrainingResults, window: ResultWindow) -> "WindowRecord":
        """Returns a record of where the training window of lab results lies now.

        The digest of the results before the window is not filled in.
        """
        if window.start is None:
            return WindowRecord(last_key=window.last_key)
        place = list(window.start), window.before, window.last_key
        return WindowRecord(*place, None, window.stamp, results.periods_digest, window.removed)

    @property
    def place(self) -> ResultPlace | None:
        """Returns the position of the window's first result, or None if no result came before."""
        return ResultPlace(*self.start) if self.start else None

    def differs_from(self, window: ResultWindow) -> bool:
        """Says whether the results before the window differ from those that the version learned.

        Those results are read and hashed only if the version used them and the window's stamp
        changed.
        """
        if self.digest is None or self.stamp == window.stamp:
            return False
        return self.digest != window.earlier_digest

    def in_summary(self) -> dict[str, Any]:
        """Returns this record as the entry to merge into a version's summary."""
        return {WINDOW: asdict(self)}


def earlier_fingerprints(results: Sequence[LabResult]) -> bytes:
    """Packs each result's key, checksum, and start and end of sampling into bytes to store."""
    rows = [
        (*fingerprint(one), from_seconds(one.drawn - one.span), from_seconds(one.drawn))
        for one in results
    ]
    return np.array(rows, _FINGERPRINT).tobytes()


def possibly_withdrawn(
    connection: Connection, sensor: Sensor, version: Version, results: TrainingResults
) -> list[tuple[int, int]]:
    """Lists (key, checksum) of old learned results that may since be corrected or excluded.

    Those are the results that have been edited or deleted since training, or that lie in an
    excluded or faulty period, if such periods have changed. Each kind is thinned to
    EXAMINED_RESULTS. Usually there are none, and nothing is read but indexes.
    """
    record, edits = WindowRecord.of(version), sensor.result_edits(connection)
    if record.digest is None or record.start is None:
        return []
    revised = edits.revised_since(version.summary[TRAINING_REVISION], 10 * EXAMINED_RESULTS)
    deleted = edits.count_removed() != record.removed
    other_periods = results.periods_digest != record.periods
    if not (revised or deleted or other_periods):
        return []
    learned = np.frombuffer(provenance.earlier(connection, version.id), _FINGERPRINT)
    kinds = [np.isin(learned["key"], list(revised))]
    if deleted:
        kinds.append(~np.isin(learned["key"], edits.keys()))
    if other_periods:
        kinds += [_overlap_mask(learned, spans) for spans in _ruled_out_spans(connection, sensor)]
    rows = np.concatenate([_thin_evenly(np.flatnonzero(kind)) for kind in kinds])
    reader = sensor.reader(connection)

    def had_sample(first: int, last: int) -> bool:
        """Says whether a result drawn from `first` to `last` is a composite or has a sample."""
        times = reader.last(EARLIEST, last, PERIOD_ROWS).times
        return first < last or joined_row(times / SECOND, last / SECOND) >= 0

    found = learned[np.unique(rows)].tolist()
    return [(key, facts) for key, facts, first, last in found if had_sample(first, last)]


def _ruled_out_spans(connection: Connection, sensor: Sensor) -> tuple[list[Span], list[Span]]:
    """Returns the excluded spans, and the spans in which a fault or an alarm may rule results out.

    The second are those of fault labels, and of `normal` labels that have been retracted.
    """
    inputs = sensor.layout.slots
    excluded = [
        Span(one.start_time, one.end_time)
        for one in exclusions.list_all(connection, sensor.id)
        if not one.tag or sensor.layout.present_key(one.tag) not in inputs
    ]
    faulted = [
        Span(one.start_time, one.end_time)
        for one in fault_labels.list_all(connection, sensor.id, retracted=True)
        if (one.fault == "normal") == one.retracted  # a normal one overruled alarms while it stood
    ]
    return excluded, faulted


def _overlap_mask(learned: np.ndarray, spans: list[Span]) -> Bools:
    """Returns a mask of the learned results whose sampling time overlaps one of these spans."""
    starts, ends = np.array(joined_spans(spans), np.int64).reshape(-1, 2).T
    begun = starts.searchsorted(learned["last"], "right")
    return np.asarray(begun > ends.searchsorted(learned["first"]))


def _thin_evenly(rows: np.ndarray) -> np.ndarray:
    """Thins row numbers evenly to at most EXAMINED_RESULTS, which bounds a request's work."""
    return rows[:: len(rows) // EXAMINED_RESULTS + 1]
