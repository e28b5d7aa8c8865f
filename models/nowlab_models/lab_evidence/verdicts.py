"""Judges lab results against what a model expected: which are wrong, and where the level shifted.

Every mode asks here. It supplies only its expectation, as a joint normal distribution.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.special import erfcx

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.conditioning import cholesky_factor
from nowlab_models.data import Tag
from nowlab_models.lab_evidence.filter import FAR, SHIFT, SLIPS, WRONG, Misses, Stories, weigh
from nowlab_models.preprocessing.labels import Labels

UNKNOWN_LEVEL = 1e6  # noise variances: in effect a flat prior
FINEST_RESOLUTION = 0.5  # standard deviations; lest one repeat of a precise value be proof


@dataclass(frozen=True)
class Judgement:
    """The verdicts on n results as they stood after each one: a row for each arrival."""

    verdicts: Ints  # (n, n)
    sizes: Floats  # (n, n) of each wrong result's error and each shift, in the target's unit
    reach: Bools  # (n, n) which results a shift at each would move, as [moved, at]
    stories: Stories  # all that are left after the last result

    @property
    def unsettled(self) -> bool:
        """Says whether, after the last result, errors are probably larger than usual."""
        return bool(self.stories.weights[:, 0].sum() < 0.5)

    def trusted(self, after: int = -1) -> Bools:
        """Returns a mask (n,) of the results not judged wrong, as of the result at `after`."""
        return np.asarray(self.verdicts[after] != WRONG)

    def on_arrival(self) -> tuple[Bools, Floats]:
        """Returns which results (n,) were unsurprising on arrival, and the shift expected in each.

        A result was surprising if it was judged wrong, or changed which earlier results count as
        level shifts. If a result is at once taken as a shift, as a confirmed one is, the expected
        shift includes its own.
        """
        shifts = self.sizes * (self.verdicts == SHIFT)
        before = np.vstack([0 * shifts[0], shifts[:-1]])
        vouched = self.verdicts.diagonal() == SHIFT
        proves = ((before != 0) != (shifts != 0)).any(axis=1) & ~vouched
        offsets = (self.reach * np.where(vouched[:, None], shifts, before)).sum(axis=1)
        return (self.verdicts.diagonal() != WRONG) & ~proves, offsets

    def revises(self, row: int) -> bool:
        """Says whether the result at `row` changed an earlier verdict or shift size."""
        before, after = self.verdicts[row - 1 : row + 1, :row]
        sizes = self.sizes[row - 1 : row + 1, :row][:, after == SHIFT]
        return bool((before != after).any() or (sizes[0] != sizes[1]).any())

    def offsets(self, after: int = -1) -> Floats:
        """Returns the total level shift (n,) at each result, as judged after the result `after`."""
        return np.asarray(self.reach @ (self.sizes[after] * (self.verdicts[after] == SHIFT)))


def judge(
    target: Tag,
    labels: Labels,
    means: Floats,
    covariance: Floats,
    sound: Bools | bool = False,
    wrong: Bools | bool = False,
    far: float = FAR,
) -> Judgement:
    """Judges each lab result, in order of arrival, as sound, wrong or a level shift.

    `means` (n,) are the values expected, and `covariance` (n, n) is that of sound results about
    them, with the lab's noise. Some results may be known to be `sound`, or to be `wrong`. A shift
    must be at least `far` standard deviations.
    """
    whitener = np.ascontiguousarray(lapack.dtrtri(cholesky_factor(covariance), lower=True)[0])
    values, precisions, reach = labels.values, whitener.diagonal(), _reach(labels.drawn)
    resolution = np.diff(np.unique(values)).min(initial=np.inf)
    repeated = (np.diff(values, prepend=np.nan) == 0) & (labels.sides == 0)
    given = Misses(
        whitener @ (values - means),
        np.array([whitener, whitener, whitener @ reach]),
        np.outer(values * precisions, 1 / SLIPS - 1),
        repeated / np.maximum(resolution * precisions, FINEST_RESOLUTION),
        labels.sides.copy(),
        labels.confirmed,
        np.full(len(labels), sound),
        (impossible(target, labels) | wrong) & ~labels.confirmed,
        far,
    )
    stories, verdicts, sizes = weigh(given)
    return Judgement(verdicts, sizes, reach, stories)


def review(
    target: Tag,
    labels: Labels,
    means: Floats,
    covariance: Floats,
    sound: Bools | bool = False,
    far: float = FAR,
) -> Judgement:
    """Judges all of a history's lab results as sound, wrong or a level shift, in two passes.

    The first results have none before them to be judged by. So a backward pass finds the wrong
    results in the first half, and the forward pass takes those as known.
    """
    mirrored = Labels(labels.keys, labels.table * [-1, -1, 1, 1, 1, 1])[::-1]
    backwards = judge(
        target, mirrored, means[::-1], covariance[::-1, ::-1], np.full(len(labels), sound)[::-1]
    )
    wrong = ~backwards.trusted()[::-1]
    wrong[(len(labels) - 1) // 2 :] = False
    return judge(target, labels, means, covariance, sound, wrong, far)


def _reach(drawn: Floats) -> Bools:
    """Returns a mask (n, n) whose [i, j] says whether a level shift at result j moves result i.

    It does if i neither arrived nor was drawn before j. If j arrived after a more recently drawn
    result, the shift ends at the newest drawn time known by then.
    """
    newest = np.maximum.accumulate(drawn)
    ends = np.where(drawn < newest, newest, np.inf)
    return np.tril((drawn[:, None] >= drawn) & (drawn[:, None] < ends))


def impossible(target: Tag, labels: Labels) -> Bools:
    """Returns which results (n,) lie outside the target's limits."""
    too_low = (labels.values < target.low) & (labels.sides <= 0)
    return too_low | ((labels.values > target.high) & (labels.sides >= 0))


