"""Whether this installation can read what the database holds."""

from sqlalchemy import Connection, func, select, text

from nowlab_models.registry import METHODS
from nowlab_models.serialization import FORMAT
from nowlab_storage.db.database import UnreadableFormatError, present_format
from nowlab_storage.db.tables import deployments, versions

_TABLES = text("SELECT version_num FROM alembic_version")
_MODELS = select(func.max(versions.c.format))
_METHODS = select(deployments.c.method).distinct()


def check(connection: Connection) -> None:
    """Raises UnreadableFormatError if this installation cannot read the database.

    That is so if the tables or the stored models have a newer format, or if a sensor uses a method
    that is not installed.
    """
    stored = connection.scalar(_TABLES)
    if stored is not None and stored > present_format():
        raise UnreadableFormatError(
            f"The database has format {stored}, and this nowlab reads {present_format()}. "
            "Run the same release everywhere."
        )
    newest = connection.scalar(_MODELS) or 0
    if newest > FORMAT:
        raise UnreadableFormatError(
            f"The database holds models of format {newest}, and this nowlab reads {FORMAT}. "
            "Upgrade nowlab."
        )
    if unknown := set(connection.scalars(_METHODS)) - set(METHODS):
        raise UnreadableFormatError(
            f"A sensor uses the method {min(unknown)!r}, which is not installed here. "
            "Install its package."
        )
