"""Bumpless transfer: hides the step that a change of model would put in the output.

The step becomes an offset, which is stored and fades in sample time, so that replicas agree.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection

from nowlab.services.context import SensorCache
from nowlab.services.sensor import Sensor
from nowlab.services.serving import inference
from nowlab.services.serving.model_cache import load_models
from nowlab_models.answers import Estimate
from nowlab_models.data import Tag
from nowlab_models.reasons import Code
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, SECOND
from nowlab_storage.historian.sample_set import Readings

FADE_PERIODS = 10
# Between samples that lie hours apart the process moves more than a model change does.
MAX_FADE_SECONDS = 4 * 3600.0


@dataclass(frozen=True)
class _Output:
    value: float
    offset: float
    time: int
    period: float
    target: str


def offset_at(fading: dict[str, float] | None, time: int) -> float:
    if fading is None or not 0 <= time - fading["start"] < fading["duration"]:
        return 0.0
    return fading["offset"] * (1 - (time - fading["start"]) / fading["duration"])


def with_offset(estimate: Estimate, offset: float, target: Tag) -> Estimate:
    """Move the value, and stretch the interval so that it still holds the new model's."""
    value, lower, upper = estimate.value, estimate.lower, estimate.upper
    if not offset or value is None or lower is None or upper is None:
        return estimate
    reason = Code.MODEL_CHANGING.reason(
        f"The model has changed; an offset of {offset:.4g} is fading out.",
        "good" if lower <= value + offset <= upper else "uncertain",
    )

    def moved(number: float | None, by: float) -> float | None:
        return None if number is None else min(max(number + by, target.low), target.high)

    return replace(
        estimate,
        value=moved(value, offset),
        lower=moved(lower, min(offset, 0)),
        upper=moved(upper, max(offset, 0)),
        reasons=(*estimate.reasons, reason),
        bias=None if estimate.bias is None else estimate.bias + offset,
        heading=moved(estimate.heading, offset),
    )


@contextmanager
def bumpless_transfer(connection: Connection, name: str) -> Iterator[None]:
    """Wrap a change of model, inside its transaction, and store the offset that hides its step."""
    before = _output(connection, name)
    yield
    after = _output(connection, name) if before else None
    state = sensors.find(connection, name)
    if state is None:
        return
    fading = None
    if before and after and before.target == after.target:
        offset = before.value + before.offset - after.value
        seconds = min(FADE_PERIODS * after.period, MAX_FADE_SECONDS)
        if before.value == after.value:
            return  # the output did not change, so an earlier offset fades on
        fading = {"offset": offset, "start": after.time, "duration": seconds * SECOND}
    sensors.change(connection, state.id, output_offset=fading)


def _output(connection: Connection, name: str) -> _Output | None:
    """The estimate for the newest sample. None if it is `bad`, or none was ever served."""
    sensor = Sensor.find(connection, name)
    if sensor is None or sensor.state.first_served is None or sensor.method.classifies:
        return None
    models = load_models(connection, sensor)
    choice = models.regressor(None)
    newest = sensor.reader(connection).last(EARLIEST, sensor.last_sample or 0, 1)
    if choice.loaded is None or not len(newest):
        return None
    query = inference.ModelQuery(
        connection, sensor, SensorCache(sensor.layout), Readings(newest), np.arange(1)
    )
    [estimate] = inference.estimate(query, choice)
    if estimate.value is None or estimate.status == "bad":
        return None
    time, period = int(newest.times[0]), choice.loaded.model.period
    return _Output(
        estimate.value,
        offset_at(models.output_offset, time),
        time,
        period,
        sensor.settings.target_key,
    )
