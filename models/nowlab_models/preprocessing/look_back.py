"""Finds from the data how far a sensor must look back."""

import numpy as np

from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History, Rows
from nowlab_models.preprocessing.alignment import rows_around
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import LagGrid, search_rows
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.responses import find_shifts
from nowlab_models.preprocessing.throughput import FlowClock

CELLS = 4_000_000  # results x moments x tags; a wide sensor's moments are means of many samples
# Set by judgement, and checked on the replay cases and by `benchmarks.generated.whole_history`.
FAR = 0.7  # of the usual look-back; a longer delay needs lags of its own
SCORE_REACH = 3.0  # lest two upsets that happen to lie a day apart pass for cause and effect


def find_far_delays(preprocessor: Preprocessor, history: History, labels: Labels) -> list[float]:
    """Returns the delays, in seconds, at which some tag acts too late for the usual lags.

    It averages each tag with no declared delay over equal spans before each result, for days back.
    A greedy regression picks the spans that explain the results. Those beyond FAR of the grid's
    horizon are returned.
    """
    spec, grid = preprocessor.spec, preprocessor.grid
    labels = labels[np.argsort(labels.drawn - labels.spans / 2, kind="stable")]
    tags = np.flatnonzero([not one.has_dynamics for one in spec.declarations])
    if not spec.dynamics or not len(tags):
        return []
    past = history.before(float(np.median(labels.drawn)), search_rows(grid.period)).times
    periods = min(int(np.ptp(past) / grid.period), len(past)) if len(past) else 0
    if periods * grid.period <= grid.horizon:
        return []
    step = -(-periods * len(labels) * len(tags) // CELLS)
    lags = grid.period * np.arange(0, periods + step, step)
    ends = labels.drawn - labels.spans / 2
    inputs, row = np.zeros((len(labels), len(lags) - 1, len(tags)), np.float32), 0
    for rows, joined in rows_around(history, ends, periods + step, 0.0):
        scores = preprocessor.profile.z_scores(rows.values)[:, tags]
        scores = np.nan_to_num(scores.clip(-SCORE_REACH, SCORE_REACH))
        own = slice(row, row := row + len(joined))
        times, moments = rows.times, ends[own]
        if grid.paced and len(rows):
            times = FlowClock.of(rows.times, preprocessor.paces(rows.values)).passed
            moments = np.interp(moments, rows.times, times)
        inputs[own] = _means(Rows(times, scores), moments[:, None] - lags)
    middle, spread = np.median(labels.values), SCORE_REACH * labels.values.std()
    y = np.clip(labels.values - middle, -spread, spread) / (spread or 1.0)
    delays = lags[:-1] + (step - 1) * grid.period / 2
    found = delays[find_shifts(1 / (delays + grid.period), inputs, labels.drawn, y)]
    return [float(delay) for delay in found if delay > FAR * grid.horizon]


def have_past(reader: HistoryReader, grid: LagGrid, labels: Labels) -> Bools:
    """Marks the lab results whose history goes back far enough for the grid's long delays.

    A result needs a sample at each of `grid.far_delays` before it was drawn. If under half of the
    results have that, or fewer than MIN_RESULTS, all are marked.
    """
    found = np.ones(len(labels), bool)
    for delay in grid.far_delays:
        found &= np.isfinite(reader.readings(labels.drawn - delay)).any(axis=1)
    return found if found.sum() >= max(MIN_RESULTS, len(labels) / 2) else np.ones_like(found)


def _means(rows: Rows, edges: Floats) -> Floats:
    """Returns each tag's mean (n, spans, tags) between the descending times `edges` (n, spans + 1).

    A span with no sample gets the last reading before it.
    """
    sums = np.cumsum(np.vstack([np.zeros(rows.values.shape[1]), rows.values]), axis=0)
    counts = rows.times.searchsorted(edges, "right")
    stops = counts[:, :-1]
    starts = np.minimum(counts[:, 1:], stops - 1).clip(min=0)
    means: Floats = sums.take(stops, axis=0)
    means -= sums.take(starts, axis=0)
    means /= (stops - starts).clip(min=1)[..., None]
    return means
