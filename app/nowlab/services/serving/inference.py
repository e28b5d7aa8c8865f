"""Asks a sensor's models about readings. A model that fails is reported, never covered up."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from nowlab.services.context import SensorCache
from nowlab.services.ingest.sample_cache import contexts
from nowlab.services.sensor import Sensor
from nowlab.services.serving.model_cache import Choice, LoadedModel
from nowlab_models.answers import Diagnosis, Estimate
from nowlab_models.core.arrays import Ints
from nowlab_models.data import Rows
from nowlab_models.reasons import Code, Reason
from nowlab_storage.historian.sample_set import Readings

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")

MODEL_FAILED = Code.MODEL_FAILED.reason("The model failed on this sample; see the server's log.")


@dataclass(frozen=True)
class Question:
    """Readings, and the way to the samples before them."""

    connection: Connection
    sensor: Sensor
    cache: SensorCache
    readings: Readings

    def __len__(self) -> int:
        return len(self.readings.samples)


def estimate(question: Question, choice: Choice, explain: bool = False) -> list[Estimate]:
    if (served := choice.served) is None:
        return [Estimate(None, None, None, choice.reasons)] * len(question)
    found = _ask(
        question,
        served,
        lambda rows, at: served.model.estimate(rows, at, choice.method, explain),
        Estimate(None, None, None, (MODEL_FAILED,)),
    )
    return [_checked(one, choice.reasons) for one in found]


def diagnose(question: Question, choice: Choice) -> list[Diagnosis]:
    if (served := choice.served) is None:
        return [Diagnosis("unknown", {}, (), choice.reasons)] * len(question)
    failed = Diagnosis("unknown", {}, (), (MODEL_FAILED,))
    found = _ask(question, served, served.model.diagnose, failed)
    return [replace(one, reasons=one.reasons + choice.reasons) for one in found]


def _ask(
    question: Question,
    served: LoadedModel,
    ask: Callable[[Rows, Ints], list[Answer]],
    failed: Answer,
) -> list[Answer]:
    answers = [failed] * len(question)
    sensor, readings, rows = question.sensor, question.readings, served.model.window
    for samples, indices in contexts(question.connection, sensor, question.cache, readings, rows):
        at = samples.locate(readings.samples[indices])
        found = _guarded(ask, samples.rows(served.slots), at, failed)
        for index, answer in zip(indices.tolist(), found, strict=True):
            answers[index] = answer
    return answers


def _guarded(
    ask: Callable[[Rows, Ints], list[Answer]], rows: Rows, at: Ints, failed: Answer
) -> list[Answer]:
    """One row that breaks a model must not take its batch with it."""
    try:
        return ask(rows, at)
    except Exception:
        if len(at) > 1:
            return [_guarded(ask, rows, at[i : i + 1], failed)[0] for i in range(len(at))]
        log.exception("A model failed")
        return [failed]


def _checked(found: Estimate, caveats: tuple[Reason, ...]) -> Estimate:
    numbers: tuple[Any, ...] = found.value, found.lower, found.upper
    sound = None not in numbers and all(map(math.isfinite, numbers))
    if not sound:
        reasons = found.reasons if found.status == "bad" else (*found.reasons, MODEL_FAILED)
        return Estimate(None, None, None, reasons + caveats)
    return replace(found, reasons=found.reasons + caveats) if caveats else found
