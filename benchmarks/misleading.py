"""How often a wrong number looks healthy while a fault is present.

python -m benchmarks.misleading [plant ...]

An estimate is misleading if it is `good` and more than three healthy half-widths from the truth.
It counts from the moment at which the inputs or a lab result could show the fault. That moment is
found from the data alone, by rules that share no code with the status.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.fault_kinds import FAULTS, Site
from benchmarks.generated.sensors import Run, play, updater
from benchmarks.plants import Case, replay_cases, simulated_column
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Floats, Ints

FAULT_RESULTS = 6  # lab intervals for which a fault lasts
LATER_RESULTS = 6  # and for which the sensor is watched after that
ROWS_PER_RESULT = 12  # at most, that are estimated
MISLEADING = 3.0  # healthy half-widths
TELLING_MISS = 2.0  # a lab result so many healthy half-widths from its estimate shows a fault


def shown_by_inputs(healthy: Case, faulty: Case, onset: int) -> float:
    """When a changed tag is first absent, or higher, lower, faster or stiller than ever before."""
    changed = ~np.isclose(healthy.values, faulty.values, 0, 0, equal_nan=True)
    tags = pd.DataFrame(faulty.values[:, changed.any(axis=0)])
    steps, spread, past = tags.diff().abs(), tags.rolling(16).std(), slice(0, onset)
    odd = tags.isna() | (tags > tags[past].max()) | (tags < tags[past].min())
    odd |= (steps > steps[past].max()) | (spread < spread[past].min() / 2)
    rows = np.flatnonzero((odd.to_numpy(bool) & changed[:, changed.any(axis=0)]).any(axis=1))
    return float(faulty.times[rows[0]]) if len(rows) else np.inf


def shown_by_lab(faulty: Case, run: Run, half_widths: Floats | float) -> float:
    telling = np.abs(faulty.lab[run.rows] - run.values) > TELLING_MISS * half_widths
    return float(np.min(faulty.times[run.rows[telling]], initial=np.inf)) + faulty.lab_delay


def measure(case: Case) -> list[dict]:
    """One record for each fault and size, and one for the healthy plant."""
    with threadpool_limits(1):
        site, model, rows = _prepare(case)
        healthy = play(case, model, rows, updater(case, model, "adaptive"))
        records = [_record("No fault", site, case, healthy, healthy, -np.inf)]
        for fault in FAULTS:
            for size in fault.sizes:
                faulty = fault.inject(site, size)
                run = play(faulty, model, rows, updater(faulty, model, "adaptive"))
                shown = min(
                    shown_by_inputs(case, faulty, site.rows[0]),
                    shown_by_lab(faulty, run, healthy.half_widths),
                )
                records.append(
                    _record(fault.name, site, faulty, run, healthy, shown) | {"size": size}
                )
    return records


def _prepare(case: Case) -> tuple[Site, Regressor, Ints]:
    """The fault starts between two lab samples, a third of the way through the scored period."""
    drawn = np.flatnonzero(np.isfinite(case.lab))
    first = int(case.times[drawn].searchsorted(case.start))
    at = min(first + (len(drawn) - first) // 3, len(drawn) - FAULT_RESULTS - LATER_RESULTS - 2)
    onset, repair, end = (
        (drawn[at + count] + drawn[at + count + 1] + 1) // 2
        for count in (0, FAULT_RESULTS, FAULT_RESULTS + LATER_RESULTS)
    )
    known = sum(result.known <= case.times[onset] for result in case.results)
    model = case.learn(case.spec(), case.results[:known])
    rows = onset + np.flatnonzero(np.isfinite(case.truth[onset:end]))
    stride = -(-len(rows) // (ROWS_PER_RESULT * (FAULT_RESULTS + LATER_RESULTS)))
    rows = np.union1d(rows[::stride], rows[np.isfinite(case.lab[rows])])
    estimates = [e for e in model.estimate(case.rows, rows, "auto") if e.value is not None]
    half_width = float(np.median([(e.upper - e.lower) / 2 for e in estimates]))
    ranked = [int(tag.tag[1:]) for tag in model.summary().tags]
    ranked += [tag for tag in range(case.values.shape[1]) if tag not in ranked]
    return Site(case, np.arange(onset, repair), ranked, half_width), model, rows


def _record(name: str, site: Site, faulty: Case, run: Run, healthy: Run, shown: float) -> dict:
    times, repaired = faulty.times[run.rows], faulty.times[site.rows[-1]]
    interval = (repaired - faulty.times[site.rows[0]]) / FAULT_RESULTS
    off = np.abs(run.values - faulty.truth[run.rows]) / healthy.half_widths
    misleading, counted = run.good & (off > MISLEADING), times >= shown
    # Detected: not `good` where the healthy sensor is. Recovered: `good` and right from then on.
    alarms = times[counted & ~run.good & healthy.good]
    unwell = times[(~run.good | (off > MISLEADING)) & healthy.good & (times > repaired)]
    harmful = np.any(~(off <= MISLEADING) & counted) and np.isfinite(shown)
    detect = (np.min(alarms, initial=np.inf) - times[counted].min()) if harmful else np.nan
    return {
        "plant": faulty.name,
        "fault": name,
        "counted": counted.sum(),
        "wrong": (counted & (off > MISLEADING)).sum(),
        "misleading": (counted & misleading).sum(),
        "unshown": (~counted & misleading).sum(),
        "detect": detect / interval,
        "recover": (np.max(unwell, initial=repaired) - repaired) / interval if harmful else np.nan,
    }


def report(records: pd.DataFrame) -> None:
    sizes = {f.name: f"{', '.join(f'{size:g}' for size in f.sizes)} {f.unit}" for f in FAULTS}
    table = []
    for name, runs in records.groupby("fault", sort=False):
        counted = runs["counted"].sum()
        table.append(
            [
                name,
                sizes.get(name, ""),
                f"{counted:,}",
                f"{runs['wrong'].sum() / counted:.1%}",
                f"{runs['misleading'].sum() / counted:.2%}",
                f"{runs['unshown'].sum():,}",
                *(_median_and_high(runs[column].dropna()) for column in ("detect", "recover")),
            ]
        )
    header = ["fault", "sizes", "estimates", "wrong", "misleading", "before it could show"]
    title = "Times are in lab intervals: the median, and the 90% quantile"
    print_table(title, [*header, "to detect", "to recover"], table)


def _median_and_high(times: pd.Series) -> str:
    if times.empty:
        return "-"
    return ", ".join(f"{t:.1f}" for t in np.quantile(times, [0.5, 0.9], method="nearest"))


if __name__ == "__main__":
    cases = [*map(simulated_column, range(3)), *replay_cases(data_path(""))]
    chosen = [case for case in cases if case.name in sys.argv[1:]] or cases
    with ProcessPoolExecutor(2) as pool:
        report(pd.DataFrame([record for some in pool.map(measure, chosen) for record in some]))
