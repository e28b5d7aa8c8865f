"""A backtest's results, downsampled to a bounded size for the report and the console."""

from datetime import datetime

import numpy as np
from pydantic import BaseModel

from nowlab.backtest.control_verdict import most_pressing_first
from nowlab.backtest.play import EstimateSeries
from nowlab.backtest.run import Backtest
from nowlab.backtest.scores import Scores, Summary
from nowlab.messages.gains import GainView
from nowlab.messages.sensors import SensorSettings, TagRank
from nowlab.messages.trends import EstimateEnvelope, LabDot, Trend
from nowlab.services.monitoring.downsampling import MinMaxBuckets, bucket_width, numbers
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.reasons import STATUSES
from nowlab_storage.clock import SECOND, to_datetime

BUCKETS = 800


class ParityPoint(BaseModel):
    """One scored reference value, and the estimate for it."""

    time: datetime
    reference: float
    estimate: float


class Findings(BaseModel):
    settings: SensorSettings  # what a live sensor needs to give these numbers
    summary: Summary
    reference: str | None  # the column that was scored against, if not the lab's
    trend: Trend
    pairs: list[ParityPoint]
    tags: list[TagRank]
    gains: list[GainView]  # those most in doubt first
    notes: list[str]
    samples: int
    results: int


def findings_of(backtest: Backtest) -> Findings:
    case, scores = backtest.case, backtest.scores
    start = int(backtest.trace.times[0])
    end = max(int(backtest.trace.times[-1]), int(scores.times.max()), start + SECOND)
    width = bucket_width(start, end, BUCKETS)
    dots = [
        LabDot(time=to_datetime(int(scores.times[at])), value=scores.reference[at])
        for at in _extreme_rows(scores.times // width, scores.reference)
    ]
    return Findings(
        settings=backtest.sensor.settings(),
        summary=scores.summary,
        reference=case.options.truth,
        trend=Trend(
            start=to_datetime(start),
            end=to_datetime(end),
            bucket=width / SECOND,
            estimates=_downsampled(backtest.trace, width),
            labels=dots,
        ),
        pairs=_parity_points(scores),
        tags=backtest.sensor.learned.tags,
        gains=most_pressing_first(backtest.gains),
        notes=list(case.notes),
        samples=len(case.times),
        results=len(case.load.results),
    )


def _downsampled(series: EstimateSeries, width: int) -> EstimateEnvelope:
    """The estimates' range and worst status in each time bucket of `width` microseconds."""
    severities = [STATUSES.index(status) for status in series.statuses]
    columns = np.column_stack([series.values, series.lower, series.upper, severities])
    found = MinMaxBuckets.of(series.times, columns).downsampled(width)
    return EstimateEnvelope(
        times=found.moments(),
        low=numbers(found.low[:, 0]),
        high=numbers(found.high[:, 0]),
        lower=numbers(found.low[:, 1]),
        upper=numbers(found.high[:, 2]),
        status=[STATUSES[int(rank)] for rank in found.high[:, 3]],
    )


def _parity_points(scores: Scores) -> list[ParityPoint]:
    """Evenly spaced points, plus those with the largest errors."""
    count = len(scores.times)
    even = np.linspace(0, count - 1, min(count, BUCKETS)).round().astype(np.int64)
    worst = np.argsort(np.abs(scores.estimates - scores.reference))[-BUCKETS // 40 :]
    return [
        ParityPoint(
            time=to_datetime(int(scores.times[at])),
            reference=scores.reference[at],
            estimate=scores.estimates[at],
        )
        for at in np.union1d(even, worst)
    ]


def _extreme_rows(buckets: Ints, values: Floats) -> Ints:
    """The rows that hold each bucket's lowest and highest value."""
    order = np.lexsort((values, buckets))
    edges = np.flatnonzero(np.diff(buckets[order]))
    return np.unique(order[np.concatenate([[0, -1], edges, edges + 1])])
