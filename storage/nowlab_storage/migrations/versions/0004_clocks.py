"""Samples that are stamped ahead, the order of answers, and renamed inputs."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

MAX_SKEW = 60_000_000


def upgrade() -> None:
    op.add_column("assets", sa.Column("last_ahead", sa.BigInteger()))
    op.add_column("assets", sa.Column("ahead_refuted", sa.Boolean()))
    ahead = (
        "UPDATE assets SET last_ahead = last_sample, last_sample = :due WHERE last_sample > :due"
    )
    due = sa.bindparam("due", time.time_ns() // 1000 + MAX_SKEW, sa.BigInteger())
    op.execute(sa.text(ahead).bindparams(due))

    op.add_column("sensors", sa.Column("former_keys", sa.JSON(none_as_null=True)))

    op.alter_column("tag_snapshots", "replaced", new_column_name="flags")
    cleared = sa.text("UPDATE tag_snapshots SET flags = :none WHERE length(flags) > 0")
    op.execute(cleared.bindparams(sa.bindparam("none", b"", sa.LargeBinary())))

    op.add_column("estimates", sa.Column("repeated_at", sa.BigInteger()))
    op.add_column("estimates", sa.Column("output_at", sa.BigInteger()))
    outputs = sa.text("output_at IS NOT NULL")
    op.create_index(
        "estimates_by_output",
        "estimates",
        ["sensor_id", "output_at"],
        sqlite_where=outputs,
        postgresql_where=outputs,
    )
