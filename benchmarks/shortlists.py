"""What eight inputs cost on the real cases that have more, through `nowlab backtest`.

python -m benchmarks.shortlists [CASE ...]
"""

import sys
from statistics import geometric_mean

import pandas as pd

from benchmarks.common import data_path, print_table
from benchmarks.replay import backtest

MOST = 8


def main() -> None:
    rows, ratios = [], []
    for folder in ("replay", "more", "further"):
        cases = pd.read_csv(data_path(f"{folder}/cases.csv"))
        for case in cases[cases.inputs > MOST].itertuples():
            if sys.argv[1:] and case.case not in sys.argv[1:]:
                continue
            given = data_path(f"{folder}/{case.case}.csv"), case.start, case.lab_delay
            every, few = backtest(*given), backtest(*given, "--select", str(MOST))
            ratios.append(few["rmse"] / every["rmse"])
            sizes = (str(len(one["inputs"])) for one in (every, few))
            rows.append([case.case, *sizes, f"{ratios[-1]:.3f}", few["worth_going_live"]])
    rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.3f}", ""])
    print_table("--select 8", ["case", "inputs", "chosen", "RMSE / all inputs'", "worth it"], rows)


if __name__ == "__main__":
    main()
