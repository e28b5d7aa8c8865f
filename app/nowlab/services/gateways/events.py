"""Takes tag events from any gateway or connector: routes them, makes samples, and estimates."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from nowlab.conversion.readings import TextCodes
from nowlab.errors import TooLargeError
from nowlab.limits import MAX_BATCH
from nowlab.messages.events import Delivery, EventsReport, ItemReceipt, Outcome, TagEvent
from nowlab.services.asset import Asset, KeptTag
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.alignment import Effect
from nowlab.services.gateways.holds import Routed, hold_endings
from nowlab.services.gateways.origins import OriginWatch
from nowlab.services.gateways.routing import Destination, Directory, Router
from nowlab.services.gateways.storing import Feed, store_feeds
from nowlab.services.gateways.undated import keep_misdated, keep_undated
from nowlab.services.ingest.clock_checks import conflict_message
from nowlab_storage.clock import to_iso

MAX_READINGS = 4_000_000  # events, each counted for every asset that it goes to
MAX_PROBLEM_ITEMS = 1000  # in the answer to a payload of more than MAX_BATCH items


@dataclass(slots=True)
class _ItemResult:
    """What became of one item of a payload."""

    sensors: tuple[str, ...] = ()  # those that use its tags
    accepted: bool = False
    stored: bool = False
    rejected: bool = False
    conflict: bool = False
    problem: str | None = None

    @property
    def outcome(self) -> Outcome:
        """Returns rejected, stored, unchanged (accepted, but not stored) or ignored (unused)."""
        if self.rejected:
            return "rejected"
        return "stored" if self.stored else "unchanged" if self.accepted else "ignored"

    def add(self, tag: KeptTag, event: TagEvent, effect: Effect) -> None:
        """Updates the item's sensors, outcome and problem with the effect of one event on a tag."""
        if self.sensors != tag.sensors:
            both = self.sensors + tag.sensors
            self.sensors = tuple(dict.fromkeys(both)) if self.sensors else tag.sensors
        if self.rejected:  # for its time, so it has only ended a hold
            return
        self.accepted, self.stored = True, self.stored or Effect.STORED in effect
        if Effect.CONFLICT in effect and not self.conflict:
            self.conflict, self.problem = True, _conflict_message(tag, event)
        self.problem = event.remark or self.problem

    def receipt(self, index: int) -> ItemReceipt:
        """Returns this result as the API's receipt for the payload's item number `index`."""
        return ItemReceipt(
            index=index,
            outcome=self.outcome,
            sensors=list(self.sensors),
            conflict=self.conflict or None,
            detail=self.problem,
        )


