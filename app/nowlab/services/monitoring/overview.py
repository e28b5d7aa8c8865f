"""Every sensor at a glance, with those that need attention first."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from statistics import median

from sqlalchemy import Connection

from nowlab.messages.history import EstimateView
from nowlab.messages.overview import BatchEstimate, LastResult, LiveScore, Overview, SensorOverview
from nowlab.services.context import ServiceContext
from nowlab.services.monitoring.freshness import freshness
from nowlab.services.monitoring.history import estimate_view
from nowlab.services.sensor import Sensor
from nowlab_models.reasons import Code
from nowlab_storage.clock import SECOND, now, to_datetime
from nowlab_storage.db import workers
from nowlab_storage.estimates import latest, served_estimates
from nowlab_storage.estimates.latest import DeploymentStatus, NewestResult, Output

RECENT_ESTIMATES = 60
RECENT_RESULTS = 10
SHOWN_BATCHES = 6
UNCONFIRMED_END = timedelta(days=1)  # beyond the lab's delay
JUDGED_RESULTS = 5  # fewer say nothing about who is better

_UNTRAINED = DeploymentStatus(None, False, None, None, None)


def read_overview(
    context: ServiceContext, name: str | None, allowed: Collection[str] | None
) -> Overview:
    with context.database.read() as connection:
        shown = [context.sensor(connection, name)] if name else context.sensors(connection, allowed)
        glances = [overview for _, _, overview in sensor_overviews(connection, shown)]
        alive = workers.count_alive(connection)
    glances.sort(key=lambda overview: -overview.attention)
    return Overview(time=to_datetime(now()), workers=alive, sensors=glances)


def sensor_overviews(
    connection: Connection, sensors: Sequence[Sensor]
) -> Iterator[tuple[Sensor, DeploymentStatus, SensorOverview]]:
    """Yields each sensor with the status of its own method, and its overview."""
    statuses = latest.deployment_statuses(connection)
    for sensor in sensors:
        deployed = statuses.get((sensor.id, sensor.settings.method), _UNTRAINED)
        yield sensor, deployed, _sensor_overview(connection, sensor, deployed)


def recent_outputs(connection: Connection, sensor: Sensor) -> list[list[Output]]:
    """Oldest first, in one list for each batch of a batch sensor. The newest batch leads."""
    outputs = latest.outputs(connection, sensor.id, sensor.last_sample or 0, RECENT_ESTIMATES)
    if sensor.settings.batch is None or not outputs:
        return [outputs]
    batches = list(dict.fromkeys(one.batch for one in reversed(outputs)))[:SHOWN_BATCHES]
    return [[one for one in outputs if one.batch == batch] for batch in batches]


def _sensor_overview(
    connection: Connection, sensor: Sensor, deployed: DeploymentStatus
) -> SensorOverview:
    settings, target = sensor.settings, sensor.settings.target_tag
    results = latest.lab_results(connection, sensor.id, settings.target_key, RECENT_RESULTS)
    outputs, *others = recent_outputs(connection, sensor)
    newest = _newest(connection, sensor, outputs, results)
    fresh = newest.freshness if newest else "none"
    beside = (_newest(connection, sensor, batch, results) for batch in others)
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
        other_batches=[one for one in beside if one and not _is_over(one, results)],
        clock_ahead=_clock_ahead(sensor),
        recent=[_for_drawing(one) for one in outputs],
        usual_width=_usual_width(outputs),
        lab=_last_result(results, outputs[-1].time if fresh == "delayed" else None),
        score=_score(deployed),
        version=deployed.serving,
        pinned=deployed.pinned,
        model_note=deployed.error or deployed.waiting,
        attention=0,
    )
    overview.attention = _attention(overview, failed=deployed.error is not None)
    return overview


def _newest(
    connection: Connection,
    sensor: Sensor,
    outputs: Sequence[Output],
    results: Sequence[NewestResult],
) -> BatchEstimate | None:
    if not outputs:
        return None
    last, fresh = outputs[-1], freshness(outputs, now())
    found = served_estimates.newest_outputs(
        connection, sensor.id, last.time, last.time, RECENT_ESTIMATES
    )
    estimate = next((estimate_view(one) for one in found[::-1] if one.batch == last.batch), None)
    if estimate and fresh == "stale" and _explains_silence(sensor, estimate, results):
        fresh = "finished"
    return BatchEstimate(estimate=estimate, freshness=fresh) if estimate else None


def _explains_silence(sensor: Sensor, last: EstimateView, results: Sequence[NewestResult]) -> bool:
    """A dead gateway looks like a batch's end, so in time the lab must bear that out."""
    if sensor.settings.batch is None or not _has_ended(last, results):
        return False
    overdue = to_datetime(now()) - last.time > sensor.settings.lab_delay + UNCONFIRMED_END
    return not overdue or bool(results and results[0].batch == last.batch)


def _is_over(batch: BatchEstimate, results: Sequence[NewestResult]) -> bool:
    """Also one that ended within a backlog."""
    return batch.freshness != "live" and _has_ended(batch.estimate, results)


def _has_ended(last: EstimateView, results: Sequence[NewestResult]) -> bool:
    """Nothing says that a batch has ended. It has run its usual length, or the lab has been."""
    if any(one.batch == last.batch and to_datetime(one.drawn) >= last.time for one in results):
        return bool(last.batch)
    return last.value is not None and all(one.code != Code.BATCH_INCOMPLETE for one in last.reasons)


def _clock_ahead(sensor: Sensor) -> float | None:
    lead = (sensor.state.asset.last_ahead or 0) - now()
    return lead / SECOND if lead > 0 else None


def _for_drawing(output: Output) -> float | None:
    return None if output.value is None or output.status == "bad" else float(f"{output.value:.7g}")


def _usual_width(outputs: Sequence[Output]) -> float | None:
    widths = [
        one.upper - one.lower for one in outputs if one.upper is not None and one.lower is not None
    ]
    return median(widths) if widths else None


def _last_result(found: Sequence[NewestResult], replayed: int | None) -> LastResult | None:
    """`replayed` is the newest sample's time, if it is delayed."""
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


def _score(deployed: DeploymentStatus) -> LiveScore | None:
    live = deployed.live
    return LiveScore.model_validate(live) if live and live["results"] >= JUDGED_RESULTS else None


def _attention(overview: SensorOverview, failed: bool) -> int:
    estimates = overview.estimate, *(one.estimate for one in overview.other_batches)
    statuses = {one.status for one in estimates if one}
    mildest_first = [
        overview.freshness == "none",
        bool(overview.score and overview.score.margin and overview.score.margin.worth == "no"),
        overview.lab is not None and overview.lab.recent_suspects > 0,
        overview.freshness == "delayed" or overview.clock_ahead is not None,
        failed or "uncertain" in statuses,
        overview.estimate is not None and overview.estimate.fault not in (None, "normal"),
        "stale" in [overview.freshness, *(one.freshness for one in overview.other_batches)],
        "bad" in statuses,
    ]
    return max((rank for rank, holds in enumerate(mildest_first, 1) if holds), default=0)
