"""Every sensor at a glance, with those that need attention first."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from statistics import median
from typing import NamedTuple

from sqlalchemy import Connection

from nowlab.messages.history import EstimateView
from nowlab.messages.overview import (
    BatchEstimate,
    LastResult,
    Overview,
    OverviewQuery,
    SensorNames,
    SensorOverview,
)
from nowlab.services.context import ServiceContext
from nowlab.services.monitoring.attention import (
    RECENT_ESTIMATES,
    RECENT_RESULTS,
    UNTRAINED,
    live_score,
    model_attention,
    output_attention,
)
from nowlab.services.monitoring.freshness import freshness
from nowlab.services.monitoring.history import estimate_view
from nowlab.services.monitoring.ranking import RankedSensor, SiteRanking
from nowlab.services.sensor import Sensor
from nowlab_models.reasons import Code
from nowlab_storage import sensors
from nowlab_storage.clock import SECOND, now, to_datetime
from nowlab_storage.db import workers
from nowlab_storage.estimates import latest, many_sensors, served_estimates
from nowlab_storage.estimates.latest import DeploymentStatus, NewestResult, Output
from nowlab_storage.estimates.served_estimates import StoredEstimate

SHOWN_BATCHES = 6
READ_TOGETHER = 200  # sensors
UNCONFIRMED_END = timedelta(days=1)  # beyond the lab's delay


class _Read(NamedTuple):
    """One sensor's recent outputs and lab results, from the queries that read many sensors."""

    outputs: list[Output]  # if too few, more may be packed
    last: StoredEstimate | None
    results: list[NewestResult]


def read_overview(
    context: ServiceContext, query: OverviewQuery, allowed: Collection[str] | None
) -> Overview:
    """Returns one sensor's overview, or a page of the sensors that match a search.

    The sensors that most need attention come first.
    """
    with context.database.read() as connection:
        if query.sensor:
            glances = _overviews(connection, [context.sensor(connection, query.sensor)])
            total, needy, end = 1, int(glances[0].attention > 0), 1
        else:
            found = _search_sensors(context, connection, query.search, allowed)
            total, needy = len(found), sum(one.attention > 0 for one in found)
            page = found[query.offset : (end := query.offset + query.limit)]
            glances = _overviews(connection, context.named(connection, [one.name for one in page]))
        alive = workers.count_alive(connection)
    glances.sort(key=lambda overview: (-overview.attention, overview.name))
    return Overview(
        time=to_datetime(now()),
        workers=alive,
        total=total,
        need_attention=needy,
        next=end if end < total else None,
        sensors=glances,
    )


def sensor_names(context: ServiceContext, allowed: Collection[str] | None) -> SensorNames:
    """Returns the sorted names of the sensors in `allowed`, or of all sensors if that is None."""
    with context.database.read() as connection:
        names = sorted(state.name for state in sensors.list_all(connection))
    return SensorNames(names=[name for name in names if allowed is None or name in allowed])


def sensor_overviews(
    connection: Connection, shown: Sequence[Sensor]
) -> Iterator[tuple[Sensor, DeploymentStatus, SensorOverview]]:
    """Yields each sensor, the deployment status of its own method, and its overview."""
    for start in range(0, len(shown), READ_TOGETHER):
        some = shown[start : start + READ_TOGETHER]
        ends = {sensor.id: sensor.last_sample or 0 for sensor in some}
        targets = {sensor.id: sensor.settings.target_key for sensor in some}
        statuses = latest.deployment_statuses(connection, list(ends))
        results = many_sensors.lab_results(connection, targets, RECENT_RESULTS)
        outputs = many_sensors.outputs(connection, ends, RECENT_ESTIMATES)
        last = many_sensors.last_outputs(connection, ends)
        for sensor in some:
            deployed = statuses.get((sensor.id, sensor.settings.method), UNTRAINED)
            read = _Read(outputs[sensor.id], last.get(sensor.id), results[sensor.id])
            yield sensor, deployed, _sensor_overview(connection, sensor, deployed, read)


