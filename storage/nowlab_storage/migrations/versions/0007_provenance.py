"""Records the samples that a version learned from, where readings were withdrawn, and imports."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("versions", sa.Column("stretches", sa.LargeBinary()))
    op.add_column("versions", sa.Column("withdrawn_at", sa.BigInteger()))
    op.add_column("versions", sa.Column("unchecked_from", sa.BigInteger()))
    op.add_column("sensors", sa.Column("withdrawals", sa.JSON(none_as_null=True)))
    _record_imports()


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
