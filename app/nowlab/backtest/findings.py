"""A backtest's results, downsampled to a bounded size for the report and the console."""

from datetime import datetime

import numpy as np

from nowlab.backtest.control_verdict import most_pressing_first
from nowlab.backtest.play import EstimateSeries
from nowlab.backtest.run import Backtest
from nowlab.backtest.scores import Scores
from nowlab.messages.backtests import Findings, ParityPoint
from nowlab.messages.trends import Envelope, EstimateEnvelope, LabDot, Trend
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.monitoring.downsampling import MinMaxBuckets, bucket_width, numbers
from nowlab.services.monitoring.trend_marks import with_limits
from nowlab.services.specs import Specs
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.reasons import STATUSES
from nowlab_storage.clock import SECOND, to_datetime, to_micros

BUCKETS = 800


def findings_of(backtest: Backtest) -> Findings:
    """Condenses a backtest into the summary and plot data that a report or the console shows."""
    case, scores = backtest.case, backtest.scores
    start = int(backtest.trace.times[0])
    end = max(int(backtest.trace.times[-1]), int(scores.times.max()), start + SECOND)
    width = bucket_width(start, end, BUCKETS)
    dots = [_dot(scores, at) for at in _extreme_rows(scores.times // width, scores.reference)]
    batches = batch_rows(case.load, len(backtest.trace.times), backtest.sensor.batch is not None)
    estimates = estimate_envelope(backtest.trace, width, batches)
    return Findings(
        settings=backtest.sensor.settings(),
        summary=scores.summary,
        reference=case.options.truth,
        trend=Trend(
            start=to_datetime(start),
            end=to_datetime(end),
            bucket=width / SECOND,
            estimates=estimates,
            labels=dots,
            spec=_spec(backtest, sorted(set(estimates.times))),
            exclusions=[
                one
                for one in backtest.exclusions
                if to_micros(one.start) <= end and to_micros(one.end) >= start
            ],
        ),
        pairs=_parity_points(scores),
        scale=_scale(scores, backtest.trace),
        tags=backtest.sensor.learned.tags,
        gains=most_pressing_first(backtest.gains),
        notes=[*case.notes, *backtest.sensor.learned.remarks],
        samples=len(case.times),
        results=len(case.load.lab),
    )


def _spec(backtest: Backtest, times: list[datetime]) -> Envelope | None:
    """Returns the spec limits of the grade running at each time, or None if there is no spec."""
    case, specs = backtest.case, Specs(backtest.sensor.settings())
    if not specs.declared:
        return None
    grades = case.readings(specs.grade_tag) if specs.grade_tag else np.empty(0)
    ends = np.searchsorted(case.times, list(map(to_micros, times)), "right")
    return with_limits(Envelope(times=times), [specs.limits(grades[:end]) for end in ends])


def _dot(scores: Scores, at: int) -> LabDot:
    """Returns the reference value in row `at` as a point to plot on the trend.

    A composite sample's point has both the start and the end of its sampling period.
    """
    last, span = int(scores.times[at]), int(scores.spans[at])
    end = to_datetime(last) if span else None
    return LabDot(time=to_datetime(last - span), value=scores.reference[at], end=end)


def _scale(scores: Scores, trace: EstimateSeries) -> tuple[float, float]:
    """Returns the (low, high) that the plots span, so that a shutdown cannot flatten them.

    The core covers the good estimates, and the middle 96% of the reference values in normal
    running. It is widened to cover values and intervals within one core's width of it.
    """
    good, usable = scores.statuses == "good", scores.statuses != "bad"
    normal = good if good.mean() >= 0.5 else usable if usable.any() else ~usable
    low, high = np.quantile(scores.reference[normal], [0.02, 0.98], method="nearest")
    trusted = trace.values[trace.statuses == "good"]
    low, high = trusted.min(initial=low), trusted.max(initial=high)
    reach = high - low or np.inf
    drawn = trace.statuses != "bad"
    every = np.r_[low, high, scores.reference[usable], trace.lower[drawn], trace.upper[drawn]]
    near = every[(every >= low - reach) & (every <= high + reach)]
    return float(near.min()), float(near.max())


def batch_rows(load: FileData, count: int, by_batch: bool) -> dict[str, Ints]:
    """Returns the positions within the last `count` samples that belong to each batch id.

    All positions are under "" if there are no batches, or too many to draw.
    """
    if by_batch and load.table.batches is not None:
        names = load.table.batches[load.rows[-count:]]
        if len(every := dict.fromkeys(names)) <= BUCKETS // 4:
            return {str(name): np.flatnonzero(names == name) for name in every}
    return {"": np.arange(count)}


def estimate_envelope(
    series: EstimateSeries, width: int, batches: dict[str, Ints]
) -> EstimateEnvelope:
    """Returns the estimates' range and worst status in each time bucket of `width` microseconds."""
    severities = [STATUSES.index(status) for status in series.statuses]
    columns = np.column_stack([series.values, series.lower, series.upper, severities])
    envelope = EstimateEnvelope()
    for batch, rows in batches.items():
        found = MinMaxBuckets.of(series.times[rows], columns[rows]).downsampled(width)
        envelope.times += found.moments()
        envelope.low += numbers(found.low[:, 0])
        envelope.high += numbers(found.high[:, 0])
        envelope.lower += numbers(found.low[:, 1])
        envelope.upper += numbers(found.high[:, 2])
        envelope.status += [STATUSES[int(rank)] for rank in found.high[:, 3]]
        envelope.batch += [batch] * len(found.low) * any(batches)
    return envelope


def _parity_points(scores: Scores) -> list[ParityPoint]:
    """Picks the parity plot's points: evenly spaced ones, and those with the largest errors."""
    count = len(scores.times)
    even = np.linspace(0, count - 1, min(count, BUCKETS)).round().astype(np.int64)
    worst = np.argsort(np.abs(scores.estimates - scores.reference))[-BUCKETS // 40 :]
    return [
        ParityPoint(
            time=to_datetime(int(scores.times[at])),
            reference=scores.reference[at],
            estimate=scores.estimates[at],
            lower=scores.lower[at],
            upper=scores.upper[at],
        )
        for at in np.union1d(even, worst)
    ]


def _extreme_rows(buckets: Ints, values: Floats) -> Ints:
    """Returns the indices of the lowest and the highest value in each bucket."""
    order = np.lexsort((values, buckets))
    edges = np.flatnonzero(np.diff(buckets[order]))
    return np.unique(order[np.concatenate([[0, -1], edges, edges + 1])])
