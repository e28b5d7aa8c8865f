"""Excluded periods: nothing is learned from them or scored on them, until that is undone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import bound_of
from nowlab.errors import InvalidError, NotFoundError
from nowlab.limits import MAX_EXCLUSIONS
from nowlab.messages.labels import ExclusionRequest, ExclusionView
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import require_as_seen
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab_models.core.arrays import Bools, Ints, Texts
from nowlab_models.data import Exclusion
from nowlab_storage.admin import audit
from nowlab_storage.clock import SECOND, now, to_datetime, to_iso
from nowlab_storage.historian import history_changes
from nowlab_storage.labels import exclusions
from nowlab_storage.labels.exclusions import StoredExclusion
from nowlab_storage.labels.results import StoredResult


class Period(NamedTuple):
    start_time: int
    end_time: int
    tag: str  # "" for everything


@dataclass(frozen=True)
class Excluded:
    """A sensor's exclusions, as they bear on its samples and its results."""

    layout: SensorLayout
    periods: list[StoredExclusion]

    @staticmethod
    def load(connection: Connection, sensor: Sensor) -> "Excluded":
        return Excluded(sensor.layout, exclusions.list_all(connection, sensor.id))

    def of_columns(self, names: Sequence[str]) -> list[Exclusion]:
        """Returns the excluded periods that apply to a table whose columns are the tags `names`.

        Each has its times in seconds, and its column, a spectrum's slice, or None for all columns.
        """
        present = self.layout.present_key
        if not self.periods:
            return []
        places = {present(name): at for at, name in enumerate(names)}
        columns: dict[str, int | slice] = dict(places)
        for name, channels in self.layout.spectra.items():
            if own := [places[key] for key in map(tag_key, channels) if key in places]:
                columns[tag_key(name)] = slice(min(own), max(own) + 1)
        return [
            Exclusion(one.start_time / SECOND, one.end_time / SECOND, columns.get(present(one.tag)))
            for one in self.periods
            if not one.tag or present(one.tag) in columns
        ]

    def results(self, stored: Sequence[StoredResult]) -> set[int]:
        """Returns the keys of the results drawn wholly or partly in an excluded period."""
        if not (self.periods and stored):
            return set()
        target = self.layout.settings.target_key
        keys, drawn, last = np.array([(one.key, one.drawn, one.last) for one in stored]).T
        owners = np.array([tag_key(one.source) if one.source else target for one in stored])
        return set(keys[in_periods(self.periods, drawn, last, owners)].tolist())


def in_periods(
    periods: Sequence[Period | StoredExclusion], drawn: Ints, last: Ints, owners: Texts
) -> Bools:
    """Returns a mask of the results whose time, `drawn` to `last`, overlaps an excluded period.

    `owners` has the key of each result's target or analyser. A period for one tag applies only to
    the results that the tag owns.
    """
    inside = np.zeros(len(drawn), bool)
    for one in periods:
        concerned = owners == tag_key(one.tag) if one.tag else True
        inside |= (last >= one.start_time) & (drawn <= one.end_time) & concerned
    return inside


def list_exclusions(context: ServiceContext, name: str) -> list[ExclusionView]:
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        return [exclusion_view(sensor, one) for one in exclusions.list_all(connection, sensor.id)]


def exclude(
    context: ServiceContext,
    actor: str,
    name: str,
    request: ExclusionRequest,
    based_on: str | None = None,
) -> ExclusionView:
    """Stores a period that is kept out of the sensor's training and scores, and returns it.

    Sending the same period and tag again returns the existing exclusion.
    """
    with context.database.write() as connection:
        sensor = context.sensor(connection, name, lock=True)
        return add_exclusion(connection, actor, sensor, request, based_on)


