"""SSEJITGPR step by step, sharing no code with the product: a baseline and a test oracle.

The local GP is a parameter, so the same steps run on scikit-learn, on numpy, or with
hyperparameters fitted for each local model.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from nowlab_models.core.arrays import Floats
from nowlab_models.core.kernels import Matern
from nowlab_models.methods.ssejitgpr.maths import SsejitgprSettings

# (rows, targets, points) -> (means, variances)
LocalGp = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]


def sklearn_gp(kernel: Matern) -> LocalGp:
    shape = kernels.ConstantKernel(kernel.signal) * kernels.Matern(kernel.length, nu=1.5)
    covariance = shape + kernels.WhiteKernel(kernel.noise)

    def predict(x: Floats, y: Floats, points: Floats) -> tuple[Floats, Floats]:
        model = GaussianProcessRegressor(covariance, alpha=0.0, optimizer=None).fit(x, y)
        means, deviations = model.predict(points, return_std=True)
        return means, deviations**2

    return predict


def numpy_gp(kernel: Matern) -> LocalGp:
    def predict(x: Floats, y: Floats, points: Floats) -> tuple[Floats, Floats]:
        across = kernel.signal * _matern(cdist(x, points) / kernel.length)
        among = kernel.signal * _matern(cdist(x, x) / kernel.length)
        solved = np.linalg.solve(among + kernel.noise * np.eye(len(x)), across)
        return y @ solved, kernel.signal + kernel.noise - (across * solved).sum(axis=0)

    return predict


def locally_tuned_gp(x: Floats, y: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The likeliest of 7 lengths and 4 noise ratios, with the signal in closed form."""
    lengths, ratios = 2.0 ** np.arange(-2, 5), 10.0 ** np.arange(-3, 1)
    values, vectors = np.linalg.eigh(_matern(cdist(x, x) / lengths[:, None, None]))
    spectra = values[:, None] + ratios[:, None]
    signals = np.maximum(((y @ vectors)[:, None] ** 2 / spectra).mean(axis=2), 1e-12)
    losses = len(y) * np.log(signals) + np.log(spectra).sum(axis=2)
    i, j = np.unravel_index(losses.argmin(), losses.shape)
    return numpy_gp(Matern(signals[i, j], lengths[i], signals[i, j] * ratios[j]))(x, y, points)


def transform(rows: Floats, similarity: str, direction: Floats) -> Floats:
    if similarity == "euclidean":
        return rows
    if similarity == "covariance":
        return rows @ direction[:, None]
    if similarity == "pearson":
        rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


class PlainSsejitgpr:
    """With `cached`, a local model is refitted only when its neighbours change."""

    def __init__(
        self,
        x: Floats,
        y: Floats,
        unlabeled: Floats,
        settings: SsejitgprSettings,
        local_gp: LocalGp,
        cached: bool = False,
    ) -> None:
        self.rows, self.y = np.vstack([x, unlabeled]), y
        self.settings, self.local_gp, self.cached = settings, local_gp, cached
        self.direction = x.T @ y / np.linalg.norm(x.T @ y)
        names = {*settings.similarities, settings.candidate_similarity}
        self.spaces = {name: transform(self.rows, name, self.direction) for name in names}

    def estimate(self, query: Floats) -> tuple[float, float, list[int]]:
        """The mean, the variance, and the unlabeled rows that got a pseudo-label."""
        settings, real = self.settings, len(self.y)
        gaps = self.gaps_from(query, settings.candidate_similarity)[real:]
        pool = real + np.sort(np.argsort(gaps, kind="stable")[: settings.candidates])
        points = np.vstack([self.rows[pool], query])
        own = settings.scoring == "candidate"
        groups = [points[[i]] for i in range(len(points))] if own else [points]
        mixtures = [_Mixture(self, group) for group in groups]
        labeled, labels, waiting = list(range(real)), list(self.y), list(range(len(pool)))
        for _ in range(settings.rounds):
            if not waiting:
                break
            if own:
                scores = np.hstack([mixtures[i].predict(labeled, labels) for i in waiting])
            else:
                scores = mixtures[0].predict(labeled, labels)[:, waiting]
            surest = np.argsort(scores[1], kind="stable")[: settings.per_round]
            labeled += [int(pool[waiting[i]]) for i in surest]
            labels += list(scores[0, surest])
            waiting = [point for i, point in enumerate(waiting) if i not in surest]
        mean, variance = mixtures[-1].predict(labeled, labels)[:, -1]
        return mean, variance, [row - real for row in labeled[real:]]

    def gaps_from(self, centre: Floats, similarity: str) -> Floats:
        return cdist(transform(centre[None], similarity, self.direction), self.spaces[similarity])[
            0
        ]


class _Mixture:
    """The local models around the last of some points, which predict them all."""

    def __init__(self, method: PlainSsejitgpr, points: Floats) -> None:
        self.method, self.points = method, points
        self.gaps = np.array(
            [method.gaps_from(points[-1], s) for s in method.settings.similarities]
        )
        self.fitted: dict[bytes, tuple[Floats, Floats]] = {}

    def predict(self, labeled: list[int], labels: list[float]) -> Floats:
        method, rows, targets = self.method, np.array(labeled), np.array(labels)
        lists = np.argsort(self.gaps[:, rows], kind="stable")[:, : method.settings.neighbours]
        for near in lists:
            if not method.cached or near.tobytes() not in self.fitted:
                fit = method.local_gp(method.rows[rows[near]], targets[near], self.points)
                self.fitted[near.tobytes()] = fit
        means, variances = np.stack([self.fitted[near.tobytes()] for near in lists], axis=1)
        weights = variances**-method.settings.power
        weights /= weights.sum(axis=0)
        mean = (weights * means).sum(axis=0)
        return np.array([mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)])


def _matern(distances: Floats) -> Floats:
    r = np.sqrt(3.0) * distances
    return (1.0 + r) * np.exp(-r)
