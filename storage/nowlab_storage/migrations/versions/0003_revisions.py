"""Labels keep their revisions, versions say whether they are tuned, and keys lose deleted sensors.

Of a result's earlier revisions only the values were stored, and of a fault label's only the class,
in the audit log. Who made them, when, and the drawn times that they had, stay unknown.
"""

import math
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Json = sa.JSON(none_as_null=True)
PAGE_ROWS = 5000
ACTIONS = {"retracted": "retract", "restored": "restore", "confirmed": "confirm"}
KEEP_NUMBERING = {"sqlite_autoincrement": True}

SENSORS = sa.table("sensors", sa.column("id"), sa.column("name"), sa.column("settings", Json))
AUDIT = sa.table(
    "audit", *map(sa.column, ("id", "time", "actor", "action", "sensor")), sa.column("detail", Json)
)


def upgrade() -> None:
    _add_result_revisions()
    _add_fault_label_revisions()
    op.add_column("results", sa.Column("unused", sa.Text()))
    op.add_column("results", sa.Column("checked_drawn", sa.BigInteger()))
    with op.batch_alter_table("results", table_kwargs=KEEP_NUMBERING) as table:
        table.drop_column("superseded")
    op.add_column("sensors", sa.Column("started_jobs", Json))
    _mark_results_outside_limits()
    _mark_versions()
    _mend_keys()


def _revision_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("made_at", sa.BigInteger()),
        sa.Column("messages", Json, nullable=False),
        sa.Column("batch", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
    ]


