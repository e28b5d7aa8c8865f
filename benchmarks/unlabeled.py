"""What unlabeled history is worth to a sensor with 10 to 30 lab results.

python -m benchmarks.unlabeled

Each case's results are thinned to 12 before its start, in two ways, and it is scored until 30 have
arrived. Without unlabeled rows, a model still reads the lags of its labeled samples.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case, all_cases
from benchmarks.stacks import prior_weights, record, stack_rmse
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.training_inputs import Stretches

AT_START, MOST = 12, 30
PHASES = (0.15, 0.7)  # of the thinned lab interval, at which the first result lies
SCORED_ROWS = 400


def thinned(case: Case, phase: float) -> Case:
    drawn = np.flatnonzero(np.isfinite(case.lab))
    step = np.sum(case.times[drawn] + case.lab_delay <= case.start) / AT_START
    kept = drawn[np.arange(phase * step, len(drawn), step).astype(int)][:MOST]
    scored = np.flatnonzero(np.isfinite(case.truth) & (case.times >= case.start))
    scored = scored[scored <= 2 * kept[-1] - kept[-2]]
    rows = np.arange(len(case.lab))
    lab = np.where(np.isin(rows, kept), case.lab, np.nan)
    truth = np.where(np.isin(rows, scored[:: 1 + len(scored) // SCORED_ROWS]), case.truth, np.nan)
    return replace(case, lab=lab, truth=truth)


def last_labeled_row(reader: HistoryReader, start: float, end: float, lead: int) -> Stretches:
    return [(reader.history.before(end, 1), 0)]


def measure(case: Case) -> np.ndarray:
    """Log RMSE over that with no unlabeled rows, and over that with no `factor_gp`."""
    with threadpool_limits(1):
        replay, priors = record(case), prior_weights(case)
        with patch.object(HistoryReader, "stretches", last_labeled_row):
            labeled_only = stack_rmse(record(case), priors)
        others = labeled_only, stack_rmse(replay, priors | {"factor_gp": 0.0})
        return np.log(stack_rmse(replay, priors) / np.array(others))


def main() -> None:
    cases = [thinned(case, phase) for case in all_cases(data_path("")) for phase in PHASES]
    with ProcessPoolExecutor(2) as processes:
        by_case = pd.DataFrame(processes.map(measure, cases), [case.plant for case in cases])
    table = by_case.groupby(level=0).mean()
    table.loc["all plants"], table.loc["all cases"] = table.mean(), by_case.mean()
    rows = [[name, *(f"{one:.3f}" for one in np.exp(logs))] for name, logs in table.iterrows()]
    print_table("RMSE over that", ["plant", "with no unlabeled rows", "with no factor_gp"], rows)


if __name__ == "__main__":
    main()
