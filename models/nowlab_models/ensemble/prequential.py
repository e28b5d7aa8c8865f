"""The prequential log: each member's predictions for recent results, made before it saw them."""

from dataclasses import dataclass, fields, replace

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.lab_evidence.bias import Biases, follow_bias
from nowlab_models.lab_evidence.intervals import remembered
from nowlab_models.lab_evidence.routine import timely
from nowlab_models.preprocessing.labels import Labels


@dataclass(frozen=True)
class PrequentialLog:
    """One row a result, in the order in which they became known."""

    labels: Labels
    targets: Floats
    trusted: Bools  # False once a result has been suspect: its error says nothing of the noise
    withheld: Ints  # how many rows just before it were still in the lab when it was drawn
    predictions: Floats  # (n, members), before any bias update
    gp_stds: Floats  # the variance model's standard deviation
    last_lab: Floats  # the latest result known when it was drawn

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def keys(self) -> Ints:
        return self.labels.keys

    def biases(self) -> Biases:
        """Returns the bias update of each member."""
        errors = self.targets[:, None] - self.predictions
        # Most follow drift by themselves, so none is expected to need it.
        return follow_bias(
            errors, self.trusted & timely(self.labels), self.withheld, expected_share=0.0
        )

    def __getitem__(self, which: slice | Bools) -> "PrequentialLog":
        return PrequentialLog(*(getattr(self, field.name)[which] for field in fields(self)))

    def __add__(self, later: "PrequentialLog") -> "PrequentialLog":
        """Appends the later rows, and drops those that are too old to keep."""
        pairs = ((getattr(self, f.name), getattr(later, f.name)) for f in fields(self)[1:])
        whole = PrequentialLog(self.labels + later.labels, *map(np.concatenate, pairs))
        return whole[remembered(whole.trusted)]

    def distrusting(self, keys: Ints) -> "PrequentialLog":
        """A copy in which the results with these keys no longer count."""
        trusted = self.trusted & ~np.isin(self.keys, keys)
        return replace(self, trusted=trusted) if trusted.any() else self
