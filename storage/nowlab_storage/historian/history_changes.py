"""Tells sensors that their samples, or what hides them, may have changed from some time on.

Each is then due, and so is each sensor that transfers from it or that it feeds. The mark only says
where to look: whether a version is concerned is found by comparing. A comparison cannot tell a
correction from late data or retention, so a write that takes readings back also goes on record as
a withdrawal.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, select, update

from nowlab_storage.db.tables import deployments, sensors
from nowlab_storage.historian import upstream_estimates

KEPT_WITHDRAWALS = 200  # of a sensor; older ones are joined into one that spans them


class Withdrawal(NamedTuple):
    """A time span in which a sensor's readings were replaced, removed or hidden."""

    start: int
    end: int  # included
    revision: int  # the sensor's training revision after it


def note_for_sensor(connection: Connection, sensor_id: int, since: int) -> None:
    """Marks a sensor for training, since its samples may have changed from `since` on.

    The sensors that transfer from it, or have its estimate as an input, are marked too.
    """
    _mark_with_dependants(connection, sensors.c.id == sensor_id, since)


def note_thinning(connection: Connection, sensor_id: int, since: int) -> None:
    """Marks a sensor for training after retention has deleted samples from this time on.

    Unlike `note_for_sensor`, it keeps the estimates stored for the sensors that this one feeds.
    """
    _mark_changed(connection, sensors.c.id == sensor_id, since)


def note_for_asset(connection: Connection, asset_id: int, since: int) -> None:
    """Marks an asset's sensors for training, since samples may have changed from `since` on.

    The sensors that transfer from those, or have their estimates as inputs, are marked too.
    """
    _mark_with_dependants(connection, sensors.c.asset_id == asset_id, since)


def withdraw_from_sensor(
    connection: Connection,
    sensor_id: int,
    spans: Sequence[tuple[int, int]],
    tags: Collection[str] | None = None,
) -> None:
    """Records that readings in these time spans are now hidden from a sensor.

    The sensor is also marked for training. `tags` are the keys of the hidden tags; None means all.
    """
    _withdraw(connection, sensors.c.id == sensor_id, spans, tags)


def withdraw_from_asset(
    connection: Connection, asset_id: int, span: tuple[int, int], tags: Collection[str] | None
) -> None:
    """Records on an asset's sensors that readings in a time span were replaced or removed.

    The sensors are also marked for training. `tags` are the keys of those tags; None means all.
    """
    _withdraw(connection, sensors.c.asset_id == asset_id, [span], tags)


def withdrawals(connection: Connection, sensor_id: int) -> list[Withdrawal]:
    """Lists the time spans in which a sensor's readings were replaced, removed or hidden.

    The oldest record comes first. Those of a sensor that this one transfers from are included.
    """
    stored = connection.scalar(select(sensors.c.withdrawals).filter_by(id=sensor_id))
    return list(map(Withdrawal._make, stored or ()))


def clear_changed_from(connection: Connection, sensor_id: int, seen: int) -> None:
    """Clears a sensor's `changed_from`, the time of its earliest changed sample, after a job.

    The mark stays if it is no longer the time that the job has `seen`: a change to the source of a
    transfer may have moved it meanwhile.
    """
    own = update(sensors).filter_by(id=sensor_id, changed_from=seen)
    connection.execute(own.values(changed_from=None))


def _mark_with_dependants(
    connection: Connection, which: ColumnElement[bool], since: int
) -> ColumnElement[bool]:
    """Marks the matching sensors, and all that depend on them, for training after a change.

    Estimates that they feed to other sensors become stale from `since` on. Returns an SQL condition
    for the matching sensors and those that transfer from them.
    """
    ids = connection.scalars(select(sensors.c.id).where(which)).all()
    if fed := upstream_estimates.fed_by(connection, ids):
        upstream_estimates.mark_stale(connection, fed, since)
        others = update(sensors).where(sensors.c.id.in_(fed - set(ids)))
        connection.execute(others.values(training_revision=sensors.c.training_revision + 1))
    return _mark_changed(connection, which, since)


def _mark_changed(
    connection: Connection, which: ColumnElement[bool], since: int
) -> ColumnElement[bool]:
    """Marks the matching sensors, and those that transfer from them, as changed from `since` on.

    Each then needs a training job. Returns an SQL condition that matches all of them.
    """
    names = connection.scalars(select(sensors.c.name).where(which)).all()
    transferring = deployments.c.config["source"].as_string().in_(names)
    targets = connection.scalars(select(deployments.c.sensor_id).where(transferring)).all()
    earliest = case((sensors.c.changed_from < since, sensors.c.changed_from), else_=since)
    due = {"training_revision": sensors.c.training_revision + 1, "changed_from": earliest}
    concerned = which | sensors.c.id.in_(targets)
    connection.execute(update(sensors).where(concerned).values(due))
    return concerned


def _withdraw(
    connection: Connection,
    which: ColumnElement[bool],
    spans: Sequence[tuple[int, int]],
    tags: Collection[str] | None,
) -> None:
    """Marks the matching sensors for training, and records these spans as withdrawn readings.

    Only a sensor that reads one of `tags` gets the record; with None, each does.
    """
    if not spans:
        return
    concerned = _mark_with_dependants(
        connection, which, min(start for start, _ in spans)
    )  # it locks their rows
    found = select(*sensors.c["id", "slots", "training_revision"]).where(concerned)
    for sensor_id, read, revision in connection.execute(found).all():
        if tags is None or not set(read).isdisjoint(tags):
            kept = [one for one in withdrawals(connection, sensor_id) if one[:2] not in spans]
            kept += [Withdrawal(*span, revision) for span in spans]
            stored = _merge_oldest_spans(kept)
            connection.execute(update(sensors).filter_by(id=sensor_id).values(withdrawals=stored))


def _merge_oldest_spans(listed: list[Withdrawal]) -> list[Withdrawal]:
    """Caps a list of withdrawn time spans: all but the newest KEPT_WITHDRAWALS merge into one."""
    if not (old := listed[:-KEPT_WITHDRAWALS]):
        return listed
    joined = Withdrawal(min(o.start for o in old), max(o.end for o in old), old[-1].revision)
    return [joined, *listed[-KEPT_WITHDRAWALS:]]
