"""The interface of an ensemble's members."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

from nowlab_models.answers import PseudoLabel
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.library import Library, Step


@dataclass(frozen=True)
class Query:
    """The sample to predict for: its features (features,) and its time."""

    features: Floats
    time: float  # infinite to leave out what recent lab results say about drift

    @classmethod
    def of(cls, library: Library, row: int) -> "Query":
        return cls(library.features[row].astype(float), float(library.times[row]))


class Member(ABC):
    """One regressor inside an ensemble: a frozen dataclass of arrays and settings."""

    slow: ClassVar[bool] = False  # it needs a fit for each step, so a request only refits it once
    drifts: ClassVar[bool] = False  # its predictions depend on the query's time

    @property
    def params(self) -> dict[str, Any]:
        """Its settings as plain JSON values."""
        return {}

    @property
    def rows_used(self) -> int | None:
        """Returns how many labeled rows it draws on, if not the library's trusted ones."""
        return None

    @property
    def help_counts(self) -> tuple[int, int, int] | None:
        """Returns its updates, and the pseudo-labels that it has made and kept, if it makes any."""
        return None

    def pseudo_labels(self, kept: bool) -> tuple[PseudoLabel, ...]:
        """Returns the labels that it has made for itself. `kept` marks them as in use or not."""
        return ()

    def linear_form(self) -> tuple[float, Floats] | None:
        """Returns its constant and its slopes on the gain model's inputs, or None if not linear."""
        return None

    @abstractmethod
    def predict(self, query: Query) -> float:
        """The target at one sample, in its own unit and before any bias update."""

    def predict_and_timeless(self, query: Query) -> tuple[float, float]:
        """The prediction, and the same without what recent lab results say about drift."""
        value = self.predict(query)
        return value, self.predict(Query(query.features, inf)) if self.drifts else value

    @abstractmethod
    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """The prediction (steps,) for each step's row, from that step's visible rows alone."""

    @abstractmethod
    def fitted(self, library: Library) -> "Member":
        """The same settings, learning from the trusted rows of `library`."""

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["Member", Floats]:
        """The member fitted on the library, and its prequential predictions for the steps."""
        return self.fitted(library), self.predict_steps(library, steps)
