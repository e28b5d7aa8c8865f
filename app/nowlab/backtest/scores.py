"""How a sensor did, beside the baselines, on the same reference values."""

from collections import Counter
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.backtest import baselines
from nowlab.backtest.case import Case
from nowlab.backtest.play import EstimateSeries
from nowlab.backtest.spans import Spans, spans_of
from nowlab.backtest.verdict import verdict_on
from nowlab.errors import InvalidError
from nowlab.messages.backtests import Score, StatusScore, Summary
from nowlab.messages.sensors import SensorSettings
from nowlab.services.labels.accuracy import Accuracy, coverage, margin_over, off_spec_calls
from nowlab.services.labels.exclusions import in_periods
from nowlab.services.specs import Specs
from nowlab_models.core.arrays import Bools, Floats, Ints, Texts

PLS_BIAS = "PLS with bias update"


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
    off_spec: Floats  # the probability that came with each estimate
    limits: Floats  # (n, 2): the spec of each, or NaN
    spans: Ints  # how long before its time each sample began; 0 unless it is a composite


def score(case: Case, trace: EstimateSeries, settings: SensorSettings) -> Scores:
    """Scores the sensor's estimates and the baselines against the case's reference values.

    A value whose own sample got no number is compared with the last estimate that had one.
    A value with no such estimate is left unscored.
    """
    reference, unserved = case.reference, len(case.times) - len(trace.times)
    served = np.column_stack([trace.values, trace.lower, trace.upper, trace.off_spec])
    served = np.pad(served, ((unserved, 0), (0, 0)), constant_values=np.nan)
    statuses = np.append(np.full(unserved, "bad", object), trace.statuses)
    has_number = np.isfinite(served[:, 0])
    spans = spans_of(
        case,
        reference,
        by_batch=settings.batch is not None,
        counted=has_number,
        joined=case.options.truth is None,
    )
    latest = np.append(np.maximum.accumulate(np.where(has_number, np.arange(len(served)), -1)), -1)
    kept = latest[spans.last] >= 0
    if not kept.any():
        why = ", ".join(trace.reasons) or "no reference value follows a sample from the start on"
        raise InvalidError(f"Nothing could be scored: {why}. Try another start.", "start")
    spans, truth = spans[kept], reference.values[kept]
    scored = Spans(latest[spans.first], latest[spans.last])
    values, lower, upper, off_spec = scored.means(served, has_number).T
    alone = {
        name: spans.means(one, has_number) for name, one in baselines.of_lab_alone(case).items()
    }
    others = alone | {PLS_BIAS: spans.means(baselines.pls_with_bias(case, settings), has_number)}
    margin = margin_over(alone, reference.times[kept], truth, values)
    limits = _spec_limits(case, settings, spans)

    def errors(found: Floats) -> Score:
        """Scores a series of estimates against the reference: accuracy and off-spec calls."""
        calls = off_spec_calls(truth, found, limits[:, 0], limits[:, 1])
        counted = int(np.isfinite(found).sum())
        return Score(**dict(Accuracy.of(truth, found)), off_spec=calls, scored=counted)

    ours = errors(values)
    rivals = {name: errors(found) for name, found in others.items() if np.isfinite(found).any()}
    zone = ZoneInfo(settings.timezone)
    summary = Summary(
        **dict(ours),
        method=settings.method,
        worth_going_live=margin.worth if margin else "unclear",
        verdict=verdict_on(settings.method, ours, margin, rivals.get(PLS_BIAS), zone),
        margin=margin,
        inputs=[tag.name for tag in settings.input_tags],
        coverage=coverage(truth, lower, upper),
        nominal_coverage=settings.coverage,
        unscored=int((~kept).sum()),
        baselines=rivals,
        statuses=_by_status(case, trace, _statuses(scored, statuses, has_number), truth, values),
        reasons=dict(Counter(trace.reasons).most_common()),
    )
    return Scores(
        summary,
        reference.times[kept],
        truth,
        values,
        others,
        lower,
        upper,
        _statuses(spans, statuses, has_number),
        off_spec,
        limits,
        (reference.times - reference.starts)[kept],
    )


def _statuses(spans: Spans, statuses: Texts, numbered: Bools) -> Texts:
    """Returns the status of the estimate that each lab result is compared with.

    A composite gets `good` if most estimates in its window were good, and else `uncertain`. Only
    the estimates that have a value, marked in `numbered`, count toward that.
    """
    mostly_good = spans.means((statuses == "good").astype(float), numbered) > 0.5
    of_window = np.where(mostly_good, "good", "uncertain")
    return np.where(spans.first < spans.last, of_window, statuses[spans.last])


def _spec_limits(case: Case, settings: SensorSettings, spans: Spans) -> Floats:
    """Returns the spec's (low, high) for each span, by the grade at its middle, or NaN if none."""
    specs = Specs(settings)
    grades = case.readings(specs.grade_tag) if specs.grade_tag else np.empty(0)
    found = [specs.limits(grades[: row + 1]) for row in (spans.first + spans.last) // 2]
    return np.array([limits or (np.nan, np.nan) for limits in found])


def _by_status(
    case: Case, trace: EstimateSeries, scored: Texts, truth: Floats, values: Floats
) -> dict[str, StatusScore]:
    """Returns each status's share of the samples, excluded periods aside, and its RMSE.

    `truth` has the reference values, `values` their estimates, and `scored` those estimates'
    statuses.
    """
    times, found = trace.times, {}
    excluded = in_periods(
        case.options.periods(case.timezone), times, times, np.full(len(times), "")
    )
    for status in ("good", "uncertain", "bad"):
        under, share = scored == status, (trace.statuses[~excluded] == status).sum()
        rmse = Accuracy.of(truth[under], values[under]).rmse if under.any() else None
        found[status] = StatusScore(share=share / max((~excluded).sum(), 1), rmse=rmse)
    return found