def add_exclusion(
    connection: Connection,
    actor: str,
    sensor: Sensor,
    request: ExclusionRequest,
    based_on: str | None = None,
) -> ExclusionView:
    """Stores and audits an exclusion for a locked sensor, and marks the sensor for training.

    Returns the exclusion. If the same period and tag are excluded already, nothing is stored.
    """
    start, end = (bound_of(one, sensor.layout.zone, 0) for one in (request.start, request.end))
    if end < start:
        raise InvalidError("The end is before the start.", "end")
    tag = _require_excludable_tag(connection, sensor, request.tag) if request.tag else ""
    present = exclusions.list_all(connection, sensor.id)
    for one in present:
        if (one.start_time, one.end_time, exclusion_view(sensor, one).tag or "") == (
            start,
            end,
            tag,
        ):
            return exclusion_view(sensor, one)
    require_as_seen(connection, sensor, based_on)
    if len(present) >= MAX_EXCLUSIONS:
        raise InvalidError(f"A sensor holds {MAX_EXCLUSIONS} exclusions. Join some.", "start")
    period = {"start_time": start, "end_time": end, "tag": tag, "note": request.note}
    made = exclusions.add(connection, sensor.id, **period, actor=actor, made_at=now())
    _audit_exclusion(connection, actor, "exclusion.added", sensor, made)
    tags = list(map(tag_key, sensor.layout.spectra.get(tag, [tag]))) if tag else None
    history_changes.withdraw_from_sensor(connection, sensor.id, [(start, end)], tags)
    return exclusion_view(sensor, made)


def undo_exclusion(
    context: ServiceContext, actor: str, name: str, exclusion_id: int, based_on: str | None = None
) -> None:
    """Deletes an exclusion, audits that, and marks its samples as changed so models learn them."""
    with context.database.write() as connection:
        sensor = context.sensor(connection, name, lock=True)
        found = [
            one for one in exclusions.list_all(connection, sensor.id) if one.id == exclusion_id
        ]
        if not found:
            raise NotFoundError(f"There is no exclusion {exclusion_id}. It may be undone.", "id")
        require_as_seen(connection, sensor, based_on)
        exclusions.remove(connection, exclusion_id)
        _audit_exclusion(connection, actor, "exclusion.undone", sensor, found[0])
        history_changes.note_for_sensor(connection, sensor.id, found[0].start_time)


def _require_excludable_tag(connection: Connection, sensor: Sensor, tag: str) -> str:
    """Returns the tag in the sensor's own spelling, or raises if it cannot be excluded."""
    settings = sensor.settings
    names = [*sensor.layout.inputs, *sensor.layout.spectra, *sensor.results(connection).analysers()]
    names += [settings.target_tag.name] if settings.target_tag else []
    if found := next((name for name in names if tag_key(name) == tag_key(tag)), None):
        return found
    if link := sensor.layout.upstream.get(tag_key(tag)):
        raise InvalidError(f"{tag!r} is no tag. Exclude that period in {link.name!r}.", "tag")
    if settings.input_tag(tag):
        raise InvalidError(f"{tag!r} is calculated. Exclude a tag of its formula.", "tag")
    raise InvalidError(f"{tag!r} is no tag, target or analyser of this sensor.", "tag")


def _audit_exclusion(
    connection: Connection, actor: str, action: str, sensor: Sensor, period: StoredExclusion
) -> None:
    """Writes an exclusion, or its undoing, to the audit log."""
    times = {"start": to_iso(period.start_time), "end": to_iso(period.end_time)}
    audit.record(connection, actor, action, sensor.name, **times, tag=period.tag, note=period.note)


def exclusion_view(sensor: Sensor, one: StoredExclusion) -> ExclusionView:
    """Returns a stored exclusion as the API shows it, with the tag under its present name."""
    names = {tag_key(name): name for name in sensor.layout.inputs}
    return ExclusionView(
        id=one.id,
        start=to_datetime(one.start_time),
        end=to_datetime(one.end_time),
        tag=names.get(sensor.layout.present_key(one.tag), one.tag) or None,
        note=one.note,
        actor=one.actor,
        made_at=to_datetime(one.made_at),
    )
