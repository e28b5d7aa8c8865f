"""Deletes old samples and estimates that no label needs. Age is in sample time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.sensor import Sensor
from nowlab_models.contract import MAX_WINDOW
from nowlab_models.preprocessing.alignment import PERIOD_ROWS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, MICROSECOND
from nowlab_storage.db.database import Database
from nowlab_storage.historian import assets, expiry
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.expiry import Span
from nowlab_storage.sensors import SensorState

# Drops the start of a span from a locked asset, and says where to go on, if anywhere.
Drop = Callable[[Connection, AssetState, Span], int | None]


class Retention:
    def __init__(self, database: Database, keep: timedelta) -> None:
        self._database = database
        self._keep = keep // MICROSECOND
        # By asset id: its bulk and settings revisions, and the cutoff, after the last whole sweep.
        self._swept: dict[int, tuple[tuple[int, int], int]] = {}

    def sweep(self) -> None:
        with self._database.read() as connection:
            every = assets.list_all(connection)
        for asset in every:
            if asset.last_sample is not None:
                with suppress(NotFoundError, _PlanSpoiledError):  # the next sweep sees the change
                    self._sweep(asset, asset.last_sample - self._keep)

    def _sweep(self, asset: AssetState, cutoff: int) -> None:
        revisions, since = self._swept.get(asset.id, (None, EARLIEST))
        if revisions != _revisions(asset):  # an import may have brought older history
            since = EARLIEST
        with self._database.read() as connection:
            readers = [
                Sensor.load(connection, s) for s in sensors.list_of_asset(connection, asset.id)
            ]
            labeled = [
                expiry.labeled_spans(connection, s.id, s.reader(connection)) for s in readers
            ]
        basis = _basis(sensor.state for sensor in readers)

        def drop_unneeded(spans: list[Span], needing: list[Sensor], rows: int, drop: Drop) -> None:
            for gap in _between(spans, cutoff):
                if gap.end >= since and (span := self._unneeded(asset, needing, gap, rows)):
                    self._drop(asset, basis, span, drop)

        # A result is scored against an estimate just before it, but its lags look far back.
        for sensor, spans in zip(readers, labeled, strict=True):
            drop_unneeded(spans, [sensor], PERIOD_ROWS, partial(_drop_estimates, sensor.id))
        drop_unneeded(
            [one for spans in labeled for one in spans], readers, MAX_WINDOW, expiry.drop_samples
        )
        with self._database.read() as connection:
            if after := assets.get(connection, asset.id):
                self._swept[asset.id] = _revisions(after), cutoff

    def _unneeded(
        self, asset: AssetState, needing: list[Sensor], gap: Span, rows: int
    ) -> Span | None:
        """The gap, less each sensor's last `rows` samples in it, and any batch it would cut."""
        with self._database.read() as connection:
            end = gap.end
            for sensor in needing:
                leading = sensor.reader(connection).last(gap.start, gap.end, rows).times
                end = min(end, int(leading[0]) - 1) if len(leading) else end
            return expiry.between_batches(connection, asset.id, Span(gap.start, end))

    def _drop(self, planned: AssetState, basis: object, span: Span, drop: Drop) -> None:
        """In short transactions, each of which checks that no label or import has come."""
        start: int | None = span.start
        while start is not None:
            with self._database.write() as connection:
                asset = assets.get(connection, planned.id, lock=True)
                present = _basis(sensors.list_of_asset(connection, planned.id))
                if asset is None or present != basis or expiry.is_importing(connection, asset.id):
                    raise _PlanSpoiledError
                start = drop(connection, asset, Span(start, span.end))


class _PlanSpoiledError(Exception):
    """What was to be dropped may now be needed."""


def _drop_estimates(
    sensor_id: int, connection: Connection, _: AssetState, span: Span
) -> int | None:
    return expiry.drop_estimates(connection, sensor_id, span)


def _revisions(asset: AssetState) -> tuple[int, int]:
    return asset.bulk_revision, asset.settings_revision


def _basis(readers: Iterable[SensorState]) -> list[tuple[int, int]]:
    return [(sensor.id, sensor.training_revision) for sensor in readers]


def _between(labeled: list[Span], cutoff: int) -> Iterator[Span]:
    """The stretches between labeled spans. The cutoff counts as one: a result may yet come."""
    start = EARLIEST
    for span in [*sorted(one for one in labeled if one.start < cutoff), Span(cutoff, cutoff)]:
        if start < span.start:
            yield Span(start, span.start - 1)
        start = max(start, span.end + 1)
