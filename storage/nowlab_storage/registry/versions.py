"""Versioned models. They lie in the database, so replicas share them and a commit is atomic."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from nowlab_models.answers import PseudoLabel
from nowlab_models.contract import Model
from nowlab_models.serialization import FORMAT
from nowlab_storage.clock import SECOND, from_seconds
from nowlab_storage.db import tables
from nowlab_storage.db.tables import deployments, pseudo_labels, sensors, versions
from nowlab_storage.registry import artefacts

KEPT_VERSIONS = 12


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
    rejected: str | None = None
    broken: str | None = None
    outdated: bool = False

    @property
    def loadable(self) -> bool:
        """False when its artefact is known to be broken, or is not of the present format."""
        return self.format == FORMAT and not self.broken


_VERSIONS = select(*(versions.c[name] for name in Version._fields))


def list_versions(
    connection: Connection, sensor_id: int, method: str | None = None
) -> list[Version]:
    """Newest first."""
    own = _VERSIONS.where(versions.c.sensor_id == sensor_id).order_by(versions.c.version.desc())
    wanted = own if method is None else own.where(versions.c.method == method)
    return [Version(*row) for row in connection.execute(wanted)]


def find(connection: Connection, sensor_id: int, number: int) -> Version | None:
    one = _VERSIONS.where(versions.c.sensor_id == sensor_id, versions.c.version == number)
    row = connection.execute(one).first()
    return None if row is None else Version(*row)


def load(connection: Connection, version: Version) -> Model:
    """The model of a version. Raises BrokenArtefactError."""
    stored = select(tables.artefacts.c.content).where(tables.artefacts.c.version_id == version.id)
    return artefacts.load(connection.scalar(stored), version.checksum)


def add(
    connection: Connection,
    sensor_id: int,
    version: Version,
    content: bytes,
    pseudo: Mapping[str, Sequence[PseudoLabel]],
) -> None:
    """A version with the same number is replaced, as when its artefact was rebuilt."""
    same = (versions.c.sensor_id == sensor_id) & (versions.c.version == version.version)
    connection.execute(delete(versions).where(same))
    fields = version._asdict() | {"sensor_id": sensor_id}
    del fields["id"]
    version_id = connection.scalar(insert(versions).returning(versions.c.id), fields)
    connection.execute(insert(tables.artefacts), {"version_id": version_id, "content": content})
    rows = [
        {
            "version_id": version_id,
            "method": method,
            "time": from_seconds(label.time),
            "value": float(label.value),
            "round": int(label.round),
            "confidence": float(label.confidence),
            "kept": bool(label.kept),
        }
        for method, labels in pseudo.items()
        for label in labels
    ]
    if rows:
        connection.execute(insert(pseudo_labels), rows)


def list_pseudo_labels(connection: Connection, version: Version, method: str) -> list[PseudoLabel]:
    own = select(pseudo_labels).where(
        pseudo_labels.c.version_id == version.id, pseudo_labels.c.method == method
    )
    return [
        PseudoLabel(row.time / SECOND, row.value, row.round, row.confidence, row.kept)
        for row in connection.execute(own.order_by(pseudo_labels.c.time))
    ]


def mark_broken(connection: Connection, version: Version, why: str) -> None:
    connection.execute(update(versions).where(versions.c.id == version.id).values(broken=why))


def list_sensors_to_rebuild(connection: Connection) -> list[str]:
    """The names of the sensors with a serving version whose artefact is of an older format."""
    serves = (deployments.c.sensor_id == versions.c.sensor_id) & (
        deployments.c.serving == versions.c.version
    )
    found = select(sensors.c.name).join_from(versions, sensors).join(deployments, serves)
    return sorted(set(connection.scalars(found.where(versions.c.format < FORMAT))))


def mark_outdated(connection: Connection, sensor_id: int, changed_from: int) -> None:
    affected = update(versions).where(
        versions.c.sensor_id == sensor_id, versions.c.horizon >= changed_from
    )
    connection.execute(affected.values(outdated=True))


def clear_rejection(connection: Connection, version: Version) -> None:
    connection.execute(update(versions).where(versions.c.id == version.id).values(rejected=None))


def prune(
    connection: Connection,
    sensor_id: int,
    method: str,
    protected: Collection[int],
) -> None:
    """Delete all but a method's newest versions and the protected ones."""
    own = (versions.c.sensor_id == sensor_id) & (versions.c.method == method)
    newest = (
        select(versions.c.id).where(own).order_by(versions.c.version.desc()).limit(KEPT_VERSIONS)
    )
    old = own & versions.c.id.not_in(newest) & versions.c.version.not_in(protected)
    connection.execute(delete(versions).where(old))
