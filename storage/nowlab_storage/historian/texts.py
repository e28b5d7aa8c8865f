"""The texts that the codes in samples stand for."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, select

from nowlab_storage.db.database import KEYS_A_QUERY, upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import texts

_ADD = Prepared(lambda dialect: upsert(dialect, texts).on_conflict_do_nothing())


def remember(connection: Connection, by_code: Mapping[float, str]) -> None:
    """Stores the text of each category code. A code that is stored keeps its first spelling.

    Rows are written in the order of the codes, so that writers cannot deadlock.
    """
    if by_code:
        _ADD.run(connection, [{"code": code, "text": by_code[code]} for code in sorted(by_code)])


def look_up(connection: Connection, codes: Collection[float]) -> dict[float, str]:
    """Returns the text of each of these category codes, leaving out unknown codes."""
    wanted, found = list(codes), {}
    for start in range(0, len(wanted), KEYS_A_QUERY):
        some = select(texts).where(texts.c.code.in_(wanted[start : start + KEYS_A_QUERY]))
        found.update({row.code: row.text for row in connection.execute(some)})
    return found
