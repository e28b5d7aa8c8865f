"""How often a wrong number looks healthy, for plants and faults that are drawn at random.

python -m benchmarks.generated.status [--tuning] [--plants N] [--modes MODE ...]

An estimate is misleading if it is `good` and more than three healthy half-widths from the truth.
It counts from the arrival of the first lab result that is two half-widths from its estimate.
`--tuning` draws the plants and forms that the status was tuned on; the default draws other plants,
with every form.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import print_table
from benchmarks.generated.faults import COURSES, KINDS, TUNED_FORMS, Kind, strike
from benchmarks.generated.plants import Plant, draw_plant, with_slow_lab
from benchmarks.generated.sensors import (
    MODES,
    POOLED,
    TRANSFER_RESULTS,
    Run,
    first_version,
    play,
    updater,
)
from benchmarks.misleading import MISLEADING, shown_by_lab
from nowlab_models.contract import Regressor, Source
from nowlab_models.preprocessing.memory_history import MemoryHistory

WATCHED_RESULTS = 36
ROWS_PER_RESULT = 4  # that are estimated, beside those of the lab's samples
KINDS_PER_PLANT = 8
REPORTED_SEEDS = 5000  # and up; the status was tuned on seeds below
SLOW_LAB = 20  # lab intervals that a result takes, as for a BOD sampled four times a day


def watch(plant: Plant, first: Regressor, mode: str, source: Source | None = None) -> Run:
    case, stride = plant.case(), int(plant.lab_rows / ROWS_PER_RESULT)
    rows = np.union1d(np.arange(plant.onset, len(case.times), stride), plant.drawn[plant.history :])
    return play(case, first, rows, updater(case, first, mode, source))


def measure(seed: int, kinds: list[Kind], modes: tuple[str, ...] = MODES) -> list[dict]:
    """Returns a record for each mode: of the healthy plant, and of each of its faults."""
    records, versions, sister = [], {}, draw_plant(seed, watched=1).case()
    for mode in modes:
        new = mode in ("transferred", POOLED)
        source = Source(MemoryHistory(sister.rows), sister.results) if new else None
        plant = draw_plant(seed, WATCHED_RESULTS, new, TRANSFER_RESULTS if new else None)
        if new not in versions:
            versions[new] = first_version(plant.case(), source)
        healthy = watch(plant, versions[new], mode, source)
        usual = float(np.nanmedian(healthy.half_widths))
        records.append({"mode": mode, "kind": None} | _counts(plant, healthy, usual, -np.inf))
        for turn in range(seed * KINDS_PER_PLANT, (seed + 1) * KINDS_PER_PLANT):
            kind, course = kinds[turn % len(kinds)], COURSES[turn // len(kinds) % len(COURSES)]
            course = "bursts" if kind.redefines_quality else course
            faulty = strike(plant, kind, course, usual, seed)
            run = watch(faulty, versions[new], mode, source)
            shown = shown_by_lab(faulty.case(), run, usual)
            fault = {"mode": mode, "kind": f"{kind.place}: {kind.form}", "course": course}
            records.append(fault | {"seed": seed} | _counts(faulty, run, usual, shown))
    return records


def slow_lab_good(seed: int) -> float:
    """Returns the share of `good` estimates on a healthy plant with a slow lab."""
    plant = with_slow_lab(draw_plant(seed, WATCHED_RESULTS), SLOW_LAB)
    return float(watch(plant, first_version(plant.case(), None), "adaptive").good.mean())


def _counts(plant: Plant, run: Run, half_width: float, shown: float) -> dict:
    counted = plant.case().times[run.rows] >= shown
    wrong = counted & (np.abs(run.values - plant.truth[run.rows]) > MISLEADING * half_width)
    counts = {"counted": counted, "wrong": wrong, "good": counted & run.good}
    return {name: one.sum() for name, one in (counts | {"misleading": wrong & run.good}).items()}


def shares(records: pd.DataFrame, column: str, by: str) -> pd.DataFrame:
    """Returns a column's share of the counted estimates, with a column for each mode."""
    sums = records.groupby([by, "mode"])[[column, "counted"]].sum()
    return (sums[column] / sums["counted"]).unstack().reindex(columns=records["mode"].unique())


def report(records: pd.DataFrame) -> None:
    faults, healthy = records.dropna(subset="kind"), records[records["kind"].isna()]
    misleading, healthy = shares(faults, "misleading", "kind"), healthy.assign(kind="no fault")
    table = pd.concat(
        [
            misleading,
            misleading.agg(["mean", "max"]),
            shares(faults, "misleading", "course"),
            shares(faults, "wrong", "kind").agg(["mean"]).rename({"mean": "wrong, mean"}),
            shares(healthy, "misleading", "kind"),
            shares(healthy, "good", "kind").rename({"no fault": "good, no fault"}),
        ]
    )
    rows = [[name, *(f"{share:.2%}" for share in row)] for name, row in table.iterrows()]
    print_table("Misleading estimates", ["fault", *table.columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--plants", type=int, default=14)
    parser.add_argument("--modes", nargs="+", default=(*MODES, POOLED), choices=(*MODES, POOLED))
    options = parser.parse_args()
    kinds = [kind for kind in KINDS if kind.form in TUNED_FORMS or not options.tuning]
    seeds = np.arange(options.plants) + (0 if options.tuning else REPORTED_SEEDS)
    with ProcessPoolExecutor(2) as pool:
        measured = pool.map(partial(measure, kinds=kinds, modes=options.modes), seeds.tolist())
        report(pd.DataFrame([record for some in measured for record in some]))
        slow = list(pool.map(slow_lab_good, seeds.tolist()))
    print(f"With a slow lab and no fault, {np.mean(slow):.1%} of estimates are good.")


if __name__ == "__main__":
    main()
