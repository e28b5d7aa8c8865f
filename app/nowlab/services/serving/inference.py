"""Runs a sensor's models on new readings. A model that fails gives a `bad` answer, not an error."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from nowlab.services.context import SensorCache
from nowlab.services.ingest.sample_cache import with_history
from nowlab.services.sensor import Sensor
from nowlab.services.serving.model_cache import Choice, LoadedModel
from nowlab_models.answers import Diagnosis, Estimate
from nowlab_models.contract import Classifier, Model, Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.reasons import Code, Reason
from nowlab_storage.historian.sample_reader import SharedReads
from nowlab_storage.historian.sample_set import Readings, SampleSet

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")

PIECE_CELLS = 100_000  # samples x inputs; a model may give two reasons for each
UNSOUND_READING = {
    Code.MISSING,
    Code.STALE,
    Code.FROZEN,
    Code.SPIKE,
    Code.OUT_OF_RANGE,
    Code.NO_HISTORY,
}

MODEL_FAILED = Code.MODEL_FAILED.reason("The model failed on this sample; see the server's log.")


NO_INPUTS = Code.NO_INPUTS.reason("This sample has no reading of any input of this sensor.")


@dataclass(frozen=True)
class ModelQuery:
    """New readings, those of them that need an answer, and the way to the samples before them."""

    connection: Connection
    sensor: Sensor
    cache: SensorCache
    readings: Readings  # in the sensor's slots
    asked: Ints  # indices into the readings
    shared: SharedReads | None = None  # with the other sensors that answer these readings

    def __len__(self) -> int:
        return len(self.asked)

    def pieces(self) -> Iterator["ModelQuery"]:
        """The same query in parts, so that few answers are held with all their reasons."""
        size = PIECE_CELLS // self.sensor.layout.width
        if 0 < len(self) <= size:
            yield self
            return
        for start in range(0, len(self), size):
            yield replace(self, asked=self.asked[start : start + size])

    def identities(self) -> list[tuple[int, str]]:
        """The time and batch id of each sample that is asked about."""
        return self.readings.samples[self.asked].identities()


def estimate(query: ModelQuery, choice: Choice[Regressor], explain: bool = False) -> list[Estimate]:
    if (loaded := choice.loaded) is None:
        return [Estimate(None, None, None, choice.reasons)] * len(query)

    def ask(samples: SampleSet, at: Ints) -> list[Estimate]:
        model, rows = loaded.model, loaded.rows(samples, int(at[0]))
        found = model.estimate(rows, at, choice.method, explain)
        if query.sensor.settings.heading:
            headings = model.headings(rows, at, choice.method)
            target = model.spec.target
            headings = [to and min(max(to, target.low), target.high) for to in headings]
            found = [replace(one, heading=to) for one, to in zip(found, headings, strict=True)]
        return loaded.circumstances.applied(model, choice.method, samples, rows, at, found)

    found = _ask(query, loaded, ask, lambda why: Estimate(None, None, None, (why,)))
    return [checked(query.sensor, one, choice.reasons) for one in found]


def diagnose(query: ModelQuery, choice: Choice[Classifier]) -> list[Diagnosis]:
    if (loaded := choice.loaded) is None:
        return [Diagnosis("unknown", {}, (), choice.reasons)] * len(query)

    def ask(samples: SampleSet, at: Ints) -> list[Diagnosis]:
        return loaded.model.diagnose(loaded.rows(samples, int(at[0])), at)

    found = _ask(query, loaded, ask, lambda why: Diagnosis("unknown", {}, (), (why,)))
    return [replace(one, reasons=one.reasons + choice.reasons) for one in found]


def _ask(
    query: ModelQuery,
    loaded: LoadedModel[Model],
    ask: Callable[[SampleSet, Ints], list[Answer]],
    refusal: Callable[[Reason], Answer],
) -> list[Answer]:
    """Put each sample, with the rows before it, to the model."""
    answers, failed = [refusal(NO_INPUTS)] * len(query), refusal(MODEL_FAILED)
    readings, asked, model = query.readings, query.asked, loaded.model
    window = loaded.circumstances.window(model)
    reach = model.reach * window / model.window
    for samples, positions in with_history(
        query.connection, query.sensor, query.cache, readings, asked, window, reach, query.shared
    ):
        at = samples.locate(readings.samples[asked[positions]])
        positions, at = positions[at >= 0], at[at >= 0]
        runs = loaded.circumstances.alike(samples, at) if len(at) else []
        found = [one for run in runs for one in _guarded(ask, samples, run, failed)]
        for position, answer in zip(positions.tolist(), found, strict=True):
            answers[position] = answer
    return answers


def _guarded(
    ask: Callable[[SampleSet, Ints], list[Answer]], samples: SampleSet, at: Ints, failed: Answer
) -> list[Answer]:
    """One row that breaks a model must not take its batch with it."""
    try:
        return ask(samples, at)
    except Exception:
        if len(at) > 1:
            return [_guarded(ask, samples, at[i : i + 1], failed)[0] for i in range(len(at))]
        log.exception("A model failed")
        return [failed]


def checked(sensor: Sensor, found: Estimate, caveats: tuple[Reason, ...]) -> Estimate:
    """A model's estimate with finite numbers or none, and what the service knows against it."""
    if sensor.layout.critical:
        found = replace(found, reasons=tuple(_if_critical(sensor, one) for one in found.reasons))
    numbers: tuple[Any, ...] = found.value, found.lower, found.upper, found.heading or 0.0
    sound = None not in numbers and all(map(math.isfinite, numbers))
    if not sound:
        reasons = found.reasons if found.status == "bad" else (*found.reasons, MODEL_FAILED)
        return Estimate(None, None, None, reasons + caveats)
    return replace(found, reasons=found.reasons + caveats) if caveats else found


def _if_critical(sensor: Sensor, reason: Reason) -> Reason:
    """A remark about a critical input's reading lowers the status."""
    if reason.severity != "good" or reason.tag is None or reason.code not in UNSOUND_READING:
        return reason
    if sensor.layout.present_key(reason.tag) not in sensor.layout.critical:
        return reason
    return replace(reason, severity="uncertain", message=f"{reason.message} It is critical.")
