"""A rarely measured quality, alone and fed by the sensor of a related one, on generated plants.

Each plant of `plants.py` gets a second quality: a multiple of the first, with an offset, an effect
of one more tag and a drift of its own. The lab measures it on every ninth sample. Both runs are
backtests with all tags, scored against the truth from the twelfth of about 20 results on.
"""

import argparse
from datetime import timedelta

import numpy as np
import polars as pl

from benchmarks.generated.plants import draw_plant, wander
from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.run import run_backtest
from nowlab.files.table import ReadOptions
from nowlab_storage.clock import to_datetime

EVERY, RESULTS, HISTORY = 9, 20, 12
SCORED_ROWS = 300


def related_frame(seed: int) -> tuple[pl.DataFrame, timedelta]:
    """Returns a history with the columns `often`, `rarely` and `truth`, and the lab's delay."""
    plant, random = draw_plant(seed, EVERY * RESULTS, history=2), np.random.default_rng([seed, 9])
    case, rows, memory = plant.case(), len(plant.drift), 3 * plant.lab_rows
    extra = np.column_stack([wander(random, rows, memory) for _ in range(random.integers(4, 13))])
    slope = random.choice([1.0, random.uniform(0.8, 1.3), -(10 ** random.uniform(-1, 1))])
    size, noise = abs(slope) * plant.truth.std(), abs(slope) * plant.lab_errors.std()
    own = random.choice([0.0, 0.1]) * extra[:, 0] + 0.04 * wander(random, rows, 20 * memory)
    truth = slope * (plant.truth - plant.level) + size * (20 + own)
    rarely, drawn = np.full(rows, np.nan), plant.drawn[EVERY + 3 :: EVERY]
    rarely[drawn] = truth[drawn] + noise * random.normal(size=len(drawn))
    tags = np.column_stack([plant.readings, 50 + extra])
    scored = np.where(np.arange(rows) % (rows // SCORED_ROWS) == 0, truth, np.nan)
    columns = {f"tag{place}": column for place, column in enumerate(tags.T)}
    columns |= {"often": case.lab, "rarely": rarely, "truth": scored}
    times = [to_datetime(round(time * 1e6)) for time in case.times]
    return pl.DataFrame({"time": times, **columns}, nan_to_null=True), timedelta(0, plant.lab_delay)


def measure(seed: int, method: str) -> list[float]:
    """Returns the RMSE alone and fed, and the fed sensor's share of `good` and of lab coverage."""
    frame, delay = related_frame(seed)
    start = frame.drop_nulls("rarely")["time"][HISTORY - 1] + delay + timedelta(seconds=1)
    fed = {"inputs": {"often": {"sensor": "often"}}}
    found = []
    for given, settings in ((frame.drop("often"), {}), (frame, fed)):
        options = CaseOptions(
            "rarely",
            truth="truth",
            lab_delay=delay,
            start=start,
            settings=settings | {"method": method},
        )
        done = run_backtest(read_case(given, options, ReadOptions()))
        found.append(done.scores.summary.rmse)
    lab = frame["rarely"].to_numpy()[-len(done.trace.times) :]
    covered = ((done.trace.lower <= lab) & (lab <= done.trace.upper))[~np.isnan(lab)]
    return [*found, float(np.mean(done.trace.statuses == "good")), float(covered.mean())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(100, 104), help="the first, and the end"
    )
    parser.add_argument("--method", default="auto")
    given = parser.parse_args()
    print("| Plant | Alone | Fed | Ratio | `good` | Interval covers |\n|---|---|---|---|---|---|")
    rows = []
    for seed in range(*given.seeds):
        alone, fed, good, covered = measure(seed, given.method)
        rows.append((fed / alone, good, covered))
        print(
            f"| {seed} | {alone:.3g} | {fed:.3g} | {fed / alone:.2f} | {good:.0%} | {covered:.0%} |"
        )
    ratio, good, covered = np.mean(rows, axis=0)
    print(f"| Mean | | | {ratio:.2f} | {good:.0%} | {covered:.0%} |")


if __name__ == "__main__":
    main()
