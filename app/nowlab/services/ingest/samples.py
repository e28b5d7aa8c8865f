"""Stores samples, alone or with the estimates that were served for them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ForbiddenError
from nowlab.limits import LIVE_BATCH
from nowlab.messages.base import Rejection
from nowlab.messages.samples import Addressed, Conflict, SamplesReport, SamplesRequest
from nowlab.services.access import IN_PROCESS, Caller
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest import clock_checks
from nowlab.services.ingest.request_samples import RequestSamples, parse_samples
from nowlab.services.ingest.request_size import check_request_size
from nowlab.services.ingest.sample_audit import note_incident, record
from nowlab.services.ingest.sample_cache import note_stored
from nowlab.services.ingest.setting_aside import make_way
from nowlab.services.sensor import Sensor
from nowlab_models.reasons import Reason
from nowlab_storage import sensors
from nowlab_storage.clock import MAX_SKEW, now, to_datetime, to_iso
from nowlab_storage.db.database import StorageUnavailableError
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian import history_changes, misdated, sample_writer, texts
from nowlab_storage.historian.interleaving import interleaved
from nowlab_storage.historian.sample_set import Readings
from nowlab_storage.historian.sample_writer import Written

MAX_NAMED_CONFLICTS = 20

ServedBy = tuple[Sensor, Sequence[StoredEstimate]]
Doubts = Mapping[int, Reason]  # about the sender's clock, by the row of the readings


class _Stored(NamedTuple):
    locked: Asset  # as it was before the write
    readings: Readings  # in its slots
    written: Written
    doubts: Doubts


def store_samples(
    context: ServiceContext, request: SamplesRequest, caller: Caller = IN_PROCESS
) -> SamplesReport:
    """Stores a request's samples without estimating, and reports on conflicts and bad items."""
    if request.replace and caller.role != "admin":
        raise ForbiddenError(
            "Replacing stored readings needs a key with the role admin.", "replace"
        )
    with context.database.read() as connection:
        asset, _ = addressed(context, connection, request)
        asset.require_open_to(caller.sensors)
        check_request_size(len(request.samples), asset)
        received = parse_samples(connection, asset, request.samples, single=False)
    report = SamplesReport(
        accepted=len(received.indices),
        stored=0,
        rejected=received.rejected,
        ignored_tags=received.ignored_tags,
        bad_scans=[
            Rejection(index=received.indices[row], field=f"values.{why.tag}", detail=why.message)
            for row, why in received.bad_scans
        ],
    )
    if received.indices:
        readings = received.readings
        make_way(context, caller.name, asset, readings)
        written = commit(context, caller.name, asset, received, replace=request.replace)
        report.stored = len(written.changed)
        report.ahead = len(ahead_doubts(readings, now()))
        if request.replace:
            report.replaced = int(written.conflicts.sum())
        else:
            report.conflicting = int(written.conflicts.sum())
            report.conflicts = [
                Conflict(
                    index=received.indices[row],
                    time=to_datetime(int(readings.samples.times[row])),
                    tag=asset.layout.name_at(slot),
                )
                for row, slot in _first_conflicts(written, MAX_NAMED_CONFLICTS)
            ]
    return report


def addressed(
    context: ServiceContext, connection: Connection, request: Addressed
) -> tuple[Asset, list[Sensor]]:
    """Returns the asset that takes a request's samples, and the sensors that answer it."""
    if request.sensor is not None:
        sensor = context.sensor(connection, request.sensor)
        return context.asset(connection, sensor.state.asset), [sensor]
    asset = context.named_asset(connection, request.asset or "")
    return asset, context.sensors_of(connection, asset)


def ahead_doubts(readings: Readings, present: int) -> dict[int, Reason]:
    """Returns a status reason, by row, for readings over MAX_SKEW after the time `present`."""
    return {
        row: clock_checks.ahead(time - present)
        for row, time in enumerate(readings.samples.times.tolist())
        if time > present + MAX_SKEW
    }


