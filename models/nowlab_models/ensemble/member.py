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
        """Returns the query for one library row: its features, at its drawn time."""
        return cls(library.features[row].astype(float), float(library.times[row]))


class Member(ABC):
    """One regressor inside an ensemble: a frozen dataclass of arrays and settings."""

    slow: ClassVar[bool] = False  # it needs a fit for each step, so a request only refits it once
    drifts: ClassVar[bool] = False  # its predictions depend on the query's time

    @property
    def params(self) -> dict[str, Any]:
        """Returns the member's settings as plain JSON values."""
        return {}

    @property
    def rows_used(self) -> int | None:
        """Returns how many labeled rows the member uses, or None for the library's trusted rows."""
        return None

    @property
    def help_counts(self) -> tuple[int, int, int] | None:
        """Returns the counts of (semi-supervised updates, pseudo-labels made, those kept).

        A member that makes no pseudo-labels returns None.
        """
        return None

    def pseudo_labels(self, kept: bool) -> tuple[PseudoLabel, ...]:
        """Returns the values that the member gave to unlabeled samples.

        `kept` is copied into each, and says whether the ensemble still uses them.
        """
        return ()

    def linear_form(self) -> tuple[float, Floats] | None:
        """Returns (constant, slopes on the gain model's inputs), or None if not linear."""
        return None

    @abstractmethod
    def predict(self, query: Query) -> float:
        """Returns the target at one sample, in its own unit and before any bias update."""

    def predict_and_timeless(self, query: Query) -> tuple[float, float]:
        """Returns the prediction, and the prediction without the drift that recent results show."""
        value = self.predict(query)
        return value, self.predict(Query(query.features, inf)) if self.drifts else value

    @abstractmethod
    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Predicts each step's library row (steps,), from only the rows known when it was drawn."""

    @abstractmethod
    def fitted(self, library: Library) -> "Member":
        """Returns a copy with the same settings, fitted on the trusted rows of `library`."""

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["Member", Floats]:
        """Returns the member refitted on `library`, and its predictions for the `steps`.

        Each prediction uses only the results that were known when that step's sample was drawn.
        """
        return self.fitted(library), self.predict_steps(library, steps)
