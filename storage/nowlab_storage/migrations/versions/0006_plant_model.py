"""Composite samples, analysers, exclusions, text readings and off-spec probabilities."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("results", "result_revisions"):
        op.add_column(
            table, sa.Column("end_time", sa.BigInteger(), nullable=False, server_default="0")
        )
        op.add_column(
            table, sa.Column("source", sa.Text(), nullable=False, server_default=sa.text("''"))
        )
    op.drop_index("results_by_arrival", "results")
    owner = ["sensor_id", "target", "source"]
    op.create_index("results_by_arrival", "results", [*owner, "known", "drawn"])
    op.create_index("results_by_source", "results", [*owner, "drawn"])
    op.add_column("sensors", sa.Column("calibrations", sa.JSON(none_as_null=True)))
    op.add_column("estimates", sa.Column("off_spec", sa.Double()))
    op.create_table(
        "texts",
        sa.Column("code", sa.Double(), primary_key=True),
        sa.Column("text", sa.Text(), nullable=False),
    )
    op.create_table(
        "exclusions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column(
            "sensor_id",
            sa.BigInteger(),
            sa.ForeignKey("sensors.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("start_time", sa.BigInteger(), nullable=False),
        sa.Column("end_time", sa.BigInteger(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("made_at", sa.BigInteger(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("exclusions_by_sensor", "exclusions", ["sensor_id"])