def _overviews(connection: Connection, shown: Sequence[Sensor]) -> list[SensorOverview]:
    """Returns the overview of each of these sensors."""
    return [overview for _, _, overview in sensor_overviews(connection, shown)]


def _search_sensors(
    context: ServiceContext, connection: Connection, search: str, allowed: Collection[str] | None
) -> list[RankedSensor]:
    """Returns the allowed sensors that match every word of a search, the most urgent first.

    The words are looked for in a sensor's name, target and asset.
    """

    def examine(name: str) -> int:
        """Returns a sensor's attention rating from its full overview, or 0 if it is gone."""
        return sum(
            one.attention for one in _overviews(connection, context.named(connection, [name]))
        )

    found = context.of_site(connection, SiteRanking).read(connection, now(), examine)
    for word in search.casefold().split():
        found = [one for one in found if word in one.text]
    names = None if allowed is None else set(allowed)
    return found if names is None else [one for one in found if one.name in names]


def recent_outputs(
    connection: Connection, sensor: Sensor, outputs: list[Output] | None = None
) -> list[list[Output]]:
    """Returns the recent outputs as one list for each batch, the newest batch first.

    Each list is oldest first. A sensor without batches has one list. Pass the `outputs` that were
    read already; if they are too few, the packed history is read too.
    """
    has_served = sensor.state.first_served is not None
    if outputs is None or (len(outputs) < RECENT_ESTIMATES and has_served):
        outputs = latest.outputs(connection, sensor.id, sensor.last_sample or 0, RECENT_ESTIMATES)
    if sensor.settings.batch is None or not outputs:
        return [outputs]
    batches = list(dict.fromkeys(one.batch for one in reversed(outputs)))[:SHOWN_BATCHES]
    return [[one for one in outputs if one.batch == batch] for batch in batches]


def _sensor_overview(
    connection: Connection, sensor: Sensor, deployed: DeploymentStatus, read: _Read
) -> SensorOverview:
    """Builds one sensor's overview: newest estimate, last lab result, model and attention."""
    settings, target = sensor.settings, sensor.settings.target_tag
    results = read.results
    outputs, *others = recent_outputs(connection, sensor, read.outputs)
    newest = _newest_estimate(connection, sensor, outputs, read)
    fresh = newest.freshness if newest else "none"
    beside = (_newest_estimate(connection, sensor, batch, read) for batch in others)
    overview = SensorOverview(
        name=sensor.name,
        asset=settings.asset,
        diagnoses_only=sensor.method.classifies,
        target=target.name if target else None,
        unit=target.unit if target else "",
        timezone=settings.timezone,
        method=settings.method,
        coverage=settings.coverage,
        estimate=newest.estimate if newest else None,
        freshness=fresh,
        other_batches=[one for one in beside if one and not _is_batch_over(one, results)],
        clock_ahead=_clock_ahead(sensor),
        recent=[_plotted_value(one) for one in outputs],
        usual_width=_usual_width(outputs),
        lab=_last_result(results, outputs[-1].time if fresh == "delayed" else None),
        score=live_score(deployed),
        version=deployed.serving,
        pinned=deployed.pinned,
        model_note=deployed.error or deployed.waiting,
        attention=0,
    )
    overview.attention = _attention_rating(overview, deployed)
    return overview


