"""LW-PLS against the reference figures: mean test RMSE over ten cases of 500 + 300 rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.common import print_table
from benchmarks.method_tools import SEEDS, beside, plant, rmse
from nowlab_models.core.arrays import Floats
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.lwpls.maths import DISTANCES, LwplsSettings, predict_lwpls

Case = Callable[[int], tuple[Floats, Floats]]

PHIS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 6.4)
MEAN_REFERENCE = (0.047, 0.049, 0.156, None)
REFERENCE = {
    ("plain", 1): (0.103, 0.034, 0.106, 0.751),
    ("regression", 1): (0.088, 0.033, 0.106, 0.550),
    ("regression", 2): (0.085, 0.039, 0.113, 0.568),
    ("regression", 4): (0.085, 0.036, 0.114, 0.678),
    ("regression", 10): (0.085, 0.037, 0.121, 0.822),
    ("correlation", 1): (0.143, 0.035, 0.105, 0.597),
    ("correlation", 2): (0.131, 0.036, 0.108, 0.582),
    ("correlation", 10): (0.097, 0.038, 0.126, 0.805),
}
WEIGHTING_REFERENCE = {
    "inverse": (0.031, 0.032, 0.035),
    "gaussian": (0.033, 0.032, 0.039),
    "tricube": (0.035, 0.042, 0.039),
}


def sru_in_order(seed: int) -> tuple[Floats, Floats]:
    x, y = plant("sru")
    return x[800 * seed : 800 * (seed + 1)], y[800 * seed : 800 * (seed + 1)]


def sru_shuffled(seed: int) -> tuple[Floats, Floats]:
    (x, y), rows = sru_in_order(seed), np.random.default_rng(seed).permutation(800)
    return x[rows], y[rows]


def debutanizer(seed: int) -> tuple[Floats, Floats]:
    x, y = plant("debutanizer")
    rows = np.random.default_rng(seed).permutation(len(y))[:800]
    return x[rows], y[rows]


def synthetic(seed: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(800, 6))
    return x, np.exp(x[:, 0]) + 2 * np.tanh(2 * x[:, 1]) + x[:, 2] + rng.normal(0, 0.1, 800)


CASES = {
    "SRU in time order": sru_in_order,
    "SRU shuffled": sru_shuffled,
    "Debutanizer": debutanizer,
    "Synthetic": synthetic,
}


def error(x: Floats, y: Floats, history: int, end: int, settings: LwplsSettings) -> float:
    z = Scaler.fit(x[:history], ddof=1).apply(x)
    return rmse(predict_lwpls(z[:history], y[:history], z[history:end], settings), y[history:end])


def tuned_error(case: Case, base: LwplsSettings) -> float:
    """Choose settings on rows 401-500, then score rows 501-800 from the first 500."""
    ranks = (1, 3, 5) if case is sru_in_order else (3,)
    grid = [replace(base, phi=phi, components=rank) for phi in PHIS for rank in ranks]
    errors = []
    for x, y in map(case, SEEDS):
        validation = [error(x, y, 400, 500, settings) for settings in grid]
        errors.append(error(x, y, 500, 800, grid[int(np.argmin(validation))]))
    return float(np.mean(errors))


def mean_error(case: Case) -> float:
    return float(np.mean([rmse(y[:500].mean(), y[500:]) for _, y in map(case, SEEDS)]))


def main() -> None:
    rows = [["history mean", *map(beside, map(mean_error, CASES.values()), MEAN_REFERENCE)]]
    for (distance, power), reference in REFERENCE.items():
        settings = LwplsSettings(distance=distance, power=power)
        errors = [tuned_error(case, settings) for case in CASES.values()]
        name = distance if distance == "plain" else f"{distance}, p = {power}"
        rows.append([name, *map(beside, errors, reference)])
    print_table("Test RMSE: ours (reference)", ["Distance", *CASES], rows)

    rows = []
    for weighting, reference in WEIGHTING_REFERENCE.items():
        variants = [LwplsSettings(distance=name, weighting=weighting) for name in DISTANCES]
        errors = [tuned_error(sru_shuffled, settings) for settings in variants]
        rows.append([weighting, *map(beside, errors, reference)])
    print_table("SRU shuffled, p = 2: ours (reference)", ["Weighting", *DISTANCES], rows)


if __name__ == "__main__":
    main()
