"""Reads a result's inputs at every moment at which its sample may have been drawn."""

from collections.abc import Iterator

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.preprocessing.alignment import rows_around
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import running_rows

MOMENTS = 9  # odd, so that the stated time is one of them


def possible_inputs(
    preprocessor: Preprocessor, reader: HistoryReader, labels: Labels
) -> Iterator[Floats]:
    """Yields each lab result's z-scores (times, lags, tags) at the times it may have been drawn.

    A stated time may be off by `time_error` either way, so MOMENTS times are spread evenly over
    that range. No time is past the later of the result's arrival and `reader.now`. A time with no
    sample of a running plant is left out, so the array may be empty.
    """
    grid, error = preprocessor.grid, preprocessor.time_error
    offsets = error * (2 * np.arange(MOMENTS) + 1 - MOMENTS) / MOMENTS
    for drawn, known in zip(labels.drawn.tolist(), labels.known.tolist(), strict=True):
        # Each lies just under half a period late, to join its nearest sample.
        moments = np.minimum(drawn + offsets + 0.49 * grid.period, max(known, reader.now))
        found = []
        for rows, at in rows_around(reader.history, moments, grid.window, grid.reach):
            at, rows = at[at >= 0], _with_estimates(rows, preprocessor.spec, reader, drawn)
            usable = running_rows(preprocessor.spec, rows.values[at])
            usable &= np.isfinite(rows.values[at]).any(axis=1)
            found += [preprocessor.apply(rows, index).scores for index in at[usable].tolist()]
        yield np.array(found)


def _with_estimates(rows: Rows, spec: SensorSpec, reader: HistoryReader, drawn: float) -> Rows:
    """Returns the rows with each input that is another sensor's estimate held constant.

    It is held at its value at `drawn`, the lab result's stated time, where alone it is known.
    """
    if not (estimated := spec.estimated):
        return rows
    values = rows.values.copy()
    values[:, estimated] = reader.readings(np.array([drawn]))[0, estimated]
    return Rows(rows.times, values, rows.batches)
