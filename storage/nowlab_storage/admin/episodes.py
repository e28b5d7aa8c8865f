"""Episodes of trouble, and whether a receiver of notifications has been told of each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import episodes


class Wording(NamedTuple):
    """The content of a notification, stored so that it outlasts the trouble and the sensor."""

    says: str
    detail: str
    page: str = ""  # of the console, or of the sensor
    sensor_id: int | None = None
    sensor: str | None = None
    timezone: str = "UTC"
    deleted: bool = False


class Episode(NamedTuple):
    """One period of trouble with one subject, such as a sensor, tracked for notifications."""

    kind: str
    subject: str
    wording: Wording
    began_at: int
    present_for: float = 0.0
    absent_for: float = 0.0
    quiet_needed: float = 0.0
    opened: bool = False
    ended_at: int = 0
    id: int | None = None


_THAT_ONE = episodes.c.id == bindparam("episode")
_CURRENT = episodes.c.ended_at == 0


def list_current(connection: Connection, receiver: str) -> list[Episode]:
    """Lists a receiver's alerts (episodes of trouble) that have not ended, oldest first."""
    return _list(connection, receiver, _CURRENT)


def list_due(connection: Connection, receiver: str) -> list[Episode]:
    """Lists the alerts whose start or end has yet to be sent to the receiver."""
    return _list(connection, receiver, ~_CURRENT | (episodes.c.opened & ~episodes.c.told))


def add(connection: Connection, receiver: str, new: Sequence[Episode]) -> None:
    """Inserts alerts for a receiver, as not yet notified. Duplicates are skipped."""
    if rows := [_fields(one) | {"receiver": receiver, "told": False} for one in new]:
        connection.execute(upsert(connection.dialect.name, episodes).on_conflict_do_nothing(), rows)


def change(connection: Connection, changed: Sequence[Episode]) -> None:
    """Overwrites stored alerts by id, except those that are stored as ended."""
    if rows := [_fields(one) | {"episode": one.id} for one in changed]:
        connection.execute(update(episodes).where(_THAT_ONE, _CURRENT), rows)


def remove(connection: Connection, gone: Sequence[Episode]) -> None:
    if rows := [{"episode": one.id} for one in gone]:
        connection.execute(delete(episodes).where(_THAT_ONE), rows)


def record_delivery(connection: Connection, sent: Sequence[Episode]) -> None:
    """Records a sent notification: deletes its ended alerts, and marks the others as sent.

    `sent` has the episodes as the message had them, so one that has ended since is sent again.
    """
    remove(connection, [one for one in sent if one.ended_at])
    if rows := [{"episode": one.id} for one in sent if not one.ended_at]:
        connection.execute(update(episodes).where(_THAT_ONE).values(told=True), rows)


def _list(connection: Connection, receiver: str, which: ColumnElement[bool]) -> list[Episode]:
    """Lists a receiver's episodes that meet the SQL condition `which`, oldest first."""
    theirs = select(*episodes.c[Episode._fields]).where(episodes.c.receiver == receiver, which)
    rows = connection.execute(theirs.order_by(episodes.c.id))
    return [Episode(*row)._replace(wording=Wording(**row.wording)) for row in rows]


def _fields(episode: Episode) -> dict[str, Any]:
    """Returns an episode as column values, without its id."""
    fields = episode._asdict() | {"wording": episode.wording._asdict()}
    del fields["id"]
    return fields
