"""Takes tag events from any gateway or connector: routes them, makes samples, and estimates."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nowlab.errors import NotFoundError, TooLargeError
from nowlab.limits import MAX_BATCH
from nowlab.messages.events import Delivery, EventsReport, ItemReceipt, Outcome, TagEvent
from nowlab.messages.samples import Prediction, PredictRequest, Sample
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.alignment import TagReport, assemble
from nowlab.services.gateways.incidents import Incidents
from nowlab.services.gateways.routing import Directory, Router
from nowlab.services.ingest.sample_cache import note_stored
from nowlab.services.sensor import Sensor
from nowlab.services.serving.predictions import predict
from nowlab_storage.clock import MICROSECOND, to_datetime
from nowlab_storage.historian import sample_writer, tag_snapshots

MAX_READINGS = 1_000_000  # events, each counted for every sensor that it goes to
READINGS_A_COMMIT = 4000  # so that a backfill never holds the write lock for long

Fed = tuple[str, TagEvent]  # with the input's name


@dataclass
class _Fate:
    """What became of one item."""

    sensors: dict[str, None] = field(default_factory=dict)
    stored: bool = False
    rejected: bool = False
    problem: str | None = None

    def receipt(self, index: int) -> ItemReceipt:
        outcome: Outcome = "stored" if self.stored else "unchanged" if self.sensors else "ignored"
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
        """Sensors commit one by one. After a failure, the same delivery completes the work."""
        fates = [_Fate() for _ in range(delivery.size)]
        for item in delivery.rejected:
            fates[item.index] = _Fate(rejected=True, problem=item.detail)
        predictions = []
        routed = _route(self.router.directory(), allowed, delivery.events, fates)
        for sensor, fed in routed.items():
            with suppress(NotFoundError):  # deleted a moment ago
                predictions += self._feed(sensor, _without_clashes(fed), fates)
        self._note_problems(actor, fates)
        return EventsReport(
            accepted=sum(bool(fate.sensors) for fate in fates),
            items=[fate.receipt(index) for index, fate in enumerate(fates)],
            predictions=predictions,
        )

    def _feed(self, name: str, fed: list[Fed], fates: list[_Fate]) -> list[Prediction]:
        fed.sort(key=lambda pair: pair[1].time)
        times: set[int] = set()
        for start in range(0, len(fed), READINGS_A_COMMIT):
            times |= self._commit(name, fed[start : start + READINGS_A_COMMIT], fates)
        # Asking with no values estimates from what is stored, so that a request that was
        # overtaken cannot put its older view of a sample back.
        samples = [Sample(time=to_datetime(time), values={}) for time in sorted(times)]
        made = []
        for start in range(0, len(samples), MAX_BATCH):
            request = PredictRequest(sensor=name, samples=samples[start : start + MAX_BATCH])
            made += predict(self.context, request).predictions
        return made

    def _commit(self, name: str, fed: list[Fed], fates: list[_Fate]) -> set[int]:
        stored = None
        with self.context.database.write() as connection:
            sensor = self.context.sensor(connection, name, lock=True)
            assembly = assemble(connection, sensor, _reports(sensor, fed))
            if assembly.changed:
                tag_snapshots.store(connection, sensor.id, assembly.changed)
                stored = sample_writer.store(connection, sensor.state, assembly.readings())
        if stored is not None:
            note_stored(self.context.cache(sensor), sensor, stored)
        for (_, event), new in zip(fed, assembly.news, strict=True):
            fate = fates[event.index]
            fate.sensors[name] = None
            fate.stored |= new
            fate.problem = event.remark or fate.problem
        return assembly.times

    def _note_problems(self, actor: str, fates: list[_Fate]) -> None:
        problems = defaultdict(list)
        for fate in fates:
            if fate.problem is not None:
                action = "events.rejected" if fate.rejected else "events.unclear"
                named: list[str | None] = list(fate.sensors)
                for sensor in named or [None]:
                    problems[action, sensor].append(fate.problem)
        for (action, sensor), messages in problems.items():
            self.incidents.note(actor, action, sensor, messages[0], count=len(messages))


def _route(
    directory: Directory,
    allowed: Collection[str] | None,
    events: Sequence[TagEvent],
    fates: list[_Fate],
) -> dict[str, list[Fed]]:
    routed, strays, readings = defaultdict(list), [], 0
    for event in events:
        inputs = directory.inputs_for(event, allowed)
        for sensor, tag in inputs:
            routed[sensor].append((tag, event))
        if not inputs:
            strays.append(event)
        if (readings := readings + len(inputs)) > MAX_READINGS:
            message = f"The events make more than {MAX_READINGS} readings. Send smaller batches."
            raise TooLargeError(message, "body")
    unfed = {name for name in directory.layouts if allowed is None or name in allowed} - set(routed)
    for event in strays:
        fate = fates[event.index]
        fate.problem = fate.problem or _near_miss(directory, unfed, event)
    return routed


def _near_miss(directory: Directory, unfed: Collection[str], event: TagEvent) -> str | None:
    """Another unit may have a tag of the same name, so the end of an id is never enough."""
    path, dot, last = event.names[0].rpartition(".")
    if not dot or not directory.inputs_for(replace(event, names=(last,)), unfed):
        return None
    return (
        f"{event.names[0]!r} feeds no input. If it is {last!r}, make it that input's address, "
        f"or set the option prefix to {path + dot!r}."
    )


def _without_clashes(fed: list[Fed]) -> list[Fed]:
    """An input that two instruments feed has no reading that can be trusted."""
    origins = defaultdict(set)
    for tag, event in fed:
        origins[tag].add(event.origin)
    remarks = {
        tag: f"Both {min(found)!r} and {max(found)!r} feed {tag!r}. Give that input an address."
        for tag, found in origins.items()
        if len(found) > 1
    }
    return [
        (tag, replace(event, value=math.nan, remark=remarks[tag]) if tag in remarks else event)
        for tag, event in fed
    ]


def _reports(sensor: Sensor, fed: list[Fed]) -> list[TagReport]:
    settings = sensor.settings
    holds = {tag.name: tag.hold for tag in settings.input_tags if tag.hold is not None}
    slots = sensor.layout.slots_of(tag for tag, _ in fed)
    reports = []
    for slot, (tag, event) in zip(slots, fed, strict=True):
        hold = event.hold or holds.get(tag, settings.hold) // MICROSECOND
        reports.append(TagReport(slot, event.time, event.time + hold, event.value))
    return reports
