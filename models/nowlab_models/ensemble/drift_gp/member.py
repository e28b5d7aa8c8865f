"""A Gaussian process on the learned inputs, with terms in time that follow the lab."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import sqrt
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import cho_solve, lapack

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.compiled import vectorised
from nowlab_models.core.conditioning import cholesky_factor, condition, leave_one_out
from nowlab_models.core.warp import Warp
from nowlab_models.ensemble.drift_gp.kernel import DriftKernel
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior, tune_kernel
from nowlab_models.ensemble.library import MAX_WITHHELD, Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.preprocessing.dynamics import Dynamics


@dataclass(frozen=True)
class DriftGp(Member):
    """A Gaussian process member whose kernel also follows the plant's drift in time.

    The prediction is k*' alpha, with alpha = K^-1 z for the warped targets z.
    """

    drifts: ClassVar[bool] = True
    kernel: DriftKernel
    warp: Warp
    has_variance: bool = False  # whether it keeps the n x n matrix that `std` needs
    features: np.ndarray = field(default_factory=lambda: np.empty(0))  # shared with the library
    times: Floats = field(default_factory=lambda: np.empty(0))
    alpha: Floats = field(default_factory=lambda: np.empty(0))  # 0 at suspect rows
    rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # the trusted ones
    whitener: np.ndarray = field(default_factory=lambda: np.empty(0))  # L^-1, packed by rows

    @property
    def params(self) -> dict[str, Any]:
        return self.kernel.params._asdict()

    def predict(self, query: Query) -> float:
        return self.predict_and_timeless(query)[0]

    def predict_and_timeless(self, query: Query) -> tuple[float, float]:
        """Returns the prediction at the query's time, and the prediction without any drift."""
        now, timeless = self.warp.undo(self._towards(query) @ self.alpha).tolist()
        return now, timeless

    def predict_rows(self, features: np.ndarray, times: Floats) -> Floats:
        """Returns the predictions (m,) for rows (m, features), each at its own time."""
        asked, known = features * self.kernel.weights, self.features * self.kernel.weights
        dots, ages = asked @ known.T, np.abs(times[:, None] - self.times)
        squares = np.vecdot(asked, asked)[:, None] + self._norms - 2 * dots
        return self.warp.undo(self.kernel.across(squares, dots, ages) @ self.alpha)

    def std(self, query: Query) -> float:
        """Returns the predictive standard deviation of a lab result at the query, with noise."""
        known = _whitened_square(self.whitener, self._towards(query)[0].take(self.rows))
        variance = self.kernel.variance_at(query.features) - known
        return sqrt(max(variance, self.kernel.noise)) * self.warp.scale

    def moves(self, probes: Library, groups: Sequence[Ints], stand_ins: Floats) -> Floats:
        """Returns the change in each row's prediction when a group of its features is replaced.

        `probes` are the rows to test, each of `groups` lists feature columns, and `stand_ins`
        (probes, features) are the replacement values. The result is (groups, probes).
        """
        weights = self.kernel.weights
        x, old, new = (one * weights for one in (self.features, probes.features, stand_ins))
        dots, ages = old @ x.T, np.abs(probes.times[:, None] - self.times)
        norms = np.square(old).sum(axis=1)[:, None] + np.square(x).sum(axis=1)

        def predictions(columns: Ints) -> Floats:
            before, after = old[:, columns], new[:, columns]
            moved = dots + (after - before) @ x[:, columns].T
            squares = norms + (after**2 - before**2).sum(axis=1)[:, None] - 2 * moved
            return self.warp.undo(self.kernel.across(squares, moved, ages) @ self.alpha)

        unchanged = predictions(np.empty(0, np.int64))
        return np.array([predictions(group) - unchanged for group in groups])

    def fitted(self, library: Library) -> "DriftGp":
        """Returns a copy with the same kernel, conditioned on the library's trusted rows."""
        return self.joint_prior(library).fitted(library)

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Predicts each step's library row, from only the rows known when it was drawn."""
        return self.joint_prior(library).predict_steps(library, steps)

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["DriftGp", Floats]:
        """Returns the GP refitted on `library`, and its predictions for the `steps`.

        Each prediction uses only the results that were known when that step's sample was drawn.
        """
        joint_prior = self.joint_prior(library)
        return joint_prior.fitted(library), joint_prior.predict_steps(library, steps)

    def joint_prior(self, library: Library) -> "JointPrior":
        """Returns the GP's prior covariance over all the library's rows, for several uses.

        The diagonal includes the variance from uncertain sample times.
        """
        extra = library.timing * self.warp.slopes(library.targets) ** 2
        return JointPrior(self, self.kernel.among(library.features, library.times, extra))

    @cached_property
    def _norms(self) -> Floats:
        """Returns the squared length of each training row's weighted features."""
        return self.kernel.squared_norms(self.features)

    def _towards(self, query: Query) -> Floats:
        """Returns the query's covariance (2, n) with the training rows: with and without drift."""
        return self.kernel.towards(
            self.features, self._norms, self.times, query.features, query.time
        )


