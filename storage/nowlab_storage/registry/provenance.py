"""Stores what each version learned from, and what its last comparison found."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from nowlab_storage.db.tables import versions
from nowlab_storage.registry import pieces


class Provenance(NamedTuple):
    """The fingerprints of a version's labels and earlier results, and its samples' checksums."""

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
    """Reads the fingerprints of a version's labels. Versions of older releases have none."""
    return connection.scalar(_FINGERPRINTS, {"version": version_id}) or b""


def stretches(connection: Connection, version_id: int) -> bytes | None:
    """Reads the checksums of a version's samples, one for each stretch of consecutive samples.

    Returns None for a version of an older release.
    """
    found = pieces.read(connection, version_id, pieces.STRETCHES)
    return b"".join(found) if found else None


def earlier(connection: Connection, version_id: int) -> bytes:
    """Reads the fingerprints of the results that came before a version's training window."""
    return b"".join(pieces.read(connection, version_id, pieces.EARLIER))


def last_check(connection: Connection, version_id: int) -> SampleCheck:
    """Reads what the last check of a version's training samples against the history found.

    An unknown version gets the defaults, which say that nothing has changed.
    """
    return SampleCheck(*connection.execute(_CHECK, {"version": version_id}).first() or ())


def store_checks(connection: Connection, by_id: Mapping[int, SampleCheck]) -> None:
    """Stores what a check of each version's training samples found, given by version id.

    The caller must hold the sensor's training lease.
    """
    for version_id, check in by_id.items():
        connection.execute(update(versions).filter_by(id=version_id).values(check._asdict()))


def mark_unchecked(connection: Connection, sensor_id: int, since: int) -> None:
    """Notes on each of a sensor's versions that samples may have changed from `since` on.

    An earlier mark stays. The next comparison checks the version's samples from that time.
    """
    later = versions.c.unchecked_from.is_(None) | (versions.c.unchecked_from > since)
    own = update(versions).where(versions.c.sensor_id == sensor_id, later)
    connection.execute(own.values(unchecked_from=since))
