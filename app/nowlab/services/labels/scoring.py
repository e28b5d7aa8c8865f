"""Live error: served estimates against the lab results that came later."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.accuracy import (
    Accuracy,
    coverage,
    lab_alone,
    margin_over,
    off_spec_calls,
)
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.labels.sample_join import tolerance_at
from nowlab.services.sensor import Sensor
from nowlab.services.specs import HELD_ROWS, Limits
from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import rms
from nowlab_models.yardstick.lab_alone import LAST_VALUE, MEAN
from nowlab_models.yardstick.margin import find_margin
from nowlab_storage.clock import EARLIEST
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.estimate_reader import EstimateReader
from nowlab_storage.estimates.served_estimates import Origin, StoredEstimate
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.labels.results import StoredResult

SCORED_RESULTS = 50


class ScoredResult(NamedTuple):
    result: StoredResult
    estimate: StoredEstimate
    lab_alone: dict[str, float]  # what each use of the lab gave when the sample was drawn
    limits: Limits | None = None  # the spec of the grade that ran


def served_for(
    connection: Connection,
    sensor: Sensor,
    origins: Collection[Origin],
    results: Sequence[StoredResult],
) -> dict[Origin, dict[int, StoredEstimate]]:
    """Returns the estimates served for each lab result's sample, by model and by result key.

    For a composite it is the mean over its window. Results with no served estimate are left out.
    """
    found: dict[Origin, dict[int, StoredEstimate]] = {origin: {} for origin in origins}
    first_served, reader = sensor.state.first_served, sensor.reader(connection)
    estimates = EstimateReader(connection, sensor.id)  # neighbouring results share a block
    for result in results if origins else ():
        if first_served is not None and result.last >= first_served:
            answers = _served_for_result(estimates, sensor, reader, origins, result)
            for origin, served in zip(origins, answers, strict=True):
                if served is not None:
                    found[origin][result.key] = served
    return found


def _served_for_result(
    estimates: EstimateReader,
    sensor: Sensor,
    reader: SampleReader,
    origins: Collection[Origin],
    result: StoredResult,
) -> list[StoredEstimate | None]:
    """Returns the estimate that each model (`Origin`) served for one lab result, or None.

    For a batch's result that is the batch's last estimate by then, for a composite the mean over
    its window, and else the estimate for the sample at or just before it.
    """
    by_batch, end = sensor.settings.batch is not None, result.last
    if by_batch and result.batch:
        span = (reader.batch_span(result.batch) or (EARLIEST,))[0], end, result.batch
        return [served_estimates.served_for(estimates, one, *span) for one in origins]
    tolerance = tolerance_at(reader, end)
    if result.end_time and not by_batch:
        window = result.drawn, end, tolerance
        return [served_estimates.served_over(estimates, one, *window) for one in origins]
    return served_estimates.served_by_each(estimates, origins, end - tolerance, end)


def scorable(
    connection: Connection, sensor: Sensor, results: Sequence[StoredResult]
) -> list[StoredResult]:
    """Returns the results that can be scored: the lab's exact numbers outside excluded periods."""
    left_out = Excluded.load(connection, sensor).results(results)
    return [one for one in results if not (one.qualifier or one.source or one.key in left_out)]


