"""The posterior of a linear plant's gains, with an unmeasured disturbance.

    y(t) = c + g . x(t) + d(t) + e,    cov(d) = ratio var(e) exp(-|dt| / time)

Under feedback a gain and the disturbance can stand in for each other, so the one likeliest
(ratio, time) is confidently wrong. The posterior is a mixture over a grid of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.compiled import vectorised

RATIOS = np.geomspace(0.03, 1000, 10)
TIMES = np.array([1.0, 3.0, 9.0, 27.0, 81.0])  # in lab intervals
LIKELY_DISTURBANCES = 8  # of those settings, enough where no input answers the lab
NOISE_ROUNDS = 4  # of the fixed point for var(e), which settles in two or three
NOISE_PRIOR = 0.1  # of the targets' variance, with the weight of one result


def disturbance_grid(lab_interval: float) -> Floats:
    """Returns every disturbance setting that is tried, as rows of (ratio, time in seconds)."""
    return np.array([(ratio, time * lab_interval) for ratio in RATIOS for time in TIMES])


@dataclass(frozen=True)
class GainPrior:
    """A normal distribution of gains, with covariance root root'."""

    mean: Floats
    root: Floats

    @classmethod
    def about_zero(cls, stds: Floats) -> "GainPrior":
        """Returns a prior of independent gains with mean zero and these standard deviations."""
        return cls(np.zeros(len(stds)), np.diag(stds))

    def given(self, weights: Floats, value: float, std: float) -> "GainPrior":
        """Returns the prior conditioned on `weights` . gains = `value` ± `std`.

        This is Potter's square-root update.
        """
        own = weights @ self.root
        pull, total = self.root @ own, float(own @ own) + std**2
        if not total:
            return self
        mean = self.mean + pull * (value - weights @ self.mean) / total
        return GainPrior(mean, self.root - np.outer(pull, own) / (total + std * np.sqrt(total)))


@dataclass(frozen=True)
class Observations:
    """Lab results with the inputs that caused them, in the order in which they were drawn."""

    times: Floats
    x: Floats  # (n, inputs)
    y: Floats

    @classmethod
    def of(cls, times: Floats, x: Floats, y: Floats) -> "Observations":
        """Returns the observations sorted by time."""
        order = np.argsort(times, kind="stable")
        return cls(times[order], x[order].astype(float), y[order])

    def __getitem__(self, which: slice | Bools) -> "Observations":
        return Observations(self.times[which], self.x[which], self.y[which])

    def __add__(self, later: "Observations") -> "Observations":
        """Returns these rows with the `later` rows appended."""
        times, y = np.r_[self.times, later.times], np.r_[self.y, later.y]
        return Observations(times, np.vstack([self.x, later.x]), y)


@dataclass(frozen=True)
class Posterior:
    """The posterior of the gains, as a weighted mixture over settings of the disturbance."""

    gains: Floats  # (inputs,) the mean
    covariance: Floats
    intercept: float
    disturbances: Floats  # (settings, 2)
    weights: Floats  # (settings,) they sum to 1
    noise_stds: Floats  # (settings,)
    levels: Floats  # (settings,) the disturbance at `last`, times the setting's weight
    last: float  # when the last result was drawn

    @property
    def stds(self) -> Floats:
        """Returns each gain's posterior standard deviation."""
        return np.sqrt(np.maximum(np.diag(self.covariance), 0.0))

    def likeliest(self, count: int) -> Floats:
        """Returns the `count` likeliest disturbance settings, as rows of (ratio, time)."""
        return self.disturbances[np.argsort(-self.weights, kind="stable")[:count]]

    def disturbance_at(self, time: float) -> float:
        """Returns the expected disturbance at `time`, which decays to 0 from the last result on."""
        return float(self.levels @ np.exp(-abs(time - self.last) / self.disturbances[:, 1]))

    def innovations(self, interval: float) -> tuple[float, float]:
        """Returns the std of the error in predicting the next result, and the Kalman gain.

        Results come `interval` seconds apart. The Kalman gain is the share of an error by which the
        bias is corrected.
        """
        ratios, times = self.disturbances.T
        kept = np.exp(-2 * interval / times)
        half = (ratios - 1) * (1 - kept) / 2  # of the steady Riccati equation's linear term
        ahead = half + np.sqrt(half**2 + ratios * (1 - kept))
        variance = self.weights @ (self.noise_stds**2 * (1 + ahead))
        return float(np.sqrt(variance)), float(self.weights @ (ahead / (1 + ahead)))


