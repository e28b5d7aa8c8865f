"""Runs a statement for more keys than one query can hold."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import BindParameter, Connection, Executable, bindparam

from nowlab_storage.db.database import KEYS_A_QUERY

KEYS: BindParameter[Any] = bindparam("keys", expanding=True)


def in_pieces(
    connection: Connection, statement: Executable, keys: Sequence[object], **values: object
) -> Iterator[Sequence[Any]]:
    """Runs a query for `keys` in chunks of KEYS_A_QUERY, and yields all the rows.

    The statement must have `in_(KEYS)`. `values` are its other parameters.
    """
    for start in range(0, len(keys), KEYS_A_QUERY):
        piece = keys[start : start + KEYS_A_QUERY]
        yield from connection.execute(statement, {"keys": piece, **values})
