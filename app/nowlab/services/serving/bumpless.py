"""Bumpless transfer: hides the step that a change of model would put in the output.

The step becomes an offset, which is stored and fades in sample time, so that replicas agree.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.services.context import SensorCache
from nowlab.services.sensor import Sensor
from nowlab.services.serving import inference
from nowlab.services.serving.fading import offset_at
from nowlab.services.serving.model_choice import ModelCache
from nowlab.services.serving.model_loading import load_models
from nowlab_models.contract import Model
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, SECOND
from nowlab_storage.historian.sample_set import Readings, SampleSet
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

FADE_PERIODS = 10
# Between samples that lie hours apart the process moves more than a model change does.
MAX_FADE_SECONDS = 4 * 3600.0


@dataclass(frozen=True)
class OutputStep:
    """Says what a change of model does to the estimate for the newest sample."""

    size: float | None  # None if there is no output to carry on from
    seconds: float = 0.0  # that it takes to fade


@dataclass(frozen=True)
class _Output:
    value: float
    period: float
    target: str


def step_to(
    connection: Connection,
    sensor: Sensor,
    then: Sensor,
    deployed: dict[str, Deployment],
    unstored: Mapping[int, tuple[Version, Model]] | None = None,
) -> OutputStep:
    """Measures how far a planned change would move the estimate for the newest sample.

    `then` is the sensor after the change, and `deployed` its deployments. `unstored` has the
    planned versions that are not in the database yet.
    """
    if not _has_ever_served(sensor):
        return OutputStep(None)
    present = load_models(connection, sensor)
    planned = load_models(connection, then, present, deployed, unstored)
    return _output_step(
        _estimate_without_offset(connection, sensor, present),
        _estimate_without_offset(connection, then, planned),
    )


def store_fading_offset(connection: Connection, sensor: Sensor, step: OutputStep | None) -> None:
    """Stores a fading output offset that cancels the `step` which a change of model causes.

    A step of unknown size clears the offset. Call it in the transaction that changes the model.
    """
    if step is None or step.size == 0:
        return  # an earlier offset fades on
    fading = None
    if step.size is not None:
        for time in _newest_sample(connection, sensor).times.tolist():
            offset = offset_at(sensors.output_offset(connection, sensor.id), time) - step.size
            fading = {"offset": offset, "start": time, "duration": step.seconds * SECOND}
    sensors.change(connection, sensor.id, output_offset=fading)


@contextmanager
def bumpless_transfer(connection: Connection, sensor: Sensor) -> Iterator[None]:
    """Wraps a change of settings, and stores a fading offset that cancels the output's jump.

    It estimates the newest sample before and after the block, and yields nothing.
    """
    present = load_models(connection, sensor) if _has_ever_served(sensor) else None
    before = _estimate_without_offset(connection, sensor, present) if present else None
    yield
    then = Sensor.find(connection, sensor.name) or sensor
    after = (
        _estimate_without_offset(connection, then, load_models(connection, then, present))
        if before
        else None
    )
    store_fading_offset(connection, then, _output_step(before, after))


def _has_ever_served(sensor: Sensor) -> bool:
    """Says whether the sensor has ever served an estimate."""
    return sensor.state.first_served is not None


def _output_step(before: _Output | None, after: _Output | None) -> OutputStep:
    """Returns how far the output moves from `before` to `after`, and the seconds to fade that.

    The size is None if an output is missing, or their targets differ.
    """
    if before is None or after is None or before.target != after.target:
        return OutputStep(None)
    return OutputStep(
        after.value - before.value, min(FADE_PERIODS * after.period, MAX_FADE_SECONDS)
    )


def _newest_sample(connection: Connection, sensor: Sensor) -> SampleSet:
    """Returns the sensor's newest sample, as a set of one sample or none."""
    return sensor.reader(connection).last(EARLIEST, sensor.last_sample or 0, 1)


def _estimate_without_offset(
    connection: Connection, sensor: Sensor, models: ModelCache
) -> _Output | None:
    """Returns the models' estimate of the newest sample, without the fading offset.

    It is None for a classifier, with no model or sample, and for a `bad` estimate.
    """
    if sensor.method.classifies:
        return None
    choice, newest = models.regressor(None), _newest_sample(connection, sensor)
    if choice.loaded is None or not len(newest):
        return None
    query = inference.ModelQuery(
        connection, sensor, SensorCache(sensor.layout), Readings(newest), np.arange(1)
    )
    estimate = inference.estimate(query, choice)[0].finished(sensor.layout)
    if estimate.value is None or estimate.status == "bad":
        return None
    return _Output(estimate.value, choice.loaded.model.period, sensor.settings.target_key)
