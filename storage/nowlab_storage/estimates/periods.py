"""A sensor's outputs, read in stretches so that a report on any period is bounded."""

from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection

from nowlab_models.reasons import Status
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.estimates.estimate_reader import (
    ESTIMATES,
    EstimateReader,
    are_outputs,
    latest_last,
)


class OutputRow(NamedTuple):
    time: int
    status: Status
    reasons: str  # as JSON
    fault: str | None
    version: int | None
    method: str
    value: float | None
    lower: float | None
    upper: float | None
    bias: float | None
    batch: str


class OutputReader:
    """Reads a sensor's outputs range by range, keeping decoded blocks for the next range."""

    def __init__(self, connection: Connection, sensor_id: int) -> None:
        self._reader = EstimateReader(connection, sensor_id)

    def has_more_than(self, start: int, end: int, limit: int) -> bool:
        """Tells whether the sensor has more than `limit` outputs in a time range."""
        counts = accumulate(map(len, self._reader.every(start, end, are_outputs)))
        return any(count > limit for count in counts)

    def first(self, start: int, end: int, limit: int) -> list[OutputRow]:
        """Returns the first `limit` outputs of a range, sorted by time and then by when served."""
        return _as_output_rows(self._reader.first(start, end, limit, are_outputs, latest_last))

    def last(self, start: int, end: int) -> list[OutputRow]:
        """Returns a time range's last output in a list, or an empty list if there is none."""
        return _as_output_rows(self._reader.last(start, end, 1, are_outputs, latest_last))


def _as_output_rows(found: LazyColumns) -> list[OutputRow]:
    """Turns columns of estimates into a list of OutputRow."""
    return list(map(OutputRow._make, ESTIMATES.listed(found, OutputRow._fields)))
