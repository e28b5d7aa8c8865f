"""What ranks all of a site's sensors, in a few statements however many there are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    ScalarSelect,
    Text,
    bindparam,
    case,
    cast,
    func,
    select,
)

from nowlab_storage.clock import EARLIEST
from nowlab_storage.db.key_lists import KEYS, in_pieces
from nowlab_storage.db.postgres import without_jit
from nowlab_storage.db.tables import assets, estimates, results, sensors
from nowlab_storage.estimates.many_sensors import newest_first
from nowlab_storage.labels.results import OF_LAB


class SensorPulse(NamedTuple):
    """Says whether anything about a sensor has changed, and what it served last."""

    id: int
    name: str
    asset: str | None
    last_ahead: int | None
    has_served: bool
    due: bool
    revisions: int  # the sum of its counters, so it rises with each of them
    tail: str | None  # its last outputs, for `parse_last_outputs`


class Beat(NamedTuple):
    """One of a sensor's outputs, without its numbers."""

    time: int
    last_served: int
    served_at: int
    status: str
    faulty: bool


def _last_outputs_subquery() -> ScalarSelect[str]:
    """Builds the subquery that joins a sensor's last estimates into one text.

    One text costs far less to fetch than rows.
    """
    column = estimates.c
    last_served = func.coalesce(column.repeated_at, column.served_at)
    line: ColumnElement[str] = cast(column.time, Text)
    faulty = case((column.fault != "normal", "1"), else_="0")
    for part in (cast(last_served, Text), cast(column.served_at, Text), column.status, faulty):
        line = line.concat(" ").concat(part)
    newest = (
        newest_first(sensors.c.id, assets.c.last_sample, line.label("line"))
        .limit(bindparam("outputs"))
        .correlate(sensors, assets)
        .subquery()
    )
    return select(func.aggregate_strings(newest.c.line, ",")).scalar_subquery()


_OWN = sensors.c
_PULSES = select(
    _OWN.id,
    _OWN.name,
    assets.c.name,
    assets.c.last_ahead,
    _OWN.first_served.is_not(None),
    _OWN.training_revision > _OWN.trained_revision,
    _OWN.settings_revision + _OWN.model_revision + _OWN.training_revision + _OWN.trained_revision,
    _last_outputs_subquery(),
).join_from(sensors, assets)
_TAILS = (
    select(_OWN.id, _last_outputs_subquery()).join_from(sensors, assets).where(_OWN.id.in_(KEYS))
)
_SETTINGS = select(_OWN.id, _OWN.settings).where(_OWN.id.in_(KEYS))
_OTHER = results.alias().c
_OLDEST_RECENT = (
    select(_OTHER.drawn)
    .where(_OTHER.sensor_id == results.c.sensor_id, _OTHER.target == results.c.target)
    .where(_OTHER.source == "", ~_OTHER.retracted)
    .order_by(_OTHER.drawn.desc())
    .offset(bindparam("skip"))
    .limit(1)
    .scalar_subquery()
)
_SUSPECTS = (
    select(results.c.sensor_id, results.c.target)
    .where(results.c.sensor_id.in_(KEYS), results.c.suspect.is_not(None))
    .where(OF_LAB, ~results.c.retracted, results.c.drawn >= func.coalesce(_OLDEST_RECENT, EARLIEST))
)


def sensor_summaries(connection: Connection, outputs: int) -> list[SensorPulse]:
    """Returns a short summary of every sensor's state, with its last `outputs` estimates as text.

    Packed estimates are left out. `parse_last_outputs` parses the text.
    """
    with without_jit(connection):
        return list(map(SensorPulse._make, connection.execute(_PULSES, {"outputs": outputs})))


def last_outputs_texts(
    connection: Connection, ids: Sequence[int], outputs: int
) -> dict[int, str | None]:
    """Returns each of these sensors' last `outputs` estimates as one text, by sensor id.

    `parse_last_outputs` parses the text.
    """
    with without_jit(connection):
        return {row[0]: row[1] for row in in_pieces(connection, _TAILS, ids, outputs=outputs)}


def parse_last_outputs(tail: str | None) -> list[Beat]:
    """Parses the text that holds a sensor's last estimates into one Beat for each, oldest first.

    A Beat has the estimate's sample time, serving times and status, and whether it had a fault.
    """
    lines = map(str.split, tail.split(",")) if tail else ()
    return sorted(
        Beat(int(time), int(last), int(first), status, faulty == "1")
        for time, last, first, status, faulty in lines
    )


def settings(connection: Connection, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
    """Returns some sensors' settings as they are stored, by their ids."""
    return {row[0]: row[1] for row in in_pieces(connection, _SETTINGS, ids)}


def with_recent_suspects(
    connection: Connection, ids: Sequence[int], recent: int
) -> set[tuple[int, str]]:
    """Returns the (sensor id, target) pairs with a suspect result among the `recent` last drawn."""
    return {(row[0], row[1]) for row in in_pieces(connection, _SUSPECTS, ids, skip=recent - 1)}
