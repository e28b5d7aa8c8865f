"""Carries a tank's contents from one request to the next, for as long as their samples stand."""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from nowlab.services.context import SensorCache
from nowlab.services.labels.upstream_columns import history_of
from nowlab.services.sensor import Sensor
from nowlab_models.contract import Regressor
from nowlab_models.data import Exclusion
from nowlab_models.preprocessing.masking import without_excluded
from nowlab_models.preprocessing.memory_history import MappedHistory
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds

WATCHED_MEMORIES = 4  # in which late samples are looked for, since a tank may stand for long


@dataclass(frozen=True)
class Recall:
    """A cached copy of a model that knows the tank's contents from the samples before `time`."""

    revision: int
    time: int
    hidden: list[Exclusion]
    original: Regressor
    copy: Regressor


def note_for_tank(cache: SensorCache, revision: int, first: int) -> None:
    """Updates the cached tank contents after a commit, or drops them if earlier samples changed.

    `revision` is the samples' revision before the commit, and `first` the earliest changed time.
    """
    if (kept := cache.get(Recall)) and kept.revision == revision:
        cache.put(Recall, replace(kept, revision=revision + 1) if first >= kept.time else None)


def with_contents(
    connection: Connection,
    sensor: Sensor,
    cache: SensorCache,
    model: Regressor,
    hidden: list[Exclusion],
    earliest: int,
    time: int,
) -> Regressor:
    """Returns a copy of the model that knows the tank's contents at a time in [earliest, time].

    The cached copy is used if it is of this model and within that range. Otherwise the contents are
    worked out from the stored samples, without the `hidden` exclusions, and cached.
    """
    kept, state = cache.get(Recall), sensor.state.asset
    fits = kept and kept.time <= time and kept.hidden == hidden
    if kept and not (fits and _is_current(connection, sensor, kept)):
        kept = None
    if kept and kept.original is model and kept.time >= earliest:
        time, copy = kept.time, kept.copy
    else:
        history = MappedHistory(
            history_of(connection, sensor, model.spec), partial(without_excluded, exclusions=hidden)
        )
        copy = model.recalling(history, time / SECOND, kept.copy if kept else None)
    cache.put(Recall, Recall(state.sample_revision, time, hidden, model, copy))
    return copy


def _is_current(connection: Connection, sensor: Sensor, kept: Recall) -> bool:
    """Returns whether no replica has changed the samples that the cached tank contents rest on."""
    state = sensor.state.asset
    if kept.revision >= state.sample_revision or kept.revision < state.bulk_revision:
        return kept.revision >= state.sample_revision
    start = max(kept.time - from_seconds(WATCHED_MEMORIES * kept.copy.memory), EARLIEST)
    return not len(sensor.reader(connection).sent_since(kept.revision, start, kept.time - 1, 1))
