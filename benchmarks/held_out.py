"""`auto` on each plant, with the stack's settings chosen on the other plants alone.

python -m benchmarks.held_out

Every plant counts once, however many cases it has. It replays in memory.
"""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.peers import peer_errors
from benchmarks.plants import Case, all_cases
from benchmarks.stacks import prior_weights, record, stack_rmse
from nowlab_models.ensemble import stacking

CHOICES = {
    "forgetting": (0.985, 0.97),
    "static_gp": (2.0, 4.0),
    "log_gp": (1.5, 3.0),
    "linear_gp": (0.0, 1.5),
    "linear": (1.5, 0.5),
}
GRID = [dict(zip(CHOICES, point, strict=True)) for point in product(*CHOICES.values())]


def best_peer(case: Case) -> float:
    given = pd.concat(
        pd.read_csv(data_path(f"{folder}/peers.csv"), index_col="case")
        for folder in ("replay", "more")
    )
    return given.best_peer.get(case.name) or min(peer_errors(case).values())


def measure(case: Case) -> np.ndarray:
    """Log RMSE over the best peer's: with the defaults, and then at each point of the grid."""
    with threadpool_limits(1):
        replay, priors = record(case), prior_weights(case)
        errors = [stack_rmse(replay, priors)]
        for point in GRID:
            with patch.object(stacking, "FORGETTING", point["forgetting"]):
                errors.append(stack_rmse(replay, priors | point))
        return np.log(np.array(errors) / best_peer(case))


def main() -> None:
    cases = all_cases(data_path(""))
    with ProcessPoolExecutor(2) as processes:
        by_case = pd.DataFrame(processes.map(measure, cases), [case.plant for case in cases])
    by_plant, rows, figures = by_case.groupby(level=0).mean(), [], []
    for plant in by_plant.index:
        chosen = by_plant.drop(index=plant, columns=0).mean().idxmin()
        figures.append(by_plant.loc[plant, [0, chosen]].to_numpy())
        own = by_case.loc[[plant], chosen]
        ratios = (f"{ratio:.3f}" for ratio in np.exp([*figures[-1], own.max()]))
        rows.append([plant, str(len(own)), *ratios, " ".join(map(str, GRID[chosen - 1].values()))])
    means = (f"{ratio:.3f}" for ratio in np.exp(np.mean(figures, axis=0)))
    rows.append(["geometric mean", "", *means, "", ""])
    header = ["plant", "cases", "defaults", "left out", "its worst case", " ".join(CHOICES)]
    print_table("RMSE / best peer", header, rows)


if __name__ == "__main__":
    main()
