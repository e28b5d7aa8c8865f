"""Statements of the /predict path, compiled once and handed straight to the driver.

SQLAlchemy's work for each execution costs several times what SQLite's does.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection
from sqlalchemy.exc import DBAPIError

Values = Mapping[str, Any]


class Prepared:
    """An SQL statement that is compiled once, and then run directly on the driver's cursor.

    Values and results are not converted, so JSON goes in as text and booleans come out raw.
    """

    def __init__(self, statement: ClauseElement | Callable[[str], ClauseElement]) -> None:
        """Takes a statement, or a function that makes one for a dialect's name."""
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, Sequence[str] | None, Values]] = {}

    def fetch(self, connection: Connection, values: Values) -> Sequence[Any]:
        """Executes the statement with these parameters, and returns all the rows."""
        return _execute(connection, *self._bind(connection, [values]), fetch=True)

    def run(self, connection: Connection, rows: Sequence[Values]) -> None:
        """Executes the statement once for each of the rows, which all have the same keys."""
        _execute(connection, *self._bind(connection, rows), fetch=False)

    def _bind(self, connection: Connection, rows: Sequence[Values]) -> tuple[str, list[Any]]:
        """Returns the SQL text, and each row's parameters in the form that the driver takes.

        The compiled SQL is cached for each dialect and set of parameter names.
        """
        key = connection.dialect.name, *rows[0]
        if key not in self._compiled:
            self._compiled[key] = self._compile(connection, list(rows[0]))
        sql, order, constants = self._compiled[key]
        filled = [{**constants, **row} for row in rows] if constants else list(rows)
        return sql, filled if order is None else [[row[name] for name in order] for row in filled]

    def _compile(
        self, connection: Connection, names: list[str]
    ) -> tuple[str, Sequence[str] | None, Values]:
        """Compiles the statement for this connection's dialect and these parameter names.

        Returns the SQL, the order of the parameters if they are positional, and the constant
        values.
        """
        statement, dialect = self._statement, connection.dialect
        if not isinstance(statement, ClauseElement):
            statement = statement(dialect.name)
        compiled: Any = statement.compile(dialect=dialect, column_keys=names)
        constants = {name: value for name, value in compiled.params.items() if name not in names}
        return compiled.string, compiled.positiontup if dialect.positional else None, constants


def run_text(connection: Connection, sql: str) -> None:
    """Executes SQL that has no parameters and needs no compiling."""
    _execute(connection, sql, [()], fetch=False)


def _execute(connection: Connection, sql: str, bound: list[Any], fetch: bool) -> Sequence[Any]:
    """Runs SQL on the driver's cursor for each parameter set. Returns the rows if `fetch`.

    A driver's error is raised as SQLAlchemy's, and a lost connection also empties the pool.
    """
    dialect, pooled = connection.dialect, connection.connection
    try:
        # As text, PostgreSQL would send readings and models in hexadecimal.
        binary = fetch and dialect.name == "postgresql"
        cursor = pooled.cursor(binary=True) if binary else pooled.cursor()
        if len(bound) == 1:
            cursor.execute(sql, bound[0])
        else:
            cursor.executemany(sql, bound)
        return cursor.fetchall() if fetch else ()
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, pooled, None):
            connection.invalidate()
            connection.engine.dispose()  # the pool's other connections are as dead
        raise DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error) from error
