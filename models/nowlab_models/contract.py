"""The contract between the service and its models.

A model is immutable, picklable and safe to share between threads. An answer depends only on
the model and the `window` rows that end at the sample asked about, so one request, a batch,
a replica and a backtest all give the same number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nowlab_models.answers import Diagnosis, Estimate, ModelSummary
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import FaultLabel, History, LabResult, Rows, SensorSpec


class NotEnoughDataError(ValueError):
    """No model can be made yet. The message says what to supply, and how many."""


class Model(Protocol):
    @property
    def spec(self) -> SensorSpec: ...

    @property
    def window(self) -> int:
        """How many rows an answer may look at, its own included. At most MAX_WINDOW."""

    @property
    def period(self) -> float:
        """The usual time between samples."""

    def summary(self) -> ModelSummary: ...


MAX_WINDOW = 8192


class Regressor(Model, Protocol):
    @property
    def tuned_on(self) -> int:
        """How many lab results its tuning saw. It changes exactly when the model is retuned."""

    @property
    def suspects(self) -> Mapping[int, str]:
        """The keys of lab results that it holds back, each with a sentence that says why."""

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Estimate at the given row indices, by one of `summary().methods`."""

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "Regressor":
        """Catch up with the sensor's current results in bounded time, with no tuning.

        This bridges the moments until the worker publishes the next version. With `learn`
        false (a pinned version), later results move only the interval and the status.
        """

    def trial_errors(self) -> Mapping[int, float]:
        """Errors of its present settings on recent results, each held out, by result key."""


class Classifier(Model, Protocol):
    def diagnose(self, rows: Rows, at: Ints) -> list[Diagnosis]: ...


class Transferred(Protocol):
    """Knowledge from another sensor or operating mode, which `auto` takes as a member."""

    def predict(self, values: Floats) -> Floats:
        """Estimates, up to an unknown level, for raw rows (n, inputs) with no NaN."""


@dataclass(frozen=True)
class Source:
    """The labeled domain of a transfer. Its columns are in the target's order."""

    history: History
    results: Sequence[LabResult]


@dataclass(frozen=True)
class TrainingData:
    """Everything that one training run may use."""

    spec: SensorSpec
    history: History
    results: Sequence[LabResult] = ()  # in the order they became known; some may have no sample
    marks: Sequence[FaultLabel] = ()
    # An earlier version with this spec, whose samples have not changed and whose results are a
    # prefix of `results`. It saves work and does not change the outcome.
    base: Regressor | None = None
    retune: bool = True  # False keeps the tuning of `base`, whose successor was rejected
    source: Source | None = None
    transferred: Regressor | None = None  # the sensor's lle-gfk model; also a Transferred
