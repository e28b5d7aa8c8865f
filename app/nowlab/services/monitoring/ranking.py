"""Orders all sensors by the attention that they need, without reading an overview of each.

One statement gives every sensor's counters and last few outputs. The rest is read only for those
where these have changed, or leave a doubt.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.services.monitoring.attention import (
    RECENT_ESTIMATES,
    RECENT_RESULTS,
    UNTRAINED,
    model_attention,
    output_attention,
)
from nowlab.services.monitoring.freshness import HABIT, classify_age, least_stale_after, patience
from nowlab_models.data import DEFAULT_METHOD
from nowlab_storage.estimates import latest, site_wide
from nowlab_storage.estimates.site_wide import Beat, SensorPulse

LARGE_SITE = 2000  # sensors; from there on, one ranking serves all who ask within KEPT_SECONDS
KEPT_SECONDS = 5.0


class RankedSensor(NamedTuple):
    attention: int
    name: str
    text: str  # that a search looks in


class _Standing(NamedTuple):
    """A sensor's target and its model's attention rating, cached until its revisions change."""

    revisions: int | None  # None while a job is due, since verdicts then change without one
    target: str
    by_batch: bool
    attention: int


class _Rhythm(NamedTuple):
    """A sensor's newest output and the time until that is stale, cached until a new output."""

    tail: str | None
    newest: Beat | None
    patience: int
    exact: bool  # else the patience is at least this


class SiteRanking:
    """Ranks a site's sensors by attention for all threads of a process, with caches."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._standings: dict[int, _Standing] = {}
        self._rhythms: dict[int, _Rhythm] = {}
        self._last: list[RankedSensor] = []
        self._taken = -math.inf

    def read(
        self, connection: Connection, present: int, examine: Callable[[str], int]
    ) -> list[RankedSensor]:
        """Returns all sensors, the most urgent first, and then by name.

        `examine` rates a named sensor's urgency the slow way, for a batch sensor or a sensor whose
        estimates may all be in compressed storage. A large site's ranking is reused for
        KEPT_SECONDS.
        """
        with self._lock:
            if len(self._last) <= LARGE_SITE or time.monotonic() - self._taken > KEPT_SECONDS:
                pulses = site_wide.sensor_summaries(connection, HABIT + 1)
                self._update_model_ratings(connection, pulses)
                self._update_stale_times(connection, pulses, present)
                known = (one for one in pulses if one.id in self._standings)
                ranked = [self._rating_and_search_text(one, present, examine) for one in known]
                self._last = sorted(ranked, key=lambda one: (-one.attention, one.name))
                self._taken = time.monotonic()
            return self._last

    def _rating_and_search_text(
        self, pulse: SensorPulse, present: int, examine: Callable[[str], int]
    ) -> RankedSensor:
        """Returns a sensor's attention rating and search text, from the caches or by `examine`."""
        standing, rhythm = self._standings[pulse.id], self._rhythms[pulse.id]
        ahead = (pulse.last_ahead or 0) > present
        if (newest := rhythm.newest) is None and not pulse.has_served:
            attention = output_attention("none", statuses=(), faulty=False, ahead=ahead)
        elif newest is None or standing.by_batch:
            attention = examine(pulse.name)
        else:
            fresh = classify_age(newest, rhythm.patience, present)
            attention = output_attention(fresh, (newest.status,), newest.faulty, ahead)
        text = f"{pulse.name} {standing.target} {pulse.asset or ''}".casefold()
        return RankedSensor(max(attention, standing.attention), pulse.name, text)

    def _update_model_ratings(self, connection: Connection, pulses: Sequence[SensorPulse]) -> None:
        """Refreshes each changed sensor's cached target, and how much its model needs a look."""
        kept, moved = {}, {}
        for pulse in pulses:
            known = self._standings.get(pulse.id)
            if known is not None and known.revisions == pulse.revisions:
                kept[pulse.id] = known
            else:
                moved[pulse.id] = None if pulse.due else pulse.revisions
        statuses = latest.deployment_statuses(connection, ids := list(moved))
        suspected = site_wide.with_recent_suspects(connection, ids, RECENT_RESULTS)
        for sensor_id, settings in site_wide.settings(connection, ids).items():
            target = settings.get("target") or ""
            target = target if isinstance(target, str) else target["name"]
            deployed = statuses.get((sensor_id, settings.get("method", DEFAULT_METHOD)), UNTRAINED)
            attention = model_attention(deployed, (sensor_id, tag_key(target)) in suspected)
            by_batch = settings.get("batch") is not None
            kept[sensor_id] = _Standing(moved[sensor_id], target, by_batch, attention)
        self._standings = kept

    def _update_stale_times(
        self, connection: Connection, pulses: Sequence[SensorPulse], present: int
    ) -> None:
        """Refreshes each sensor's cached newest output, and the time after which that is stale.

        The last few outputs give a lower bound of that time. More are read only for a sensor that
        would not be live by that bound.
        """
        kept, doubtful = {}, []
        for pulse in pulses:
            known = self._rhythms.get(pulse.id)
            if known is None or known.tail != pulse.tail:
                beats = site_wide.parse_last_outputs(pulse.tail)
                newest = beats[-1] if beats else None
                known = _Rhythm(pulse.tail, newest, least_stale_after(beats), exact=False)
            kept[pulse.id] = known
            last = None if known.exact else known.newest
            if last and classify_age(last, known.patience, present) != "live":
                doubtful.append(pulse.id)
        for sensor_id, tail in site_wide.last_outputs_texts(
            connection, doubtful, RECENT_ESTIMATES
        ).items():
            exact = patience(site_wide.parse_last_outputs(tail))
            kept[sensor_id] = kept[sensor_id]._replace(patience=exact, exact=True)
        self._rhythms = kept
