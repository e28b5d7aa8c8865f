"""How a sensor did, beside the baselines, on the same reference values."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nowlab.backtest import baselines
from nowlab.backtest.case import Case, Reference
from nowlab.backtest.play import EstimateSeries
from nowlab.errors import InvalidError
from nowlab.messages.backtests import Errors, StatusScore, Summary
from nowlab.messages.sensors import SensorSettings
from nowlab.services.labels.accuracy import Accuracy, coverage
from nowlab_models.core.arrays import Floats, Ints, Texts
from nowlab_models.preprocessing.alignment import joined_row
from nowlab_storage.clock import SECOND

LARGEST_RATIO = 100  # of two errors; beyond it, one is as good as none
LAST_LAB, PLS_BIAS = "last lab value", "PLS with bias update"


@dataclass(frozen=True)
class Scores:
    summary: Summary
    times: Ints  # of the reference values that were scored
    reference: Floats
    estimates: Floats
    baselines: dict[str, Floats]
    lower: Floats
    upper: Floats
    statuses: Texts  # of the answers for their own samples, which may have had no number


def score(case: Case, trace: EstimateSeries, settings: SensorSettings) -> Scores:
    by_batch = settings.batch is not None
    reference = case.reference
    rows = _rows_for(case, reference, by_batch, joined=case.options.truth is None)
    at = rows - (len(case.times) - len(trace.times))
    numbered = np.where(np.isfinite(trace.values), np.arange(len(trace.times)), -1)
    at = np.where(at >= 0, np.maximum.accumulate(numbered)[np.maximum(at, 0)], -1)
    kept = at >= 0
    if not kept.any():
        why = ", ".join(trace.reasons) or "no reference value follows a sample from the start on"
        raise InvalidError(f"Nothing could be scored: {why}. Try another start.", "start")
    at, rows, truth = at[kept], rows[kept], reference.values[kept]
    others = _baselines(case, case.times[rows], rows, by_batch)
    values = trace.values[at]
    own = Accuracy.of(truth, values)
    rivals: dict[str, Errors] = {
        name: Accuracy.of(truth, found)
        for name, found in others.items()
        if np.isfinite(found).any()
    }
    summary = Summary(
        **dict(own),
        method=settings.method,
        verdict=_verdict(
            settings.method, {name: _ratio(truth, values, others[name]) for name in rivals}
        ),
        coverage=coverage(truth, trace.lower[at], trace.upper[at]),
        nominal_coverage=settings.coverage,
        scored=len(truth),
        unscored=int((~kept).sum()),
        baselines=rivals,
        statuses=_by_status(trace, at, truth),
        reasons=dict(Counter(trace.reasons).most_common()),
    )
    statuses = trace.statuses[rows - (len(case.times) - len(trace.times))]
    return Scores(
        summary,
        reference.times[kept],
        truth,
        values,
        others,
        trace.lower[at],
        trace.upper[at],
        statuses,
    )


def _rows_for(case: Case, reference: Reference, by_batch: bool, joined: bool = True) -> Ints:
    """The sample that each value belongs to: the latest before it, or the last of its batch.

    A lab result is `joined` as in the service, so one that is far from any sample gets -1.
    """
    rows = case.times.searchsorted(reference.times, "right") - 1
    if joined:
        times = case.times / SECOND
        rows[:] = [joined_row(times, drawn) for drawn in reference.times / SECOND]
    batches = case.load.table.batches
    if not by_batch or batches is None:
        return rows
    last = {batch: row for row, batch in enumerate(batches[case.load.rows])}
    return np.array(
        [
            last.get(batch, -1) if batch else row
            for batch, row in zip(reference.batches, rows, strict=True)
        ],
        np.int64,
    )


def _baselines(case: Case, times: Ints, rows: Ints, by_batch: bool) -> dict[str, Floats]:
    result_rows = _rows_for(case, Reference.of(case.load.results), by_batch)
    return {
        LAST_LAB: baselines.last_lab_value(case, times),
        PLS_BIAS: baselines.pls_with_bias(case, times, rows, result_rows),
    }


def _ratio(truth: Floats, ours: Floats, theirs: Floats) -> float:
    """Our RMSE over theirs, where both have an estimate."""
    both = np.isfinite(theirs)
    own, rival = (Accuracy.of(truth[both], values[both]).rmse for values in (ours, theirs))
    return own / rival if rival > 0 else np.inf if own > 0 else 1.0


def _verdict(method: str, ratios: dict[str, float]) -> str:
    clauses = [
        _comparison(f"the {name}" if name == LAST_LAB else name, ratio)
        for name, ratio in ratios.items()
    ]
    verdict = f"{method} {' and '.join(clauses) or 'has no baseline to be compared with'}."
    if any(not 1 / LARGEST_RATIO < ratio < LARGEST_RATIO for ratio in ratios.values()):
        verdict += " So small an error is suspect: check whether an input gives the result away."
    return verdict


def _comparison(rival: str, ratio: float) -> str:
    if ratio <= 1 / LARGEST_RATIO:
        return f"beats {rival} (over {1 - 1 / LARGEST_RATIO:.0%} less error)"
    if abs(ratio - 1) < 0.005:
        return f"ties with {rival}"
    if ratio < 1:
        return f"beats {rival} ({1 - ratio:.0%} less error)"
    if ratio < 2:
        return f"loses to {rival} ({ratio - 1:.0%} more error)"
    if ratio < LARGEST_RATIO:
        return f"loses to {rival} ({ratio:.1f} times the error)"
    return f"loses to {rival} (which has next to no error)"


def _by_status(trace: EstimateSeries, at: Ints, truth: Floats) -> dict[str, StatusScore]:
    found = {}
    for status in ("good", "uncertain", "bad"):
        under = trace.statuses[at] == status
        rmse = Accuracy.of(truth[under], trace.values[at][under]).rmse if under.any() else None
        found[status] = StatusScore(share=float(np.mean(trace.statuses == status)), rmse=rmse)
    return found
