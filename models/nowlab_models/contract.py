"""The contract between the service and its models.

A model is an immutable dataclass of arrays and settings (see `serialization`), safe to share
between threads. An answer depends only on the model and on the `window` rows that end at the
sample asked about, so one request, a batch, a replica and a backtest all give the same number.
Only a tank remembers more, and `Regressor.recalling` gives it that from the history.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from nowlab_models.answers import (
    Diagnosis,
    Equation,
    Estimate,
    Gain,
    ModelSummary,
    Outlook,
    UsualScan,
)
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import FaultLabel, History, LabResult, Rows, SensorSpec

MAX_WINDOW = 8192  # rows; it bounds the work of one request, and what retention must keep
RECALL_ROWS = 256  # answers for which a tank's contents are carried before they are read again
MIN_RESULTS = 10  # with fewer lab results there is no error record to size an interval from
# The metadata of a field that no answer needs, so that a serving process need not keep it.
FOR_LEARNING = {"for_learning": True}


class NotEnoughDataError(ValueError):
    """No model can be trained yet. The message says what to supply, and how many."""


class NotApplicableError(ValueError):
    """This kind of model cannot do what was asked. The message says why."""


@dataclass(frozen=True)
class BiasReset:
    """A person has set the bias. Results that were drawn before then no longer move it."""

    time: float
    step: float  # how far it moved
    bias: float | None  # where to, if this is the version that it was set for


@dataclass(frozen=True)
class WantedBias:
    """The bias that lab results call for in a held version.

    The service limits how fast it moves.
    """

    value: float  # the `bias` of its own method's estimates
    keys: tuple[int, ...]  # of the later results that it rests on: none from before a reset
    half_width: float  # of its usual interval


class Model(ABC):
    """What regressors and classifiers have in common."""

    spec: SensorSpec

    @property
    @abstractmethod
    def window(self) -> int:
        """Returns how many rows one answer may read, including the row that is asked about.

        It is at most MAX_WINDOW.
        """

    @property
    @abstractmethod
    def period(self) -> float:
        """Returns the usual time between samples, in seconds."""

    @property
    def reach(self) -> float:
        """Returns the seconds of history that an answer's `window` rows should span.

        If they span less, the service passes MAX_WINDOW rows instead.
        """
        return 0.0

    @abstractmethod
    def summary(self) -> ModelSummary:
        """Returns what the registry records about the model."""


class Regressor(Model):
    """Estimates the target, and learns from lab results."""

    @property
    @abstractmethod
    def tuned_on(self) -> int:
        """Returns how many lab results the last tuning saw. It changes only at a retune."""

    @property
    @abstractmethod
    def suspects(self) -> Mapping[int, str]:
        """Returns why the model distrusts each suspect lab result, by the result's key."""

    @abstractmethod
    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Returns an estimate for each row index in `at`, by one of `summary().methods`."""

    @abstractmethod
    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "Regressor":
        """Returns a copy that has learned the newer results, in bounded time, with no tuning.

        The copy serves until the worker publishes the next version. With `learn` false (a pinned
        version), later results move only the interval and the status.
        """

    @abstractmethod
    def trial_errors(self) -> Mapping[int, float]:
        """Returns the model's leave-one-out error on each recent lab result, by result key."""

    @property
    def uncategorised(self) -> Collection[int]:
        """Returns the keys of results not learned because a category's value was new or missing."""
        return ()

    @property
    def memory(self) -> float:
        """Returns the seconds for which a sample still affects estimates, as through a tank.

        It is 0 for a model that depends only on the rows of its `window`.
        """
        return 0.0

    def recalling(
        self, history: History, time: float, before: "Regressor | None" = None
    ) -> "Regressor":
        """Returns a copy that has worked out a tank's contents at `time` from the history.

        A model with no tank returns itself. Pass the copy all rows from `time` on; up to
        RECALL_ROWS of its window may be earlier. `before`, which only saves work, is such a copy
        for an earlier time, whose samples are unchanged.
        """
        return self

    @property
    def estimated_gains(self) -> Mapping[str, float]:
        """Returns the gain of each input that is an upstream sensor's estimate, by input name."""
        return {}

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        """Returns the steady-state value for each row in `at`, were its inputs to stay constant.

        These headings are not clipped to the target's limits.
        """
        return [one.value for one in self.estimate(rows, at, method)]

    def past_errors(self) -> Mapping[int, float]:
        """Returns the error made on each lab result before it arrived, by the result's key.

        By default these are the leave-one-out errors.
        """
        return self.trial_errors()

    def hold(
        self,
        history: History,
        results: Sequence[LabResult],
        resets: Sequence[BiasReset],
        before: "Regressor | None" = None,
    ) -> "Regressor":
        """Returns a held copy: its gains stay, and only its bias follows the newer results.

        `before` is an earlier such copy. It saves work, and does not change the outcome.
        """
        raise NotApplicableError("This method cannot hold its gains.")

    def wanted_bias(self) -> WantedBias:
        """Returns the bias that lab results imply, before the service limits how fast it moves.

        Raises NotApplicableError unless this model is a fixed-gain copy from `hold`.
        """
        raise NotApplicableError("This method cannot hold its gains.")

    def gains(self, method: str) -> list[Gain]:
        """Returns the steady-state gain of each input, as `method` responds to it."""
        raise NotApplicableError("This kind of model has no steady-state gains.")

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        """Returns how the estimate would respond if the inputs were stepped at row `index`.

        `changes` has a step for each input of `spec.steppable`, in engineering units.
        """
        raise NotApplicableError("This kind of model has no response to a step.")

    def equation(self, method: str, time: float) -> Equation:
        """Returns a linear method as an equation, with the bias that it has at `time`."""
        raise NotApplicableError("Only a linear method has an equation.")

    def usual_scan(self, name: str, method: str) -> UsualScan:
        """Returns the usual band of the spectrum `name`, and each channel's influence."""
        raise NotApplicableError("This model reads no spectrum.")


