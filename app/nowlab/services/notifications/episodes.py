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
    """Updates a receiver's stored episodes of trouble from a survey: adds, opens and ends them.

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
            after = _seen(before, trouble, subscription, elapsed)
        else:
            after = _unseen(before, found, subscription, elapsed)
        after = _renamed(after, found)
        if after.ended_at and not after.opened:
            dropped.append(after)
        elif after != before:
            changed.append(after)
    begun = [
        _seen(Episode(one.kind, one.subject, one.wording, now()), one, subscription, 0.0)
        for one in present.values()
        if subscription.wants(one)
    ]
    if changed or dropped or begun:
        with database.write() as connection:
            episodes.remove(connection, dropped)
            episodes.change(connection, changed)
            episodes.add(connection, subscription.receiver, begun)


def _seen(episode: Episode, trouble: Trouble, wanted: Subscription, elapsed: float) -> Episode:
    """Returns the episode updated for a survey that found its trouble still present.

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


def _unseen(episode: Episode, found: SiteSurvey, wanted: Subscription, elapsed: float) -> Episode:
    """Returns the episode updated for a survey that did not find its trouble.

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


def _renamed(episode: Episode, found: SiteSurvey) -> Episode:
    """Returns the episode with its sensor's present name."""
    name = found.sensor_names.get(episode.wording.sensor_id or 0, episode.wording.sensor)
    return episode._replace(wording=episode.wording._replace(sensor=name))
