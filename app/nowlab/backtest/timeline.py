"""Turns a history into sample and lab-result events, in the order they would have arrived."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nowlab.backtest.reading import usable_from
from nowlab.files.table import FileResult
from nowlab.services.ingest.file_selection import FileData
from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import to_datetime

SAMPLES_A_STEP = 200


@dataclass(frozen=True)
class SamplesTaken:
    samples: list[dict[str, Any]]


@dataclass(frozen=True)
class ResultsArrived:
    labels: list[dict[str, Any]]


def split(load: FileData, start: int) -> tuple[FileData, FileData]:
    """Splits a history into what was known at `start` and what came later."""
    early = load.table.times[load.rows] < start
    known = sum(usable_from(result) <= start for result in load.results)
    return (
        replace(load, rows=load.rows[early], results=load.results[:known]),
        replace(load, rows=load.rows[~early], results=load.results[known:]),
    )


def events(load: FileData, step: int = SAMPLES_A_STEP) -> Iterator[SamplesTaken | ResultsArrived]:
    """Yields samples, up to `step` at a time, and lab results, in order of arrival."""
    times = load.table.times[load.rows]
    positions = times.searchsorted([usable_from(result) for result in load.results]).tolist()
    sent = 0
    for position in sorted({*positions, len(times)}):
        for first in range(sent, position, step):
            yield SamplesTaken(as_samples(load, load.rows[first : min(first + step, position)]))
        sent = position
        due = load.results[bisect_left(positions, position) : bisect_right(positions, position)]
        if due:
            yield ResultsArrived(as_labels(due))


def as_samples(load: FileData, rows: Ints) -> list[dict[str, Any]]:
    """Returns the rows as API samples.

    Blank cells are omitted, so that they erase no stored value.
    """
    table, texts = load.table, load.texts
    values = load.values(rows).tolist()
    return [
        {
            "time": to_datetime(int(table.times[row])),
            "values": {
                name: texts.get(cell, cell)
                for name, cell in zip(load.columns, cells, strict=True)
                if math.isfinite(cell)
            },
            "batch": None if table.batches is None else table.batches[row],
        }
        for row, cells in zip(rows, values, strict=True)
    ]


def as_labels(results: Sequence[FileResult]) -> list[dict[str, Any]]:
    """Converts a file's lab results into label items for an API request."""
    return [
        {
            "id": result.id,
            "time": to_datetime(result.drawn),
            "value": f"{result.qualifier}{result.value!r}" if result.qualifier else result.value,
            "arrived": to_datetime(result.arrived or result.last),
            "end": result.end and to_datetime(result.end),
            "source": result.source or None,
            "batch": result.batch,
        }
        | ({"sensor": result.sensor} if result.sensor else {})
        for result in results
    ]


def by_sensor(labels: Sequence[Any], own: str) -> dict[str, list[Any]]:
    """Groups labels by the sensor named in their `sensor` key, which is removed.

    Only an upstream sensor's labels have that key. The others go to the sensor `own`.
    """
    found: dict[str, list[Any]] = {}
    for label in labels:
        item = dict(label) if isinstance(label, dict) else label
        found.setdefault(item.pop("sensor", own) if item is not label else own, []).append(item)
    return found
