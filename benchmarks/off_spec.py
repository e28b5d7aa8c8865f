"""How well `off_spec` is calibrated on the nine replay cases, beside PLS with a normal error.

python -m benchmarks.off_spec [CASE ...]

Each case's spec runs from the 10th to the 90th percentile of its scored true values. It replays in
memory. The peer is PLS with a bias update, whose error is normal with the RMS of its errors on the
last 50 lab results that had arrived.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import pairwise
from statistics import geometric_mean

import numpy as np
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.peers import pls_and_biases, scaled_inputs
from benchmarks.plants import Case, replay_cases
from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import rms
from nowlab_models.off_spec import off_spec

EDGES = 0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.001
RECENT_RESULTS = 50


def peer_probabilities(case: Case, low: float, high: float) -> Floats:
    scored, labeled = case.scored_rows(), np.flatnonzero(np.isfinite(case.lab))
    static, biases = pls_and_biases(scaled_inputs(case), labeled, case.lab[labeled], min(scored))
    drawn = case.times[labeled]
    known = np.minimum((drawn + case.lab_delay).searchsorted(drawn, "right"), np.arange(len(drawn)))
    errors = static[labeled] + biases[known] - case.lab[labeled]
    normals = (
        norm(static[rows] + biases[count], rms(errors[:count][-RECENT_RESULTS:]))
        for count, rows in scored.items()
    )
    return np.concatenate([one.cdf(low) + one.sf(high) for one in normals])


def measure(case: Case) -> Floats:
    """Rows of: off spec or not, our probability, the peer's."""
    spec, truth = case.spec(), case.truth[np.concatenate(list(case.scored_rows().values()))]
    low, high = np.quantile(truth, [0.1, 0.9]).tolist()
    with threadpool_limits(1):
        walk = case.walk(spec)
        estimates = [one for model, at in walk for one in model.estimate(case.rows, at, "auto")]
        theirs = peer_probabilities(case, low, high)
    ours = np.array(
        [off_spec(replace(one, spec_limits=(low, high)), spec) for one in estimates], float
    )
    # With no estimate, ours counts as the share that is off spec.
    return np.column_stack([(truth < low) | (truth > high), np.nan_to_num(ours, nan=0.2), theirs])


def main() -> None:
    cases = [one for one in replay_cases(data_path("")) if one.name in (sys.argv[1:] or [one.name])]
    with ProcessPoolExecutor(2) as processes:
        found = list(processes.map(measure, cases))
    briers = np.array([((one[:, 1:] - one[:, :1]) ** 2).mean(axis=0) for one in found])
    rows = [
        [case.name, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}"]
        for case, (ours, theirs) in zip(cases, briers, strict=True)
    ]
    rows.append(["geometric mean", "", "", f"{geometric_mean(briers[:, 0] / briers[:, 1]):.2f}"])
    print_table("Brier score", ["case", "auto", "PLS with bias", "ratio"], rows)

    every = np.vstack(found)
    weights = np.concatenate([np.full(len(one), 1 / len(one) / len(found)) for one in found])
    rows = []
    for start, end in pairwise(EDGES):
        row = [f"{start:.0%} to {end:.0%}"]
        for said in every[:, 1:].T:
            inside = weights * ((said >= start) & (said < end))
            means = np.array([said, every[:, 0]]) @ inside / (inside.sum() or np.nan)
            row += [f"{one:.1%}" for one in (inside.sum(), *means)]
        rows.append(row)
    header = ["probability", "share", "said", "happened", "PLS: share", "said", "happened"]
    print_table("Reliability, with each case weighing the same", header, rows)


if __name__ == "__main__":
    main()