def fit_posterior(rows: Observations, prior: GainPrior, disturbances: Floats) -> Posterior:
    """Returns the posterior of the gains, as a mixture over the disturbance settings.

    The intercept has a flat prior, and var(e) is at its mode for each setting.
    """
    left = rows.y - rows.x @ prior.mean
    columns = np.column_stack([np.ones(len(left)), rows.x @ prior.root, left - left.mean()])
    whitened, states, log_determinants = whiten(rows.times, columns, disturbances)
    gram = whitened.swapaxes(1, 2) @ whitened
    ones, means = gram[:, 0, 0], gram[:, 0, 1:] / gram[:, :1, 0]
    centred = gram[:, 1:, 1:] - means[:, :, None] * gram[:, None, 0, 1:]
    values, vectors = np.linalg.eigh(centred[:, :-1, :-1])
    values, pulls = np.maximum(values, 0.0), (centred[:, None, -1, :-1] @ vectors)[:, 0]
    noise, evidence = _noise_and_evidence(values, pulls, centred[:, -1, -1], len(left))
    weights = softmax(evidence - (log_determinants + np.log(ones)) / 2)

    shrunk = 1 / (values + noise[:, None])
    scores = (vectors @ (pulls * shrunk)[:, :, None])[:, :, 0]
    mean = weights @ scores
    within = (vectors * (shrunk * (weights * noise)[:, None])[:, None]) @ vectors.swapaxes(1, 2)
    covariance = within.sum(axis=0) + (weights * (scores - mean).T) @ (scores - mean)
    intercepts = means[:, -1] - (means[:, :-1] * scores).sum(axis=1)
    levels = states[:, -1] - (states[:, 1:-1] * scores).sum(axis=1) - states[:, 0] * intercepts
    return Posterior(
        gains=prior.mean + prior.root @ mean,
        covariance=prior.root @ covariance @ prior.root.T,
        intercept=float(weights @ intercepts + left.mean()),
        disturbances=disturbances,
        weights=weights,
        noise_stds=np.sqrt(noise),
        levels=weights * levels,
        last=float(rows.times[-1]),
    )


def _noise_and_evidence(
    values: Floats, pulls: Floats, total: Floats, count: int
) -> tuple[Floats, Floats]:
    """Returns the noise variance and the log marginal likelihood, for each disturbance setting.

    The variance comes from MacKay's fixed-point iteration. `values` are the eigenvalues of X'X,
    `pulls` is X'y in its eigenbasis, and `total` is y'y.
    """
    noise = np.maximum(total, 1e-200) / count
    floor = NOISE_PRIOR * noise
    for _ in range(NOISE_ROUNDS):
        shrunk = 1 / (values + noise[:, None])
        squares = total - ((pulls * shrunk) ** 2 * (values + 2 * noise[:, None])).sum(axis=1)
        spare = np.maximum(count - (values * shrunk).sum(axis=1), 1.0)
        noise = (np.maximum(squares, 0.0) + floor) / spare
    misfit = np.maximum(total - (pulls**2 / (values + noise[:, None])).sum(axis=1), 0.0)
    volume = (count - 1) * np.log(noise) + np.log1p(values / noise[:, None]).sum(axis=1)
    return noise, -(volume + misfit / noise) / 2


def whiten(times: Floats, columns: Floats, disturbances: Floats) -> tuple[Floats, Floats, Floats]:
    """Removes the disturbance's autocorrelation from each column, with a Kalman filter.

    Each of the columns (n, columns) is modelled as a drifting disturbance plus white noise of
    variance 1, once for each setting in `disturbances`. Returns the standardised innovations
    (settings, n, columns), the last filtered states (settings, columns), and the log determinants
    (settings,) of the covariance.
    """
    whitened = np.empty((len(disturbances), *columns.shape))
    states, log_determinants = np.zeros(whitened.shape[::2]), np.zeros(len(disturbances))
    times, columns, disturbances = map(np.ascontiguousarray, (times, columns, disturbances))
    _filter(times, columns, disturbances, whitened, states, log_determinants)
    return whitened, states, log_determinants


@vectorised
def _filter(
    times: Floats,
    columns: Floats,
    disturbances: Floats,
    whitened: Floats,
    states: Floats,
    log_determinants: Floats,
) -> None:
    """Runs a scalar Kalman filter down each column, once for each disturbance setting.

    It writes the standardised innovations to `whitened` and the last states to `states`, and adds
    the covariance's log determinant to `log_determinants`.
    """
    for setting in range(len(disturbances)):
        ratio, time = disturbances[setting]
        variance, state = ratio, states[setting]
        for i in range(len(times)):
            kept = np.exp(-min((times[i] - times[max(i - 1, 0)]) / time, 30.0))
            variance = ratio + kept * kept * (variance - ratio)
            gain, scale = variance / (variance + 1), 1 / np.sqrt(variance + 1)
            for j in range(len(state)):
                innovation = columns[i, j] - kept * state[j]
                whitened[setting, i, j] = innovation * scale
                state[j] = kept * state[j] + gain * innovation
            log_determinants[setting] += np.log1p(variance)
            variance = gain
