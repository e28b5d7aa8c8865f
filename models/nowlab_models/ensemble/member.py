"""What the stack asks of each of its members."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nowlab_models.answers import PseudoLabel
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.library import Library, Step


@dataclass(frozen=True)
class Query:
    features: Floats
    time: float  # infinite to leave out what recent lab results say about drift

    @classmethod
    def of(cls, library: Library, row: int) -> "Query":
        return cls(library.features[row].astype(float), float(library.times[row]))


class Member(ABC):
    """One regressor inside an ensemble: a frozen dataclass of arrays and settings."""

    slow: ClassVar[bool] = False  # it needs a fit for each step, so a request only refits it once

    @property
    def params(self) -> dict[str, Any]:
        """Its settings as plain JSON values."""
        return {}

    def pseudo_labels(self, kept: bool) -> tuple[PseudoLabel, ...]:
        """The labels that it has made for itself, each marked with `kept`."""
        return ()

    @abstractmethod
    def predict(self, query: Query) -> float: ...

    @abstractmethod
    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """What it would have said for each step's row, from that step's visible rows."""

    @abstractmethod
    def fitted(self, library: Library) -> "Member":
        """The same settings, learning from the trusted rows of `library`."""

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["Member", Floats]:
        """Foresee the steps, then learn from them."""
        return self.fitted(library), self.predict_steps(library, steps)
