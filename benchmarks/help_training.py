"""What help-training takes off TSVR's error, on the 16 replay cases.

python -m benchmarks.help_training

Each case is replayed in memory to a sensor whose method is `htsvr`, beside which plain TSVR runs.
Both have their bias updates.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case, replay_cases
from benchmarks.stacks import member_errors
from nowlab_models.core.metrics import rms

SCORED_ROWS = 1500  # of each case, at most


def measure(case: Case) -> tuple[float, float]:
    """Returns the RMSE of `tsvr` and of `htsvr`, which serves plain TSVR while that does better."""
    scored = np.concatenate(list(case.scored_rows().values()))
    scored, plain, helped = scored[:: 1 + len(scored) // SCORED_ROWS], [], []
    for model, rows in case.walk(case.spec("htsvr")):
        if len(rows := np.intersect1d(rows, scored)):
            answers, (serving,) = (
                member_errors(model, case, rows),
                model.combinations["htsvr"].weights,
            )
            plain += answers.errors[1][:, answers.names.index("tsvr")].tolist()
            helped += answers.errors[1][:, answers.names.index(serving)].tolist()
    return rms(np.array(plain)), rms(np.array(helped))


def main() -> None:
    cases = [c for one in ("replay", "more", "further") for c in replay_cases(data_path(""), one)]
    with ProcessPoolExecutor(2) as pool:
        plain, helped = np.array(list(pool.map(measure, cases))).T
    rows = [
        [case.name, f"{before:.4g}", f"{after:.4g}", f"{after / before:.3f}"]
        for case, before, after in zip(cases, plain, helped, strict=True)
    ]
    rows.append(["geometric mean", "", "", f"{np.exp(np.log(helped / plain).mean()):.3f}"])
    print_table("RMSE", ["case", "tsvr", "htsvr", "ratio"], rows)


if __name__ == "__main__":
    main()
