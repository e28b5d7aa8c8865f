"""Lets go of old samples and estimates that no label needs. Age is in sample time."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from sqlalchemy import Connection

from nowlab_models.contract import MAX_WINDOW
from nowlab_models.preprocessing.alignment import PERIOD_ROWS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, MICROSECOND
from nowlab_storage.db.database import Database
from nowlab_storage.historian import expiry
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.sensors import SensorState

# Drops the start of a span from a locked sensor, and says where to go on, if anywhere.
Drop = Callable[[Connection, SensorState, Span], int | None]


class Retention:
    def __init__(self, database: Database, keep: timedelta) -> None:
        self._database = database
        self._keep = keep // MICROSECOND
        # By sensor id: its bulk revision and cutoff after the last whole sweep.
        self._swept: dict[int, tuple[int, int]] = {}

    def sweep(self) -> None:
        with self._database.read() as connection:
            every = sensors.list_all(connection)
        for sensor in every:
            if sensor.last_sample is not None:
                self._sweep(sensor, sensor.last_sample - self._keep)

    def _sweep(self, sensor: SensorState, cutoff: int) -> None:
        revision, since = self._swept.get(sensor.id, (None, EARLIEST))
        if revision != sensor.bulk_revision:  # an import may have brought older history
            since = EARLIEST
        with self._database.read() as connection:
            labeled = expiry.labeled_spans(connection, sensor.id)
        gaps = [gap for gap in _between(labeled, cutoff) if gap.end >= since]
        # A result is scored against an estimate just before it, but its lags look far back.
        steps = (expiry.drop_estimates, PERIOD_ROWS), (expiry.drop_samples, MAX_WINDOW)
        for drop, looked_back in steps:
            for gap in gaps:
                span = self._unneeded(sensor, gap, looked_back)
                if span is not None and not self._drop(sensor, span, drop):
                    return
        with self._database.read() as connection:
            if after := sensors.find(connection, sensor.name):
                self._swept[sensor.id] = after.bulk_revision, cutoff

    def _unneeded(self, sensor: SensorState, gap: Span, looked_back: int) -> Span | None:
        """The gap, less the rows that lead up to its end, and less any batch that it would cut."""
        with self._database.read() as connection:
            reader = SampleReader(connection, sensor.id, 0)
            leading = reader.last(gap.start, gap.end, looked_back + 1).times
            if len(leading) <= looked_back:
                return None
            early = Span(gap.start, int(leading[1]) - 1)
            return expiry.between_batches(connection, sensor.id, early)

    def _drop(self, planned: SensorState, span: Span, drop: Drop) -> bool:
        """In short transactions. False when a label or an import came, and spoiled the plan."""
        start: int | None = span.start
        while start is not None:
            with self._database.write() as connection:
                sensor = sensors.find(connection, planned.name, lock=True)
                if sensor is None or _basis(sensor) != _basis(planned):
                    return False
                if expiry.is_importing(connection, sensor.id):
                    return False
                start = drop(connection, sensor, Span(start, span.end))
        return True


def _basis(sensor: SensorState) -> tuple[int, int]:
    return sensor.id, sensor.training_revision


def _between(labeled: list[Span], cutoff: int) -> Iterator[Span]:
    """The stretches between labeled spans. The cutoff counts as one: a result may yet come."""
    start = EARLIEST
    for span in [*sorted(one for one in labeled if one.start < cutoff), Span(cutoff, cutoff)]:
        if start < span.start:
            yield Span(start, span.start - 1)
        start = max(start, span.end + 1)
