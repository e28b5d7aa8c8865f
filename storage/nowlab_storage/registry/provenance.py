"""Stores what each version learned from, and what its last comparison found."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from nowlab_storage.db.tables import versions
from nowlab_storage.registry import pieces


class Provenance(NamedTuple):
    """Holds a version's records, as the functions of the same names read them."""

    fingerprints: bytes
    earlier: bytes
    stretches: bytes


class SampleCheck(NamedTuple):
    outdated: bool = False  # samples that it learned from differ in any way
    withdrawn_at: int | None = None  # some up to this time were replaced or lost
    unchecked_from: int | None = None  # later ones may have changed since


_OWN = versions.c.id == bindparam("version")
_CHECK = select(*versions.c[SampleCheck._fields]).where(_OWN)
_FINGERPRINTS = select(versions.c.fingerprints).where(_OWN)


def fingerprints(connection: Connection, version_id: int) -> bytes:
    """Read those of its labels. It has none if it is older than their record."""
    return connection.scalar(_FINGERPRINTS, {"version": version_id}) or b""


def stretches(connection: Connection, version_id: int) -> bytes | None:
    """Read those of its samples, unless it is older than their record."""
    found = pieces.read(connection, version_id, pieces.STRETCHES)
    return b"".join(found) if found else None


def earlier(connection: Connection, version_id: int) -> bytes:
    """Read the fingerprints of the results that came before its training window."""
    return b"".join(pieces.read(connection, version_id, pieces.EARLIER))


def last_check(connection: Connection, version_id: int) -> SampleCheck:
    return SampleCheck(*connection.execute(_CHECK, {"version": version_id}).first() or ())


def store_checks(connection: Connection, by_id: Mapping[int, SampleCheck]) -> None:
    """Store findings. Only the holder of the training lease may, since only it marks versions."""
    for version_id, check in by_id.items():
        connection.execute(update(versions).filter_by(id=version_id).values(check._asdict()))


def mark_unchecked(connection: Connection, sensor_id: int, since: int) -> None:
    """Have the samples of a sensor's versions compared again from this time on."""
    later = versions.c.unchecked_from.is_(None) | (versions.c.unchecked_from > since)
    own = update(versions).where(versions.c.sensor_id == sensor_id, later)
    connection.execute(own.values(unchecked_from=since))
