"""Versioned models. They lie in the database, so replicas share them and a commit is atomic."""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from nowlab_models.contract import Model
from nowlab_models.serialization import FORMAT
from nowlab_storage.clock import SECOND
from nowlab_storage.db import tables
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import deployments, sensors, versions
from nowlab_storage.registry import artefacts, pieces
from nowlab_storage.registry.artefacts import Artefact
from nowlab_storage.registry.provenance import Provenance

# What a method keeps, beside the versions that serve, or that a person named or chose.
KEPT_VERSIONS = 12  # the newest, of any kind
KEPT_TUNED = 50  # the newest tuned ones
KEPT_DAYS = 100  # the last tuned one of a day, so that a burst of them cannot push out the past
_DAY = 24 * 3600 * SECOND
RMSE_BEFORE_CHANGE = "rmse_before_change"  # in a version's summary, while it is worse than that
TRAINING_REVISION = "training_revision"  # in its summary: the sensor's, when its job began


class Version(NamedTuple):
    id: int
    version: int
    method: str
    trained_at: int
    cause: str
    settings: dict[str, Any]
    config: dict[str, Any]
    setup_digest: str
    result_count: int
    result_digest: str
    horizon: int
    lineage: int
    summary: dict[str, Any]
    checksum: str
    libraries: dict[str, str]
    format: int
    tuned: bool
    chosen: bool = False
    name: str | None = None
    rejected: str | None = None
    broken: str | None = None

    @property
    def loadable(self) -> bool:
        """Says whether the version's artefact is of the present format and not marked broken."""
        return self.format == FORMAT and not self.broken


_VERSIONS = select(*(versions.c[name] for name in Version._fields))
# Built once, since each lab result runs them and building one costs more than running it.
_OF_SENSOR = versions.c.sensor_id == bindparam("sensor")
_NUMBERED = _OF_SENSOR & (versions.c.version == bindparam("number"))
_LISTED = _VERSIONS.where(_OF_SENSOR).order_by(versions.c.version.desc())
_OF_METHOD = _LISTED.where(versions.c.method == bindparam("method"))
_FOUND = _VERSIONS.where(_NUMBERED)
_REPLACED = delete(versions).where(_NUMBERED).returning(versions.c.chosen, versions.c.name)
_ADD = insert(versions).returning(versions.c.id)
_OUTLINES = _OF_METHOD.with_only_columns(
    *versions.c["id", "version", "trained_at", "tuned", "rejected", "chosen", "name"]
)
_DELETE = delete(versions).where(versions.c.id == bindparam("version"))
_ARTEFACT = Prepared(
    select(tables.artefacts.c.content).where(tables.artefacts.c.version_id == bindparam("version"))
)


def list_versions(
    connection: Connection, sensor_id: int, method: str | None = None
) -> list[Version]:
    """Lists a sensor's versions, or those of one method, newest first."""
    wanted = _LISTED if method is None else _OF_METHOD
    rows = connection.execute(wanted, {"sensor": sensor_id, "method": method}).all()
    return list(map(Version._make, rows))


def list_named_or(
    connection: Connection, sensor_id: int, numbers: Collection[int]
) -> list[Version]:
    """Lists a sensor's versions that have a name, or one of these numbers."""
    wanted = _LISTED.where(versions.c.name.is_not(None) | versions.c.version.in_(numbers))
    return list(map(Version._make, connection.execute(wanted, {"sensor": sensor_id})))


def find(connection: Connection, sensor_id: int, number: int) -> Version | None:
    row = connection.execute(_FOUND, {"sensor": sensor_id, "number": number}).first()
    return None if row is None else Version(*row)


def newest(connection: Connection, sensor_id: int, method: str) -> Version | None:
    """Returns a method's newest version that was not rejected after training, or None."""
    own = _VERSIONS.where(versions.c.sensor_id == sensor_id, versions.c.method == method)
    last = own.where(versions.c.rejected.is_(None)).order_by(versions.c.version.desc()).limit(1)
    row = connection.execute(last).first()
    return None if row is None else Version(*row)


