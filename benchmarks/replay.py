"""The nine replay cases through `nowlab backtest`, beside the peers, and the status on seven more.

python -m benchmarks.replay [CASE ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case


def backtest(file: Path, start: str, lab_delay: str, *options: str) -> dict[str, Any]:
    command = [str(Path(sys.executable).with_name("nowlab")), "backtest", str(file), "--json"]
    command += ["--target", "lab", "--truth", "truth", "--lab-delay", lab_delay, "--start", start]
    command += options
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment)
    return json.loads(done.stdout)


def backtest_case(case: Case) -> dict[str, Any]:
    """For a case that is not a file yet."""
    stamps = pd.to_datetime([*case.times, case.start], unit="s").strftime("%Y-%m-%dT%H:%M:%SZ")
    table = pd.DataFrame(case.values, pd.Index(stamps[:-1], name="time")).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        table.assign(lab=case.lab, truth=case.truth).to_csv(file := Path(folder, "case.csv"))
        return backtest(file, stamps[-1], f"{case.lab_delay / 60:.0f}min")


def print_accuracy(scores: dict[str, dict[str, Any]], peers: pd.DataFrame) -> None:
    names = list(peers.columns.drop("best_peer"))
    ratios = {case: score["rmse"] / peers.best_peer[case] for case, score in scores.items()}
    rows = [
        [
            case,
            *(f"{peers.at[case, name]:.4g}" for name in names),
            f"{score['rmse']:.4g}",
            f"{ratios[case]:.3f}",
        ]
        for case, score in scores.items()
    ]
    rows.append(
        ["geometric mean", *[""] * len(names), "", f"{geometric_mean(ratios.values()):.3f}"]
    )
    print_table("RMSE", ["case", *names, "auto", "auto / best peer"], rows)


def print_honesty(scores: dict[str, dict[str, Any]]) -> None:
    rows = []
    for case, score in scores.items():
        good, uncertain, bad = (score["statuses"][name] for name in ("good", "uncertain", "bad"))
        ratio = f"{uncertain['rmse'] / good['rmse']:.2f}" if uncertain["rmse"] else "-"
        shares = (f"{status['share']:.1%}" for status in (good, uncertain, bad))
        rows.append([case, f"{score['coverage']:.1%}", *shares, ratio])
    header = ["case", "coverage", "good", "uncertain", "bad", "RMSE uncertain / good"]
    print_table("The 90% interval and the status", header, rows)


def main() -> None:
    began = time.monotonic()
    cases = pd.concat(
        pd.read_csv(data_path(f"{folder}/cases.csv"), index_col="case").assign(folder=folder)
        for folder in ("replay", "more", "further")
    )
    cases = cases.loc[sys.argv[1:] or cases.index]
    with ThreadPoolExecutor(2) as processes:
        jobs = {
            case.Index: processes.submit(
                backtest, data_path(f"{case.folder}/{case.Index}.csv"), case.start, case.lab_delay
            )
            for case in cases.sort_values("lab_results", ascending=False).itertuples()
        }
    scores = {case: jobs[case].result() for case in cases.index}
    for folder, some in cases.groupby("folder", sort=False):
        peers = pd.read_csv(data_path(f"{folder}/peers.csv"), index_col="case")
        print_accuracy({case: scores[case] for case in some.index}, peers)
    print_honesty(scores)
    print(f"{(time.monotonic() - began) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
