"""Notices when two instruments feed one tag, which then has no reading that can be trusted."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nowlab.messages.events import TagEvent
from nowlab.services.asset import KeptTag
from nowlab_storage.clock import EARLIEST, MICROSECOND


class _Senders(NamedTuple):
    """The last two origins of a tag."""

    origin: str
    time: int
    other: str = ""
    other_time: int = EARLIEST
    alternating: bool = False


class OriginWatch:
    """Two origins clash in one request, or when they take turns. One may replace the other."""

    def __init__(self) -> None:
        self._senders: dict[tuple[int, int], _Senders] = {}  # by asset and slot

    def without_clashes(
        self, asset_id: int, tags: Sequence[KeptTag], events: Sequence[TagEvent]
    ) -> list[TagEvent]:
        """Each event feeds the tag at its place."""
        origins: dict[KeptTag, dict[str, int]] = defaultdict(dict)
        for tag, event in zip(tags, events, strict=True):
            origins[tag][event.origin] = event.time
        remarks = {}
        for tag, times in origins.items():
            found = set(times)
            for origin, time in times.items():
                if (senders := self._note(asset_id, tag, origin, time)).alternating:
                    found.add(senders.other)
            if len(found) > 1:
                remarks[tag.slot] = (
                    f"Both {min(found)!r} and {max(found)!r} feed {tag.name!r}. "
                    "Give that input an address."
                )
        return [
            replace(one, value=math.nan, remark=remarks[tag.slot]) if tag.slot in remarks else one
            for tag, one in zip(tags, events, strict=True)
        ]

    def _note(self, asset_id: int, tag: KeptTag, origin: str, time: int) -> _Senders:
        last = self._senders.get((asset_id, tag.slot), _Senders(origin, time))
        recent = abs(time - last.other_time) <= tag.hold // MICROSECOND
        if origin == last.origin:
            senders = last._replace(time=time, alternating=last.alternating and recent)
        else:
            returned = recent and origin == last.other
            senders = _Senders(origin, time, last.origin, last.time, returned)
        self._senders[asset_id, tag.slot] = senders
        return senders
