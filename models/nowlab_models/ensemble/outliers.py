"""Decides which lab results to hold back, and what a censored one most likely was."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import Tag
from nowlab_models.preprocessing.labels import Labels

OUTLIER_STDS = 5.0
SLIP_SPREADS = 3.5
EXCURSION_DOUBT = 0.35


@dataclass(frozen=True)
class OutlierDetector:
    target: Tag
    precedent: float = 0.0  # a miss that this plant has shown to be possible
    usual: float = np.nan  # the median result
    threshold: float = OUTLIER_STDS

    def flags(self, labels: Labels, targets: Floats, means: Floats, spreads: Floats) -> Bools:
        misses, excursions = np.abs(targets - means), means - self.usual
        # When the tags foretell an excursion, its size is far less sure than a GP believes.
        foretold = (targets - means) * excursions > 0
        spreads = np.where(foretold, np.hypot(spreads, EXCURSION_DOUBT * excursions), spreads)
        far = misses > np.maximum(self.threshold * spreads, 1.5 * self.precedent)
        doubted = far | _is_decimal_slip(targets, means, spreads) | self.impossible(labels)
        return doubted & ~labels.confirmed

    def impossible(self, labels: Labels) -> Bools:
        too_low = (labels.values < self.target.low) & (labels.sides <= 0)
        return too_low | ((labels.values > self.target.high) & (labels.sides >= 0))

    def why(self, labels: Labels, row: int) -> str:
        value = labels.values[row]
        if self.impossible(labels)[row]:
            limits = f"{self.target.low:g} to {self.target.high:g}"
            return f"{value:g} is outside the limits of {self.target.name}, {limits}."
        return f"{value:g} is far from the estimate for its sample, and no other result agrees."


def _is_decimal_slip(targets: Floats, means: Floats, spreads: Floats) -> Bools:
    """A clear miss that moving the decimal point would mend."""
    misses = np.abs(targets - means)
    mended = np.min([np.abs(targets * shift - means) for shift in (0.01, 0.1, 10)], axis=0)
    return np.asarray((misses > SLIP_SPREADS * spreads) & (mended < misses / 4))


def corroborates(miss: Floats, neighbours_miss: Floats) -> Bools:
    """Whether a neighbouring result is off in the same direction, by a like amount."""
    return (miss * neighbours_miss > 0) & (np.abs(neighbours_miss) > 0.4 * np.abs(miss))


def corroborating_pairs(misses: Floats) -> tuple[Bools, Bools]:
    """For each successive pair (n - 1,): the later corroborates the earlier, and the reverse."""
    return corroborates(misses[:-1], misses[1:]), corroborates(misses[1:], misses[:-1])


def impute_censored(labels: Labels, means: Floats, spreads: Floats) -> Floats:
    """The reported values; for a censored one, the mean of the belief beyond its bound."""
    beyond = labels.sides * (labels.values - means) / spreads
    pull = np.sqrt(2 / np.pi) / erfcx(np.clip(beyond, -25, 1e6) / np.sqrt(2))
    likely = means + labels.sides * spreads * pull
    # An amount below a detection limit is still not negative.
    likely = np.where(labels.values > 0, np.maximum(likely, 0.0), likely)
    return np.where(labels.sides == 0, labels.values, likely)


def gross_outliers(values: Floats) -> Bools:
    """Results that would wreck a tuning, found with no model. They get a second hearing."""
    low, high = (
        np.quantile(values, 0.15, method="higher"),
        np.quantile(values, 0.85, method="lower"),
    )
    reach = 4 * (high - low) or 0.5 * abs(high) or np.inf
    return np.asarray((values < low - reach) | (values > high + reach))


def review(
    target: Tag, labels: Labels, trusted: Bools, means: Floats, spreads: Floats
) -> tuple[OutlierDetector, Bools]:
    """Judge a whole library from left-out estimates. Returns the judge and whom it trusts.

    A wrong result that is still trusted makes its neighbours look wrong too, so only the worst
    loses its trust in one review.
    """
    targets = impute_censored(labels, means, spreads)
    misses = targets - means
    honest = ~_is_decimal_slip(targets, means, spreads) & ~OutlierDetector(target).impossible(
        labels
    )
    sizes = np.sort(np.r_[0.0, 0.0, np.abs(misses[honest])])
    detector = OutlierDetector(target, float(sizes[-2]), float(np.median(targets)))
    by_next, by_previous = corroborating_pairs(misses)
    seconded = np.r_[by_next, False] | np.r_[False, by_previous]
    doubted = detector.flags(labels, targets, means, spreads) & ~seconded
    worst = np.arange(len(labels)) == np.argmax(np.abs(misses) / spreads * (doubted & trusted))
    return detector, ~(doubted & (worst | ~trusted))