def commit(
    context: ServiceContext,
    actor: str,
    asset: Asset,
    received: RequestSamples,
    served: Callable[[Doubts], Sequence[ServedBy]] = lambda _: (),
    replace: bool = False,
) -> Written:
    """Stores readings and estimates in one transaction, which other requests may share.

    Conflicting readings are set aside as misdated, or with `replace` overwrite the stored readings.
    Afterwards it updates the caches, and notes conflicts and clock problems as incidents.
    `served` returns the estimates to store, given the reasons to doubt each row's time. It is
    called under the asset's lock, since only then is it certain which readings conflict.
    """

    def store(connection: Connection) -> _Stored:
        """Locks the asset, writes the readings and estimates, and records any conflicts."""
        locked = context.refreshed(connection, asset, lock=True)
        readings = received.readings.widened(locked.layout.width)
        readings = readings.filled(locked.layout.joins_since(asset.layout))
        texts.remember(connection, received.texts)
        written = sample_writer.store(connection, locked.state, readings, replace)
        doubts = {} if replace else _doubts(connection, locked, readings, written)
        store_estimates(connection, locked, served(doubts))
        if replace and written.conflicts.any() and len(written.changed):
            _record_replacement(connection, actor, locked, readings, written)
        if not replace and written.conflicts.any():
            arrivals = range(present := now(), present + len(readings.samples))
            refused = misdated.of_cells(readings.samples, written.conflicts, arrivals, "conflict")
            misdated.add(connection, locked.id, refused)
        return _Stored(locked, readings, written, doubts)

    locked, readings, written, doubts = context.commits.write(
        None if received.texts else (asset.id,),  # a new text's row is locked for all assets
        store,
        lambda stored: note_stored(context, stored.locked, stored.written.changed),
        bulk=len(received.indices) > LIVE_BATCH,
    )

    def conflict(slots: list[int]) -> tuple[str, int]:
        """Returns a message on the first conflict in these slots, and the number of conflicts."""
        rows, places = np.nonzero(written.conflicts[:, slots])
        tag, time = locked.layout.name_at(slots[places[0]]), int(readings.samples.times[rows[0]])
        return clock_checks.conflict_message(tag, time), len(rows)

    if not replace and written.conflicts.any():
        slots = np.flatnonzero(written.conflicts.any(axis=0)).tolist()
        note_incident(context, actor, "samples.conflict", locked, slots, conflict)
    if reasons := [*doubts.values(), *ahead_doubts(readings, now()).values()]:
        clock_checks.note_clock_trouble(context, actor, locked, reasons)
    with suppress(StorageUnavailableError):  # the samples are stored, and the entries wait
        context.incidents.flush()
    return written


def _doubts(connection: Connection, locked: Asset, readings: Readings, written: Written) -> Doubts:
    """Returns a reason for each row that conflicts, or suggests a clock that was set back."""
    samples, doubts = readings.samples, {}
    if samples.batches is None and not locked.state.is_after_all(int(samples.times.min())):
        new = np.flatnonzero(written.new)
        slots = np.flatnonzero(readings.cells[new].any(axis=0)).tolist()
        between = new[interleaved(connection, locked.state, samples.times[new], slots)]
        doubts = dict.fromkeys(between.tolist(), clock_checks.SET_BACK)
    if written.conflicts.any():
        # A later row of the same sample is answered with the conflicting readings too.
        disputed = set()
        for row, identity in enumerate(samples.identities()):
            if written.conflicts[row].any():
                disputed.add(identity)
            if identity in disputed:
                doubts[row] = clock_checks.CONFLICT
    return doubts


def _first_conflicts(written: Written, limit: int) -> list[tuple[int, int]]:
    """Returns up to `limit` of the conflicting cells, as (row, slot)."""
    rows = np.flatnonzero(written.conflicts.any(axis=1))[:limit].tolist()
    found = [(row, int(slot)) for row in rows for slot in np.flatnonzero(written.conflicts[row])]
    return found[:limit]


def _record_replacement(
    connection: Connection, actor: str, asset: Asset, readings: Readings, written: Written
) -> None:
    """Logs that readings were replaced, and marks their span as changed for the models."""
    times = readings.samples.times[written.conflicts.any(axis=1)]
    slots = np.flatnonzero(written.conflicts.any(axis=0)).tolist()
    span = int(times.min()), int(times.max())
    history_changes.withdraw_from_asset(connection, asset.id, span, asset.layout.keys_at(slots))
    record(
        connection,
        actor,
        "samples.replaced",
        asset,
        slots,
        readings=int(written.conflicts.sum()),
        start=to_iso(span[0]),
        end=to_iso(span[1]),
    )


def store_estimates(connection: Connection, locked: Asset, served: Sequence[ServedBy]) -> None:
    """Stores the served estimates, except those of a sensor that has been deleted since.

    It also keeps the time of each sensor's first estimate up to date.
    """
    by_sensor = {}
    for sensor, estimates in served:
        changed = sensor.state.asset.settings_revision != locked.state.settings_revision
        if estimates and not (changed and sensors.setup(connection, sensor.id) is None):
            by_sensor[sensor.id] = estimates
            first = min(estimate.time for estimate in estimates)
            if sensor.state.first_served is None or first < sensor.state.first_served:
                upstream = [link.id for link in sensor.layout.all_upstream]  # they answered too
                for sensor_id in (sensor.id, *upstream):
                    sensors.note_served(connection, sensor_id, first)
    served_estimates.store(connection, by_sensor)
