"""The bias of a version whose gains are held: how it follows the lab results that come later.

It is a weighted mean of exponential filters of the residuals. A far result is held back until the
next agrees, as in `arrivals`, and then the filters jump.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nowlab_models.contract import BiasReset
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.ensemble.arrivals import (
    AGREEING_RESULTS,
    AGREEING_TYPOS,
    FEW_RESULTS,
    SHIFT_STDS,
)
from nowlab_models.ensemble.outliers import (
    SLIP_STDS,
    OutlierDetector,
    corroborates,
    impute_censored,
)
from nowlab_models.preprocessing.labels import Labels

GAINS = np.array([0.1, 0.25, 0.5, 0.8])
FORGETTING = 0.97  # of each filter's squared errors, with every result
PRIOR_RESULTS = 5.0  # for so long, the filters count much alike
SETTLING_RESULTS = 5  # their median starts the bias where earlier results are out of reach


@dataclass(frozen=True)
class Followed:
    wanted: float
    trusted: Bools  # (n,) False for the results that are held back
    scored: Bools  # (n,) those whose errors tell of the noise
    expected: Floats  # (n,) the wanted bias that each is measured from
    unverified: float | None  # how far resets have moved it since the last exact result


def follow(
    detector: OutlierDetector,
    resets: Sequence[BiasReset],
    start: float,
    skipped: int,
    labels: Labels,
    unbiased: Floats,
    stds: Floats,
) -> Followed:
    """For results in the order of their arrival, with the version's value (n,) and std for each.

    `start` is the version's own bias, and `skipped` results came between it and these.
    """
    resets = list(resets)
    if skipped:
        resets = [one for one in resets if one.time >= labels.drawn[0]]
        start = float(np.median((labels.values - unbiased)[:SETTLING_RESULTS]))
    follower = _Follower(detector, labels, unbiased, stds, start)
    for row in range(len(labels)):
        while resets and resets[0].time < labels.known[row]:
            follower.reset(resets.pop(0))
        follower.take(row)
    for reset in resets:
        follower.reset(reset)
    return follower.outcome()


def _after(reset: BiasReset, bias: float) -> float:
    return bias + reset.step if reset.bias is None else reset.bias


@dataclass
class _Filters:
    levels: Floats
    losses: Floats = field(default_factory=lambda: np.zeros(len(GAINS)))
    count: float = 0.0

    @property
    def wanted(self) -> float:
        """Each filter weighs as its likelihood does, if errors are normal."""
        losses = self.losses + PRIOR_RESULTS
        weights = (losses.min() / losses) ** ((self.count + PRIOR_RESULTS) / 2)
        return float(weights @ self.levels / weights.sum())

    def update(self, residual: float, std: float) -> None:
        errors = residual - self.levels
        self.losses = FORGETTING * self.losses + (errors / std) ** 2
        self.count = FORGETTING * self.count + 1
        self.levels = self.levels + GAINS * errors

    def jump(self, level: float) -> None:
        self.levels = np.full(len(GAINS), level)


class _Follower:
    def __init__(
        self,
        detector: OutlierDetector,
        labels: Labels,
        unbiased: Floats,
        stds: Floats,
        start: float,
    ) -> None:
        self._detector, self._labels = detector, labels
        self._unbiased, self._stds = unbiased, stds
        self._impossible = detector.impossible(labels) & ~labels.confirmed
        self._trusted, self._scored = np.ones(len(labels), bool), np.zeros(len(labels), bool)
        self._expected, self._wanted_before = np.zeros((2, len(labels)))
        self._filters = _Filters(np.full(len(GAINS), start))
        self._suspects: list[tuple[int, float]] = []  # the newest in a row, with their residuals
        self._shift: tuple[int, float] | None = None  # its last row, and the bias before it
        self._unverified: float | None = None
        self._counts_from, self._first = -np.inf, 0

    def reset(self, reset: BiasReset) -> None:
        """At once. Samples that were drawn before a recalibration show what no longer holds."""
        before = self._filters.wanted
        self._filters.jump(after := _after(reset, before))
        self._suspects, self._shift, self._counts_from = [], None, reset.time
        self._unverified = (self._unverified or 0.0) + after - before

    def take(self, row: int) -> None:
        label, wanted = self._labels[row : row + 1], self._filters.wanted
        self._wanted_before[row] = wanted
        if label.drawn[0] <= self._counts_from:
            self._first = row + 1
            return
        in_lab = np.flatnonzero(self._labels.known[self._first : row] >= label.drawn[0])
        self._expected[row] = (
            self._wanted_before[self._first + in_lab[0]] if len(in_lab) else wanted
        )
        value, own = label.values, slice(row, row + 1)
        if label.sides[0]:
            value = impute_censored(label, self._unbiased[own] + wanted, self._stds[own])
        residual = float(value[0] - self._unbiased[row])
        if self._impossible[row]:
            self._trusted[row] = False
        elif self._accept(row, value, residual):
            self._suspects = []
            if not label.sides[0]:
                self._unverified = None
        else:
            self._trusted[row] = False
            self._suspects.append((row, residual))

    def outcome(self) -> Followed:
        wanted = self._filters.wanted
        return Followed(wanted, self._trusted, self._scored, self._expected, self._unverified)

    def _accept(self, row: int, value: Floats, residual: float) -> bool:
        """Move the filters, unless the result is suspect."""
        wanted, std = self._filters.wanted, self._stds[row : row + 1]
        miss = residual - wanted
        if (
            abs(miss) <= min(SHIFT_STDS, SLIP_STDS) * std[0]
        ):  # as most are, and no check could object
            return self._follow(row, residual)
        far = self._is_far(row, value, wanted)
        young = self._shift is not None and row - self._shift[0] <= FEW_RESULTS
        if far and young and self._shift and not self._is_far(row, value, self._shift[1]):
            self._filters.jump(self._shift[1])
            self._shift = None
            return True
        agreeing = self._agreeing(wanted, miss)
        typo = self._detector.like_typo(value, self._unbiased[row : row + 1] + wanted, std)[0]
        needed = 1 if self._labels.confirmed[row] else AGREEING_TYPOS if typo else AGREEING_RESULTS
        shifted = far or (bool(agreeing) and abs(miss) > SHIFT_STDS * std[0])
        if shifted and len(agreeing) + 1 >= needed:
            self._trusted[[earlier for earlier, _ in agreeing]] = True
            level = float(np.mean([residual, *(one for _, one in agreeing)]))
            self._filters.jump(float(np.clip(level, residual - std[0], residual + std[0])))
            self._shift = row, wanted
            return True
        return not far and self._follow(row, residual)

    def _follow(self, row: int, residual: float) -> bool:
        self._filters.update(residual, float(self._stds[row]))
        self._scored[row] = True
        return True

    def _agreeing(self, wanted: float, miss: float) -> list[tuple[int, float]]:
        found = []
        for row, residual in reversed(self._suspects):
            own = residual - wanted
            if not corroborates(np.array([own]), np.array([miss]))[0] or abs(miss) > 4 * abs(own):
                break
            found.append((row, residual))
        return found

    def _is_far(self, row: int, value: Floats, bias: float) -> bool:
        mean, std = self._unbiased[row : row + 1] + bias, self._stds[row : row + 1]
        return bool(replace(self._detector, usual=float(mean[0])).far(value, mean, std)[0])
