"""Keeps a sensor's serving models in memory, and stores what they have made of the lab."""

import logging
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.context import IDLE_SECONDS, MAX_LOADED_SENSORS, ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.services.serving.bias_limits import ServedBias
from nowlab.services.serving.model_choice import ModelCache
from nowlab.services.serving.model_loading import load_models, revisions_of
from nowlab_storage import sensors
from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import StorageUnavailableError

log = logging.getLogger(__name__)


def current_models(context: ServiceContext, connection: Connection, sensor: Sensor) -> ModelCache:
    """Returns the sensor's models from the cache, or loads them if its revisions have changed.

    A new load also stores the suspect results and the served bias, and asks for a training job if a
    version has become unreadable.
    """
    cache = context.cache(sensor)
    with cache.loading:
        known = cache.get(ModelCache)
        model, training = revisions_of(sensor)
        if known is not None and known.revision[0] >= model and known.revision[1] >= training:
            return known
        models = load_models(connection, sensor, known)
        # Once only: if the worker can read what this process cannot, more jobs would not help.
        if models.unreadable - (known.unreadable if known else set()):
            with context.database.write(on=connection) as writing:
                sensors.raise_revisions(writing, sensor.id, "training_revision")
        _record(context, connection, sensor, models)
        cache.put(ModelCache, models)
    return models


def take_effect(context: ServiceContext, name: str) -> ModelCache | None:
    """Reloads a sensor's models after a committed change, so that it acts at once; returns them.

    If the sensor is gone or the database is unavailable, it returns None and does not raise: the
    change must still be reported, and the next request loads the models.
    """
    with suppress(NotFoundError, StorageUnavailableError), context.database.read() as connection:
        return current_models(context, connection, context.sensor(connection, name))
    return None


def preload(context: ServiceContext, stop: threading.Event) -> None:
    """Loads the models of served sensors with recent samples into the cache, until `stop` is set.

    Otherwise a large site's first minute of requests would take longer than a minute.
    """
    with context.database.read() as connection:
        since = now() - round(IDLE_SECONDS * SECOND)
        served = [one for one in sensors.list_all(connection) if one.first_served is not None]
    names = [one.name for one in served if (one.asset.last_sample or 0) > since]
    for name in takewhile(lambda _: not stop.is_set(), names[:MAX_LOADED_SENSORS]):
        try:
            with suppress(NotFoundError), context.database.read() as connection:
                current_models(context, connection, context.sensor(connection, name))
        except StorageUnavailableError:
            raise
        except Exception:  # one sensor must not keep the others from being served
            log.exception("The models of %s did not load.", name)


def _record(
    context: ServiceContext, connection: Connection, sensor: Sensor, models: ModelCache
) -> None:
    """Stores which results the serving model finds suspect, and a held version's served bias.

    Call it before any estimate is served. If another replica has stored a bias first, `models` is
    changed to serve that bias.
    """
    loaded = models.output
    serving = [one.serving for one in models.deployments.values()]
    if loaded is None or loaded.taken_in is None or loaded.version.version not in serving:
        return
    bias, version = loaded.bias, loaded.version
    moved = bias is not None and bias.served != bias.stored
    verdicts = sensor.results(connection).changed_suspects(models.suspects, models.judged)
    if not (moved or verdicts):
        return
    with context.database.write(on=connection) as writing:
        if (state := sensors.find(writing, sensor.name, lock=True)) is None:
            return
        current = state.revisions == sensor.state.revisions
        if current:
            sensor.results(writing).change(verdicts)
        if bias is None or not moved:
            return
        stored = ServedBias.load(writing, sensor)
        # Another replica may have moved it at a sample that came after `sensor` was read.
        overtaken = stored and bias.served.time < stored.time <= (state.asset.last_sample or 0)
        if current and stored == bias.stored and not overtaken:
            bias.served.save(writing, sensor)
        elif stored is not None and stored.version == version.version:
            models.regressors[version.method] = replace(loaded, bias=replace(bias, served=stored))
