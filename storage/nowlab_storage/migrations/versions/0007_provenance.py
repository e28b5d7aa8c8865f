"""Records the samples that a version learned from, and where readings were withdrawn."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("versions", sa.Column("stretches", sa.LargeBinary()))
    op.add_column("versions", sa.Column("withdrawn_at", sa.BigInteger()))
    op.add_column("versions", sa.Column("unchecked_from", sa.BigInteger()))
    op.add_column("sensors", sa.Column("withdrawals", sa.JSON(none_as_null=True)))
