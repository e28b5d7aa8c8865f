"""How long batches last, and what a running batch's row will probably be at its end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.batch.table import STAGES, UnfoldedBatch
from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.arrays import Floats

MIN_WINDOW = 256
WINDOW_MARGIN = 3  # times the rows that the longest batch spanned
SHORT_QUANTILE = 0.05  # not the very shortest, which may have been aborted


@dataclass(frozen=True)
class Progress:
    """Knows how long batches last, and forecasts a running batch's final row."""

    period: float
    short: float  # seconds that nearly every finished batch has lasted
    window: int
    # Each (stages + 1, columns): a column's final value is intercept + slope * its value so far.
    intercepts: Floats
    slopes: Floats
    unexplained: Floats  # the share of its final variance that is still open

    def share_done(self, elapsed: float) -> float:
        """Returns the share of a batch that has run after `elapsed` seconds, from 0 to 1.

        A batch counts as finished at `short` seconds, which nearly every batch has lasted.
        """
        return 1.0 if elapsed + self.period / 2 >= self.short else elapsed / self.short

    def forecast(self, row: Floats, done: float) -> tuple[Floats, Floats]:
        """Returns a running batch's likely final row, and each column's unknown share of variance.

        `done` is the share of the batch that has run. The regressions of the two nearest STAGES are
        interpolated.
        """
        stages = np.array([*STAGES, 1.0])
        weights = np.array([np.interp(done, stages, pick) for pick in np.eye(len(stages))])
        return weights @ self.intercepts + weights @ self.slopes * row, weights @ self.unexplained


def fit_progress(batches: Sequence[UnfoldedBatch]) -> Progress:
    """Learns from finished batches how long one lasts, and how to forecast its final row.

    Each column's final value is regressed on its value at each of the STAGES.
    """
    finals = np.array([batch.row for batch in batches])
    stages = np.array([batch.stages for batch in batches], dtype=float).transpose(1, 0, 2)
    lines = [_lines(early, finals) for early in stages]
    finished = np.array([[0.0], [1.0], [0.0]]).repeat(finals.shape[1], axis=1)
    durations = [batch.duration for batch in batches]
    return Progress(
        float(np.median([batch.period for batch in batches])),
        float(np.quantile(durations, SHORT_QUANTILE, method="lower")),
        int(np.clip(WINDOW_MARGIN * _rows_spanned(batches), MIN_WINDOW, MAX_WINDOW)),
        *np.array([*lines, finished]).transpose(1, 0, 2),
    )


def _lines(early: Floats, finals: Floats) -> Floats:
    """Regresses each column of `finals` (batches, columns) on the same column of `early`.

    Returns the intercepts, the slopes and the unexplained shares of variance, as (3, columns).
    """
    present = np.isfinite(early) & np.isfinite(finals)
    counts = np.maximum(present.sum(axis=0), 1)
    x_mean, y_mean = (np.where(present, v, 0).sum(axis=0) / counts for v in (early, finals))
    x, y = np.where(present, early - x_mean, 0), np.where(present, finals - y_mean, 0)
    xx, xy, yy = (x * x).sum(axis=0), (x * y).sum(axis=0), (y * y).sum(axis=0)
    varies = xx > counts * (1e-6 * x_mean) ** 2
    slopes = np.divide(xy, xx, out=np.zeros_like(xx), where=varies)
    explained = np.divide(slopes * xy, yy, out=np.ones_like(xx), where=yy > 0)
    return np.array([y_mean - slopes * x_mean, slopes, np.clip(1 - explained, 0, 1)])


def _rows_spanned(batches: Sequence[UnfoldedBatch]) -> float:
    """Estimates the most rows of the history that lie between any one batch's start and end.

    Rows of other batches count too, since batches that run at the same time share one history.
    """
    starts, ends, counts = np.array([(d.start, d.end, d.count) for d in batches]).T
    shared = np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)
    rates = counts / np.maximum(ends - starts, 1e-9)
    return float(np.maximum(np.maximum(shared, 0) @ rates, counts).max())
