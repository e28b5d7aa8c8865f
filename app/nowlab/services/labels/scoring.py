"""Live error: served estimates against the lab results that came later."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.accuracy import Accuracy, coverage, last_lab_values, off_spec_calls
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.labels.training_labels import tolerance_at
from nowlab.services.sensor import Sensor
from nowlab.services.specs import HELD_ROWS, Limits
from nowlab_models.core.metrics import rms
from nowlab_storage.clock import EARLIEST
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.labels.results import StoredResult

SCORED_RESULTS = 50

Method = TypeVar("Method", str, None)  # None is the sensor's output, whichever method gave it


class Comparison(NamedTuple):
    result: StoredResult
    estimate: StoredEstimate
    last_lab: float  # the value that an operator had when the sample was drawn
    limits: Limits | None = None  # the spec of the grade that ran


def served_for(
    connection: Connection,
    sensor: Sensor,
    methods: Collection[Method],
    results: Sequence[StoredResult],
) -> dict[Method, dict[int, StoredEstimate]]:
    """By method and result key: the answer that was served for each result's sample, if any.

    For a composite it is the mean over its window.
    """
    found: dict[Method, dict[int, StoredEstimate]] = {method: {} for method in methods}
    first_served, reader = sensor.state.first_served, sensor.reader(connection)
    for result in results if methods else ():
        if first_served is not None and result.last >= first_served:
            for method, served in _served(connection, sensor, reader, methods, result):
                if served is not None:
                    found[method][result.key] = served
    return found


def _served(
    connection: Connection,
    sensor: Sensor,
    reader: SampleReader,
    methods: Collection[Method],
    result: StoredResult,
) -> Iterator[tuple[Method, StoredEstimate | None]]:
    by_batch, end = sensor.settings.batch is not None, result.last
    if by_batch and result.batch:
        span = (reader.batch_span(result.batch) or (EARLIEST,))[0], end, result.batch
        for method in methods:
            yield method, served_estimates.served_for(connection, sensor.id, method, *span)
    elif result.end_time and not by_batch:
        window = result.drawn, end, tolerance_at(reader, end)
        for method in methods:
            yield method, served_estimates.served_over(connection, sensor.id, method, *window)
    else:
        start = end - tolerance_at(reader, end)
        every = served_estimates.served_by_each(connection, sensor.id, start, end)
        yield from ((method, every.get(method)) for method in methods)


def scorable(
    connection: Connection, sensor: Sensor, results: Sequence[StoredResult]
) -> list[StoredResult]:
    """The lab's results that are numbers, and that lie in no excluded period."""
    left_out = Excluded.load(connection, sensor).results(results)
    return [one for one in results if not (one.qualifier or one.source or one.key in left_out)]


def spec_limits(
    connection: Connection, sensor: Sensor, results: Sequence[StoredResult]
) -> dict[int, Limits]:
    """By result key: the present spec of the grade that ran when it was drawn, if there is one."""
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


def live_scores(
    connection: Connection, sensor: Sensor, methods: Collection[str]
) -> dict[str, dict[str, Any]]:
    """By method. Suspect results count too: a model must not excuse its own misses."""
    recent = sensor.results(connection).newest_known(2 * SCORED_RESULTS)
    compared = compare(connection, sensor, methods, recent, lambda exact: exact[-SCORED_RESULTS:])
    return {method: score(comparisons) for method, comparisons in compared.items()}


def compare(
    connection: Connection,
    sensor: Sensor,
    methods: Collection[Method],
    results: Sequence[StoredResult],
    choose: Callable[[list[StoredResult]], list[StoredResult]],
) -> dict[Method, list[Comparison]]:
    """By method, in drawn order. Of the results that can be scored, `choose` picks those that are.

    The others only give the last lab value.
    """
    exact = sorted(scorable(connection, sensor, results), key=lambda one: one.last)
    drawn, known = np.array([(one.last, one.known) for one in exact], np.int64).reshape(-1, 2).T
    held = last_lab_values(drawn, known, np.array([one.value for one in exact]), drawn)
    last_lab = {one.key: value for one, value in zip(exact, held.tolist(), strict=True)}
    # Both are scored on the same results, so the first ones, with no value before them, drop out.
    scored = [one for one in choose(exact) if not math.isnan(last_lab[one.key])]
    limits = spec_limits(connection, sensor, scored)
    return {
        method: [
            Comparison(one, estimate, last_lab[one.key], limits.get(one.key))
            for one, estimate in _with_numbers(connection, sensor, method, scored, served)
        ]
        for method, served in served_for(connection, sensor, methods, scored).items()
    }


def shadow_score(
    connection: Connection, sensor: Sensor, serving: int | None, errors: Mapping[int, float]
) -> dict[str, Any]:
    """A shadow's errors by result key, beside the serving version's on the same results."""
    recent = sensor.results(connection).newest_known(SCORED_RESULTS)
    exact = [one for one in scorable(connection, sensor, recent) if one.key in errors]
    method = sensor.settings.method
    served = served_for(connection, sensor, [method], exact)[method]
    pairs = [
        (errors[one.key], answer.value - one.value)
        for one in exact
        if (answer := served.get(one.key))
        and answer.version == serving
        and answer.value is not None
    ]
    own, theirs = map(rms, zip(*pairs, strict=True)) if pairs else (None, None)
    return {"results": len(pairs), "rmse": own, "serving_rmse": theirs}


def _with_numbers(
    connection: Connection,
    sensor: Sensor,
    method: str | None,
    results: Sequence[StoredResult],
    served: Mapping[int, StoredEstimate],
) -> Iterator[tuple[StoredResult, StoredEstimate]]:
    """Results, in drawn order, each with the last number that was served by its sample."""
    last, start = None, EARLIEST
    for result in (one for one in results if one.key in served):
        answer = served[result.key]
        if answer.value is not None:
            last = answer
        else:
            between = method, start, answer.time
            last = served_estimates.last_number(connection, sensor.id, *between) or last
        start = answer.time
        if last is not None:
            yield result, last


def score(compared: Sequence[Comparison]) -> dict[str, Any]:
    if not compared:
        return {"results": 0, "rmse": None, "mae": None, "coverage": None, "last_lab_rmse": None}
    rows = [(lab.value, one.value, one.lower, one.upper, held) for lab, one, held, _ in compared]
    lab, value, lower, upper, last_lab = np.array(rows, float).T
    ends = np.array([one.limits or (np.nan, np.nan) for one in compared])
    calls = off_spec_calls(lab, value, *ends.T)
    return Accuracy.of(lab, value).model_dump(exclude={"r2"}) | {
        "results": len(rows),
        "coverage": coverage(lab, lower, upper),
        "last_lab_rmse": Accuracy.of(lab, last_lab).rmse,
        "off_spec": calls and calls.model_dump(),
    }
