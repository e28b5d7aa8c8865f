"""Deletes old samples, estimates and tag snapshots that nothing needs. Age is in sample time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.ingest.retention_needs import Needs, leading_rows, needs_of
from nowlab.services.sensor import Sensor
from nowlab_models.preprocessing.alignment import PERIOD_ROWS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, MICROSECOND, now
from nowlab_storage.db.database import Database
from nowlab_storage.estimates.estimate_reader import ESTIMATES
from nowlab_storage.historian import assets, expiry, history_changes, import_log
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.sensors import SensorState

# Drops the start of a span from a locked asset, and says where to go on, if anywhere.
Drop = Callable[[Connection, AssetState, Span], int | None]
# How many samples before a time are to be kept.
Lead = Callable[[SampleReader, int], int]


@dataclass
class _Swept:
    """Says what has been swept of an asset. That holds until an import or a change of settings."""

    revisions: tuple[int, int]
    # By the id of the sensor whose estimates those are. None stands for the samples.
    spans: dict[int | None, list[Span]] = field(default_factory=dict)


class Retention:
    """Deletes history that is older than `keep` and that no sensor still needs."""

    def __init__(self, database: Database, keep: timedelta) -> None:
        self._database = database
        self._keep = keep // MICROSECOND
        self._swept: dict[int, _Swept] = {}  # by asset id

    def sweep(self) -> None:
        """Deletes old import records, and each asset's old data that no sensor needs.

        An asset that changes meanwhile is left for the next sweep.
        """
        import_log.forget_older(self._database, now() - self._keep)
        with self._database.read() as connection:
            every = assets.list_all(connection)
        for asset in every:
            with suppress(NotFoundError, _PlanSpoiledError):  # the next sweep sees the change
                self._sweep_asset(asset)

    def _sweep_asset(self, asset: AssetState) -> None:
        """Deletes what is older than the cutoff and no longer needed, for one asset.

        The cutoff is `keep` before the newest sample. All older tag snapshots go. Estimates and
        samples stay around the labels that a sensor still needs.
        """
        with self._database.read() as connection:
            newest = SampleReader(connection, asset.id, 0).last(EARLIEST, now(), 1).times
            if not len(newest):
                return
            cutoff = int(newest[0]) - self._keep
            readers = [
                Sensor.load(connection, s) for s in sensors.list_of_asset(connection, asset.id)
            ]
            needs = [needs_of(connection, sensor, cutoff) for sensor in readers]
        swept = self._swept.get(asset.id)
        if swept is None or swept.revisions != _asset_revisions(asset):
            swept = self._swept[asset.id] = _Swept(_asset_revisions(asset))
        plan = _Plan(self._database, asset.id, readers, swept, cutoff)
        plan.drop(Span(EARLIEST, cutoff), expiry.drop_snapshots, [])
        # A result is scored against an estimate just before it, but its lags look far back.
        for sensor, own in zip(readers, needs, strict=True):
            drop = partial(_drop_estimates, sensor.id)
            plan.drop_between(sensor.id, own.spans, [sensor], lambda *_: PERIOD_ROWS, drop)
        kept = [span for own in needs for span in (*own.spans, *own.searched)]
        reach = (one.settling_time for s in readers for one in s.settings.declared.values())
        leading = partial(leading_rows, declared=max(reach, default=0.0))
        thin = partial(_thin_samples, list(zip(readers, needs, strict=True)))
        plan.drop_between(None, kept, readers, leading, thin)


class _Plan:
    """One sweep of one asset, which is valid until a label, import or change of settings comes."""

    def __init__(
        self, database: Database, asset_id: int, readers: list[Sensor], swept: _Swept, cutoff: int
    ) -> None:
        self._database = database
        self._asset_id = asset_id
        self._basis = _sensor_revisions(sensor.state for sensor in readers)
        self._swept = swept
        self._cutoff = cutoff

    def drop_between(
        self, owner: int | None, kept: list[Span], needing: list[Sensor], lead: Lead, drop: Drop
    ) -> None:
        """Deletes the data between the `kept` spans and before the cutoff, unless swept already.

        `owner` is the id of the sensor whose estimates are dropped, or None for the samples. Before
        each kept span, `lead` says how many samples each of the `needing` sensors keeps.
        """
        done = self._swept.spans[owner] = expiry.joined_spans(self._swept.spans.get(owner, ()))
        gaps = _uncovered_parts(kept, Span(EARLIEST, self._cutoff - 1))
        spans = list(filter(None, (self._deletable_part(needing, gap, lead) for gap in gaps)))
        for part in [part for span in spans for part in _uncovered_parts(done, span)]:
            self.drop(part, drop, done)

    def drop(self, span: Span, drop: Drop, done: list[Span]) -> None:
        """Deletes a span by calling `drop` in short transactions, and notes progress in `done`.

        Raises _PlanSpoiledError if a label, import or change of settings has made the plan invalid.
        """
        start: int | None = span.start
        while start is not None and start <= span.end:
            with self._database.write() as connection:
                asset = assets.get(connection, self._asset_id, lock=True)
                changed = (
                    _sensor_revisions(sensors.list_of_asset(connection, self._asset_id))
                    != self._basis
                )
                if asset is None or changed or _asset_revisions(asset) != self._swept.revisions:
                    raise _PlanSpoiledError
                if expiry.is_importing(connection, asset.id):
                    raise _PlanSpoiledError
                start = drop(connection, asset, Span(start, span.end))
                self._basis = _sensor_revisions(sensors.list_of_asset(connection, asset.id))
                self._swept.revisions = _asset_revisions(assets.get(connection, asset.id) or asset)
            done.append(Span(span.start, span.end if start is None else start - 1))

    def _deletable_part(self, needing: list[Sensor], gap: Span, lead: Lead) -> Span | None:
        """Returns the part of `gap`, a span between kept spans, that can be deleted, or None.

        The part excludes the last `lead` samples, which the next kept span needs, and any batch
        that would be cut in two.
        """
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
    """Deletes a transaction's worth of a sensor's estimates in a span; returns where to resume."""
    return expiry.drop_piece(connection, ESTIMATES, sensor_id, span)


def _thin_samples(
    needs: Sequence[tuple[Sensor, Needs]], connection: Connection, asset: AssetState, span: Span
) -> int:
    """Deletes the first samples of a time span, except for a few before each old lab result.

    Returns the time to resume from. A sensor that may have learned from the deleted samples is
    marked for retraining.
    """
    piece, kept = expiry.first_piece(connection, asset.id, span), [np.empty(0, np.int64)]
    kept += [own.thinning.kept(one.reader(connection), piece) for one, own in needs if own.thinning]
    if (first := expiry.thin_samples(connection, asset, piece, np.concatenate(kept))) is not None:
        for sensor, own in needs:
            if own.released and first <= own.released[-1]:
                history_changes.note_thinning(connection, sensor.id, first)
    return piece.end + 1


def _asset_revisions(asset: AssetState) -> tuple[int, int]:
    """Returns the asset's change counters, which show if a retention pass is out of date."""
    return asset.bulk_revision, asset.settings_revision


def _sensor_revisions(readers: Iterable[SensorState]) -> list[tuple[int, int]]:
    """Returns each sensor's id and change counter, which show if a retention pass is outdated."""
    return [(sensor.id, sensor.training_revision) for sensor in readers]


def _uncovered_parts(taken: list[Span], whole: Span) -> Iterator[Span]:
    """Yields the parts of `whole` that the `taken` spans do not cover."""
    start = whole.start
    for span in sorted(one for one in taken if one.start <= whole.end):
        if start < span.start:
            yield Span(start, span.start - 1)
        start = max(start, span.end + 1)
    if start <= whole.end:
        yield Span(start, whole.end)
