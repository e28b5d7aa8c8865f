"""Keeps the large parts of versions in pieces, which a sensor's versions share by their content.

So what stays the same from one version to the next, or only grows at its end, is stored once.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Insert, bindparam, delete, exists, insert, select

from nowlab_storage.db.database import KEYS_A_QUERY, upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import pieces, version_pieces

PIECE_BYTES = 128 * 1024
# The parts of a version: its model's large arrays, the checksums of its samples, and the
# fingerprints of its earlier results.
ARRAYS, STRETCHES, EARLIER = "arrays", "stretches", "earlier"


class Piece(NamedTuple):
    digest: str
    content: memoryview


_LAST = 2**31 - 1  # place
_OWN = pieces.c.sensor_id == bindparam("sensor")
_IDS = select(pieces.c.digest, pieces.c.id).where(
    _OWN, pieces.c.digest.in_(bindparam("digests", expanding=True))
)
_OF_VERSION = (
    select(pieces.c.content, pieces.c.digest)
    .join_from(version_pieces, pieces)
    .where(version_pieces.c.version_id == bindparam("version"))
)
_EVERY = Prepared(_OF_VERSION)
_READ = Prepared(
    _OF_VERSION.where(version_pieces.c.part == bindparam("part"))
    .where(version_pieces.c.place.between(bindparam("first"), bindparam("last")))
    .order_by(version_pieces.c.place)
)
_LINK = Prepared(insert(version_pieces))
_UNUSED = ~exists().where(version_pieces.c.piece_id == pieces.c.id)
_FREE = delete(pieces).where(_OWN, _UNUSED)


def checksum(content: bytes | memoryview) -> str:
    """Returns the SHA-256 digest of the content, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def split(content: bytes) -> list[Piece]:
    """Splits bytes into pieces of up to PIECE_BYTES, each with its checksum.

    Empty content gives one empty piece.
    """
    whole, starts = memoryview(content), range(0, len(content) or 1, PIECE_BYTES)
    parts = (whole[start : start + PIECE_BYTES] for start in starts)
    return [Piece(checksum(part), part) for part in parts]


def store(
    connection: Connection,
    sensor_id: int,
    version_id: int,
    parts: Mapping[str, Sequence[Piece]],
    repair: bool,
) -> None:
    """Links a version to the chunks of its model, and stores those that the locked sensor lacks.

    With `repair`, every piece is written, which replaces a stored copy that is damaged.
    """
    contents = {piece.digest: piece.content for part in parts.values() for piece in part}
    ids = {} if repair else _ids_by_digest(connection, sensor_id, contents)
    if new := [digest for digest in contents if digest not in ids]:
        rows = [{"sensor_id": sensor_id, "digest": one, "content": contents[one]} for one in new]
        _PUT.run(connection, rows)
        ids |= _ids_by_digest(connection, sensor_id, new)
    links = [
        {"version_id": version_id, "part": name, "place": place, "piece_id": ids[piece.digest]}
        for name, part in parts.items()
        for place, piece in enumerate(part)
    ]
    _LINK.run(connection, links)


def read(
    connection: Connection, version_id: int, part: str, first: int = 0, last: int = _LAST
) -> list[bytes]:
    """Reads the pieces numbered `first` to `last`, inclusive, of one part of a version."""
    wanted = {"version": version_id, "part": part, "first": first, "last": last}
    return [content for content, _ in _READ.fetch(connection, wanted)]


def are_sound(connection: Connection, version_id: int) -> bool:
    """Tells whether each stored chunk of a version's model matches its checksum."""
    found = _EVERY.fetch(connection, {"version": version_id})
    return all(isinstance(content, bytes) and checksum(content) == own for content, own in found)


def free(connection: Connection, sensor_id: int) -> None:
    """Deletes a locked sensor's stored chunks of models that no version uses."""
    connection.execute(_FREE, {"sensor": sensor_id})


def forget(connection: Connection, part: str) -> None:
    """Deletes one part, such as ARRAYS, from every version, and then all unused pieces."""
    connection.execute(delete(version_pieces).filter_by(part=part))
    connection.execute(delete(pieces).where(_UNUSED))


def _ids_by_digest(
    connection: Connection, sensor_id: int, digests: Collection[str]
) -> dict[str, int]:
    """Returns the row ids of a sensor's stored pieces that have these digests, by digest."""
    listed = list(digests)
    found: dict[str, int] = {}
    for start in range(0, len(listed), KEYS_A_QUERY):
        wanted = {"sensor": sensor_id, "digests": listed[start : start + KEYS_A_QUERY]}
        found.update(connection.execute(_IDS, wanted).all())
    return found


def _upsert(dialect: str) -> Insert:
    """Builds the upsert that stores a piece, or overwrites a stored copy whose content differs."""
    statement = upsert(dialect, pieces).inline()
    return statement.on_conflict_do_update(
        index_elements=[pieces.c.sensor_id, pieces.c.digest],
        set_={"content": statement.excluded.content},
        where=pieces.c.content != statement.excluded.content,
    )


_PUT = Prepared(_upsert)
