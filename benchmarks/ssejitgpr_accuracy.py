"""SSEJITGPR against the reference figures: ten random cuts of 150/800/50/172 rows."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.common import print_table
from benchmarks.method_tools import SEEDS, plant, rmse
from benchmarks.plain_ssejitgpr import PlainSsejitgpr, locally_tuned_gp, numpy_gp
from nowlab_models.core.arrays import Floats
from nowlab_models.core.gp import fit_matern, interval_factor
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.ssejitgpr.maths import (
    SsejitgprSettings,
    build_library,
    predict_ssejitgpr,
)

LABELED, UNLABELED, VALIDATION, TEST = 150, 800, 50, 172
SHARED = {
    "JITGPR, euclidean": SsejitgprSettings(similarities=("euclidean",), rounds=0),
    "JITGPR, covariance": SsejitgprSettings(similarities=("covariance",), rounds=0),
    "EJITGPR": SsejitgprSettings(rounds=0),
    "SSEJITGPR, query": SsejitgprSettings(),
    "SSEJITGPR, candidate": SsejitgprSettings(scoring="candidate"),
}
REFERENCE = {  # debutanizer, SRU
    "Label mean": ("0.1575", "0.0498"),
    "Global GPR": ("0.1217, 94%", "0.0475, 93%"),
    "JITGPR, euclidean": ("0.1212", "0.0477"),
    "JITGPR, covariance": ("0.1442", "0.0514"),
    "EJITGPR": ("0.1203, 96%", "0.0476, 94%"),
    "SSEJITGPR, query": ("0.1209, 89%", "0.0467, 88%"),
    "SSEJITGPR, candidate": ("0.1197, 93%", "0.0466, 91%"),
    "Local fits: EJITGPR": ("0.1236, 86%", "0.0489, 82%"),
    "Local fits: SSEJITGPR, query": ("0.1242, 29%", "0.0499, 24%"),
}


def cut(name: str, seed: int) -> tuple[Floats, Floats, Floats, Floats, Floats, float]:
    """Scaled rows, targets, unlabeled rows, queries and their truth; the target's scale."""
    x, y = plant(name)
    known = LABELED + UNLABELED
    rows = np.random.default_rng(seed).permutation(len(y))[: known + VALIDATION + TEST]
    scaler = Scaler.fit(y[rows[:LABELED]])
    z, t = Scaler.fit(x[rows[:known]]).apply(x[rows]), scaler.apply(y[rows])
    return z[:LABELED], t[:LABELED], z[LABELED:known], z[known:], t[known:], float(scaler.scale)


def predictions(
    x: Floats, y: Floats, pool: Floats, queries: Floats
) -> Iterator[tuple[str, Floats, Floats]]:
    library = build_library(x, y, pool, fit_matern(x, y))
    yield "Label mean", np.zeros(len(queries)), np.ones(len(queries))
    yield "Global GPR", *numpy_gp(library.kernel)(x, y, queries)
    for name, settings in SHARED.items():
        yield name, *predict_ssejitgpr(library, queries, settings)
    for name in ("EJITGPR", "SSEJITGPR, query"):
        plain = PlainSsejitgpr(x, y, pool, SHARED[name], locally_tuned_gp, cached=True)
        yield f"Local fits: {name}", *np.array([plain.estimate(query)[:2] for query in queries]).T


def scores(name: str) -> dict[str, Floats]:
    """For each model and seed: RMSE, coverage of 1.96 sd, and coverage once calibrated."""
    found = defaultdict(list)
    for seed in SEEDS:
        x, y, pool, queries, truth, scale = cut(name, seed)
        for model, means, variances in predictions(x, y, pool, queries):
            errors = means - truth
            factor = interval_factor(errors[:VALIDATION], variances[:VALIDATION])
            ratios = (np.abs(errors) / np.sqrt(variances))[VALIDATION:]
            error = scale * rmse(means[VALIDATION:], truth[VALIDATION:])
            found[model].append([error, np.mean(ratios <= 1.96), np.mean(ratios <= factor)])
    return {model: np.array(rows) for model, rows in found.items()}


def main() -> None:
    for column, name in enumerate(("debutanizer", "sru")):
        found, rows = scores(name), []
        for model, reference in REFERENCE.items():
            error, raw, calibrated = found[model].mean(axis=0)
            wins = int((found[model][:, 0] < found["EJITGPR"][:, 0]).sum())
            ours = f"{error:.4f}, {raw:.0%}"
            rows.append([model, ours, reference[column], f"{calibrated:.0%}", str(wins)])
        header = ["Model", "RMSE, coverage", "Reference", "Calibrated", "Wins over EJITGPR"]
        print_table(name, header, rows)


if __name__ == "__main__":
    main()