def _newest_estimate(
    connection: Connection,
    sensor: Sensor,
    outputs: Sequence[Output],
    read: _Read,
) -> BatchEstimate | None:
    """Returns the last of one batch's `outputs` as a full estimate with its freshness, or None.

    A stale estimate is called "finished" if the end of its batch explains why no more come.
    """
    if not outputs:
        return None
    last, fresh = outputs[-1], freshness(outputs, now())
    if read.last and (read.last.time, read.last.batch) == (last.time, last.batch):
        found = [read.last]
    else:
        found = served_estimates.newest_outputs(
            connection, sensor.id, last.time, last.time, RECENT_ESTIMATES
        )
    estimate = next((estimate_view(one) for one in found[::-1] if one.batch == last.batch), None)
    if estimate and fresh == "stale" and _is_silent_after_batch(sensor, estimate, read.results):
        fresh = "finished"
    return BatchEstimate(estimate=estimate, freshness=fresh) if estimate else None


def _is_silent_after_batch(
    sensor: Sensor, last: EstimateView, results: Sequence[NewestResult]
) -> bool:
    """Says whether no more samples come because the batch of the `last` estimate has ended.

    A dead gateway looks the same. So once the lab's delay and UNCONFIRMED_END have passed, the
    newest lab result must be of that batch.
    """
    if sensor.settings.batch is None or not _seems_batch_ended(last, results):
        return False
    overdue = to_datetime(now()) - last.time > sensor.settings.lab_delay + UNCONFIRMED_END
    return not overdue or bool(results and results[0].batch == last.batch)


def _is_batch_over(batch: BatchEstimate, results: Sequence[NewestResult]) -> bool:
    """Says whether a batch seems to have ended, and its last estimate is no longer live."""
    return batch.freshness != "live" and _seems_batch_ended(batch.estimate, results)


def _seems_batch_ended(last: EstimateView, results: Sequence[NewestResult]) -> bool:
    """Guesses whether a batch has ended: it has run its usual length, or the lab has sampled it."""
    if any(one.batch == last.batch and to_datetime(one.drawn) >= last.time for one in results):
        return bool(last.batch)
    return last.value is not None and all(one.code != Code.BATCH_INCOMPLETE for one in last.reasons)


def _clock_ahead(sensor: Sensor) -> float | None:
    """Returns the seconds by which a sample's stamp is ahead of the server's clock, or None."""
    lead = (sensor.state.asset.last_ahead or 0) - now()
    return lead / SECOND if lead > 0 else None


def _plotted_value(output: Output) -> float | None:
    """Returns an output's value to 7 significant digits, or None if it is missing or bad."""
    return None if output.value is None or output.status == "bad" else float(f"{output.value:.7g}")


def _usual_width(outputs: Sequence[Output]) -> float | None:
    """Returns the median width of the outputs' intervals, or None if none has an interval."""
    widths = [
        one.upper - one.lower for one in outputs if one.upper is not None and one.lower is not None
    ]
    return median(widths) if widths else None


def _last_result(found: Sequence[NewestResult], replayed: int | None) -> LastResult | None:
    """Returns a view of the newest lab result, which is the first of `found`, with its age.

    While a backlog of samples is coming in, `replayed` is the newest sample's time, and the age is
    measured from there.
    """
    if not found:
        return None
    present = replayed if replayed and replayed > found[0].drawn else now()
    return LastResult(
        time=to_datetime(found[0].drawn),
        batch=found[0].batch,
        age=max(present - found[0].drawn, 0) / SECOND,
        value=found[0].value,
        qualifier=found[0].qualifier,
        suspect=found[0].suspect,
        recent_suspects=sum(result.suspect is not None for result in found),
    )


def _attention_rating(overview: SensorOverview, deployed: DeploymentStatus) -> int:
    """Rates how urgently a sensor needs a look, by its model or its worst shown batch."""
    newest, others = overview.estimate, overview.other_batches
    statuses = {one.status for one in (newest, *(batch.estimate for batch in others)) if one}
    fresh = "stale" if any(one.freshness == "stale" for one in others) else overview.freshness
    faulty = newest is not None and newest.fault not in (None, "normal")
    return max(
        output_attention(fresh, statuses, faulty, ahead=overview.clock_ahead is not None),
        model_attention(deployed, suspects=bool(overview.lab and overview.lab.recent_suspects)),
    )
