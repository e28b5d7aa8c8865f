"""Each tag through the dead time and lag that the source has shown for it."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.library import RECENT_ROWS
from nowlab_models.preprocessing.dynamics import DelayFilters
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.responses import Response, find_responses
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs


@dataclass(frozen=True)
class DelayedInputs:
    """Passes each input of one operating mode through its dead time and lag."""

    preprocessor: Preprocessor
    filters: DelayFilters

    @classmethod
    def of(cls, preprocessor: Preprocessor, responses: tuple[Response, ...]) -> "DelayedInputs":
        """Builds the delay filters from `responses`. A tag with no response gets no delay."""
        delays = dict.fromkeys(range(len(preprocessor.spec.inputs)), (0.0, 0.0))
        delays |= {one.tag: (one.dead_time, one.lag) for one in responses}
        return cls(preprocessor, DelayFilters.of(preprocessor.grid, delays))

    def readings(self, scores: Floats) -> Floats:
        """Turns z-scores (..., lags, tags) into delayed readings (..., tags)."""
        profile = self.preprocessor.profile
        return self.filters.apply(scores) * profile.scale + profile.centre

    def at_results(self, reader: HistoryReader, labels: Labels) -> Floats:
        """Returns the delayed readings (n, tags) at each lab result.

        They are read in pieces, to spare memory.
        """
        pieces = (labels[at : at + RECENT_ROWS] for at in range(0, len(labels) or 1, RECENT_ROWS))
        scores = (read_lagged_inputs(self.preprocessor, reader, piece)[1] for piece in pieces)
        return np.vstack(list(map(self.readings, scores)))


def find_delays(
    preprocessor: Preprocessor, reader: HistoryReader, labels: Labels
) -> tuple[Response, ...]:
    """Returns the strongest response of each tag, if that has a dead time or a lag.

    It uses the newest RECENT_ROWS results, and returns nothing if the sensor has dynamics off.
    """
    if not preprocessor.spec.dynamics:
        return ()
    labels = labels[-RECENT_ROWS:]
    scores, y = read_lagged_inputs(preprocessor, reader, labels)[1], labels.values
    found = find_responses(preprocessor.grid, scores, labels.drawn, (y - y.mean()) / (y.std() or 1))
    clearest = {one.tag: one for one in reversed(found)}
    return tuple(one for one in clearest.values() if one.dead_time or one.lag)
