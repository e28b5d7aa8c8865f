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
    """Each member's predictions for recent results, made before it learned them.

    There is one row for each result, in the order in which the results became known.
    """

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
        """Runs each member's bias update over its logged errors, and returns the corrections.

        They are given for now, and for when each result was drawn. Only trusted results that
        arrived in good time move a bias.
        """
        errors = self.targets[:, None] - self.predictions
        # Most follow drift by themselves, so none is expected to need it.
        return follow_bias(
            errors, self.trusted & timely(self.labels), self.withheld, expected_share=0.0
        )

    def __getitem__(self, which: slice | Bools) -> "PrequentialLog":
        return PrequentialLog(*(getattr(self, field.name)[which] for field in fields(self)))

    def __add__(self, later: "PrequentialLog") -> "PrequentialLog":
        """Returns a log with the `later` rows appended, and rows too old to keep dropped."""
        pairs = ((getattr(self, f.name), getattr(later, f.name)) for f in fields(self)[1:])
        whole = PrequentialLog(self.labels + later.labels, *map(np.concatenate, pairs))
        return whole[remembered(whole.trusted)]

    def distrusting(self, keys: Ints) -> "PrequentialLog":
        """Returns a copy with these keys' results marked untrusted.

        If no trusted result would be left, the log is returned unchanged.
        """
        trusted = self.trusted & ~np.isin(self.keys, keys)
        return replace(self, trusted=trusted) if trusted.any() else self
