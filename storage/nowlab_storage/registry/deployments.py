"""A deployment is a method that a sensor keeps trained: which version serves, and how it scores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, insert, select, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import deployments, scores


class Deployment(NamedTuple):
    method: str
    config: dict[str, Any]
    request: dict[str, Any] | None = None
    serving: int | None = None
    pinned: bool = False
    waiting: str | None = None
    error: str | None = None


_OF_SENSOR = deployments.c.sensor_id == bindparam("sensor")
_OWN = select(*deployments.c[Deployment._fields]).where(_OF_SENSOR).order_by(deployments.c.method)
_CHANGE = update(deployments).where(_OF_SENSOR, deployments.c.method == bindparam("own"))
# A score lapses as soon as a person has another version serve, or pins this one.
SCORES_SERVING = (
    (deployments.c.sensor_id == scores.c.sensor_id)
    & (deployments.c.serving == scores.c.live["version"].as_integer())
    & (deployments.c.pinned == scores.c.live["pinned"].as_boolean())
)
SERVING_SCORES = select(scores).where(exists().where(SCORES_SERVING))
_OWN_SCORES = SERVING_SCORES.where(scores.c.sensor_id == bindparam("sensor"))


def list_all(connection: Connection, sensor_id: int) -> dict[str, Deployment]:
    """Returns a sensor's deployments, one for each method that it keeps trained, by method."""
    return {row.method: Deployment(*row) for row in connection.execute(_OWN, {"sensor": sensor_id})}


def list_transfer_targets(connection: Connection, source: str) -> list[int]:
    """Lists the ids of the sensors that transfer from the sensor named `source`."""
    transferring = deployments.c.config["source"].as_string() == source
    return list(connection.scalars(select(deployments.c.sensor_id).where(transferring)))


def ensure(connection: Connection, sensor_id: int, method: str) -> None:
    """Adds a row for a method that the sensor is to keep trained, unless it has one."""
    fresh = {"sensor_id": sensor_id, "method": method, "config": {}, "pinned": False}
    connection.execute(upsert(connection.dialect.name, deployments).on_conflict_do_nothing(), fresh)


def change(connection: Connection, sensor_id: int, method: str, **fields: Any) -> None:
    """Sets the given columns of a sensor's deployment of one method."""
    connection.execute(_CHANGE, {"sensor": sensor_id, "own": method, **fields})


def remove(connection: Connection, sensor_id: int, method: str) -> None:
    """Deletes a method's deployment. Its versions stay."""
    own = (deployments.c.sensor_id == sensor_id) & (deployments.c.method == method)
    connection.execute(delete(deployments).where(own))


def live_scores(connection: Connection, sensor_id: int) -> dict[str, dict[str, Any]]:
    """Reads the live score of each of a sensor's serving versions, by method."""
    return {row.method: row.live for row in connection.execute(_OWN_SCORES, {"sensor": sensor_id})}


def replace_live_scores(
    connection: Connection, sensor_id: int, by_method: Mapping[str, Mapping[str, Any]]
) -> None:
    """Deletes all of a sensor's live scores, and stores the given score for each method."""
    connection.execute(delete(scores).where(scores.c.sensor_id == sensor_id))
    for method, live in by_method.items():
        connection.execute(insert(scores), {"sensor_id": sensor_id, "method": method, "live": live})