def why_suspect(target: Tag, labels: Labels, trusted: Bools) -> dict[int, str]:
    """Returns a sentence for the user about each result that is not trusted, by its key."""
    outside, repeated = impossible(target, labels), np.diff(labels.values, prepend=np.nan) == 0

    def why(row: int) -> str:
        """Returns why a result is suspect: outside the limits, a repeat, or far off."""
        if outside[row]:
            return f"is outside the limits of {target.name}, {target.low:g} to {target.high:g}"
        if repeated[row]:
            return "repeats the result before it, and the estimate does not bear that out"
        return "is far from the estimate for its sample, and no later result agrees"

    rows = np.flatnonzero(~trusted).tolist()
    return {int(labels.keys[row]): f"{labels.values[row]:g} {why(row)}." for row in rows}


def impute_censored(labels: Labels, means: Floats, stds: Floats) -> Floats:
    """Returns the lab values (n,), with each censored one, such as "<0.5", at its expected value.

    That is the mean of the normal distribution (`means`, `stds`) truncated at the reported bound.
    """
    beyond = labels.sides * (labels.values - means) / stds
    pull = np.sqrt(2 / np.pi) / erfcx(np.clip(beyond, -25, 1e6) / np.sqrt(2))
    likely = means + labels.sides * stds * pull
    # An amount below a detection limit is still not negative.
    likely = np.where(labels.values > 0, np.maximum(likely, 0.0), likely)
    return np.where(labels.sides == 0, labels.values, likely)


def plausible(target: Tag, labels: Labels, values: Floats) -> Bools:
    """Returns a mask (n,) of the results that a first model may be fitted on, to judge them all.

    It leaves out results outside the target's limits, and `values` far outside the bulk, unless
    they are confirmed.
    """
    low, high = (
        np.quantile(values, 0.15, method="higher"),
        np.quantile(values, 0.85, method="lower"),
    )
    reach = 4 * (high - low) or 0.5 * abs(high) or np.inf
    inside = (values >= low - reach) & (values <= high + reach)
    return np.asarray((inside & ~impossible(target, labels)) | labels.confirmed)