@dataclass(frozen=True)
class JointPrior:
    """A GP's prior covariance (n, n) over all of a library's rows, trusted or not."""

    gp: DriftGp
    covariance: Floats

    def fitted(self, library: Library) -> DriftGp:
        """Returns a copy of the GP, conditioned on the library's trusted rows."""
        gp, rows = self.gp, np.flatnonzero(library.trusted)
        factor, alpha, whitener = self._factor(rows), np.zeros(len(library)), gp.whitener
        z = gp.warp.apply(library.targets[rows])
        alpha[rows] = cho_solve((factor, True), z, check_finite=False)
        if gp.has_variance:
            inverse, _ = lapack.dtrtri(factor, lower=True)
            whitener = inverse[np.tri(len(rows), dtype=bool)].astype(np.float32)
        times = library.times.copy()
        return replace(
            gp, features=library.features, times=times, alpha=alpha, rows=rows, whitener=whitener
        )

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Predicts each step's library row, from only the rows known when it was drawn."""
        return self.posterior(library, steps[0].row - MAX_WITHHELD).predict_steps(library, steps)[0]

    def posterior(self, library: Library, first: int) -> "RecentPosterior":
        """Returns the joint posterior of the rows from `first` on, given earlier trusted rows."""
        first, end = max(first, 0), len(library)
        head = np.flatnonzero(library.trusted[:first])
        z = self.gp.warp.apply(library.targets[head])
        means, whitened = condition(self._factor(head), z, self.covariance[head, first:end])
        left = self.covariance[first:end, first:end] - whitened.T @ whitened
        return RecentPosterior(self.gp.warp, first, means, left)

    def left_out(self, library: Library) -> tuple[Floats, Floats]:
        """Returns each row's leave-one-out mean and std, given all the other trusted rows."""
        warp, rows = self.gp.warp, np.flatnonzero(library.trusted)
        z, across = warp.apply(library.targets[rows]), self.covariance[:, rows]
        inverse = np.asarray(np.linalg.inv(across[rows]), float)
        pulls = across @ inverse
        means, variances = pulls @ z, np.diag(self.covariance) - (pulls * across).sum(axis=1)
        residuals, variances[rows] = leave_one_out(inverse, z)
        means[rows] = z - residuals
        return warp.undo(means), np.sqrt(np.maximum(variances, self.gp.kernel.noise)) * warp.scale

    def _factor(self, rows: Ints) -> Floats:
        """Returns the lower Cholesky factor of the covariance among these rows."""
        return cholesky_factor(self.covariance.take(rows, axis=0).take(rows, axis=1))


@dataclass(frozen=True)
class RecentPosterior:
    """The joint posterior of the library's rows from `first` on, given the trusted ones before."""

    warp: Warp
    first: int
    means: Floats
    covariance: Floats

    def predict(self, row: int, given: Ints, targets: Floats) -> tuple[float, float]:
        """Returns the mean and standard deviation at `row`, given the targets of the `given` rows.

        Indices and `targets` are the whole library's. Rows before `first` are already allowed for.
        """
        given = given[given >= self.first]
        own, others = row - self.first, given - self.first
        factor = cholesky_factor(self.covariance[np.ix_(others, others)])
        residuals = self.warp.apply(targets[given]) - self.means[others]
        shift, whitened = condition(factor, residuals, self.covariance[others, own, None])
        mean = self.means[own] + shift[0]
        variance = max(self.covariance[own, own] - np.vdot(whitened, whitened), 1e-12)
        return float(self.warp.undo(mean)), sqrt(variance) * self.warp.scale

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> tuple[Floats, Floats]:
        """Returns each step's mean and std, from the rows known when its sample was drawn."""
        found = np.array([self.predict(s.row, s.visible, library.targets) for s in steps])
        return found[:, 0], found[:, 1]


def tune_gp(prior: KernelPrior, library: Library, dynamics: Dynamics) -> DriftGp:
    """Returns a GP whose kernel and target transform are tuned on the library's trusted rows.

    The GP cannot predict until `fitted` is called.
    """
    rows = library[library.trusted]
    warp = Warp.logarithmic(rows.targets) if prior.logarithmic else Warp.plain(rows.targets)
    z, extra = warp.apply(rows.targets), rows.timing * warp.slopes(rows.targets) ** 2
    kernel = tune_kernel(prior, dynamics, rows.features, rows.times, z, extra)
    gp = DriftGp(kernel, warp)
    if not prior.logarithmic:
        return gp
    log_std = float(np.median(gp.joint_prior(rows).left_out(rows)[1]))
    return DriftGp(kernel, replace(warp, log_std=log_std))


@vectorised
def _whitened_square(packed: np.ndarray, across: Floats) -> float:
    """Returns |W k|² for the vector k = `across`, and a lower triangle W `packed` by rows."""
    total, start = 0.0, 0
    for i in range(len(across)):
        row, whitened = packed[start : start + i + 1], 0.0
        for j in range(i + 1):
            whitened += row[j] * across[j]
        total += whitened * whitened
        start += i + 1
    return total
