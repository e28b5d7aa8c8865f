"""How each connector is doing. The connectors write it, and any process can read it."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, select, update

from nowlab_storage.clock import SECOND
from nowlab_storage.db import leases
from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import connectors, episodes

GONE_AFTER = 20 * SECOND  # many missed reports, so that a busy machine raises no alarm

Activity = Literal["starting", "running", "failing", "stopped", "gone"]


class ConnectorState(NamedTuple):
    name: str
    kind: str
    file: str
    replica: str
    state: Activity
    since: int
    reported_at: int
    last_error: str | None
    last_error_at: int | None
    counts: Mapping[str, int]


def lease_name(connector: str) -> str:
    """Returns the name of the lease that a replica must hold to run this connector."""
    return f"connector {connector}"


def report(connection: Connection, news: ConnectorState) -> None:
    """Merges a connector's new report into its stored state.

    Counts add to the stored ones, the newer error is kept, and `since` moves only if the state has
    changed.
    """
    own = select(connectors).filter_by(name=news.name).with_for_update()
    if row := connection.execute(own).first():
        before = _state_at(ConnectorState(*row), news.reported_at)
        errors = max(before, news, key=lambda one: one.last_error_at or 0)
        news = news._replace(
            since=before.since if before.state == news.state else news.since,
            last_error=errors.last_error,
            last_error_at=errors.last_error_at,
            counts=Counter(before.counts) + Counter(news.counts),
        )
    added = upsert(connection.dialect.name, connectors).values(news._asdict())
    connection.execute(added.on_conflict_do_update(index_elements=["name"], set_=news._asdict()))


def mark_stopped(connection: Connection, replicas: Collection[str]) -> None:
    """Sets the state to `stopped` for each connector last reported by one of these replicas."""
    theirs = update(connectors).where(connectors.c.replica.in_(replicas))
    connection.execute(theirs.values(state="stopped", since=leases.shared_now(connection)))


def list_all(connection: Connection) -> list[ConnectorState]:
    """Lists every connector's state, by kind and name. A long silent connector shows as `gone`."""
    present = leases.shared_now(connection)
    rows = connection.execute(select(connectors).order_by(connectors.c.kind, connectors.c.name))
    return [_state_at(ConnectorState(*row), present) for row in rows]


def forget(connection: Connection, name: str) -> None:
    """Deletes a connector's state, and any episodes of trouble that it was to send notice of."""
    connection.execute(delete(connectors).filter_by(name=name))
    connection.execute(delete(episodes).filter_by(receiver=name))


def _state_at(stored: ConnectorState, present: int) -> ConnectorState:
    """Returns a connector's state at the time `present`.

    The state is `gone` if the connector has not stopped, and has not reported for GONE_AFTER.
    """
    if stored.state != "stopped" and present - stored.reported_at > GONE_AFTER:
        return stored._replace(state="gone", since=stored.reported_at)
    return stored
