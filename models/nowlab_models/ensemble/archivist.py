"""Brings the archive up to date. What it holds depends on the count of results alone.

It grows by a step of rows at a time. Each time the count has grown by a quarter, it is tuned and
read anew, so a result is read about five times in all.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nowlab_models.contract import MIN_RESULTS, TrainingData
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.kernels import Matern
from nowlab_models.ensemble.archive.cleaning import cleaned
from nowlab_models.ensemble.archive.metric import tune_metric
from nowlab_models.ensemble.archive.rows import Archive, ArchiveSettings
from nowlab_models.ensemble.drift_gp.kernel import DriftKernel
from nowlab_models.ensemble.library import RARE_ROWS, RECENT_ROWS
from nowlab_models.ensemble.main_gp import MainGp, tune_main_gp
from nowlab_models.ensemble.projection import Space, principal_space
from nowlab_models.lab_evidence.verdicts import impossible
from nowlab_models.preprocessing.dynamics import DelayFilters
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.training_inputs import draw_pool, read_lagged_inputs

STEP_ROWS = 160  # with the rows below, under RECENT_ROWS, so that the library covers the rest
NEWEST_ROWS = 80  # stay out of it, so that members can be validated on them
MAX_INPUTS = 24
GUESSED_SHARE = 0.1  # of the metric; a row with more of its inputs missing is left out


class Archivist:
    """Builds the archive, which has a short row for each older result, in one training run."""

    def __init__(self, data: TrainingData, reader: HistoryReader) -> None:
        self._data, self._reader = data, reader

    def archive(self, usable: Labels, before: Archive | None) -> Archive | None:
        """Returns the archive of older results, or None while the library can hold them all.

        The archive covers the oldest results in whole steps of STEP_ROWS, and never the last
        NEWEST_ROWS. It is tuned and built anew when that is due. Otherwise the archive `before` is
        extended, which only saves work.
        """
        earlier = before.earlier if before else len(self._earlier)
        if (total := earlier + len(usable)) < RECENT_ROWS + RARE_ROWS:
            return None
        count, tuned_at = (total - NEWEST_ROWS) // STEP_ROWS * STEP_ROWS, STEP_ROWS
        while (following := tuned_at + STEP_ROWS * max(tuned_at // (4 * STEP_ROWS), 1)) <= count:
            tuned_at = following

        def between(start: int, stop: int) -> Labels:
            """Returns a slice of all results, counting the `earlier` ones before `usable`."""
            if start < earlier:
                return (self._earlier + usable)[start:stop]
            return usable[start - earlier : stop - earlier]

        if before is None or before.settings.count != tuned_at:
            before = self._tuned(between(0, tuned_at), earlier)
        if before is None or before.count == count:
            return before
        return self._extended(before, between(before.count, count))

    @cached_property
    def _earlier(self) -> Labels:
        """Reads the results older than `data.results`, which only the archive learns from."""
        return Labels.of(self._data.earlier())

    def _tuned(self, labels: Labels, earlier: int) -> Archive | None:
        """Builds a new archive from these results, with settings that are tuned on them.

        A main GP, tuned on an even spread of the results, picks the inputs and their first weights,
        which `tune_metric` refines. `earlier` counts the results older than `data.results`. Returns
        None if too few results, or no inputs, are usable.
        """
        usable = labels[self._reader.usable(labels)]
        if len(usable) < STEP_ROWS:
            return None
        picks = np.linspace(0, len(usable) - 1, RECENT_ROWS + RARE_ROWS, dtype=int)
        spread = usable[np.unique(picks)]
        main = tune_main_gp(self._data, self._reader, spread, usable[-RECENT_ROWS:])
        dynamics, kernel, grid = main.dynamics, main.gp.kernel, main.preprocessor.grid
        if not len(columns := self._main_columns(main, spread)):
            return None
        start = DriftKernel(kernel.weights[columns], kernel.params)
        first = Matern(1.0, 1.0, kernel.noise)
        settings = ArchiveSettings(
            len(labels),
            spread,
            main.preprocessor,
            dynamics.mask,
            DelayFilters.listed(grid, [dynamics.filter_at(column) for column in columns]),
            dynamics.examined,
            main.gain_fit.gains,
            Space(np.diag(start.weights), 0 * start.weights),
            first,
            np.empty(0),
        )
        labels, inputs, values, seen = self._read(settings, usable)
        if len(labels) < MIN_RESULTS:
            return None
        targets = cleaned(inputs * start.weights, labels, values, first)
        weights, local = tune_metric(inputs, labels.drawn, targets, start)
        space = principal_space(inputs[:: 1 + len(inputs) // 4096], weights)
        pool = draw_pool(main.preprocessor, dynamics, main.stretches, spread.drawn)
        local = replace(local, length=local.length / space.spread)
        unlabeled = space.points(pool.features[:, columns])
        settings = replace(settings, space=space, kernel=local, unlabeled=unlabeled)
        points = _points(space, inputs)
        rows = labels, points, values, cleaned(points, labels, values, local)
        return Archive(settings, settings.count, earlier, *rows, seen)

    def _main_columns(self, main: MainGp, spread: Labels) -> Ints:
        """Returns the indices of the main GP's most important features, at most MAX_INPUTS.

        A feature counts only if its tag has a reading at over half of the results in `spread`.
        """
        read = np.isfinite(self._reader.samples(spread)[1]).mean(axis=0) > 0.5
        sizes = main.gp.kernel.weights * main.library.features.std(axis=0, dtype=float)
        sizes *= read[main.dynamics.column_tags]
        return np.argsort(-sizes, kind="stable")[: min(MAX_INPUTS, np.count_nonzero(sizes))]

    def _extended(self, archive: Archive, added: Labels) -> Archive:
        """Returns a copy of the archive with rows for the usable `added` results.

        Drift and wrong results are then taken out of all rows' targets anew.
        """
        settings = archive.settings
        labels, inputs, values, seen = self._read(settings, added[self._reader.usable(added)])
        points = np.vstack([archive.points, _points(settings.space, inputs)])
        labels, values = archive.labels + labels, np.r_[archive.values, values]
        return Archive(
            settings,
            archive.count + len(added),
            archive.earlier,
            labels,
            points,
            values,
            cleaned(points, labels, values, settings.kernel),
            _range(np.vstack([archive.seen, seen])),
        )

    def _read(
        self, settings: ArchiveSettings, labels: Labels
    ) -> tuple[Labels, np.ndarray, Floats, Floats]:
        """Reads the archive's inputs for the results, and returns (labels, inputs, values, range).

        A result is left out if it lies outside the target's limits or lacks too many readings. The
        values are less the governed inputs' effect. The range (2, tags) has each tag's lowest and
        highest reading.
        """
        preprocessor, profile = settings.preprocessor, settings.preprocessor.profile
        scores = profile.z_scores(self._reader.samples(labels)[1])
        shares = np.square(settings.space.axes).sum(axis=1)
        sound = np.isnan(scores)[:, settings.inputs.tags] @ shares <= GUESSED_SHARE * shares.sum()
        sound &= ~impossible(preprocessor.spec.target, labels)
        labels = labels[sound]
        inputs = np.empty((len(labels), len(shares)), np.float32)
        values = labels.values.copy()
        for start in range(0, len(labels), STEP_ROWS):
            some = read_lagged_inputs(preprocessor, self._reader, labels[start : start + STEP_ROWS])
            for row, lagged in enumerate(some[1], start):  # singly, so that no rounding differs
                inputs[row] = settings.inputs.apply(settings.mask.apply(lagged))
                values[row] -= settings.governed.apply(lagged) @ settings.gains
        return labels, inputs, values, _range(scores[sound] * profile.scale + profile.centre)


def _points(space: Space, inputs: np.ndarray) -> np.ndarray:
    """Returns the coordinates of rows (n, inputs) in `space`, in single precision.

    It avoids BLAS, whose rounding depends on the number of rows.
    """
    points = np.einsum("ij,jk->ik", inputs, space.axes, dtype=float) - space.origin
    return np.asarray(points, np.float32)


def _range(readings: Floats) -> Floats:
    """Returns each tag's lowest and highest reading as (2, tags), or NaN if the tag has none."""
    ends = np.fmin, np.fmax
    return np.array([end.reduce(readings, axis=0, initial=np.nan) for end in ends])
