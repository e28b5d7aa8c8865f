"""How often a shortlist of eight among 40 tags has every input that matters.

python -m benchmarks.generated.shortlist [PLANTS]
"""

import sys
import time
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.generated.plants import Plant, draw_plant, wander
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.selection.search import Wishes
from nowlab_models.selection.shortlist import Shortlist

TAGS, MOST = 40, 8
MATTERS = 1.0  # an effect's standard deviation, in those of the lab's noise


def crowded(seed: int, results: int) -> tuple[Plant, set[int]]:
    """Returns a plant with 40 shuffled tags, and the columns of the causes that matter.

    Of the added tags, a third follow the causes loosely, a third wander, and a third are random
    walks.
    """
    plant, random = draw_plant(seed, 0, history=results), np.random.default_rng([seed, 99])
    (rows, own), causes = plant.readings.shape, plant.effects.shape[1]
    shown = plant.readings[:, :causes]
    shown = (shown - shown.mean(axis=0)) / shown.std(axis=0)
    added = []
    for kind in np.arange(TAGS - own) % 3:
        idle = wander(random, rows, plant.lab_rows * random.uniform(0.5, 10))
        follower = shown[:, random.integers(causes)] + random.uniform(0.4, 1) * idle
        added.append(50 + (follower, idle, random.normal(size=rows).cumsum() / 30)[kind])
    order = random.permutation(TAGS)
    strong = np.flatnonzero(plant.effects.std(axis=0) > MATTERS * plant.lab_errors.std())
    readings = np.column_stack([plant.readings, *added])[:, order]
    return replace(plant, readings=readings), set(np.flatnonzero(np.isin(order, strong)).tolist())


def shortlist(plant: Plant) -> list[int]:
    case = plant.case()
    history, results = MemoryHistory(case.rows), case.results
    return Shortlist.of(case.spec(), history, results, len(results), Wishes(MOST)).inputs


def main() -> None:
    plants, rows = int(sys.argv[1]) if sys.argv[1:] else 60, []
    for results in (100, 200, 400):
        began, whole, sizes, needed = time.process_time(), 0, [], []
        for seed in range(1000, 1000 + plants):
            plant, causes = crowded(seed, results)
            with threadpool_limits(1):
                found = shortlist(plant)
            whole += causes <= set(found)
            sizes.append(len(found))
            needed.append(len(causes))
        seconds = (time.process_time() - began) / plants
        means = (f"{np.mean(one):.1f}" for one in (needed, sizes))
        rows.append([str(results), f"{whole} of {plants}", *means, f"{seconds:.2f}"])
    header = ["results", "has all that matter", "inputs that matter", "chosen", "CPU seconds"]
    print_table("Eight of 40 tags", header, rows)


if __name__ == "__main__":
    main()