def spec_limits(
    connection: Connection, sensor: Sensor, results: Sequence[StoredResult]
) -> dict[int, Limits]:
    """Returns, by result key, the present spec limits of the grade that ran when it was drawn."""
    specs, reader, found = sensor.layout.specs, sensor.reader(connection), {}
    for result in results if specs.declared else ():
        grades = np.empty(0)
        if specs.grade_tag:
            [slot] = sensor.layout.slots_of([specs.grade_tag])
            by_batch = result.batch and sensor.settings.batch is not None
            samples = (
                reader.batch(result.batch, HELD_ROWS)
                if by_batch
                else reader.last(EARLIEST, (result.drawn + result.last) // 2, HELD_ROWS)
            )
            grades = samples.values[:, slot]
        if limits := specs.limits(grades):
            found[result.key] = limits
    return found


def compare(
    connection: Connection,
    sensor: Sensor,
    origins: Collection[Origin],
    results: Sequence[StoredResult],
    choose: Callable[[list[StoredResult]], list[StoredResult]],
) -> dict[Origin, list[ScoredResult]]:
    """Pairs lab results, in the order drawn, with the estimates that each model served for them.

    `choose` picks the results to score. Each pair also carries the spec limits, and what the
    lab-only baselines, such as the last lab value, gave from the unsuspected results.
    """
    exact = sorted(scorable(connection, sensor, results), key=lambda one: one.last)
    sound = [one for one in exact if not one.suspect]
    drawn, known = np.array([(one.last, one.known) for one in sound], np.int64).reshape(-1, 2).T
    values, times = np.array([one.value for one in sound]), np.array([one.last for one in exact])
    uses = {name: one.tolist() for name, one in lab_alone(drawn, known, values, times).items()}
    alone = {one.key: {name: uses[name][at] for name in uses} for at, one in enumerate(exact)}
    # Both are scored on the same results, so the first ones, with no value before them, drop out.
    scored = [one for one in choose(exact) if one.suspect or not math.isnan(alone[one.key][MEAN])]
    limits = spec_limits(connection, sensor, scored)
    return {
        origin: [
            ScoredResult(one, estimate, alone[one.key], limits.get(one.key))
            for one, estimate in _results_with_estimates(connection, sensor, origin, scored, served)
        ]
        for origin, served in served_for(connection, sensor, origins, scored).items()
    }


def _results_with_estimates(
    connection: Connection,
    sensor: Sensor,
    origin: Origin,
    results: Sequence[StoredResult],
    served: Mapping[int, StoredEstimate],
) -> Iterator[tuple[StoredResult, StoredEstimate]]:
    """Yields each result that has a `served` estimate, paired with an estimate that has a value.

    An estimate with no value is replaced by the last earlier one with a value, so that a model
    cannot improve its score by giving up on hard samples.
    """
    last, start = None, EARLIEST
    for result in (one for one in results if one.key in served):
        answer = served[result.key]
        if answer.value is not None:
            last = answer
        else:
            between = origin, start, answer.time
            last = served_estimates.last_number(connection, sensor.id, *between) or last
        start = answer.time
        if last is not None:
            yield result, last


def without_suspects(compared: Sequence[ScoredResult]) -> list[ScoredResult]:
    """Returns the scored results that are not suspect, since one typo would outweigh the rest."""
    return [one for one in compared if not one.result.suspect]


def lab_only_baselines_for(compared: Sequence[ScoredResult]) -> dict[str, Floats]:
    """Returns what each lab-only baseline, such as the last value, gave for these results."""
    uses = compared[0].lab_alone
    return {name: np.array([one.lab_alone[name] for one in compared]) for name in uses}


def errors_of(compared: Sequence[ScoredResult]) -> dict[int, float]:
    """Returns the estimate minus the lab's value, by result key."""
    return {one.result.key: (one.estimate.value or 0.0) - one.result.value for one in compared}


def score_against(errors: Mapping[int, float], serving: Sequence[ScoredResult]) -> dict[str, Any]:
    """Compares another model's `errors`, by result key, with the serving version's.

    Returns both RMSEs on the unsuspected results that both have, the counts, and whether the other
    model is clearly better.
    """
    kept = without_suspects(serving)
    pairs = [(errors[key], theirs) for key, theirs in errors_of(kept).items() if key in errors]
    own, theirs = map(rms, zip(*pairs, strict=True)) if pairs else (None, None)
    suspects = len(serving) - len(kept)
    ours, rival = np.reshape(pairs, (-1, 2)).T
    return {
        "results": len(pairs),
        "suspects": suspects,
        "rmse": own,
        "serving_rmse": theirs,
        "clearly_better": bool(pairs) and find_margin(ours, {"serving": rival}).worth == "yes",
    }


def score(every: Sequence[ScoredResult]) -> dict[str, Any]:
    """Returns the estimates' errors, interval coverage, and lead over lab-only baselines.

    Suspect results are left out, and counted, since they may be the model's own misses.
    """
    compared = without_suspects(every)
    counts = {"results": len(compared), "suspects": len(every) - len(compared)}
    if not compared:
        return counts | dict.fromkeys(["rmse", "mae", "coverage", "last_lab_rmse"])
    rows = [(lab.value, one.value, one.lower, one.upper) for lab, one, _, _ in compared]
    lab, value, lower, upper = np.array(rows, float).T
    rivals = lab_only_baselines_for(compared)
    margin = margin_over(rivals, np.array([one.result.last for one in compared]), lab, value)
    ends = np.array([one.limits or (np.nan, np.nan) for one in compared])
    calls = off_spec_calls(lab, value, *ends.T)
    return Accuracy.of(lab, value).model_dump(exclude={"r2"}) | {
        **counts,
        "coverage": coverage(lab, lower, upper),
        "last_lab_rmse": Accuracy.of(lab, rivals[LAST_VALUE]).rmse,
        "margin": margin and margin.model_dump(mode="json"),
        "off_spec": calls and calls.model_dump(),
    }
