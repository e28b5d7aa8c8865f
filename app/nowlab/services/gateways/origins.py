"""Notices when two instruments feed one tag, which then has no reading that can be trusted.

A sender is an origin with its labels. Another origin is another instrument. Other labels, such as
a batch id, may be the same instrument later on, so they count only if both report side by side.
"""

import math
import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

from nowlab.messages.events import TagEvent
from nowlab.messages.sensors import LONGEST_LEARNED_HOLD
from nowlab.services.asset import STANDING, Asset, KeptTag
from nowlab.services.gateways.holds import HOLD_INTERVALS
from nowlab_storage.clock import MICROSECOND

MAX_RUNS = 32  # remembered for each tag

Sender = tuple[str, str]  # origin, labels
_sender = attrgetter("origin", "labels")


@dataclass(slots=True)
class _Run:
    """A stretch of time in which one sender reported, without a long pause."""

    sender: Sender
    first: int
    last: int
    pause: int  # a longer one ends it


@dataclass(frozen=True)
class _Clash:
    """A stretch of time in which two senders fed one tag."""

    start: int
    end: int
    senders: tuple[Sender, Sender]

    def remark(self, tag: KeptTag) -> str:
        """Returns the message that names both senders, and what to do."""
        one, other = sorted(",".join(filter(None, sender)) for sender in self.senders)
        same_origin = self.senders[0][0] == self.senders[1][0]
        remedy = (
            "Send only one of them, or drop the tags that differ if it is one instrument."
            if same_origin
            else "Give that input an address."
        )
        return f"Both {one!r} and {other!r} feed {tag.name!r}. {remedy}"


class _Timeline:
    """Remembers which senders reported one tag, and when, to detect two at once.

    It goes by the reports' own times, so a repeated report changes nothing.
    """

    def __init__(self) -> None:
        self.clash: _Clash | None = None
        self._runs: list[_Run] = []

    def add(self, events: Sequence[TagEvent], hold: int) -> None:
        """Records one request's events, sorted by time, and sets `clash` if two senders overlap.

        A clash runs from the request's first event until `hold` after the event that shows it.
        """
        for event in events:
            if rival := self._record_report(_sender(event), event.time, hold):
                start, end, known = events[0].time, event.time + hold, self.clash
                if known is not None and known.start <= end and start <= known.end:
                    start, end = min(start, known.start), max(end, known.end)
                self.clash = _Clash(start, end, (_sender(event), rival))
        del self._runs[:-MAX_RUNS]

    def _record_report(self, sender: Sender, time: int, hold: int) -> Sender | None:
        """Records one report, and returns a second sender found to feed the same tag, or None.

        A second sender is found if the report falls within that sender's run of reports, or if the
        two take turns.
        """
        place = bisect_right(self._runs, time, key=attrgetter("first"))
        before = self._runs[max(place - MAX_RUNS, 0) : place]
        if before and (run := before[-1]).sender == sender and time - run.last <= run.pause:
            if time > run.last:
                run.pause, run.last = min(HOLD_INTERVALS * (time - run.last), hold), time
            return None
        if any(run.sender == sender and time <= run.last for run in before):
            return None
        if before and time < before[-1].last:
            return before[-1].sender
        self._runs.insert(place, _Run(sender, time, time, hold))
        return _alternating_sender(sender, before, time - hold)


def _alternating_sender(sender: Sender, before: Sequence[_Run], since: int) -> Sender | None:
    """Returns the other sender if a tag's reports went `sender`, other, `sender`; or else None.

    `before` are the earlier runs of reports, and the last run of `sender` must reach the time
    `since`. A sender is (origin, labels). Labels such as a grade may change and change back, so
    another sender of the same origin counts only if it sent just one report.
    """
    for own, other in reversed(list(pairwise(before))):
        if own.sender == sender:
            rivals = other.sender[0] != sender[0] or other.first == other.last
            back = before[-1].sender != sender and own.last >= since
            return other.sender if rivals and back else None
    return None


def _clashes_within(events: Sequence[TagEvent], scan: int) -> Iterator[_Clash]:
    """Yields the periods in which two senders feed a tag, from one request's sorted events.

    Two origins clash over the whole request. Two sets of labels clash only where they report within
    a scan of each other, and within half of one sender's shortest interval.
    """
    steps = [b.time - a.time for a, b in pairwise(events) if _sender(a) == _sender(b)]
    together = min([scan, *(step // 2 for step in steps if step)])
    for a, b in pairwise(events):
        if a.origin != b.origin:
            yield _Clash(events[0].time, events[-1].time, (_sender(a), _sender(b)))
            return
        if a.labels != b.labels and b.time - a.time <= together:
            yield _Clash(a.time, b.time, (_sender(a), _sender(b)))


class OriginWatch:
    """Detects two senders that feed one tag, in one request or taking turns.

    A sender that replaces another for good is no clash.
    """

    def __init__(self) -> None:
        self._timelines: dict[tuple[int, int], _Timeline] = defaultdict(_Timeline)  # asset, slot
        self._lock = threading.Lock()

    def without_clashes(
        self, asset: Asset, tags: Sequence[KeptTag], events: Sequence[TagEvent]
    ) -> list[TagEvent]:
        """Returns the events, with NaN and a remark for those sent while two senders fed a tag.

        `events[i]` feeds `tags[i]`. The senders are also remembered, for later calls.
        """
        places: dict[KeptTag, list[int]] = defaultdict(list)
        for place, tag in enumerate(tags):
            places[tag].append(place)
        checked = list(events)
        for tag, own in places.items():
            own.sort(key=lambda place: events[place].time)
            ordered = [events[place] for place in own]
            times = [event.time for event in ordered]
            for clash in self._clashes(asset, tag, ordered):
                remark = clash.remark(tag)
                start, end = bisect_right(times, clash.start - 1), bisect_right(times, clash.end)
                for place in own[start:end]:
                    checked[place] = replace(events[place], value=math.nan, remark=remark)
        return checked

    def _clashes(self, asset: Asset, tag: KeptTag, events: Sequence[TagEvent]) -> list[_Clash]:
        """Records the events' senders, and returns the periods in which two senders fed the tag."""
        with self._lock:
            timeline = self._timelines[asset.id, tag.slot]
            # A clash that is mended must end, also for a tag whose values never expire.
            hold = LONGEST_LEARNED_HOLD if tag.hold == STANDING else tag.hold
            timeline.add(events, hold // MICROSECOND)
            known = [] if timeline.clash is None else [timeline.clash]
        return [*known, *_clashes_within(events, asset.layout.scan // MICROSECOND)]
