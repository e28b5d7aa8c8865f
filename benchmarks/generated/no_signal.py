"""How often a backtest says `yes` when the target is pure noise or a random walk.

python -m benchmarks.generated.no_signal [RUNS [METHOD]]
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.generated.plants import draw_plant
from nowlab.services.labels.accuracy import lab_alone, margin_over
from nowlab_storage.clock import SECOND

HISTORY, SCORED = 20, 40  # lab results


def answer(seed: int, walks: bool, method: str) -> str:
    """Returns the verdict on a generated plant whose target has nothing to do with its tags."""
    case = draw_plant(seed, SCORED, history=HISTORY).case()
    shocks = np.random.default_rng([seed, 7]).normal(size=len(case.lab))
    lab = 0 * case.lab + 100 + (shocks.cumsum() / 4 if walks else shocks)
    case = replace(case, lab=lab, truth=lab)
    steps = list(case.walk(case.spec(method)))
    rows = np.concatenate([rows for _, rows in steps])
    values = [one.value for model, at in steps for one in model.estimate(case.rows, at, method)]
    times, drawn = (case.times * SECOND).astype(np.int64), np.isfinite(lab)
    known = times[drawn] + int(case.lab_delay * SECOND)
    rivals = lab_alone(times[drawn], known, lab[drawn], times[rows])
    margin = margin_over(rivals, times[rows], lab[rows], np.array(values, float))
    return margin.worth if margin else "unclear"


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 40
    method, rows = sys.argv[2] if sys.argv[2:] else "auto", []
    for name, walks in (("noise", False), ("random walk", True)):
        with threadpool_limits(1):
            found = Counter(answer(seed, walks, method) for seed in range(runs))
        rows.append([name, *(str(found[one]) for one in ("yes", "unclear", "no"))])
    print_table(f"Answers for {method}", ["target", "yes", "unclear", "no"], rows)


if __name__ == "__main__":
    main()
