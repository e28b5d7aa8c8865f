"""How many planted problems screening finds, how often it cries wolf, and how long a year takes.

python -m benchmarks.generated.screening [--seed 3000] [--plants 150]
python -m benchmarks.generated.screening --year
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import print_table
from benchmarks.generated.dirty import draw_dirty, draw_export
from benchmarks.generated.plants import wander
from nowlab_models.screening.findings import KINDS

YEAR, TAGS = 525_600, 100


def print_rates(seeds: range) -> None:
    planted, found, false, flagged = Counter(), Counter(), Counter(), 0
    for seed in seeds:
        kinds = {flaw.kind for flaw in draw_export(seed).flaws()}
        false.update(kinds)
        flagged += bool(kinds)
        export, problems = draw_dirty(seed)
        flaws = export.flaws()
        planted.update(one.kind for one in problems)
        found.update(one.kind for one in problems if any(map(one.is_found_by, flaws)))
    rows = [
        [kind, str(planted[kind]), f"{found[kind] / max(planted[kind], 1):.0%}", str(false[kind])]
        for kind in KINDS
    ]
    print_table("Screening", ["kind", "planted", "found", "clean plants with one"], rows)
    print(f"{flagged} of {len(seeds)} clean plants have a finding.")


def write_year(path: Path) -> None:
    """Writes minute data with a stop, a stuck tag, a copy and three lab results a day."""
    random = np.random.default_rng(0)
    tags = [
        50 + 3 * wander(random, YEAR, 300) + 0.1 * random.normal(size=YEAR) for _ in range(TAGS)
    ]
    lab = np.full(YEAR, np.nan)
    lab[::480] = (np.roll(tags[0], 30) - tags[1] / 2 + 0.3 * random.normal(size=YEAR))[::480]
    tags[40][200_000:203_000], tags[41] = tags[40][200_000], tags[42]
    for tag in tags[:30]:
        tag[100_000:102_000] = 0
    times = np.datetime64("2025-01-01", "us") + np.arange(YEAR) * np.timedelta64(1, "m")
    columns = {"time": times, **{f"T{at}": tag for at, tag in enumerate(tags)}, "lab": lab}
    table = pl.DataFrame(columns, nan_to_null=True)
    table.write_csv(path, float_precision=3, datetime_format="%Y-%m-%d %H:%M")


def print_cost(path: Path) -> None:
    command = [sys.executable, "-m", "nowlab", "screen", str(path), "--target", "lab", "--json"]
    command += ["--report", str(path.with_suffix(".html"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        findings = json.load(process.stdout)["findings"]
        usage = os.wait4(process.pid, 0)[2]
    print(f"{path.stat().st_size / 1e6:.0f} MB: {[one['kind'] for one in findings]}")
    print(f"{usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {usage.ru_maxrss / 1e6:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--plants", type=int, default=150)
    parser.add_argument("--year", action="store_true")
    asked = parser.parse_args()
    if not asked.year:
        print_rates(range(asked.seed, asked.seed + asked.plants))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_year(path := Path(folder, "year.csv"))
        print_cost(path)


if __name__ == "__main__":
    main()