def _add_result_revisions() -> None:
    owner = sa.ForeignKey("results.key", ondelete="CASCADE")
    revisions = op.create_table(
        "result_revisions",
        sa.Column("label", sa.BigInteger(), owner, nullable=False),
        *_revision_columns(),
        sa.Column("drawn", sa.BigInteger()),
        sa.Column("arrived", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("qualifier", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("label", "number"),
    )
    op.create_index("result_revisions_by_time", "result_revisions", ["drawn"])
    acted = defaultdict(set)
    for sensor, action, detail in _audited("result."):
        acted[sensor, detail["id"]].add(action)
    content = "drawn", "arrived", "batch", "value", "qualifier", "note"
    names = "key", "sensor_id", "id", "confirmed", "retracted", *content
    results = sa.table("results", *map(sa.column, names), sa.column("superseded", Json))
    connection, done = op.get_bind(), -1
    ordered = sa.select(results).order_by(results.c.key).limit(PAGE_ROWS)
    while page := connection.execute(ordered.where(results.c.key > done)).mappings().all():
        rows = []
        for result in page:
            now = {"label": result["key"]} | {name: result[name] for name in content}
            earlier = [
                now | {"drawn": None, "qualifier": qualifier, "value": value}
                for qualifier, value in result["superseded"] or []
            ]
            done_to = acted.get((result["sensor_id"], result["id"]), set())
            rows += _revisions([*earlier, now], result, done_to, ["drawn"])
        connection.execute(revisions.insert(), rows)
        done = page[-1]["key"]


def _add_fault_label_revisions() -> None:
    revisions = op.create_table(
        "fault_label_revisions",
        sa.Column("sensor_id", sa.BigInteger(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        *_revision_columns(),
        sa.Column("start_time", sa.BigInteger(), nullable=False),
        sa.Column("end_time", sa.BigInteger(), nullable=False),
        sa.Column("fault", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sensor_id", "label", "number"),
        sa.ForeignKeyConstraint(
            ["sensor_id", "label"],
            ["fault_labels.sensor_id", "fault_labels.id"],
            ondelete="CASCADE",
        ),
    )
    acted, classes = defaultdict(set), defaultdict(list)
    for sensor, action, detail in _audited("fault."):
        for label_id, fault in detail["labels"].items():
            acted[sensor, label_id].add(action)
            classes[sensor, label_id].append(fault)
    content = "sensor_id", "start_time", "end_time", "batch", "fault", "note"
    connection = op.get_bind()
    for label in connection.execute(sa.text("SELECT * FROM fault_labels")).mappings().all():
        own = label["sensor_id"], label["id"]
        now = {"label": label["id"]} | {name: label[name] for name in content}
        earlier = [
            now | {"fault": one} for one in dict.fromkeys(classes[own]) if one != now["fault"]
        ]
        rows = _revisions([*earlier, now], label, acted[own], ["start_time", "end_time"])
        connection.execute(revisions.insert(), rows)


def _revisions(
    states: list[dict[str, Any]], label: Any, audited: set[str], times: list[str]
) -> list[dict[str, Any]]:
    """The last one answers for each action that was ever taken, named by id or by time."""
    steps = [("correct" if index else "enter", state) for index, state in enumerate(states)]
    flags = [flag for flag in ("confirmed", "retracted") if label.get(flag)]
    steps += [(ACTIONS[flag], states[-1]) for flag in flags]
    rows = [
        state | {"number": number, "action": action, "messages": []}
        for number, (action, state) in enumerate(steps, start=1)
    ]
    place = {name: label[name] for name in (*times, "batch") if label[name]}
    rows[-1]["messages"] = [
        address | {"action": action}
        for done, action in ACTIONS.items()
        if done in {*audited, *flags}
        for address in ({}, place)
    ]
    return rows


def _audited(kind: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """The sensor's id, the action and the detail. Not of an earlier sensor of the same name."""
    deleted = {name: entry for name, entry, _ in _deletions()}
    entries = (
        sa.select(SENSORS.c.id, SENSORS.c.name, AUDIT.c.id, AUDIT.c.action, AUDIT.c.detail)
        .join_from(AUDIT, SENSORS, SENSORS.c.name == AUDIT.c.sensor)
        .where(AUDIT.c.action.startswith(kind))
        .order_by(AUDIT.c.id)
    )
    for sensor, name, entry, action, detail in op.get_bind().execute(entries).all():
        if entry > deleted.get(name, 0):
            yield sensor, action.removeprefix(kind), detail


def _deletions() -> list[Any]:
    """The sensor's name, and the entry's id and time. Oldest first."""
    entries = sa.select(AUDIT.c.sensor, AUDIT.c.id, AUDIT.c.time).order_by(AUDIT.c.id)
    return list(op.get_bind().execute(entries.where(AUDIT.c.action == "sensor.deleted")))


def _mark_results_outside_limits() -> None:
    """Training used to clear the mark of one that had no sample."""
    mark = sa.text(
        "UPDATE results SET suspect = 'It is outside the target''s limits.' "
        "WHERE sensor_id = :sensor AND target = :target AND suspect IS NULL AND NOT confirmed "
        "AND (value < :low AND qualifier <> '>' OR value > :high AND qualifier <> '<')"
    )
    connection = op.get_bind()
    for sensor, _, settings in connection.execute(sa.select(SENSORS)).all():
        if isinstance(target := settings.get("target"), dict):
            low, high = target.get("limits") or (None, None)
            limits = {
                "low": -math.inf if low is None else low,
                "high": math.inf if high is None else high,
            }
            connection.execute(mark, {"sensor": sensor, "target": _key(target["name"]), **limits})


def _mark_versions() -> None:
    op.add_column("versions", sa.Column("tuned", sa.Boolean()))
    op.add_column("versions", sa.Column("chosen", sa.Boolean()))
    op.add_column("versions", sa.Column("name", sa.Text()))
    op.add_column("versions", sa.Column("fingerprints", sa.LargeBinary()))
    op.execute(
        "UPDATE versions SET "
        "tuned = (lineage = version OR cause IN ('first', 'retune', 'settings', 'request')), "
        "chosen = EXISTS (SELECT 1 FROM deployments WHERE pinned "
        "AND deployments.sensor_id = versions.sensor_id AND serving = versions.version)"
    )
    choose = sa.text(
        "UPDATE versions SET chosen = TRUE WHERE sensor_id = :id AND version = :number"
    )
    for sensor, action, detail in _audited("model."):
        if action in ("promote", "pin", "rollback"):
            op.get_bind().execute(choose, {"id": sensor, "number": detail["version"]})
    with op.batch_alter_table("versions", table_kwargs=KEEP_NUMBERING) as table:
        table.alter_column("tuned", nullable=False)
        table.alter_column("chosen", nullable=False)


def _mend_keys() -> None:
    keys = sa.table(
        "keys", *map(sa.column, ("name", "created_at", "revoked_at")), sa.column("sensors", Json)
    )
    deleted = {name: when for name, _, when in _deletions()}
    connection, now = op.get_bind(), time.time_ns() // 1000
    limited = sa.select(keys).where(keys.c.sensors.is_not(None), keys.c.revoked_at.is_(None))
    for key in connection.execute(limited).all():
        if lost := [name for name in key.sensors if deleted.get(name, 0) >= key.created_at]:
            left = [name for name in key.sensors if name not in lost]
            own = keys.update().where(keys.c.name == key.name)
            connection.execute(own.values(sensors=left, revoked_at=None if left else now))
            entry = {"time": now, "actor": "upgrade", "detail": {"name": key.name, "lost": lost}}
            action = "key.changed" if left else "key.revoked"
            connection.execute(AUDIT.insert().values(**entry, action=action))


def _key(name: str) -> str:
    decomposed = unicodedata.normalize("NFD", name).casefold()
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", decomposed)).strip()
