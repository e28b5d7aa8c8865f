"""Reads each tag at many delays before the lab's samples, and after them."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.derived.levels import MAX_LEVELS
from nowlab_models.lab_evidence.verdicts import plausible
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS
from nowlab_models.preprocessing.lag_grid import HORIZON, MIN_PERIODS
from nowlab_models.preprocessing.responses import drift_whitener, select_columns
from nowlab_models.screening.survey import THINNED_ROWS, DataSurvey

REACH = 26 * 3600.0  # seconds each way: any time zone, or a date that is one off
GROWTH = 0.04  # of a delay, to the next one
MOST_RESULTS, MOST_TAGS = 400, 40  # from all over the history, and those that show the most
FEWEST_RESULTS = 20
SCORE_REACH = 5.0


@dataclass(frozen=True)
class DelayFit:
    """A regression of the results on a few tags, each at a delay. The clearest is first."""

    tags: Ints
    delays: Ints  # places among the scan's
    log_odds: Floats
    misses: Floats  # (results,) whitened


@dataclass(frozen=True)
class DelayScan:
    """Each tag's readings at many delays before and after the lab's samples, ready to regress.

    Each delay stands for the mean of a tag from that long before a sample to the next delay.
    """

    edges: Floats  # (delays + 1,) seconds, ascending; a negative one lies after the sample
    results: Ints  # places among the survey's labels
    y: Floats  # (results,) whitened, as are the next two
    intercept: Floats
    columns: np.ndarray  # (results, delays, tags)
    tags: Ints  # the places of those among the survey's
    correlations: Floats  # (all tags, delays) with y

    @property
    def delays(self) -> Floats:
        """Returns the scanned delays in seconds. A negative one lies after the lab sample."""
        return self.edges[:-1]

    @classmethod
    def of(cls, survey: DataSurvey) -> "DelayScan | None":
        """Builds the scan of every tag at every delay, or returns None with too few results.

        It uses up to MOST_RESULTS plausible results, without those just after a change of grade if
        enough are left. It keeps the columns of the MOST_TAGS tags that correlate best with the
        results.
        """
        labels, results = survey.labels, np.flatnonzero(usable_results(survey))
        if len(results) >= FEWEST_RESULTS:
            results = results[
                plausible(survey.spec.target, labels[results], labels.values[results])
            ]
        settled = np.equal(*grades_at(survey, results)).all(axis=1)
        results = results[settled] if 2 * settled.sum() > len(results) + FEWEST_RESULTS else results
        if len(results) < FEWEST_RESULTS or not np.ptp(labels.values[results]):
            return None
        results = results[np.unique(np.linspace(0, len(results) - 1, MOST_RESULTS).astype(int))]
        moments, edges = moments_of(survey)[results], _edges(survey)
        y = _scores(labels.values[results])
        whitener = drift_whitener(moments, y)
        # What the level and the grades explain is taken out of the results and of every tag.
        known = whitener @ np.column_stack([np.ones(len(y)), grades_at(survey, results)[0]])
        centred = whitener - known @ np.linalg.lstsq(known, whitener)[0]
        y, intercept = centred @ y, known[:, 0]
        windows = Windows.of(survey, moments, edges[:-1], edges[1:])
        kept: dict[int, np.ndarray] = {}
        correlations = np.zeros((len(survey.tags), len(edges) - 1))
        for tag in range(len(survey.tags)):
            scores = np.nan_to_num(windows.scores(survey, tag)).astype(np.float32)
            kept[tag] = centred.astype(np.float32) @ scores
            sizes = np.linalg.norm(kept[tag], axis=0) * np.linalg.norm(y) + 1e-9
            correlations[tag] = y @ kept[tag] / sizes
            if len(kept) > MOST_TAGS:
                del kept[min(kept, key=lambda one: np.abs(correlations[one]).max())]
        shape = len(kept), len(y), len(edges) - 1
        columns = np.array(list(kept.values()), np.float32).reshape(shape).transpose(1, 2, 0)
        return cls(edges, results, y, intercept, columns, np.array(list(kept), int), correlations)

    def fit(self, allowed: Bools, results: Bools | slice = slice(None)) -> DelayFit:
        """Regresses the lab results on the `allowed` columns (delays, tags), picked greedily.

        It stops when the evidence for one more is too weak. `results` selects the rows to use.
        """
        delays, tags = np.nonzero(allowed)
        matrix = self.columns[results][:, delays, tags]
        y, intercept = self.y[results], self.intercept[results]
        log_prior = np.full(len(tags), -np.log(allowed.size or 1))
        chosen = select_columns(matrix, y, intercept, log_prior) if len(tags) else []
        picks = np.array([column for column, _ in chosen], np.int64)
        known = np.column_stack([intercept, matrix[:, picks]])
        misses = y - known @ np.linalg.lstsq(known, y)[0]
        log_odds = np.array([odds for _, odds in chosen])
        return DelayFit(self.tags[tags[picks]], delays[picks], log_odds, misses)

    def since(self, shift: float) -> Bools:
        """Returns a mask (delays, tags) of the readings taken no later than the lab sample.

        Only those can be causes. Lab samples count as drawn `shift` seconds later than stated.
        """
        return np.repeat((self.delays >= -shift)[:, None], len(self.tags), axis=1)


@dataclass(frozen=True)
class Windows:
    """Row ranges, as start and stop indices (moments, spans), of periods before given times."""

    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, survey: DataSurvey, moments: Floats, near: Floats, far: Floats) -> "Windows":
        """Returns the row ranges from `far` to `near` seconds before each time in `moments`.

        A range with no sample takes the last sample before it, unless that sample is old.
        """
        ends = moments[:, None] - near
        stops = survey.times.searchsorted(ends, "right")
        starts = survey.times.searchsorted(moments[:, None] - far, "right")
        fresh = (stops > 0) & (ends - survey.times[stops - 1] <= TOLERANCE_PERIODS * survey.period)
        return cls(np.minimum(starts, stops - fresh), stops)

    def means(self, column: Floats) -> Floats:
        """Returns the mean of a column (n,) in each row range, or NaN where it has no reading."""
        known = ~np.isnan(column)
        sums, counts = np.zeros((2, len(column) + 1))
        np.cumsum(np.where(known, column, 0), out=sums[1:])
        np.cumsum(known, out=counts[1:])
        counted = counts[self.stops] - counts[self.starts]
        return np.asarray(
            (sums[self.stops] - sums[self.starts]) / np.where(counted, counted, np.nan)
        )

    def scores(self, survey: DataSurvey, tag: int) -> Floats:
        """Returns the mean of a tag's robust z-scores in each row range, or NaN with no reading."""
        return self.means(_scores(survey.readings[tag]))


