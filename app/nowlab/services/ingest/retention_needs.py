"""Which of a sensor's old samples retention must keep, so that it can still be trained."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from nowlab.services.ingest.retention_thinning import Thinning, look_back, sampling_period
from nowlab.services.labels.result_windows import WINDOW_RESULTS
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig
from nowlab_models.preprocessing.alignment import PERIOD_ROWS, joined_row, usual_period
from nowlab_models.preprocessing.history_reader import STRETCH_ROWS
from nowlab_models.preprocessing.lag_grid import MAX_PERIODS, lag_grid_for
from nowlab_models.tank.history import TURNOVERS
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, from_seconds
from nowlab_storage.historian import expiry
from nowlab_storage.historian.expiry import LabeledMoment, Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.registry import approvals, deployments, versions

KEPT_RESULTS = 300  # that keep all their past; a model is tuned on the newest 280
RELEASE_STEP = 50  # so many are thinned at a time, since that means training from nothing


@dataclass(frozen=True)
class Needs:
    spans: list[Span]  # whose samples stay, with those that lead up to them
    searched: list[Span]  # before its results, where long dead times are looked for
    released: tuple[int, ...]  # the drawn times of the results whose past may be thinned, in order
    thinning: Thinning | None  # of those, unless it learns from whole batches


def needs_of(connection: Connection, sensor: Sensor, cutoff: int) -> Needs:
    """Works out which old samples a sensor still needs.

    The sensor needs the samples of all its fault labels, of the results since `cutoff`, and of at
    least the newest KEPT_RESULTS in each range that it trains on. Before older results the samples
    may be thinned.
    """
    reader = sensor.reader(connection)
    results = expiry.list_results(connection, sensor.id, sensor.settings.target_key)
    awaited = sensor.state.due and not sensor.state.last_version  # it will show the dead times
    ranges = [Span(EARLIEST, LATEST)] * awaited
    for start, end in set(_training_ranges(connection, sensor)):
        inside = [one for one in results if start <= one.drawn <= end]
        if inside:
            ranges.append(Span(inside[_count_thinnable_results(reader, inside, cutoff)].drawn, end))
    kept, released = [], []
    for one in results:
        if one.drawn >= cutoff or any(start <= one.drawn <= end for start, end in ranges):
            kept.append(one)
        else:
            released.append(one)
    spans = expiry.labeled_spans(connection, sensor.id, reader, kept)
    times = tuple(one.drawn for one in released)
    if sensor.settings.batch is not None or sensor.settings.target is None:
        return Needs(spans, [], times, None)
    reach = from_seconds(look_back(sensor, sampling_period(connection, sensor)))
    reach += from_seconds(_tank_memory(connection, sensor)) if sensor.settings.tank else 0
    later = from_seconds(sensor.layout.spec.sample_point.time_error)
    ends = [cutoff, *(one.drawn for one in kept)]  # a result may yet come for the cutoff
    searched = expiry.joined_spans(Span(end - reach - later, end + later) for end in ends)
    return Needs(
        spans, searched, times, Thinning.of(connection, sensor, released) if times else None
    )


def _tank_memory(connection: Connection, sensor: Sensor) -> float:
    """Returns how many seconds a sample goes on affecting the tank's contents.

    That is TURNOVERS times the longest residence time that a serving version has learned.
    """
    numbers = {one.serving for one in deployments.list_all(connection, sensor.id).values()}
    every = (versions.find(connection, sensor.id, number) for number in numbers if number)
    times = [one.summary["insights"].get("residence_time", 0.0) for one in every if one]
    return TURNOVERS * float(max(times, default=0.0))


def leading_rows(reader: SampleReader, time: int, declared: float) -> int:
    """Returns how many samples before a label at `time` must be kept for training.

    That is the model's window of lags, plus STRETCH_ROWS. `declared` is the seconds that the
    longest declared dead time and lag take to settle.
    """
    period = usual_period(reader.last(EARLIEST, time, 8 * PERIOD_ROWS).times / SECOND)
    return lag_grid_for(period, True, min(declared, MAX_PERIODS * period)).window + STRETCH_ROWS


def _training_ranges(connection: Connection, sensor: Sensor) -> Iterator[tuple[int, int]]:
    """Yields each time range of the sensor's history that a method, version or transfer uses."""
    yield EARLIEST, LATEST
    for config, horizon in _kept_configs(connection, sensor.id, sensor.settings.adapt == "bias"):
        start, end = config.target_range
        yield start, min(end, horizon)
    for target in deployments.list_transfer_targets(connection, sensor.name):
        for config, _ in _kept_configs(connection, target, held=False):
            if config.source == sensor.name:
                yield config.source_range


def _kept_configs(
    connection: Connection, sensor_id: int, held: bool
) -> Iterator[tuple[TrainingConfig, int]]:
    """Yields (training config, latest time learned from) for each method and version to keep.

    Those versions are the named and pinned ones, the one that a rollback would approve and, if the
    sensor's gains are `held` fixed, the serving ones.
    """
    approval = approvals.approval(connection, sensor_id)
    numbers = set(approval.replaced[-1:] if approval else ())
    for deployment in deployments.list_all(connection, sensor_id).values():
        yield TrainingConfig(**deployment.config), LATEST
        if deployment.serving and (deployment.pinned or held):
            numbers.add(deployment.serving)
    for version in versions.list_named_or(connection, sensor_id, numbers):
        yield TrainingConfig(**version.config), version.horizon


def _count_thinnable_results(
    reader: SampleReader, results: list[LabeledMoment], cutoff: int
) -> int:
    """Counts the oldest results whose samples may be thinned, in multiples of RELEASE_STEP.

    They must be older than `cutoff`. The newest KEPT_RESULTS usable results keep all their samples;
    those are looked for among the last WINDOW_RESULTS.
    """
    old = bisect_left(results, cutoff, key=lambda one: one.drawn)
    if min(old, len(results) - KEPT_RESULTS) < RELEASE_STEP:
        return 0
    first, found = len(results), 0
    while found < KEPT_RESULTS and first > max(len(results) - WINDOW_RESULTS, 0):
        first -= 1
        found += results[first].standing and _has_sample(reader, results[first])
    return min(old, first) // RELEASE_STEP * RELEASE_STEP


def _has_sample(reader: SampleReader, result: LabeledMoment) -> bool:
    """Returns whether a lab result has stored samples: of its batch, or near enough its time."""
    if result.batch and reader.batch_span(result.batch):
        return True
    times = reader.last(EARLIEST, result.drawn, PERIOD_ROWS).times
    return joined_row(times / SECOND, result.drawn / SECOND) >= 0
