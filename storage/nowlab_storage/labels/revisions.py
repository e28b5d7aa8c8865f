"""The numbered revisions of lab results and fault labels, deleted only with their label."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from sqlalchemy import Connection, Table, select

from nowlab_storage.db.database import KEYS_A_QUERY, upsert
from nowlab_storage.db.prepared import Prepared

Key = TypeVar("Key", int, str)
RevisionAction = Literal["enter", "correct", "retract", "restore", "confirm"]


class Revision(NamedTuple):
    number: int  # from 1
    action: RevisionAction
    actor: str | None  # None, like `made_at`, if it is older than the record of revisions
    made_at: int | None
    messages: list[dict[str, Any]]  # that made it or left it so, unless its content says as much
    content: dict[str, Any]  # the label's fields as they then stood; a lost time is None


_OWN_FIELDS = Revision._fields[:-1]


class RevisionLog(Generic[Key]):
    """The revisions of lab results, or of fault labels. The column `label` names the label."""

    def __init__(self, connection: Connection, table: Table, **owner: int) -> None:
        """Opens a table of revisions. `owner` holds column values that all its rows here share."""
        self._connection = connection
        self._table = table
        self._owner = owner
        self._content = [c.name for c in table.c if c.name not in ("label", *owner, *_OWN_FIELDS)]

    def find(self, labels: Sequence[Key]) -> dict[Key, list[Revision]]:
        """Returns each label's revisions, oldest first."""
        column = self._table.c
        every = (
            select(column.label, *(column[name] for name in (*_OWN_FIELDS, *self._content)))
            .filter_by(**self._owner)
            .order_by(column.label, column.number)
        )
        found: dict[Key, list[Revision]] = {}
        for start in range(0, len(labels), KEYS_A_QUERY):
            some = every.where(column.label.in_(labels[start : start + KEYS_A_QUERY]))
            for label, number, action, actor, made_at, messages, *cells in self._connection.execute(
                some
            ):
                content = dict(zip(self._content, cells, strict=True))
                revision = Revision(number, action, actor, made_at, messages, content)
                found.setdefault(label, []).append(revision)
        return found

    def put(self, revisions: Iterable[tuple[Key, Revision]]) -> None:
        """Stores (label, revision) pairs. For a known revision, only the messages change."""
        rows = [
            {
                "label": label,
                "number": one.number,
                "action": one.action,
                "actor": one.actor,
                "made_at": one.made_at,
                "messages": json.dumps(one.messages) if one.messages else "[]",
                **self._owner,
                **one.content,
            }
            for label, one in revisions
        ]
        if rows:
            _upsert(self._connection.dialect.name, self._table).run(self._connection, rows)


@cache
def _upsert(dialect: str, table: Table) -> Prepared:
    """Builds the statement that inserts a revision, or updates the messages of a stored one."""
    added = upsert(dialect, table)
    messages = {"messages": added.excluded.messages}
    return Prepared(
        added.on_conflict_do_update(index_elements=list(table.primary_key), set_=messages)
    )
