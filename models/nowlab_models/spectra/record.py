"""Which lab results have a scan, and the scans that a basis is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History, LabResult, Rows, SensorSpec, Tag
from nowlab_models.ensemble.training import RECHECKED_RESULTS
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.subsampling import merge_rows, read_spread
from nowlab_models.spectra.paged_history import PagedHistory
from nowlab_models.spectra.reduction import Reduction

LABELED_SCANS = 250  # the newest
UNLABELED_SCANS = 300  # from all over their time
RUNS = 100  # in which those are read
EARLIER_SCANS = 100  # from before that time
FROZEN_REPEATS = 8  # times as many as usual
MOST_REPEATS = 1000


@dataclass(frozen=True)
class ScanRecord:
    """The time of the scan that belongs to each lab result."""

    labels: Labels
    times: Floats  # of each one's scan, or NaN

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        history: History,
        results: Sequence[LabResult],
        before: "ScanRecord | None" = None,
    ) -> "ScanRecord":
        """Builds the record by looking up the time of each lab result's scan in the history.

        Results that the earlier record `before` has are not read again, except the last few that
        had no scan.
        """
        labels, reduction = Labels.of(results), Reduction(spec, {})
        times, unknown = np.full(len(labels), np.nan), np.ones(len(labels), bool)
        if before is not None and before.labels.is_prefix_of(labels):
            times[: len(before.times)], unknown[: len(before.times)] = before.times, False
            unknown[np.flatnonzero(np.isnan(before.times))[-RECHECKED_RESULTS:]] = True

        def presence(rows: Rows) -> Rows:
            """Returns one column that is 1 where a row has a scan, and else NaN."""
            probes = np.hstack([reduction.probes(name, rows) for name in reduction.channels])
            found = np.isfinite(probes).any(axis=1, keepdims=True)
            return Rows(rows.times, np.where(found, 1.0, np.nan), rows.batches)

        reader = HistoryReader(PagedHistory(history, presence), SensorSpec((Tag(""),), spec.target))
        found, readings = reader.samples(labels[unknown])
        times[unknown] = np.where(np.isnan(readings[:, 0]), np.nan, found)
        return cls(labels, times)

    @property
    def scanned(self) -> Bools:
        """Marks the lab results that have a scan."""
        return np.isfinite(self.times)


def rows_at(history: History, times: Floats, tags: int) -> Rows:
    """Returns the last row at or before each of `times`, in time order and each row once."""
    return merge_rows([history.before(time, 1) for time in np.unique(times).tolist()], tags)


def rows_to_fit(history: History, labeled: Floats, tags: int) -> Rows:
    """Reads the rows to which a spectrum's principal axes are fitted.

    They are those at the lab results' times `labeled`, some between those times, and some just
    before the first. `tags` is the number of columns.
    """
    start, end = float(labeled.min()), float(labeled.max())
    spread = read_spread(history, start, end, UNLABELED_SCANS, RUNS)
    earlier = history.before(start, EARLIER_SCANS)
    return merge_rows([earlier, *spread, rows_at(history, labeled, tags)], tags)


def frozen_after(probes: Floats) -> int:
    """Returns how many equal scans in a row mean that the instrument is frozen.

    A slow analyser repeats its last scan, so it is FROZEN_REPEATS times the usual count of repeats
    in `probes` (n, channels), and at most MOST_REPEATS.
    """
    scans = np.nan_to_num(probes[np.isfinite(probes).any(axis=1)])
    changes = np.diff(scans, axis=0).any(axis=1).sum()
    return min(max(ceil(FROZEN_REPEATS * len(scans) / (changes + 1)), FROZEN_REPEATS), MOST_REPEATS)
