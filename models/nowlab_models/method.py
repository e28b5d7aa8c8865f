"""The record that describes a method. Nothing outside a method's folder knows more of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nowlab_models.contract import MIN_RESULTS, Model, TrainingData
from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.params import NoParams

Task = Literal["regression", "classification"]
Kind = Literal["just-in-time", "trained"]


@dataclass(frozen=True)
class DataNeeds:
    """What the service must put in `TrainingData`, beside the sensor's samples."""

    min_results: int = 0  # lab results; a regression method gets all that there are
    fault_labels: bool = False
    min_samples: int = 0  # unlabeled ones, where a method can start without lab results
    min_source_results: int = 0  # above 0, it learns from another sensor's labeled history

    @property
    def source(self) -> bool:
        """Says whether the method learns from another sensor's history."""
        return self.min_source_results > 0


@dataclass(frozen=True)
class Method:
    """Describes one method to the service. Give either `members` or `train`.

    Members are trained inside the shared ensemble, which adds lags, input checks, the bias,
    intervals and status. The one that has the method's name gives its estimates. `train` is for
    a method that builds a whole model of its own.
    """

    name: str  # as users write it
    title: str  # a few words for lists
    task: Task = "regression"
    kind: Kind = "trained"  # every ensemble also serves the just-in-time methods
    params: type = NoParams  # a dataclass of the settings that users may fix
    needs: DataNeeds = DataNeeds(min_results=MIN_RESULTS)
    members: tuple[MemberSpec, ...] = ()
    stacks: bool = False  # it estimates by a weighted mean of all members with a prior weight
    beside_stack: bool = False  # such a method answers for this one too, though it has no weight
    train: Callable[[TrainingData], Model] | None = None

    def __post_init__(self) -> None:
        """Raises ValueError unless exactly one of `members` and `train` is given.

        A method that has members and does not stack them also needs a member of its own name.
        """
        if bool(self.members) == (self.train is not None):
            raise ValueError(f"The method {self.name!r} needs either members or train.")
        if self.members and not self.stacks and self.name not in (m.name for m in self.members):
            raise ValueError(f"The method {self.name!r} needs a member of that name.")

    @property
    def classifies(self) -> bool:
        return self.task == "classification"
