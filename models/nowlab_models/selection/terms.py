"""What the quick model may be built from: each input at many delays, and the squares of those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nowlab_models.batch.table import BatchReader, BatchTable
from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.contract import MIN_RESULTS, NotEnoughDataError
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.metrics import correlations
from nowlab_models.data import Declaration, History, LabResult, SensorSpec
from nowlab_models.derived.derivation import Derivation
from nowlab_models.derived.levels import LevelRecord
from nowlab_models.lab_evidence.verdicts import plausible
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.look_back import find_far_delays
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.responses import filter_weights
from nowlab_models.preprocessing.training_inputs import fit_preprocessor, read_lagged_inputs
from nowlab_models.spectra.training import fit_reduction
from nowlab_models.tank.history import TankHistory
from nowlab_models.tank.training import fit_mixer

DELAYS, FEWEST_DELAYS = 20, 3  # that are tried; fewer where they would pass MAX_CELLS
LAG_FRACTIONS = (0.0, 0.3, 0.6, 1.0)  # of the total delay; the rest is dead time
MAX_CELLS = 16_000_000
READ_TOGETHER = 50  # results; a wide sensor's lagged inputs are a megabyte each
SCORE_REACH = 4.0  # lest one upset choose an input
SAME = 0.999  # a correlation
SQUARE_ODDS = 0.25  # of a square against its plain term


@dataclass(frozen=True)
class Terms:
    """Candidate regressors, or terms: each input at many delays, and the squares of those.

    There is a column for each term, and a row for each lab result, in the order drawn.
    """

    labels: Labels
    columns: np.ndarray  # (n, terms), in single precision
    owners: Ints  # (terms,) the input that each is made from
    log_priors: Floats  # (terms,) the odds of an input's terms sum to 1
    inputs: int  # how many the sensor has

    def __getitem__(self, rows: Bools) -> "Terms":
        """Returns a copy with only the lab results that the mask `rows` marks."""
        return replace(self, labels=self.labels[rows], columns=self.columns[rows])

    def of_first(self, inputs: int) -> "Terms":
        """Returns a copy with only the terms of the inputs whose index is below `inputs`."""
        kept = self.owners < inputs
        return Terms(
            self.labels, self.columns[:, kept], self.owners[kept], self.log_priors[kept], inputs
        )

    def repeating(self, inputs: Collection[int]) -> Bools:
        """Marks the inputs that are among `inputs`, or are near copies of one of them."""
        return np.asarray(self._twins[list(inputs)].any(axis=0))

    @cached_property
    def _twins(self) -> Bools:
        """Marks the pairs of inputs (inputs, inputs) whose undelayed values correlate above SAME.

        Each input is paired with itself too.
        """
        owners, firsts = np.unique(self.owners, return_index=True)
        found = np.eye(self.inputs, dtype=bool)
        found[np.ix_(owners, owners)] |= np.abs(correlations(self.columns[:, firsts])) > SAME
        return found


def read_terms(
    spec: SensorSpec, history: History, earlier: Sequence[LabResult], later: Sequence[LabResult]
) -> Terms:
    """Builds the candidate columns at each result: every input at many delays, and their squares.

    Spectra, formulas, categories, batches and a tank are first turned into numeric columns, as for
    training. Each term remembers the sensor's input that it came from. Only the `earlier` results
    decide scales and delays.
    """
    count, places = len(spec.inputs), {tag.name: at for at, tag in enumerate(spec.inputs)}
    if spec.spectra:  # its scores are chosen together, as a category's indicators are
        reduction = fit_reduction(spec, history, earlier)
        spec, history = reduction.plain_spec, reduction.history(history)
        places |= {score: places[name] for score, name in reduction.origins.items()}
    levels = LevelRecord.of(spec, history, earlier).levels(str)
    derivation = Derivation(spec, tuple(levels))
    spec, history, results = derivation.plain_spec, derivation.history(history), [*earlier, *later]
    origins = {
        name: places[derivation.spec.inputs[at].name] for name, at in derivation.origins.items()
    }
    owners = [origins[tag.name] for tag in spec.inputs]
    if spec.batch is not None:
        unfolder = Unfolder(spec)
        table = BatchReader(unfolder, history, BatchTable()).table(results, ())
        spec, history, results = unfolder.flat_spec, table.history, list(table.results)
        owners = [origins.get(name or "", -1) for name in unfolder.origins.values()]
    if spec.sample_point.tank:
        mixer = fit_mixer(spec, history, earlier)
        spec, history = mixer.mixed_spec, TankHistory(history, mixer)
    reader, labels = HistoryReader(history, spec), Labels.of(results)
    labels = labels[np.argsort(labels.drawn, kind="stable")]
    labels = labels[reader.usable(labels) & (labels.sides == 0)]
    early = np.isin(labels.keys, [one.key for one in earlier])
    if early.sum() < MIN_RESULTS / 2:
        raise NotEnoughDataError("Too few lab results have a sample from a running plant.")
    kept = ~early
    kept[early] = plausible(spec.target, labels[early], labels.values[early])
    labels, early = labels[kept], early[kept]
    preprocessor = _preprocessor(spec, reader, labels[early])
    tags = np.flatnonzero(preprocessor.profile.has_history & (np.array(owners) >= 0))
    filters = _filters(preprocessor.grid, spec, tags, int(early.sum()))
    plain = np.empty((len(labels), len(tags), filters.shape[1]), np.float32)
    for first in range(0, len(labels), READ_TOGETHER):
        rows = slice(first, first + READ_TOGETHER)
        lagged = read_lagged_inputs(preprocessor, reader, labels[rows], tags)[1]
        plain[rows] = (filters @ lagged.transpose(2, 1, 0)).transpose(2, 0, 1)
    plain = _standardised(plain, early)
    columns = np.concatenate([plain, _standardised(plain**2, early)], axis=2)
    inputs = np.repeat(np.array(owners)[tags], columns.shape[2])
    odds = np.tile(np.repeat([1.0, SQUARE_ODDS], filters.shape[1]), len(tags))
    odds /= np.bincount(inputs, odds)[inputs]
    return Terms(labels, columns.reshape(len(labels), -1), inputs, np.log(odds), count)


def _preprocessor(spec: SensorSpec, reader: HistoryReader, labels: Labels) -> Preprocessor:
    """Fits a preprocessor that reaches any far delays, and imputes no tag from the others.

    An imputed tag would get credit for what the other tags explain.
    """
    found = fit_preprocessor(spec, reader, labels)[0]
    grid = found.grid.reaching(find_far_delays(found, reader.history, labels))
    count = len(spec.inputs)
    apart = np.eye(count, dtype=np.float32)[np.tri(count, dtype=bool)]
    return replace(found, grid=grid, profile=replace(found.profile, packed_precision=apart))


def _filters(grid: LagGrid, spec: SensorSpec, tags: Ints, rows: int) -> np.ndarray:
    """Returns filter weights (tags, candidates, lags) for the delays to try for each tag.

    The total delays rise geometrically, and LAG_FRACTIONS split each into dead time and lag. With
    many `rows` or tags there are fewer candidates, to stay within MAX_CELLS.
    """
    pairs = [(0.0, 0.0)]
    if spec.dynamics:
        room = MAX_CELLS // (2 * len(LAG_FRACTIONS) * rows * max(len(tags), 1))
        count = int(np.clip(room, FEWEST_DELAYS, DELAYS))
        totals = grid.period * np.unique(np.geomspace(1, grid.horizon / grid.period, count).round())
        pairs += [(total * (1 - part), total * part) for total in totals for part in LAG_FRACTIONS]
        pairs += [(far - lag, lag) for far in grid.far_delays for lag in (0, far / 20, far / 5)]

    def as_declared(one: Declaration) -> Floats:
        """Returns the candidates' filter weights, with any declared dead time or lag put in."""
        dead_times = [dead if one.dead_time is None else one.dead_time for dead, _ in pairs]
        lags = [lag if one.lag is None else one.lag for _, lag in pairs]
        return filter_weights(grid, list(zip(dead_times, lags, strict=True)))

    declared = spec.declarations
    known = {one: as_declared(one) for one in set(declared)}
    filters = np.array([known[declared[tag]] for tag in tags], np.float32)
    return filters.reshape(len(tags), len(pairs), len(grid.lags))


def _standardised(columns: np.ndarray, early: Bools) -> np.ndarray:
    """Returns the columns as clipped z-scores, using the mean and std of the `early` rows.

    A column that is constant in those rows becomes 0.
    """
    spread = columns[early].std(axis=0)
    scores = (columns - columns[early].mean(axis=0)) / np.where(spread > 1e-4, spread, np.inf)
    return np.asarray(scores.clip(-SCORE_REACH, SCORE_REACH))
