"""Deletes old samples, estimates and tag snapshots that nothing needs. Age is in sample time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.ingest.retention_needs import Needs, leading_rows, needs_of
from nowlab.services.sensor import Sensor
from nowlab_models.preprocessing.alignment import PERIOD_ROWS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, MICROSECOND, now
from nowlab_storage.db.database import Database
from nowlab_storage.historian import assets, expiry, history_changes, import_log
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.sensors import SensorState

# Drops the start of a span from a locked asset, and says where to go on, if anywhere.
Drop = Callable[[Connection, AssetState, Span], int | None]
# How many samples before a time are to be kept.
Lead = Callable[[SampleReader, int], int]


class Retention:
    def __init__(self, database: Database, keep: timedelta) -> None:
        self._database = database
        self._keep = keep // MICROSECOND
        # By asset id: its `_fingerprint`, and the cutoff, after the last whole sweep.
        self._swept: dict[int, tuple[int, int]] = {}

    def sweep(self) -> None:
        import_log.forget_older(self._database, now() - self._keep)
        with self._database.read() as connection:
            every = assets.list_all(connection)
        for asset in every:
            with suppress(NotFoundError, _PlanSpoiledError):  # the next sweep sees the change
                self._sweep(asset)

    def _sweep(self, asset: AssetState) -> None:
        with self._database.read() as connection:
            newest = SampleReader(connection, asset.id, 0).last(EARLIEST, now(), 1).times
            if not len(newest):
                return
            cutoff = int(newest[0]) - self._keep
            readers = [
                Sensor.load(connection, s) for s in sensors.list_of_asset(connection, asset.id)
            ]
            needs = [needs_of(connection, sensor, cutoff) for sensor in readers]
        fingerprint, since = self._swept.get(asset.id, (None, EARLIEST))
        if fingerprint != _fingerprint(asset, needs):
            since = EARLIEST
        plan = _Plan(self._database, asset.id, readers, since, cutoff)
        plan.drop(Span(EARLIEST, cutoff), expiry.drop_snapshots)
        # A result is scored against an estimate just before it, but its lags look far back.
        for sensor, own in zip(readers, needs, strict=True):
            drop = partial(_drop_estimates, sensor.id)
            plan.drop_between(own.spans, [sensor], lambda *_: PERIOD_ROWS, drop)
        released = {
            s.id: own.released[-1] for s, own in zip(readers, needs, strict=True) if own.released
        }
        kept = [span for own in needs for span in own.spans]
        reach = (one.settling_time for s in readers for one in s.settings.declared.values())
        leading = partial(leading_rows, declared=max(reach, default=0.0))
        plan.drop_between(kept, readers, leading, partial(_drop_samples, released))
        with self._database.read() as connection:
            if after := assets.get(connection, asset.id):
                self._swept[asset.id] = _fingerprint(after, needs), cutoff


class _Plan:
    """One sweep of one asset. It holds for as long as no label, import or setting comes."""

    def __init__(
        self, database: Database, asset_id: int, readers: list[Sensor], since: int, cutoff: int
    ) -> None:
        self._database = database
        self._asset_id = asset_id
        self._basis = _basis(sensor.state for sensor in readers)
        self._since = since  # what lies before has been swept
        self._cutoff = cutoff

    def drop_between(self, kept: list[Span], needing: list[Sensor], lead: Lead, drop: Drop) -> None:
        for gap in _between(kept, self._cutoff):
            if gap.end >= self._since and (span := self._unneeded(needing, gap, lead)):
                self.drop(span, drop)

    def drop(self, span: Span, drop: Drop) -> None:
        """In short transactions, each of which checks that the plan still holds."""
        start: int | None = span.start
        while start is not None:
            with self._database.write() as connection:
                asset = assets.get(connection, self._asset_id, lock=True)
                changed = _basis(sensors.list_of_asset(connection, self._asset_id)) != self._basis
                if asset is None or changed or expiry.is_importing(connection, asset.id):
                    raise _PlanSpoiledError
                start = drop(connection, asset, Span(start, span.end))
                self._basis = _basis(sensors.list_of_asset(connection, asset.id))

    def _unneeded(self, needing: list[Sensor], gap: Span, lead: Lead) -> Span | None:
        """The gap, less the samples that lead up to its end, and any batch that it would cut."""
        with self._database.read() as connection:
            end = gap.end
            for reader in (sensor.reader(connection) for sensor in needing):
                leading = reader.last(gap.start, gap.end, lead(reader, gap.end)).times
                end = min(end, int(leading[0]) - 1) if len(leading) else end
            if end < gap.start:
                return None
            return expiry.between_batches(connection, self._asset_id, Span(gap.start, end))


class _PlanSpoiledError(Exception):
    """What was to be dropped may now be needed."""


def _drop_estimates(
    sensor_id: int, connection: Connection, _: AssetState, span: Span
) -> int | None:
    return expiry.drop_estimates(connection, sensor_id, span)


def _drop_samples(
    released: dict[int, int], connection: Connection, asset: AssetState, span: Span
) -> int | None:
    """`released` is the newest result that each sensor lets go. Its models may have learned it.

    Such a model cannot be carried on: its next tuning would look for samples that are gone.
    """
    for first in SampleReader(connection, asset.id, 0).first(*span, 1).times.tolist():
        for sensor_id in (one for one, drawn in released.items() if first <= drawn):
            history_changes.note_for_sensor(connection, sensor_id, first)
    return expiry.drop_samples(connection, asset, span)


def _fingerprint(asset: AssetState, needs: Sequence[Needs]) -> int:
    """It changes when something older than the last cutoff may have become free to go."""
    return hash((asset.bulk_revision, asset.settings_revision, *(one.released for one in needs)))


def _basis(readers: Iterable[SensorState]) -> list[tuple[int, int]]:
    return [(sensor.id, sensor.training_revision) for sensor in readers]


def _between(labeled: list[Span], cutoff: int) -> Iterator[Span]:
    """The stretches between labeled spans. The cutoff counts as one: a result may yet come."""
    start = EARLIEST
    for span in [*sorted(one for one in labeled if one.start < cutoff), Span(cutoff, cutoff)]:
        if start < span.start:
            yield Span(start, span.start - 1)
        start = max(start, span.end + 1)