def load(
    connection: Connection, version: Version, thorough: bool = False, lean: bool = False
) -> Model:
    """Loads a version's model. Raises BrokenArtefactError.

    If `thorough`, it also checks the stored pieces that this process has no need to read. If
    `lean`, the model may lack what only learning needs.
    """
    if thorough and not pieces.are_sound(connection, version.id):
        raise artefacts.BrokenArtefactError(artefacts.DAMAGED_PIECE)
    rows = _ARTEFACT.fetch(connection, {"version": version.id})
    read = partial(pieces.read, connection, version.id, pieces.ARRAYS)
    return artefacts.load(rows[0][0] if rows else None, version.checksum, read, lean)


def add(
    connection: Connection,
    sensor_id: int,
    version: Version,
    artefact: Artefact,
    provenance: Provenance,
) -> None:
    """Stores a version with its artefact and provenance.

    A version with the same number is replaced, as after a rebuild, but its name and its `chosen`
    mark stay.
    """
    learned = {"fingerprints": provenance.fingerprints, "outdated": False}
    fields = version._asdict() | learned | {"sensor_id": sensor_id}
    marks = connection.execute(_REPLACED, {"sensor": sensor_id, "number": version.version})
    if replaced := marks.mappings().first():
        fields.update(replaced)  # they may have been set during the job
    del fields["id"]
    version_id = connection.execute(_ADD, fields).scalar_one()
    own = {"version_id": version_id, "content": artefact.content}
    connection.execute(insert(tables.artefacts), own)
    parts = {
        pieces.ARRAYS: artefact.pieces,
        pieces.STRETCHES: pieces.split(provenance.stretches),
        pieces.EARLIER: pieces.split(provenance.earlier) if provenance.earlier else [],
    }
    # One that was trained from nothing may stand in for one with a damaged piece.
    repair = bool(replaced) or version.lineage == version.version
    pieces.store(connection, sensor_id, version_id, parts, repair)


def list_sensors_to_rebuild(connection: Connection) -> list[str]:
    """Lists the sensors whose serving version has an artefact of an older format."""
    serves = (deployments.c.sensor_id == versions.c.sensor_id) & (
        deployments.c.serving == versions.c.version
    )
    found = select(sensors.c.name).join_from(versions, sensors).join(deployments, serves)
    return sorted(set(connection.scalars(found.where(versions.c.format < FORMAT))))


def change(connection: Connection, version: Version, **fields: Any) -> None:
    """Updates these columns of a stored version."""
    connection.execute(update(versions).where(versions.c.id == version.id).values(**fields))


def remove(connection: Connection, sensor_id: int, method: str) -> None:
    """Deletes all of a method's versions, and the stored pieces that no other version uses."""
    own = (versions.c.sensor_id == sensor_id) & (versions.c.method == method)
    connection.execute(delete(versions).where(own))
    pieces.free(connection, sensor_id)


def prune(connection: Connection, sensor_id: int, method: str, serving: int | None) -> None:
    """Deletes a method's old versions, and the stored pieces that no other version uses.

    It keeps the newest versions, the newest tuned ones, the last tuned one of each recent day, and
    any that is serving, named or chosen.
    """
    stored = connection.execute(_OUTLINES, {"sensor": sensor_id, "method": method}).all()[::-1]
    tuned = [one for one in stored if one.tuned and not one.rejected]
    daily = list({one.trained_at // _DAY: one for one in tuned}.values())
    kept = {*stored[-KEPT_VERSIONS:], *tuned[-KEPT_TUNED:], *daily[-KEPT_DAYS:]}
    old = [
        {"version": one.id}
        for one in stored
        if not (one in kept or one.chosen or one.name or one.version == serving)
    ]
    if old:
        connection.execute(_DELETE, old)
    pieces.free(connection, sensor_id)
