"""The newest estimates and lab results of many sensors at once. It sees no packed estimate."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    func,
    select,
    true,
)
from sqlalchemy.types import TypeEngine

from nowlab_storage.clock import EARLIEST, MAX_SKEW
from nowlab_storage.db.tables import estimate_blocks, estimates, results
from nowlab_storage.estimates.latest import NewestResult, Output
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.labels.results import OF_LAB

_Operand = ColumnElement[Any]


class _ForEachSensor:
    """Runs one query with a LIMIT for many sensors, each with its own value of a parameter.

    On PostgreSQL that is one statement, since a round trip and a plan cost more than the rows.
    """

    def __init__(
        self, statement: Callable[[_Operand, _Operand], Select[Any]], kind: type[TypeEngine[Any]]
    ) -> None:
        """Takes a function that builds the query from a sensor's id and a value of type `kind`."""
        self._one = statement(bindparam("sensor"), bindparam("value")).limit(bindparam("limit"))
        lists = bindparam("ids", type_=ARRAY(BigInteger)), bindparam("values", type_=ARRAY(kind))
        each = func.unnest(*lists).table_valued("id", "value").render_derived()
        rows = statement(each.c.id, each.c.value).limit(bindparam("limit")).lateral()
        self._all = select(each.c.id, rows).select_from(each.join(rows, true()))

    def fetch(
        self, connection: Connection, values: Mapping[int, object], limit: int
    ) -> Mapping[int, Sequence[Sequence[Any]]]:
        """Returns up to `limit` rows for each sensor. `values` and the answer are by sensor id."""
        found: defaultdict[int, list[Sequence[Any]]] = defaultdict(list)
        if connection.dialect.name == "postgresql":
            wanted = {"ids": list(values), "values": list(values.values()), "limit": limit}
            for row in connection.execute(self._all, wanted).all():
                found[row[0]].append(row[1:])
        else:
            for sensor, value in values.items():
                own = {"sensor": sensor, "value": value, "limit": limit}
                found[sensor] += connection.execute(self._one, own).all()
        return found


def newest_first(sensor: _Operand, end: _Operand, *columns: _Operand) -> Select[Any]:
    """Builds the query for `columns` of a sensor's outputs up to the time `end`, newest first.

    Outputs are estimates by the sensor's own method that were not stamped ahead. Only rows after
    the last packed block count, since a late row among packed ones would pass for the newest.
    """
    own, blocks = estimates.c, estimate_blocks.c
    packed = select(func.max(blocks.last_time)).where(blocks.sensor_id == sensor)
    packed_until = packed.correlate_except(estimate_blocks).scalar_subquery()
    return (
        select(*columns)
        .where(own.sensor_id == sensor, own.primary_output)
        # The sum hides this bound from PostgreSQL's planner. Between two unknown bounds it expects
        # one row, and so would read and sort them all instead of stopping at the limit.
        .where(own.time + 0 > func.coalesce(packed_until, EARLIEST))
        .where(own.time <= end, own.time <= own.served_at + MAX_SKEW)
        .order_by(own.time.desc(), func.coalesce(own.repeated_at, own.served_at).desc())
    )


def _outputs_query(fields: Sequence[str]) -> _ForEachSensor:
    """Builds the query for these fields of many sensors' newest outputs."""
    columns = [estimates.c[name] for name in fields]
    return _ForEachSensor(lambda sensor, end: newest_first(sensor, end, *columns), BigInteger)


_OUTPUTS, _ESTIMATES = _outputs_query(Output._fields), _outputs_query(StoredEstimate._fields)
_RESULTS = _ForEachSensor(
    lambda sensor, target: (
        select(*(results.c[name] for name in NewestResult._fields))
        .where(results.c.sensor_id == sensor, results.c.target == target)
        .where(OF_LAB, ~results.c.retracted)
        .order_by(results.c.drawn.desc())
    ),
    Text,
)


def outputs(connection: Connection, ends: Mapping[int, int], limit: int) -> dict[int, list[Output]]:
    """Returns each sensor's last `limit` output estimates, oldest first, by sensor id.

    `ends` gives the latest sample time to include, by sensor id.
    """
    found = _OUTPUTS.fetch(connection, ends, limit)
    return {sensor: list(map(Output._make, reversed(found[sensor]))) for sensor in ends}


def last_outputs(connection: Connection, ends: Mapping[int, int]) -> dict[int, StoredEstimate]:
    """Returns each sensor's last output estimate with all its fields, by sensor id.

    `ends` gives the latest sample time to include. A sensor with no such output is left out.
    """
    found = _ESTIMATES.fetch(connection, ends, 1)
    return {sensor: StoredEstimate._make(rows[0]) for sensor, rows in found.items() if rows}


def lab_results(
    connection: Connection, targets: Mapping[int, str], limit: int
) -> dict[int, list[NewestResult]]:
    """Returns each sensor's last `limit` unretracted lab results, the last drawn first.

    `targets` gives each sensor's target. Both it and the answer are by sensor id.
    """
    found = _RESULTS.fetch(connection, targets, limit)
    return {sensor: list(map(NewestResult._make, found[sensor])) for sensor in targets}
