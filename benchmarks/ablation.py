"""What each part of `auto` and each published method contributes, on the nine replay cases.

It replays in memory, with no service, so that every member's answer can be looked at.

python -m benchmarks.ablation
"""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case, replay_cases
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.bias import fit_biases
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.model import EnsembleModel
from nowlab_models.ensemble.stacking import stack_weights

LEFT_OUT = {
    "drift_gp": {"drift_gp"},
    "the logarithmic GPs": {"log_gp", "static_gp"},
    "linear_gp": {"linear_gp"},
    "all four GPs": {"drift_gp", "log_gp", "static_gp", "linear_gp"},
    "the published methods": {"lwpls", "ssejitgpr", "tsvr", "htsvr"},
}


def member_predictions(model: EnsembleModel, case: Case, rows: np.ndarray) -> Floats:
    """(rows, members), before bias updates."""
    tuning, members = model.state.tuning, model.state.members.values()
    lagged_inputs = (tuning.preprocessor.apply(case.rows, row) for row in rows)
    queries = (
        Query(tuning.dynamics.features(lagged.scores), lagged.time) for lagged in lagged_inputs
    )
    return np.array([[member.predict(query) for member in members] for query in queries])


def variants(model: EnsembleModel, predictions: Floats) -> dict[str, Floats]:
    log, names = model.state.log, list(model.state.members)
    biases = fit_biases(log)
    errors = (log.predictions - log.targets[:, None])[log.trusted]
    corrected, corrected_errors = predictions + biases.now, errors + biases.past[log.trusted]
    unused = "tsvr" if "htsvr" in model.combinations["htsvr"].weights else "htsvr"
    weights = model.state.tuning.composition.prior_weights
    weights = weights | {"tsvr": weights["htsvr"]}
    prior = np.array([weights[name] * (name != unused) for name in names])

    def stacked(predictions: Floats, errors: Floats, without: set[str]) -> Floats:
        used = (prior > 0) & [name not in without for name in names]
        return predictions[:, used] @ stack_weights(
            errors[:, used], prior[used] / prior[used].sum()
        )

    found = {
        "auto": stacked(corrected, corrected_errors, set()),
        "with fixed weights": corrected @ prior / prior.sum(),
        "without bias updates": stacked(predictions, errors, set()),
    }
    for title, without in LEFT_OUT.items():
        found[f"without {title}"] = stacked(corrected, corrected_errors, without)
    return found | {f"{name} alone": corrected[:, index] for index, name in enumerate(names)}


def measure(case: Case) -> dict[str, float]:
    misses = defaultdict(list)
    with threadpool_limits(1):
        for model, rows in case.walk(case.spec()):
            for name, values in variants(model, member_predictions(model, case, rows)).items():
                misses[name].extend(values - case.truth[rows])
        for model, rows in case.walk(case.spec(dynamics=False)):
            values = variants(model, member_predictions(model, case, rows))["auto"]
            misses["without dynamics"].extend(values - case.truth[rows])
    return {name: float(np.sqrt(np.mean(np.square(found)))) for name, found in misses.items()}


def main() -> None:
    cases = replay_cases(data_path(""))
    best = pd.read_csv(data_path("replay/peers.csv"), index_col="case").best_peer
    with ProcessPoolExecutor(2) as processes:
        errors = list(processes.map(measure, cases))
    rows = []
    for name in sorted(errors[0], key=lambda name: name.endswith("alone")):
        ratios = [found[name] / best[case.name] for case, found in zip(cases, errors, strict=True)]
        rows.append([name, *(f"{ratio:.2f}" for ratio in ratios), f"{geometric_mean(ratios):.3f}"])
    print_table("RMSE / best peer", ["", *(case.name for case in cases), "geometric mean"], rows)


if __name__ == "__main__":
    main()
