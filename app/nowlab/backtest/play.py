"""Sends a history's samples and lab results to a sensor in order, and collects its estimates."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from nowlab.backtest.timeline import SAMPLES_A_STEP, ResultsArrived, events
from nowlab.errors import InvalidError
from nowlab.messages.base import Rejection
from nowlab.messages.labels import LabelsReport
from nowlab.messages.samples import Predictions
from nowlab.services.ingest.file_selection import FileData
from nowlab_models.core.arrays import Floats, Ints, Texts
from nowlab_storage.clock import to_micros

Progress = Callable[[int, int], None]  # samples done, samples in all


class SensorEndpoint(Protocol):
    """The calls that playback makes to one sensor, in this process or over HTTP."""

    def predict(self, samples: list[dict[str, Any]]) -> Predictions: ...

    def label(self, labels: list[dict[str, Any]], /) -> LabelsReport: ...

    def finish_jobs(self) -> None: ...


@dataclass(frozen=True)
class EstimateSeries:
    """One estimate for each sample. NaN where there was none."""

    times: Ints
    values: Floats
    lower: Floats
    upper: Floats
    off_spec: Floats  # the probability, where a spec is known
    statuses: Texts
    reasons: dict[str, int]  # how often each one lowered the status


def play(
    load: FileData,
    sensor: SensorEndpoint,
    progress: Progress | None = None,
    step: int = SAMPLES_A_STEP,
) -> EstimateSeries:
    """Sends a history to a sensor in order of arrival, and returns its estimates.

    It sends at most `step` samples a call, and waits for training after each lab result.
    """
    times, numbers, statuses = [], [], []
    reasons: dict[str, int] = {}
    for event in events(load, step):
        if isinstance(event, ResultsArrived):
            require_all(sensor.label(event.labels).rejected)
            sensor.finish_jobs()
            continue
        answers = sensor.predict(event.samples)
        require_all(answers.rejected)
        for sample, answer in zip(event.samples, answers.predictions, strict=True):
            times.append(to_micros(sample["time"]))
            numbers.append((answer.value, answer.lower, answer.upper, answer.off_spec))
            statuses.append(answer.status)
            for code in {reason.code for reason in answer.reasons if reason.severity != "good"}:
                reasons[code] = reasons.get(code, 0) + 1
        if progress:
            progress(len(times), len(load.rows))
    values, lower, upper, off_spec = np.array(numbers, float).reshape(-1, 4).T
    return EstimateSeries(
        np.array(times, np.int64),
        values,
        lower,
        upper,
        off_spec,
        np.array(statuses, object),
        reasons,
    )


def joined(parts: Sequence[EstimateSeries]) -> EstimateSeries:
    """Concatenates consecutive series of estimates, and adds up their counts of reasons."""
    names = (field.name for field in fields(EstimateSeries) if field.name != "reasons")
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    reasons = sum((Counter(part.reasons) for part in parts), Counter[str]())
    return EstimateSeries(**columns, reasons=dict(reasons))


def require_all(rejected: Sequence[Rejection]) -> None:
    """Raises if the service rejected any item."""
    if rejected:
        raise InvalidError(f"The service rejected an item: {rejected[0].detail}")
