"""Weighs a loosely timed result by how fast the quality moved about its stated time."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.preprocessing.dynamics import DelayFilters
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.loose_times import possible_inputs
from nowlab_models.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True)
class Timing:
    """A linear model of the target, which shows how far it moves about a lab sample's time."""

    filters: DelayFilters
    gains: Floats

    def variances(
        self, preprocessor: Preprocessor, reader: HistoryReader, labels: Labels
    ) -> Floats:
        """Returns the variance (n,) that an uncertain sample time adds to each lab result.

        That is the variance of the modelled target over the times when the sample may have been
        drawn. A composite gets 0, and so does every result if sample times are exact.
        """
        found, spots = np.zeros(len(labels)), np.flatnonzero(labels.spans == 0)
        if preprocessor.time_error:
            every = possible_inputs(preprocessor, reader, labels[spots])
            found[spots] = [
                np.var(self.filters.apply(one) @ self.gains) if len(one) else 0.0 for one in every
            ]
        return found
