"""When the last report of a tag stops standing: after a silence, or by a report with no time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from nowlab.messages.events import TagEvent
from nowlab.services.asset import Asset, KeptTag
from nowlab_storage.clock import MAX_SKEW, latest_on_time
from nowlab_storage.historian import tag_snapshots
from nowlab_storage.historian.tag_snapshots import WITHDRAWN, TagSnapshot

HOLD_INTERVALS = 5  # as for the tags of a file
# What a report keeps of the hold before it. An hour comes down to a minute in 15 reports, so a few
# quick changes of a setpoint leave it minutes.
HOLD_KEPT = 0.75
SHORTEST_HOLD = MAX_SKEW  # two gateways of one asset may be this far apart

Routed = tuple[list[KeptTag], list[TagEvent]]  # each event with its tag, at the same place


def learned_hold(interval: int, hold_before: int) -> int:
    """Returns how long a tag's value stays valid, if it came `interval` after the one before.

    That is HOLD_INTERVALS such intervals, but at least HOLD_KEPT of the last report's hold, and
    SHORTEST_HOLD. All are microseconds.
    """
    return max(HOLD_INTERVALS * interval, round(HOLD_KEPT * hold_before), SHORTEST_HOLD)


def hold_endings(connection: Connection, asset: Asset, dated: Routed, undated: Routed) -> Routed:
    """Returns NaN events that stop tags' last values from being carried into new samples.

    A tag gets one if its last event in the payload is `undated`, unless the payload only backfills
    that tag or is a repeat. Its time is the payload's newest, or the newest stored if later.
    """
    last_dated = {tag.slot: event.index for tag, event in zip(*dated, strict=True)}
    open_ended = {
        tag: event
        for tag, event in zip(*undated, strict=True)
        if event.index > last_dated.get(tag.slot, -1)
    }
    limit, where = latest_on_time(), (connection, asset.id, asset.layout.width)
    sent = _latest_event_time(dated[1], limit) or _latest_event_time(undated[1], limit)
    newest = tag_snapshots.last_up_to(*where, limit)
    then = tag_snapshots.last_up_to(*where, sent)
    endings: Routed = [], []
    for tag, event in open_ended.items():
        time, backfill, repeat = sent, False, False
        if newest is not None:
            reported = int(newest.reports["time"][tag.slot])
            time = max(sent, newest.time, reported)
            backfill = tag.slot in last_dated and sent < reported
            repeat = then is not None and sent < newest.start and _had_bad_report(then, tag.slot)
        if time and not backfill and not repeat:
            endings[0].append(tag)
            endings[1].append(replace(event, time=time, value=math.nan))
    return endings


def _latest_event_time(events: Sequence[TagEvent], limit: int) -> int:
    """Returns the latest time of the events up to `limit`, or 0."""
    return max((event.time for event in events if event.time <= limit), default=0)


def _had_bad_report(snapshot: TagSnapshot, slot: int) -> bool:
    """Says whether a tag was reported with bad quality during the snapshot's own scan."""
    time, until, value = snapshot.reports[slot].item()
    return bool(time >= snapshot.start and (math.isnan(value) or until == WITHDRAWN))
