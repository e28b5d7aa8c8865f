"""A history as the events that a gateway and a lab would have sent, in their order."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nowlab.backtest.case import usable_from
from nowlab.files.table import FileResult
from nowlab.services.ingest.imports import Load
from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import to_datetime

SAMPLES_A_STEP = 200


@dataclass(frozen=True)
class SamplesTaken:
    samples: list[dict[str, Any]]


@dataclass(frozen=True)
class ResultsArrived:
    labels: list[dict[str, Any]]


def split(load: Load, start: int) -> tuple[Load, Load]:
    """What was known at the start, and what came from then on."""
    early = load.table.times[load.rows] < start
    known = sum(usable_from(result) <= start for result in load.results)
    return (
        replace(load, rows=load.rows[early], results=load.results[:known]),
        replace(load, rows=load.rows[~early], results=load.results[known:]),
    )


def events(load: Load, step: int = SAMPLES_A_STEP) -> Iterator[SamplesTaken | ResultsArrived]:
    """A result comes just before the first sample that may use it."""
    times = load.table.times[load.rows]
    places = times.searchsorted([usable_from(result) for result in load.results]).tolist()
    sent = 0
    for place in sorted({*places, len(times)}):
        for first in range(sent, place, step):
            yield SamplesTaken(as_samples(load, load.rows[first : min(first + step, place)]))
        sent = place
        due = load.results[bisect_left(places, place) : bisect_right(places, place)]
        if due:
            yield ResultsArrived(as_labels(due))


def as_samples(load: Load, rows: Ints) -> list[dict[str, Any]]:
    """A blank cell is left out, so that it erases nothing, as in an import."""
    table = load.table
    values = load.values(rows).tolist()
    return [
        {
            "time": to_datetime(int(table.times[row])),
            "values": {
                name: cell
                for name, cell in zip(load.columns, cells, strict=True)
                if math.isfinite(cell)
            },
            "batch": None if table.batches is None else table.batches[row],
        }
        for row, cells in zip(rows, values, strict=True)
    ]


def as_labels(results: Sequence[FileResult]) -> list[dict[str, Any]]:
    return [
        {
            "id": result.id,
            "time": to_datetime(result.drawn),
            "value": f"{result.qualifier}{result.value!r}" if result.qualifier else result.value,
            "arrived": to_datetime(result.arrived or result.drawn),
            "batch": result.batch,
        }
        for result in results
    ]
