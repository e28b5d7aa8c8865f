"""Tells sensors that their samples, or what hides them, may have changed from some time on.

Each is then due, and so is each sensor that transfers from it. The mark only says where to look:
whether a version is concerned is found by comparing.
"""

from sqlalchemy import ColumnElement, Connection, case, select, update

from nowlab_storage.db.tables import deployments, sensors


def note_for_sensor(connection: Connection, sensor_id: int, since: int) -> None:
    _note(connection, sensors.c.id == sensor_id, since)


def note_for_asset(connection: Connection, asset_id: int, since: int) -> None:
    _note(connection, sensors.c.asset_id == asset_id, since)


def take_mark(connection: Connection, sensor_id: int, seen: int) -> None:
    """Clear the mark that a job has seen, unless a transfer's source has moved it meanwhile."""
    own = update(sensors).filter_by(id=sensor_id, changed_from=seen)
    connection.execute(own.values(changed_from=None))


def _note(connection: Connection, which: ColumnElement[bool], since: int) -> None:
    names = connection.scalars(select(sensors.c.name).where(which)).all()
    transferring = deployments.c.config["source"].as_string().in_(names)
    targets = connection.scalars(select(deployments.c.sensor_id).where(transferring)).all()
    earliest = case((sensors.c.changed_from < since, sensors.c.changed_from), else_=since)
    due = {"training_revision": sensors.c.training_revision + 1, "changed_from": earliest}
    connection.execute(update(sensors).where(which | sensors.c.id.in_(targets)).values(due))
