"""Takes tag events from any gateway or connector: routes them, makes samples, and estimates."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from nowlab.errors import TooLargeError
from nowlab.messages.events import Delivery, EventsReport, ItemReceipt, Outcome, TagEvent
from nowlab.services.asset import KeptTag
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.alignment import TagReport
from nowlab.services.gateways.incidents import Incidents
from nowlab.services.gateways.routing import Directory, Router
from nowlab.services.gateways.storing import Feed, store_feeds
from nowlab_storage.clock import MICROSECOND

MAX_READINGS = 1_000_000  # events, each counted for every asset that it goes to

Routed = tuple[KeptTag, TagEvent]


@dataclass
class _ItemResult:
    """What became of one item of a payload."""

    sensors: dict[str, None] = field(default_factory=dict)  # those that use its tags
    accepted: bool = False
    stored: bool = False
    rejected: bool = False
    problem: str | None = None

    def receipt(self, index: int) -> ItemReceipt:
        outcome: Outcome = "stored" if self.stored else "unchanged" if self.accepted else "ignored"
        return ItemReceipt(
            index=index,
            outcome="rejected" if self.rejected else outcome,
            sensors=list(self.sensors),
            detail=self.problem,
        )


class EventIngest:
    def __init__(self, context: ServiceContext) -> None:
        self.context = context
        self.router = Router(context)
        self.incidents = Incidents(context.database)

    def take(self, actor: str, allowed: Collection[str] | None, delivery: Delivery) -> EventsReport:
        """`allowed` are the sender's sensors. Sending it again completes a failed delivery."""
        results = [_ItemResult() for _ in range(delivery.size)]
        for item in delivery.rejected:
            results[item.index] = _ItemResult(rejected=True, problem=item.detail)
        directory = self.router.directory()
        routed = {
            asset_id: sorted(_without_clashes(events), key=lambda pair: pair[1].time)
            for asset_id, events in _route(directory, allowed, delivery.events, results).items()
        }
        feeds = [
            Feed(directory.assets[asset_id], _reports(routed[asset_id])) for asset_id in routed
        ]
        store_feeds(self.context, feeds)
        for feed in feeds:
            for (tag, event), new in zip(routed[feed.asset.id], feed.news, strict=False):
                result = results[event.index]
                result.sensors |= dict.fromkeys(tag.sensors)
                result.accepted, result.stored = True, result.stored or new
                result.problem = event.remark or result.problem
        self._note_problems(actor, results)
        return EventsReport(
            accepted=sum(result.accepted for result in results),
            items=[result.receipt(index) for index, result in enumerate(results)],
            predictions=[one for feed in feeds for one in feed.predictions],
        )

    def _note_problems(self, actor: str, results: list[_ItemResult]) -> None:
        problems = defaultdict(list)
        for result in results:
            if result.problem is not None:
                action = "events.rejected" if result.rejected else "events.unclear"
                named: list[str | None] = list(result.sensors)
                for sensor in named or [None]:
                    problems[action, sensor].append(result.problem)
        for (action, sensor), messages in problems.items():
            self.incidents.note(actor, action, sensor, messages[0], count=len(messages))


def _route(
    directory: Directory,
    allowed: Collection[str] | None,
    events: Sequence[TagEvent],
    results: list[_ItemResult],
) -> dict[int, list[Routed]]:
    """By asset id. An event that feeds nothing gets a `problem` if the cause can be named."""
    writable = {asset.id for asset in directory.assets.values() if asset.open_to(allowed)}
    routed, strays, readings = defaultdict(list), [], 0
    for event in events:
        found = directory.destinations(event)
        for asset_id, tag in found:
            if asset_id in writable:
                routed[asset_id].append((tag, event))
                readings += 1
            elif allowed and any(sensor in allowed for sensor in tag.sensors):
                results[event.index].problem = (
                    f"{tag.name!r} is a tag of the asset {directory.assets[asset_id].name!r}. "
                    "Only a sender that may use all its sensors can write to it."
                )
        if not any(asset_id in writable for asset_id, _ in found):
            strays.append(event)
        if readings > MAX_READINGS:
            message = f"The events make more than {MAX_READINGS} readings. Send smaller batches."
            raise TooLargeError(message, "body")
    unfed = writable - set(routed)
    for event in strays:
        result = results[event.index]
        result.problem = result.problem or _near_miss(directory, unfed, event)
    return routed


def _near_miss(directory: Directory, unfed: Collection[int], event: TagEvent) -> str | None:
    """Another unit may have a tag of the same name, so the end of an id is never enough."""
    path, dot, last = event.names[0].rpartition(".")
    found = directory.destinations(replace(event, names=(last,))) if dot else []
    if not any(asset_id in unfed for asset_id, _ in found):
        return None
    return (
        f"{event.names[0]!r} feeds no input. If it is {last!r}, make it that input's address, "
        f"or set the option prefix to {path + dot!r}."
    )


def _without_clashes(routed: list[Routed]) -> list[Routed]:
    """A tag that two instruments feed has no reading that can be trusted."""
    origins = defaultdict(set)
    for tag, event in routed:
        origins[tag.name].add(event.origin)
    remarks = {
        name: f"Both {min(found)!r} and {max(found)!r} feed {name!r}. Give that input an address."
        for name, found in origins.items()
        if len(found) > 1
    }
    return [
        (
            tag,
            replace(event, value=math.nan, remark=remarks[tag.name])
            if tag.name in remarks
            else event,
        )
        for tag, event in routed
    ]


def _reports(routed: list[Routed]) -> list[TagReport]:
    return [
        TagReport(
            tag.slot, event.time, event.time + (event.hold or tag.hold // MICROSECOND), event.value
        )
        for tag, event in routed
    ]