@dataclass(frozen=True)
class ModelWrapper(Model):
    """A model that transforms rows for an inner one, and passes on all other questions."""

    spec: SensorSpec
    inner: Model

    @property
    def window(self) -> int:
        return self.inner.window

    @property
    def period(self) -> float:
        return self.inner.period

    @property
    def reach(self) -> float:
        """Returns the inner model's reach in seconds, scaled to this wrapper's window."""
        return self.inner.reach * self.window / self.inner.window

    def summary(self) -> ModelSummary:
        return self.inner.summary()


@dataclass(frozen=True)
class RegressorWrapper(ModelWrapper, Regressor):
    """A wrapper whose inner regressor learns from the transformed history."""

    inner: Regressor

    def history(self, history: History) -> History:
        """Returns the history as the inner regressor reads it."""
        return history

    def absorb(self, history: History, results: Sequence[LabResult], learn: bool = True) -> Self:
        """Returns a copy whose inner regressor has learned the results, on transformed history."""
        return replace(self, inner=self.inner.absorb(self.history(history), results, learn))

    def hold(
        self,
        history: History,
        results: Sequence[LabResult],
        resets: Sequence[BiasReset],
        before: Regressor | None = None,
    ) -> Self:
        """Returns a copy whose inner regressor keeps its gains, and moves only its bias."""
        earlier = before.inner if isinstance(before, type(self)) else None
        return replace(self, inner=self.inner.hold(self.history(history), results, resets, earlier))

    @property
    def uncategorised(self) -> Collection[int]:
        return self.inner.uncategorised

    @property
    def tuned_on(self) -> int:
        return self.inner.tuned_on

    @property
    def suspects(self) -> Mapping[int, str]:
        return self.inner.suspects

    @property
    def estimated_gains(self) -> Mapping[str, float]:
        return self.inner.estimated_gains

    def trial_errors(self) -> Mapping[int, float]:
        return self.inner.trial_errors()

    def past_errors(self) -> Mapping[int, float]:
        return self.inner.past_errors()

    def wanted_bias(self) -> WantedBias:
        return self.inner.wanted_bias()

    @property
    def memory(self) -> float:
        return self.inner.memory


class Classifier(Model):
    """Names the fault that a sample shows, and learns from fault labels."""

    @abstractmethod
    def diagnose(self, rows: Rows, at: Ints) -> list[Diagnosis]:
        """Returns a diagnosis for each row index in `at`."""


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
    fault_labels: Sequence[FaultLabel] = ()  # for a classifier; a regressor's history hides them
    # An earlier version with this spec, whose samples have not changed and whose results are a
    # prefix of `results`. It saves work and does not change the outcome.
    base: Regressor | None = None
    retune: bool = True  # False keeps the tuning of `base`, whose successor was rejected
    source: Source | None = None  # a `base` must have been given the same one
    text_of: Callable[[float], str] = "{:g}".format  # a category's reading, as people write it
    # The keys of results that no earlier ones could predict. They are tuned on, and not scored.
    unprecedented: Collection[int] = ()
    alone: bool = False  # the model need answer for no method but its own, which saves work
    # Reads the results that became known before `results`, which only the archive learns from. It
    # is called only when that grows, and a `base` must have been given the same ones.
    earlier: Callable[[], Sequence[LabResult]] = tuple
