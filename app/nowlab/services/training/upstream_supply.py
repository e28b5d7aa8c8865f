"""Keeps an estimate of each upstream sensor for each lab sample of the sensor that it feeds.

One is worked out once, and again only when what it rests on has changed. One that comes out
otherwise is a changed reading, which `provenance` then compares with each version.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.sensor import Sensor
from nowlab.services.training.replay import SensorReplay
from nowlab_models.preprocessing.alignment import MOMENTS
from nowlab_storage import sensors
from nowlab_storage.clock import from_seconds
from nowlab_storage.db.database import Database
from nowlab_storage.historian import history_changes, upstream_estimates
from nowlab_storage.historian.upstream_estimates import Draw, UpstreamEstimate

DRAWS_A_COMMIT = 50  # so that a long replay that is cut off need not start again

_Changes = Sequence[tuple[Draw, UpstreamEstimate, UpstreamEstimate]]  # each as it was, and as it is


def supply_upstream(database: Database, sensor: Sensor, alone: bool) -> bool:
    """Updates the stored upstream estimates that a sensor trains on, furthest upstream first.

    Returns whether there was anything to do. It stops if the settings change meanwhile, since that
    calls for another job anyway. With `alone`, an ensemble answers only for its own method.
    """
    with database.read() as connection:
        upstream = list(
            filter(None, (one.sensor(connection) for one in sensor.layout.upstream.values()))
        )
    if not upstream or len(upstream) < len(sensor.layout.upstream):
        return False
    further = [supply_upstream(database, one, alone) for one in upstream]
    with database.read() as connection:
        replays = {
            link.id: SensorReplay(connection, found, alone)
            for link in sensor.layout.upstream.values()
            if (found := link.sensor(connection))  # anew, since that may have marked its samples
        }
        complete = len(replays) == len(upstream)
        return (complete and _refresh_estimates(database, connection, sensor, replays)) or any(
            further
        )


def _refresh_estimates(
    database: Database, connection: Connection, sensor: Sensor, replays: dict[int, SensorReplay]
) -> bool:
    """Recomputes a sensor's outdated upstream estimates, and deletes those no lab sample needs.

    An estimate is outdated if it is missing, is marked stale, or has another `SensorReplay.basis`
    now. `replays` is by upstream sensor id. Returns whether there was anything to do.
    """
    stored, blank = upstream_estimates.list_all(connection, sensor.id), UpstreamEstimate()
    bases = {
        draw: replays[draw.upstream_id].basis(draw.end_time)
        for draw in _sampling_periods(connection, sensor, list(replays))
    }
    outdated = [
        draw
        for draw, basis in bases.items()
        if (one := stored.get(draw, blank)).basis != basis or one.stale is not None
    ]
    gone, revision = stored.keys() - bases.keys(), sensor.state.training_revision
    if not (outdated or gone):
        return False
    with database.write(on=connection) as writing:
        if not _is_unchanged(writing, sensor):
            return True
        upstream_estimates.claim(writing, sensor.id, outdated, revision)
        upstream_estimates.remove(writing, sensor.id, gone)
        _mark_samples_changed(writing, sensor, [(draw, stored[draw], blank) for draw in gone])
    for first in range(0, len(outdated), DRAWS_A_COMMIT):
        found = [
            (draw, _upstream_estimate(replays[draw.upstream_id], draw, bases[draw]))
            for draw in outdated[first : first + DRAWS_A_COMMIT]
        ]
        with database.write(on=connection) as writing:
            if not _is_unchanged(writing, sensor):
                return True
            upstream_estimates.store(writing, sensor.id, found, revision)
            _mark_samples_changed(
                writing, sensor, [(draw, stored.get(draw, blank), one) for draw, one in found]
            )
    return True


def _sampling_periods(
    connection: Connection, sensor: Sensor, upstream_ids: list[int]
) -> Iterator[Draw]:
    """Yields each usable result's sampling period, once per upstream sensor, in time order."""
    window = TrainingResults(connection, sensor).window()
    for one in sorted([*window.earlier, *window.results], key=lambda one: one.drawn):
        span = from_seconds(one.drawn - one.span), from_seconds(one.drawn)
        yield from (Draw(upstream_id, *span) for upstream_id in upstream_ids)


def _upstream_estimate(replay: SensorReplay, draw: Draw, basis: str) -> UpstreamEstimate:
    """Returns what an upstream sensor would have estimated while one lab sample was drawn.

    For a composite sample that is the mean of estimates at evenly spaced times, and has no value
    unless more than half of those exist. `basis` is a hash of the data behind the estimate.
    """
    span = draw.end_time - draw.start_time
    moments = sorted({draw.start_time + span * part // MOMENTS for part in range(MOMENTS + 1)})
    found = list(filter(None, map(replay.estimate, moments)))
    if 2 * len(found) <= len(moments):
        return UpstreamEstimate(basis=basis)
    means = np.array([(one.value, one.half_width) for _, one in found], float).mean(axis=0)
    # Single precision, so that a change which is undone gives the very same number again.
    value, half_width = means.astype(np.float32).tolist()
    return UpstreamEstimate(min(found[0][0], draw.start_time), value, half_width, basis)


def _is_unchanged(connection: Connection, sensor: Sensor) -> bool:
    """Locks the sensor's row, and says whether its settings are unchanged since it was read."""
    state = sensors.find(connection, sensor.name, lock=True)
    return state is not None and (state.id, state.settings_revision) == sensor.layout.revision


def _mark_samples_changed(connection: Connection, sensor: Sensor, changes: _Changes) -> None:
    """Records changed upstream estimates as changes to the sensor's samples.

    An estimate that had a value, and now rests on other settings or results, is also recorded as a
    withdrawal, since a version may have learned the old value. Any other counts as late data.
    """
    changed = [(draw, old, new) for draw, old, new in changes if old[:2] != new[:2]]
    times = {draw: old.first_time or new.first_time or 0 for draw, old, new in changed}
    if changed:
        history_changes.note_for_sensor(connection, sensor.id, min(times.values()))
    corrected = [
        draw
        for draw, old, new in changed
        if old.value is not None and new.basis not in ("", old.basis)
    ]
    if corrected:
        span = min(times[draw] for draw in corrected), max(draw.end_time for draw in corrected)
        history_changes.withdraw_from_sensor(connection, sensor.id, [span])
