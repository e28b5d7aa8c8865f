"""Samples belong to assets, jobs hold leases, and artefacts have a format.

Each sensor gets an asset of its own, with the same id. Artefacts were pickled objects; they are
dropped, and a version's is rebuilt from the historian when it has to serve.
"""

import hashlib
import re
import unicodedata
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Json = sa.JSON(none_as_null=True)
MOVED = ("sample_revision", "bulk_revision", "sample_count", "last_sample")
SAMPLE_TABLES: dict[str, dict[str, bool]] = {
    "samples": {"sqlite_with_rowid": False},
    "scans": {"sqlite_with_rowid": False},
    "imports": {"sqlite_autoincrement": True},
    "batches": {},
}


def upgrade() -> None:
    _renew_tag_keys()
    _renew_fault_label_digests()
    _add_assets()
    for name, options in SAMPLE_TABLES.items():
        op.alter_column(name, "sensor_id", new_column_name="asset_id")
        # SQLite's constraints have no names. This gives them the ones that PostgreSQL made.
        names = {"fk": f"{name}_sensor_id_fkey"}
        with op.batch_alter_table(name, naming_convention=names, table_kwargs=options) as table:
            table.drop_constraint(names["fk"], type_="foreignkey")
            table.create_foreign_key(
                f"{name}_asset_id_fkey", "assets", ["asset_id"], ["id"], ondelete="CASCADE"
            )
    op.rename_table("scans", "tag_snapshots")
    op.rename_table("marks", "fault_labels")
    op.rename_table("tracks", "deployments")
    op.alter_column("deployments", "recipe", new_column_name="config")
    op.alter_column("versions", "recipe", new_column_name="config")

    op.execute("DELETE FROM artefacts")
    op.add_column("versions", sa.Column("format", sa.Integer()))
    op.execute("UPDATE versions SET format = 0, broken = NULL")
    with op.batch_alter_table("versions", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.alter_column("format", nullable=False)
    op.create_index("versions_by_format", "versions", ["format"])


def _add_assets() -> None:
    counters = ("settings_revision", "sample_revision", "bulk_revision", "snapshot_revision")
    op.create_table(
        "assets",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("name", sa.Text(), unique=True),
        sa.Column("settings", Json, nullable=False),
        sa.Column("slots", Json, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in (*counters, "sample_count")),
        sa.Column("last_sample", sa.BigInteger()),
        sqlite_autoincrement=True,
    )
    copied = ", ".join(("id", "slots", "settings_revision", *MOVED))
    op.execute(
        f"INSERT INTO assets ({copied}, settings, snapshot_revision) "
        f"SELECT {copied}, '{{}}', 0 FROM sensors"
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("SELECT setval(pg_get_serial_sequence('assets', 'id'), max(id)) FROM assets")
    op.alter_column("sensors", "blend", new_column_name="output_offset")
    op.add_column("sensors", sa.Column("asset_id", sa.BigInteger()))
    op.execute("UPDATE sensors SET asset_id = id")
    with op.batch_alter_table("sensors", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.alter_column("asset_id", nullable=False)
        table.create_foreign_key("sensors_asset_id_fkey", "assets", ["asset_id"], ["id"])
        for name in (*MOVED, "job_token", "lease_until"):
            table.drop_column(name)
    op.create_index("sensors_by_asset", "sensors", ["asset_id"])


def _renew_fault_label_digests() -> None:
    """A classifier's version fingerprints its labels by their record type, which has a new name."""
    connection = op.get_bind()
    labels = sa.text(
        "SELECT start_time, end_time, fault, batch FROM marks "
        "WHERE sensor_id = :sensor AND NOT retracted ORDER BY start_time, end_time, id"
    )
    renew = sa.text(
        "UPDATE versions SET result_digest = :new "
        "WHERE sensor_id = :sensor AND result_digest = :old"
    )
    for sensor in connection.scalars(sa.text("SELECT DISTINCT sensor_id FROM marks")).all():
        fields = [
            f"(start={start / 10**6!r}, end={end / 10**6!r}, fault={fault!r}, batch={batch!r})"
            for start, end, fault, batch in connection.execute(labels, {"sensor": sensor})
        ]
        old, new = (
            hashlib.sha256("".join(kind + one for one in fields).encode()).hexdigest()
            for kind in ("FaultMark", "FaultLabel")
        )
        connection.execute(renew, {"sensor": sensor, "old": old, "new": new})


def _renew_tag_keys() -> None:
    """Tag keys now also ignore the kind of space and the encoding of accents."""
    connection = op.get_bind()
    sensors = sa.table(
        "sensors", sa.column("id"), sa.column("slots", Json), sa.column("settings", Json)
    )
    results = sa.table("results", sa.column("sensor_id"), sa.column("target"))
    for sensor, slots, settings in connection.execute(sa.select(sensors)).all():
        own = results.c.sensor_id == sensor
        targets = connection.scalars(sa.select(results.c.target).where(own).distinct()).all()
        present = _name(settings.get("target") or "").strip().casefold()
        for old, new in _new_keys(targets, [present]).items():
            if new != old:
                connection.execute(
                    results.update().where(own, results.c.target == old).values(target="\n" + new)
                )
        # In two steps, since one target's new key may be another's old one.
        moved = results.update().where(own, results.c.target.startswith("\n"))
        connection.execute(moved.values(target=sa.func.substr(results.c.target, 2)))

        inputs = {_name(tag).strip().casefold(): tag for tag in settings["inputs"]}
        keys = _new_keys(slots, list(inputs))
        settings["inputs"] = [
            tag if keys[old] == _key(old) else _renamed(tag, keys[old])
            for old, tag in inputs.items()
        ]
        changed = sensors.update().where(sensors.c.id == sensor)
        connection.execute(changed.values(slots=[keys[old] for old in slots], settings=settings))


def _new_keys(old_keys: Any, in_use: list[str]) -> dict[str, str]:
    """Of two that now match, the one in use keeps the key, and the other gets a number."""
    keys: dict[str, str] = {}
    for number, old in enumerate(sorted(old_keys, key=lambda key: key not in in_use), start=1):
        keys[old] = f"{_key(old)} ({number})" if _key(old) in keys.values() else _key(old)
    return keys


def _key(name: str) -> str:
    decomposed = unicodedata.normalize("NFD", name).casefold()
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", decomposed)).strip()


def _name(tag: Any) -> str:
    return str(tag["name"] if isinstance(tag, dict) else tag)


def _renamed(tag: Any, name: str) -> Any:
    return tag | {"name": name} if isinstance(tag, dict) else name