def usable_results(survey: DataSurvey) -> Bools:
    """Marks the lab results that are not censored, and have a sample of a running plant."""
    rows = survey.lab_rows
    seen = ~np.isnan(survey.readings[:, rows]).all(axis=0) if survey.tags else ~survey.stopped[rows]
    return np.asarray((rows >= 0) & seen & (survey.labels.sides == 0))


def grades_at(survey: DataSurvey, results: Ints) -> tuple[Floats, Floats]:
    """Returns the category values at each result's sample, and those HORIZON seconds before.

    Both are indicator columns (results, values) of every category's commonest values. The earlier
    values matter since a change of grade takes hours to come through.
    """
    earlier = survey.times.searchsorted(moments_of(survey)[results] - HORIZON)
    rows = np.array([survey.lab_rows[results], np.minimum(earlier, survey.lab_rows[results])])
    columns = [np.empty((2, len(results), 0))]
    for codes in (one[rows] for one in survey.categories):
        values, counts = np.unique(codes[0], return_counts=True)
        columns.append(codes[..., None] == values[np.argsort(-counts)[:MAX_LEVELS]])
    now, before = np.concatenate(columns, axis=2)
    return now, before


def moments_of(survey: DataSurvey) -> Floats:
    """Returns when each lab result was drawn, or for a composite the middle of its window."""
    return survey.labels.drawn - survey.labels.spans / 2


def _edges(survey: DataSurvey) -> Floats:
    """Returns the edges of the delays to scan, in seconds, spaced more widely as they grow.

    They ascend from negative ones, which lie after the lab sample, to positive ones before it.
    """
    period, steps = survey.period, [0]
    reach = min(max(REACH, MIN_PERIODS * period), np.ptp(survey.times) / 8)
    while steps[-1] * period <= reach:
        steps.append(steps[-1] + max(1, round(GROWTH * steps[-1])))
    past = period * np.array(steps)
    return np.concatenate([-past[past <= REACH][:0:-1], past])


def _scores(values: Floats) -> Floats:
    """Returns robust z-scores, clipped to SCORE_REACH."""
    some = values[:: len(values) // THINNED_ROWS + 1]
    if not len(some := some[~np.isnan(some)]):
        return values
    some = some.clip(*np.quantile(some, [0.01, 0.99]))
    scores: Floats = (values - some.mean()) / (some.std() or np.inf)
    return scores.clip(-SCORE_REACH, SCORE_REACH)
