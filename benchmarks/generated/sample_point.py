"""What a throughput, a tank, loose sample times and a sister unit do to the error.

python -m benchmarks.generated.sample_point [--tuning] [--plants N] [--method NAME] [KIND ...]

Each sensor learns results as they arrive. RMSE is against the true quality, and coverage against
the results that arrive while it is watched. `--tuning` draws the plants that the code was tuned on.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import print_table
from benchmarks.generated import structures
from benchmarks.generated.sensors import Run, play, with_source
from benchmarks.plants import Case
from nowlab_models.contract import Source
from nowlab_models.core.metrics import rms
from nowlab_models.data import SamplePoint
from nowlab_models.preprocessing.memory_history import MemoryHistory

REPORTED_SEEDS = 3000
WATCHED_ROWS = 300


def _rows(case: Case) -> np.ndarray:
    later = np.flatnonzero(case.times >= case.start)
    return np.union1d(later[:: 1 + len(later) // WATCHED_ROWS], later[np.isfinite(case.lab[later])])


def watch(case: Case, method: str, sample_point: SamplePoint | None = None) -> Run:
    spec = replace(case.spec(method), sample_point=sample_point or SamplePoint())
    return play(case, None, _rows(case), lambda model, results: case.learn(spec, results, model))


def _error(case: Case, run: Run) -> float:
    return rms((run.values - case.truth[run.rows])[np.isfinite(run.values)])


def _coverage(case: Case, run: Run) -> float:
    misses = np.abs(run.values - case.lab[run.rows]) / run.half_widths
    return float(np.mean(misses[np.isfinite(case.lab[run.rows])] <= 1))


def structured(draw: Callable[[int], structures.Structured], seed: int, method: str) -> list[float]:
    """Returns the RMSE without the setting, with it and at best, then coverage and `good`."""
    plant = draw(seed)
    runs = [watch(plant.case, method), watch(plant.case, method, plant.sample_point)]
    errors = [_error(plant.case, run) for run in runs]
    loose = plant.sample_point.time_error
    # Contents that stand while nothing flows in must not count as frozen there.
    mixed = SamplePoint(mixed=plant.sample_point.tank is not None)
    errors.append(np.nan if loose else _error(plant.case, watch(plant.ideal, method, mixed)))
    return [*errors, _coverage(plant.ideal, runs[1]), float(runs[1].good.mean())]


def sister(alike: bool, theirs: int | None, seed: int, method: str) -> list[float]:
    """As `structured`. There is no figure for the best."""
    case, other = structures.sisters(seed, alike, theirs)
    source = Source(MemoryHistory(other.rows), other.results)
    helped = play(case, None, _rows(case), partial(with_source, case, source, method=method))
    errors = _error(case, watch(case, method)), _error(case, helped), np.nan
    return [*errors, _coverage(case, helped), float(helped.good.mean())]


KINDS = {
    "throughput": partial(structured, structures.pipe),
    "tank": partial(structured, structures.tank),
    "loose_times": partial(structured, structures.loose_times),
    "exact_times": partial(structured, partial(structures.loose_times, loose=False)),
    "sister": partial(sister, True, None),
    "young_sister": partial(sister, True, 12),
    "unlike_sister": partial(sister, False, None),
}


def _mean_and_worst(ratios: np.ndarray) -> str:
    return "" if np.isnan(ratios).all() else f"{ratios.mean():.2f}, {ratios.max():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--plants", type=int, default=8)
    parser.add_argument("--method", default="auto")
    options, table = parser.parse_args(), []
    seeds = np.arange(options.plants) + (0 if options.tuning else REPORTED_SEEDS)
    for kind in options.kinds:
        figures = [KINDS[kind](seed, options.method) for seed in seeds.tolist()]
        without, own, ideal, coverage, good = np.transpose(figures)
        ratios = _mean_and_worst(own / without), _mean_and_worst(own / ideal)
        table.append([kind, *ratios, f"{coverage.mean():.0%}", f"{good.mean():.0%}"])
    header = ["plants", "÷ without", "÷ true structure", "coverage", "good"]
    print_table("RMSE ratios: the mean, and the worst plant", header, table)


if __name__ == "__main__":
    main()
