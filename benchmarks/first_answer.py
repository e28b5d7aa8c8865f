"""A backtest and a wide sensor's first training, beside the same at an earlier git revision.

python -m benchmarks.first_answer REVISION [debutanizer] [tablet_dissolution] [wide]

Each is a whole process, imports included. Both revisions compile their modules and numerics first.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.common import data_path, print_table

ROOT = Path(__file__).parents[1]
SOURCES = ("app", "models", "storage")


class Usage(NamedTuple):
    seconds: float  # of CPU
    megabytes: float  # at the peak
    output: Any


def run(tree: Path, *arguments: str) -> Usage:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(tree / source) for source in SOURCES),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        output = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3, output)


def backtest(tree: Path, name: str) -> Usage:
    case = pd.read_csv(data_path("replay/cases.csv"), index_col="case").loc[name]
    command = ["-m", "nowlab", "backtest", str(data_path(f"replay/{name}.csv")), "--json"]
    command += ["--target", "lab", "--truth", "truth"]
    return run(tree, *command, "--lab-delay", case.lab_delay, "--start", case.start)


def compared(name: str, trees: tuple[Path, Path]) -> list[list[str]]:
    if name == "wide":
        before, now = (run(tree, str(ROOT / "benchmarks/wide_sensor.py")) for tree in trees)
        figures = {
            "peak MB": (before.megabytes, now.megabytes),
            "MB a version": (before.output / 1e6, now.output / 1e6),
        }
    else:
        before, now = (backtest(tree, name) for tree in trees)
        figures = {"RMSE": (before.output["rmse"], now.output["rmse"])}
    return [
        [name, figure, f"{old:.4g}", f"{new:.4g}", f"{old / new:.2f}"]
        for figure, (old, new) in ({"CPU seconds": (before.seconds, now.seconds)} | figures).items()
    ]


def main() -> None:
    revision, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", revision, *SOURCES], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        trees = Path(folder), ROOT
        for tree in trees:
            for source in SOURCES:
                compileall.compile_dir(tree / source, quiet=1)
            backtest(tree, "debutanizer")
        names = names or ["debutanizer", "tablet_dissolution", "wide"]
        rows = [row for name in names for row in compared(name, trees)]
    print_table("The first answer", ["", "", revision, "now", "before / now"], rows)


if __name__ == "__main__":
    main()
