"""Opens and closes a receiver's episodes, with hysteresis, by what each survey shows."""

from collections.abc import Collection
from dataclasses import dataclass

from nowlab.services.notifications.conditions import SiteSurvey, Trouble
from nowlab_storage.admin import episodes
from nowlab_storage.admin.episodes import Episode
from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import Database


@dataclass(frozen=True)
class Subscription:
    """Says what one receiver wants to be told, and when."""

    receiver: str
    after: float  # seconds of trouble, in all, that open an episode
    clear_after: float  # seconds without it, in a row, that close one
    kinds: Collection[str] | None = None
    sensors: Collection[str] | None = None

    def wants(self, trouble: Trouble) -> bool:
        """Says whether the trouble passes the receiver's filters of kinds and sensors.

        A trouble that concerns no sensor passes the filter of sensors.
        """
        sensor = trouble.wording.sensor
        return (self.kinds is None or trouble.kind in self.kinds) and (
            self.sensors is None or sensor is None or sensor in self.sensors
        )


def advance(
    database: Database, subscription: Subscription, found: SiteSurvey, elapsed: float
) -> None:
    """Updates a receiver's stored alerts from a check of the site: adds, raises and ends them.

    `elapsed` is the seconds since the last survey. Only surveyed time counts, so an outage of
    nowlab neither opens nor closes an episode. An episode that ends before it has opened is dropped
    with no notification. Nothing is written while nothing changes.
    """
    present = {(one.kind, one.subject): one for one in found.troubles}
    with database.read() as connection:
        stored = episodes.list_current(connection, subscription.receiver)
    changed, dropped = [], []
    for before in stored:
        trouble = present.pop((before.kind, before.subject), None)
        if trouble:
            after = _with_trouble_present(before, trouble, subscription, elapsed)
        else:
            after = _with_trouble_absent(before, found, subscription, elapsed)
        after = _with_present_name(after, found)
        if after.ended_at and not after.opened:
            dropped.append(after)
        elif after != before:
            changed.append(after)
    begun = [
        _with_trouble_present(
            Episode(one.kind, one.subject, one.wording, now()), one, subscription, 0.0
        )
        for one in present.values()
        if subscription.wants(one)
    ]
    if changed or dropped or begun:
        with database.write() as connection:
            episodes.remove(connection, dropped)
            episodes.change(connection, changed)
            episodes.add(connection, subscription.receiver, begun)


def _with_trouble_present(
    episode: Episode, trouble: Trouble, wanted: Subscription, elapsed: float
) -> Episode:
    """Returns an alert's record, updated for a check that found its problem still present.

    `elapsed` is added to its time present, and it opens once that reaches `wanted.after`.
    """
    if episode.opened:
        return episode._replace(absent_for=0.0)
    present_for = episode.present_for + elapsed
    return episode._replace(
        wording=trouble.wording,
        present_for=present_for,
        absent_for=0.0,
        quiet_needed=trouble.quiet_needed,
        opened=present_for >= wanted.after,
    )


def _with_trouble_absent(
    episode: Episode, found: SiteSurvey, wanted: Subscription, elapsed: float
) -> Episode:
    """Returns an alert's record, updated for a check that did not find its problem.

    The episode ends once the trouble has been absent for long enough, or at once if its sensor was
    deleted. An open episode stays open while the survey cannot judge its kind of trouble.
    """
    sensor = episode.wording.sensor_id
    if sensor is not None and sensor not in found.sensor_names:
        return episode._replace(ended_at=now(), wording=episode.wording._replace(deleted=True))
    if episode.opened and (episode.kind, sensor) in found.undecided:
        return episode._replace(absent_for=0.0)
    absent_for = episode.absent_for + elapsed
    if absent_for < max(wanted.clear_after, episode.quiet_needed):
        return episode._replace(absent_for=absent_for)
    return episode._replace(ended_at=now() - round(absent_for * SECOND))


def _with_present_name(episode: Episode, found: SiteSurvey) -> Episode:
    """Returns an alert's record with its sensor's present name."""
    name = found.sensor_names.get(episode.wording.sensor_id or 0, episode.wording.sensor)
    return episode._replace(wording=episode.wording._replace(sensor=name))
