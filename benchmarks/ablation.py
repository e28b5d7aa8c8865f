"""What each part of `auto` and each published method contributes, on the nine replay cases.

It replays in memory, with no service, so that every member's answer can be looked at.

python -m benchmarks.ablation
"""

from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case, replay_cases
from benchmarks.stacks import prior_weights, record, stack_rmse

LEFT_OUT = ("drift_gp", "log_gp", "static_gp", "linear_gp", "linear")
PUBLISHED = ("lwpls", "ssejitgpr", "htsvr")


def measure(case: Case) -> dict[str, float]:
    with threadpool_limits(1):
        replay, priors = record(case), prior_weights(case)
        found = {
            "auto": stack_rmse(replay, priors),
            "with fixed weights": stack_rmse(replay, priors, learned=False),
            "without the published methods": stack_rmse(
                replay, priors | dict.fromkeys(PUBLISHED, 0.0)
            ),
            "without bias updates": stack_rmse(replay, priors, biased=False),
            "without dynamics": stack_rmse(record(case, dynamics=False), priors),
        }
        for name in LEFT_OUT:
            found[f"without {name}"] = stack_rmse(replay, priors | {name: 0.0})
        for name in replay[-1].names:
            found[f"{name} alone"] = stack_rmse(replay, {name: 1.0}, learned=False)
    return found


def main() -> None:
    cases = replay_cases(data_path(""))
    best = pd.read_csv(data_path("replay/peers.csv"), index_col="case").best_peer
    with ProcessPoolExecutor(2) as processes:
        errors = list(processes.map(measure, cases))
    rows = []
    for name in errors[0]:
        ratios = [found[name] / best[case.name] for case, found in zip(cases, errors, strict=True)]
        rows.append([name, *(f"{ratio:.2f}" for ratio in ratios), f"{geometric_mean(ratios):.3f}"])
    print_table("RMSE / best peer", ["", *(case.name for case in cases), "geometric mean"], rows)


if __name__ == "__main__":
    main()
