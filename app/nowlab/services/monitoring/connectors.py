"""Lists the connectors, which may run in any process, and forgets one that is no longer used."""

from nowlab.errors import ConflictError, NotFoundError
from nowlab.messages.connectors import ConnectorList, ConnectorView
from nowlab_storage.admin import audit, connector_states
from nowlab_storage.clock import to_datetime
from nowlab_storage.db.database import Database


def list_connectors(database: Database) -> ConnectorList:
    """Returns each connector's stored state, last error and counts, whichever replica runs it."""
    with database.read() as connection:
        stored = connector_states.list_all(connection)
    return ConnectorList(
        connectors=[
            ConnectorView(
                name=one.name,
                kind=one.kind,
                state=one.state,
                since=to_datetime(one.since),
                replica=one.replica,
                last_error=one.last_error,
                last_error_at=to_datetime(one.last_error_at) if one.last_error_at else None,
                counts=dict(sorted(one.counts.items())),
            )
            for one in stored
        ]
    )


def forget_connector(database: Database, actor: str, name: str) -> None:
    """Deletes a connector's stored state, and audits that. Refuses unless it is stopped or gone."""
    with database.write() as connection:
        states = {one.name: one.state for one in connector_states.list_all(connection)}
        if name not in states:
            raise NotFoundError(f"There is no connector {name!r}.", "name")
        if states[name] not in ("stopped", "gone"):
            raise ConflictError(
                f"{name} is {states[name]}. Take it out of the connectors' file, and restart.",
                "name",
            )
        connector_states.forget(connection, name)
        audit.record(connection, actor, "connector.forgotten", None, name=name)