class EventIngest:
    """Takes deliveries of tag events, for the gateway routes and the connectors."""

    def __init__(self, context: ServiceContext) -> None:
        self.context = context
        self.router = Router(context)
        self.incidents = context.incidents
        self._origins = OriginWatch()

    def take(self, actor: str, allowed: Collection[str] | None, delivery: Delivery) -> EventsReport:
        """Stores a delivery's events as samples with their estimates, and reports on each item.

        `allowed` are the sensors that the sender may use, or None for all. A delivery that failed
        midway is completed by sending it again.
        """
        results = [_ItemResult() for _ in range(delivery.size)]
        for item in delivery.rejected:
            results[item.index] = _ItemResult(rejected=True, problem=item.detail)
        directory = self.router.directory()
        routed = _group_by_asset(directory, allowed, delivery.events, results)
        undated = _group_by_asset(directory, allowed, delivery.undated, results)
        for asset_id, aside in _group_by_asset(
            directory, allowed, delivery.misdated, results
        ).items():
            self._store_misdated(actor, directory.assets[asset_id], aside)
        feeds, fed = [], routed | undated
        for asset in map(directory.assets.__getitem__, fed):
            tags, events = routed.get(asset.id, ([], []))
            texts = TextCodes()
            events = [
                _with_category_code(tag, one, texts) for tag, one in zip(tags, events, strict=True)
            ]
            events = self._origins.without_clashes(asset, tags, events)
            if asset.id in undated:
                keep_undated(self.context, asset, undated[asset.id], delivery.rejected)
                with self.context.database.read() as connection:
                    endings = hold_endings(connection, asset, (tags, events), undated[asset.id])
                tags, events = tags + endings[0], events + endings[1]
            if events:
                answers = max(MAX_BATCH // len(fed), len(asset.layout.sensors))
                feeds.append(Feed(asset, tags, events, texts, answers))
        store_feeds(self.context, actor, feeds)
        if any(len(feed.effects) < len(feed.events) for feed in feeds):
            # An asset went meanwhile. If its sensor has moved, the events must follow it.
            return self.take(actor, allowed, delivery)
        for feed in feeds:
            for tag, event, effect in zip(feed.tags, feed.events, feed.effects, strict=True):
                results[event.index].add(tag, event, effect)
        self._note_problems(actor, results)
        return _payload_report(results, feeds)

    def _store_misdated(self, actor: str, asset: Asset, misdated: Routed) -> None:
        """Stores events with an impossible time as misdated readings, and notes an incident."""
        keep_misdated(self.context, asset, zip(*misdated, strict=True))
        message = "Values with a time that cannot be right are kept with the misdated readings."
        tags, _ = misdated
        readers = Counter(name for tag in tags for name in tag.sensors or (None,))
        for sensor, count in readers.items():
            self.incidents.note(actor, "events.rejected", sensor, message, count=count)

    def _note_problems(self, actor: str, results: list[_ItemResult]) -> None:
        """Notes the items' problems as incidents, counted by kind and sensor."""
        counts: Counter[tuple[str, str | None]] = Counter()
        messages: dict[tuple[str, str | None], str] = {}
        for result in results:
            if result.problem is not None:
                action = "events.rejected" if result.rejected else "events.unclear"
                for sensor in result.sensors or (None,):
                    subject = "samples.conflict" if result.conflict else action, sensor
                    counts[subject] += 1
                    messages.setdefault(subject, result.problem)
        for subject, count in counts.items():
            self.incidents.note(actor, *subject, messages[subject], count=count)


def _with_category_code(tag: KeptTag, event: TagEvent, texts: TextCodes) -> TagEvent:
    """Returns the event with its text turned into a code, if this tag is a category."""
    if not tag.is_category:
        return event
    return replace(event, value=texts.reading(event.text or event.value))


def _conflict_message(tag: KeptTag, event: TagEvent) -> str:
    """Returns the message for an event that conflicts with a stored reading."""
    if not math.isnan(event.value):
        return conflict_message(tag.name, event.time)
    return (
        f"{tag.name!r} has a good reading at {to_iso(event.time)}, which stays. "
        "This bad report for the same time ends its hold."
    )


def _payload_report(results: Sequence[_ItemResult], feeds: Sequence[Feed]) -> EventsReport:
    """Builds the response to a payload: counts by outcome, a receipt per item, and estimates.

    For a payload of over MAX_BATCH items, only items with a problem get a receipt.
    """
    shown = list(range(min(len(results), MAX_BATCH)))
    if len(results) > MAX_BATCH:
        troubled = (index for index, result in enumerate(results) if result.problem)
        shown = list(islice(troubled, MAX_PROBLEM_ITEMS))
    return EventsReport(
        accepted=sum(result.accepted for result in results),
        conflicting=sum(result.conflict for result in results),
        outcomes=Counter(result.outcome for result in results),
        items=[results[index].receipt(index) for index in shown],
        estimated=sum(feed.estimated for feed in feeds),
        predictions=[one for feed in feeds for one in feed.predictions],
    )


def _group_by_asset(
    directory: Directory,
    allowed: Collection[str] | None,
    events: Sequence[TagEvent],
    results: list[_ItemResult],
) -> dict[int, Routed]:
    """Groups the events with the tags that they feed, by asset id.

    Only assets whose sensors are all `allowed` are fed. For an event that feeds nothing, its item
    in `results` gets a `problem`, if the cause can be named.
    """
    writable = {asset.id for asset in directory.assets.values() if asset.open_to(allowed)}
    routed: dict[int, Routed] = defaultdict(lambda: ([], []))
    known: dict[object, list[Destination]] = {}  # a backfill names the same tags again and again
    strays, readings = [], 0
    for event in events:
        if (found := known.get((event.sensor, event.asset, event.names))) is None:
            found = directory.destinations(event)
            if len(known) < MAX_BATCH:
                known[event.sensor, event.asset, event.names] = found
        for asset_id, tag in found:
            if asset_id in writable:
                routed[asset_id][0].append(tag)
                routed[asset_id][1].append(event)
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
        result.problem = result.problem or _address_advice(directory, unfed, event)
    return routed


def _address_advice(directory: Directory, unfed: Collection[int], event: TagEvent) -> str | None:
    """Returns advice if an unused event, such as "unit.TI101", would match a tag without its path.

    Only the tags of `unfed` assets count, which got nothing from this payload. It is only advice,
    since another unit may have a tag of the same name.
    """
    path, dot, last = event.names[0].rpartition(".")
    found = directory.destinations(replace(event, names=(last,))) if dot else []
    if not any(asset_id in unfed for asset_id, _ in found):
        return None
    return (
        f"{event.names[0]!r} feeds no input. If it is {last!r}, make it that input's address, "
        f"or set the option prefix to {path + dot!r}."
    )
