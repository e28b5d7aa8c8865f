"""Finds outliers among lab results, and imputes censored ones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import Tag
from nowlab_models.preprocessing.labels import Labels

# Chosen on the replay cases (docs/accuracy.md).
OUTLIER_STDS = 5.0  # a residual of so many standard deviations is an outlier
SLIP_STDS = 3.5  # the same, if moving the decimal point would mend it
EXCURSION_SHARE = 0.45  # of a prediction beyond the usual results, added to its far side's std

ABSURD_SPREADS = 20.0  # a miss of so many times the results' spread may be a code such as 9999


@dataclass(frozen=True)
class OutlierDetector:
    """Compares results with a GP's predictions for them, and with the target's limits."""

    target: Tag
    precedent: float = 0.0  # the second-largest residual in the library
    usual: float = np.nan  # the median result
    spread: float = np.inf  # the range of the central 80% of results
    threshold: float = OUTLIER_STDS

    @classmethod
    def of(cls, target: Tag, values: Floats) -> "OutlierDetector":
        """With the level and the spread of these results, and no precedent."""
        low, usual, high = np.quantile(values, [0.1, 0.5, 0.9]).tolist()
        return cls(target, 0.0, usual, high - low or np.inf)

    def with_jumps(self, innovations: Floats) -> "OutlierDetector":
        """Where quality has twice jumped without notice, it may again.

        A residual given the results on both sides shows only half of such a jump.
        """
        second = float(np.sort(np.r_[0.0, 0.0, np.abs(innovations)])[-2])
        return replace(self, precedent=max(self.precedent, second))

    def flags(self, labels: Labels, values: Floats, means: Floats, stds: Floats) -> Bools:
        """Which results (n,) are outliers. A confirmed one never is."""
        return (self.far(values, means, stds) | self.impossible(labels)) & ~labels.confirmed

    def far(self, values: Floats, means: Floats, stds: Floats) -> Bools:
        """Which values (n,) the predictions cannot account for."""
        misses, excursions = np.abs(values - means), means - self.usual
        # When the tags predict an excursion, its size is far less sure than a GP believes.
        predicted = (values - means) * excursions > 0
        beyond = np.maximum(np.abs(excursions) - self.spread / 2, 0.0)
        stds = np.where(predicted, np.hypot(stds, EXCURSION_SHARE * beyond), stds)
        far = misses > np.maximum(self.threshold * stds, 1.5 * self.precedent)
        return far | _is_decimal_slip(values, means, stds)

    def like_typo(self, values: Floats, means: Floats, stds: Floats) -> Bools:
        """Which values (n,) are off in a way that a person may well repeat."""
        misses = np.abs(values - means)
        slipped = (misses > 2 * OUTLIER_STDS * stds) & (_mended(values, means) < SLIP_STDS * stds)
        absurd = misses > np.maximum(ABSURD_SPREADS * self.spread, 2 * np.abs(means))
        return np.asarray(slipped | absurd)

    def impossible(self, labels: Labels) -> Bools:
        """Which results (n,) lie outside the target's limits."""
        too_low = (labels.values < self.target.low) & (labels.sides <= 0)
        return too_low | ((labels.values > self.target.high) & (labels.sides >= 0))

    def why(self, labels: Labels, row: int) -> str:
        """A sentence for the user about one flagged result."""
        value = labels.values[row]
        if self.impossible(labels)[row]:
            limits = f"{self.target.low:g} to {self.target.high:g}"
            return f"{value:g} is outside the limits of {self.target.name}, {limits}."
        return f"{value:g} is far from the estimate for its sample, and no later result agrees."


def _is_decimal_slip(targets: Floats, means: Floats, stds: Floats) -> Bools:
    """A clear miss that moving the decimal point would mend."""
    misses = np.abs(targets - means)
    return np.asarray((misses > SLIP_STDS * stds) & (_mended(targets, means) < misses / 4))


def _mended(targets: Floats, means: Floats) -> Floats:
    """The miss that is left after the best move of the decimal point."""
    return np.asarray(np.abs(np.outer((0.01, 0.1, 10), targets) - means).min(axis=0))


def corroborates(miss: Floats, neighbours_miss: Floats) -> Bools:
    """Whether a neighbouring result is off in the same direction, by a like amount."""
    return (miss * neighbours_miss > 0) & (np.abs(neighbours_miss) > 0.4 * np.abs(miss))


def corroborating_pairs(misses: Floats) -> tuple[Bools, Bools]:
    """For each successive pair (n - 1,): the later corroborates the earlier, and the reverse."""
    return corroborates(misses[:-1], misses[1:]), corroborates(misses[1:], misses[:-1])


def impute_censored(labels: Labels, means: Floats, stds: Floats) -> Floats:
    """The reported values (n,); for a censored one, the mean of the normal truncated at it."""
    beyond = labels.sides * (labels.values - means) / stds
    pull = np.sqrt(2 / np.pi) / erfcx(np.clip(beyond, -25, 1e6) / np.sqrt(2))
    likely = means + labels.sides * stds * pull
    # An amount below a detection limit is still not negative.
    likely = np.where(labels.values > 0, np.maximum(likely, 0.0), likely)
    return np.where(labels.sides == 0, labels.values, likely)


def gross_outliers(values: Floats) -> Bools:
    """Values (n,) far outside the bulk, found with no model. `review` may admit them again."""
    low, high = (
        np.quantile(values, 0.15, method="higher"),
        np.quantile(values, 0.85, method="lower"),
    )
    reach = 4 * (high - low) or 0.5 * abs(high) or np.inf
    return np.asarray((values < low - reach) | (values > high + reach))


def review(
    target: Tag,
    labels: Labels,
    trusted: Bools,
    rejected: Bools,
    means: Floats,
    stds: Floats,
    offsets: Floats,
) -> tuple[OutlierDetector, Bools]:
    """Check a library against leave-one-out predictions. Returns a detector and the trusted rows.

    An outlier that is still trusted makes its neighbours look wrong too, so one call flags only the
    worst new one. `rejected` results were contradicted by those after them, and stay suspect.
    """
    values = impute_censored(labels, means, stds)
    misses = values - means
    detector = OutlierDetector.of(target, (values - offsets)[trusted])
    credible = ~(detector.impossible(labels) | detector.like_typo(values, means, stds) | rejected)
    plausible = credible & ~_is_decimal_slip(values, means, stds)
    magnitudes = np.sort(np.r_[0.0, 0.0, np.abs(misses[plausible])])
    detector = replace(detector, precedent=float(magnitudes[-2]))
    by_next, by_previous = corroborating_pairs(misses)
    both = credible[:-1] & credible[1:]
    corroborated = np.r_[by_next & both, False] | np.r_[False, by_previous & both]
    flagged = (detector.flags(labels, values, means, stds) & ~corroborated) | rejected
    worst = np.arange(len(labels)) == np.argmax(np.abs(misses) / stds * (flagged & trusted))
    return detector, ~(flagged & (worst | ~trusted))
