"""Gives the serving versions new artefacts after an upgrade or a restore, before traffic comes."""

import logging

from nowlab.services.training.jobs import train_now
from nowlab_storage import sensors
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.registry import versions

log = logging.getLogger(__name__)


def rebuild_serving_versions(database: Database) -> None:
    """Retrains every serving version that cannot be loaded, and returns when all are done.

    Running workers may take some of the jobs. A sensor that fails is logged and skipped.
    """
    with database.read() as connection:
        names = versions.list_sensors_to_rebuild(connection)
    for name in names:
        with database.write() as connection:
            if (state := sensors.find(connection, name, lock=True)) and not state.due:
                sensors.raise_revisions(connection, state.id, "training_revision")
    for done, name in enumerate(names):
        log.info("Rebuilding the models of %r (%d of %d sensors).", name, done + 1, len(names))
        try:
            train_now(database, name)
        except StorageUnavailableError:
            raise
        except Exception:  # it is on record, and must not keep the other sensors from serving
            log.exception("The models of %r could not be rebuilt.", name)
