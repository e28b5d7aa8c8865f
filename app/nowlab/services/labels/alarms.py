"""Finds the lab results that were drawn while the sensor's classifier named a fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from nowlab.services.labels.sample_join import tolerance_at
from nowlab.services.sensor import Sensor
from nowlab_storage.estimates import verdicts
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.fault_labels import StoredFaultLabel
from nowlab_storage.labels.results import StoredResult

# A job has marked these for a reason that says nothing about an alarm.
_UNDECIDED = "no_sample", "in_fault", "excluded"


@dataclass(frozen=True)
class Alarmed:
    """The keys of results drawn in an alarm. Those that a person vouched for are `overruled`."""

    standing: set[int]
    overruled: set[int]


def alarmed(connection: Connection, sensor: Sensor, stored: Sequence[StoredResult]) -> Alarmed:
    """Returns the keys of the lab results drawn during a fault alarm, in two sets.

    `overruled` results were confirmed, or their time labeled `normal`; `standing` are the rest. It
    goes by a result's stored `unused` mark, or else by the diagnosis served then, so that neither a
    later classifier nor the expiry of estimates changes what is learned.
    """
    found, labels = Alarmed(set(), set()), fault_labels.list_all(connection, sensor.id)
    normal = [one for one in labels if one.fault == "normal"]
    for result in stored if len(normal) < len(labels) else ():
        undecided = result.checked_drawn != result.drawn or result.unused in _UNDECIDED
        served = _was_alarm_served(connection, sensor, result) if undecided else None
        marked = result.unused == "in_alarm" and result.checked_drawn in (None, result.drawn)
        if marked if served is None else served:
            sound = result.confirmed or _is_labeled(connection, sensor, result, normal)
            (found.overruled if sound else found.standing).add(result.key)
    return found


def _was_alarm_served(connection: Connection, sensor: Sensor, result: StoredResult) -> bool | None:
    """Says whether a fault alarm was served for a lab result's sample, or None if unknown.

    For a composite, more than half of the diagnoses in its period must be alarms.
    """
    first_served, reader = sensor.state.first_served, sensor.reader(connection)
    if first_served is None or result.last < first_served:
        return None
    by_batch = sensor.settings.batch is not None
    if result.end_time and not by_batch:
        share = verdicts.alarm_share(connection, sensor.id, result.drawn, result.last)
        return None if share is None else share > 0.5
    batch = result.batch if by_batch else ""
    moment = _sampling_midpoint(connection, sensor, result)
    verdict = verdicts.last_until(connection, sensor.id, moment, batch)
    if verdict is None:
        return None
    if not verdict.alarm:
        return False
    return True if batch or moment - verdict.time <= tolerance_at(reader, moment) else None


def _is_labeled(
    connection: Connection, sensor: Sensor, result: StoredResult, labels: Sequence[StoredFaultLabel]
) -> bool:
    """Says whether one of these fault labels covers the result's sample."""
    moment = _sampling_midpoint(connection, sensor, result)
    return any(
        one.start_time <= moment <= one.end_time
        and (one.batch == result.batch or not (one.batch and result.batch))
        for one in labels
    )


def _sampling_midpoint(connection: Connection, sensor: Sensor, result: StoredResult) -> int:
    """Returns the single time at which to look up a lab result: the middle of its sampling window.

    For a batch sensor it is the window's end, or the batch's last reading if that is earlier.
    """
    if sensor.settings.batch is None:
        return (result.drawn + result.last) // 2
    span = sensor.reader(connection).batch_span(result.batch) if result.batch else None
    return min(result.last, span[1]) if span else result.last
