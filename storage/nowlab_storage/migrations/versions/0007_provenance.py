"""Records what versions learned from, imports, and readings that are withdrawn or misdated."""

import struct
import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "attempts",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("outcome", sa.JSON(none_as_null=True), nullable=False),
    )
    op.add_column("versions", sa.Column("withdrawn_at", sa.BigInteger()))
    op.add_column("versions", sa.Column("unchecked_from", sa.BigInteger()))
    op.add_column("sensors", sa.Column("withdrawals", sa.JSON(none_as_null=True)))
    op.drop_table("pseudo_labels")  # a version's artefact holds them
    _share_pieces()
    _index_results()
    _keep_aliases()
    _record_imports()
    _follow_sources()
    _keep_misdated()
    _keep_upstream_estimates()
    _watch_connectors()
    _add_packed_blocks("sample_blocks", "asset_id", "assets.id")
    _add_packed_blocks("snapshot_blocks", "asset_id", "assets.id")
    _add_packed_blocks("estimate_blocks", "sensor_id", "sensors.id")


def _add_packed_blocks(table: str, owner: str, parent: str) -> None:
    """Leaves the rows where they are, for the worker to pack."""
    key = sa.ForeignKey(parent, ondelete="CASCADE")
    op.create_table(
        table,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column(owner, sa.BigInteger(), key, nullable=False),
        sa.Column("first_time", sa.BigInteger(), nullable=False),
        sa.Column("last_time", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("mark", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index(f"{table}_by_time", table, [owner, "last_time", "first_time"])
    op.create_index(f"{table}_by_start", table, [owner, "first_time"])
    op.create_index(f"{table}_by_mark", table, [owner, "mark", "last_time"])


def _watch_connectors() -> None:
    def required(**kinds: Any) -> list[sa.Column[Any]]:
        return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]

    op.create_table(
        "connectors",
        sa.Column("name", sa.Text(), primary_key=True),
        *required(kind=sa.Text, file=sa.Text, replica=sa.Text, state=sa.Text),
        *required(since=sa.BigInteger, reported_at=sa.BigInteger),
        sa.Column("last_error", sa.Text()),
        sa.Column("last_error_at", sa.BigInteger()),
        *required(counts=sa.JSON(none_as_null=True)),
    )
    op.create_table(
        "episodes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *required(receiver=sa.Text, kind=sa.Text, subject=sa.Text),
        *required(wording=sa.JSON(none_as_null=True), began_at=sa.BigInteger),
        *required(present_for=sa.Double, absent_for=sa.Double, quiet_needed=sa.Double),
        *required(opened=sa.Boolean, told=sa.Boolean, ended_at=sa.BigInteger),
        sa.UniqueConstraint("receiver", "kind", "subject", "ended_at"),
        sqlite_autoincrement=True,
    )


def _keep_upstream_estimates() -> None:
    owners, times = ("sensor_id", "upstream_id"), ("start_time", "end_time")
    op.create_table(
        "upstream_estimates",
        *(
            sa.Column(
                name,
                sa.BigInteger(),
                sa.ForeignKey("sensors.id", ondelete="CASCADE"),
                nullable=False,
            )
            for name in owners
        ),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in times),
        sa.Column("first_time", sa.BigInteger()),
        sa.Column("value", sa.Double()),
        sa.Column("half_width", sa.Double()),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("stale", sa.BigInteger()),
        sa.PrimaryKeyConstraint(*owners, *times),
    )
    op.create_index("upstream_estimates_by_upstream", "upstream_estimates", owners[::-1])


def _share_pieces() -> None:
    def owner(name: str, parent: str) -> sa.Column[int]:
        key = sa.ForeignKey(parent, ondelete="CASCADE")
        return sa.Column(name, sa.BigInteger(), key, nullable=False)

    op.create_table(
        "pieces",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        owner("sensor_id", "sensors.id"),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.UniqueConstraint("sensor_id", "digest"),
    )
    op.create_table(
        "version_pieces",
        owner("version_id", "versions.id"),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("place", sa.Integer(), nullable=False),
        owner("piece_id", "pieces.id"),
        sa.PrimaryKeyConstraint("version_id", "part", "place"),
        sqlite_with_rowid=False,
    )
    op.create_index("version_pieces_by_piece", "version_pieces", ["piece_id"])


def _index_results() -> None:
    op.add_column("results", sa.Column("revised", sa.BigInteger()))
    op.add_column("sensors", sa.Column("removed_results", sa.BigInteger()))
    op.execute("UPDATE results SET revised = 0 WHERE confirmed")
    tests = {"end_time": "> 0", "suspect": "IS NOT NULL", "revised": "IS NOT NULL"}
    for column, test in tests.items():
        where, columns = sa.text(f"{column} {test}"), ["sensor_id", "target", column]
        op.create_index(
            f"results_by_{column}", "results", columns, sqlite_where=where, postgresql_where=where
        )


def _keep_aliases() -> None:
    owner = sa.ForeignKey("results.key", ondelete="CASCADE")
    op.create_table(
        "result_aliases",
        sa.Column("label", sa.BigInteger(), owner, nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("label", "alias"),
    )
    op.create_index("result_aliases_by_alias", "result_aliases", ["alias"])


def _record_imports() -> None:
    for name in ("state", "digest"):
        op.add_column("imports", sa.Column(name, sa.Text()))
    for name in ("summary", "new_slots", "labels"):
        op.add_column("imports", sa.Column(name, sa.JSON(none_as_null=True)))
    op.create_index("imports_by_asset", "imports", ["asset_id"])
    for table in ("hidden_blocks", "prior_blocks"):
        owner = sa.ForeignKey("imports.id", ondelete="CASCADE")
        op.create_table(
            table,
            sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
            sa.Column("import_id", sa.BigInteger(), owner, nullable=False),
            sa.Column("first_time", sa.BigInteger(), nullable=False),
            sa.Column("last_time", sa.BigInteger(), nullable=False),
            sa.Column("batches", sa.JSON(none_as_null=True)),
            sa.Column("times", sa.LargeBinary(), nullable=False),
            sa.Column("readings", sa.LargeBinary(), nullable=False),
            sqlite_autoincrement=True,
        )
        op.create_index(f"{table}_by_time", table, ["import_id", "last_time", "first_time"])


def _follow_sources() -> None:
    op.create_table(
        "sources",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("connector", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("place", sa.JSON(none_as_null=True), nullable=False),
    )
    owner = sa.ForeignKey("assets.id", ondelete="CASCADE")
    op.create_table(
        "fetches",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("asset_id", sa.BigInteger(), owner, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("replaces", sa.Boolean(), nullable=False),
        sa.Column("start_time", sa.BigInteger(), nullable=False),
        sa.Column("end_time", sa.BigInteger()),
        sa.Column("reached", sa.BigInteger(), nullable=False),
        sa.Column("import_id", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("tally", sa.JSON(none_as_null=True), nullable=False),
        sqlite_autoincrement=True,
    )


def _keep_misdated() -> None:
    """Which tags were stamped ahead is not known, so all of such an asset's are marked."""
    owner = sa.ForeignKey("assets.id", ondelete="CASCADE")
    op.create_table(
        "misdated",
        sa.Column("asset_id", sa.BigInteger(), owner, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("batch", sa.Text(), nullable=False),
        sa.Column("arrived", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("readings", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("asset_id", "time", "digest"),
    )
    op.create_index("misdated_by_arrival", "misdated", ["asset_id", "arrived", "time", "digest"])
    op.drop_column("assets", "ahead_refuted")
    op.add_column("assets", sa.Column("fast_tags", sa.LargeBinary()))
    ahead = sa.text(
        "SELECT id, slots, last_sample, last_ahead FROM assets WHERE last_ahead IS NOT NULL"
    )
    mark = sa.text("UPDATE assets SET fast_tags = :runs WHERE id = :id")
    for asset, slots, on_time, last in op.get_bind().execute(ahead.columns(slots=sa.JSON())).all():
        run = (on_time or 0) + 1, last, max(last - time.time_ns() // 1000, 0)
        runs = b"".join(struct.pack("<4q", slot, *run) for slot in range(len(slots)))
        op.get_bind().execute(mark, {"runs": runs, "id": asset})
