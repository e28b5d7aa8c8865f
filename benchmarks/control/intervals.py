"""Whether gains' intervals cover and noise is kept from `identified`, on plants drawn at random.

python -m benchmarks.control.intervals [PLANTS]
"""

import sys

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.generated.plants import lagged, wander
from benchmarks.plants import Case
from nowlab_models.answers import Gain
from nowlab_models.core.arrays import Floats

CAUSES, IDLE = 3, 3
LOOPS = {"none": (0.0, 0.0), "timid": (0.05, 0.2), "firm": (0.3, 0.9)}  # shares of an error


def drawn_plant(seed: int, loop: str) -> tuple[Case, Floats]:
    """Returns a linear plant and its gains. In a loop, the first input answers each lab result.

    It also wanders by itself, from hardly at all to as much as the others.
    """
    random = np.random.default_rng(seed)
    every, results = int(random.integers(8, 25)), int(random.integers(60, 200))
    rows, late = every * (results + 4), int(every * random.uniform(0.1, 0.9)) + 1
    tags = np.array([wander(random, rows, every * random.uniform(0.5, 6)) for _ in range(6)])
    tags[-1] = random.normal(size=rows)
    gains = np.r_[random.uniform(0.4, 1, CAUSES) * random.choice([-1, 1], CAUSES), np.zeros(IDLE)]
    dead, lags = random.integers(0, every // 2, CAUSES), random.uniform(0.1, every / 4, CAUSES)
    noise = random.uniform(0.08, 0.3)
    upset = random.uniform(0.1, 1.2) * wander(random, rows, every * random.uniform(3, 40))
    share = random.uniform(*LOOPS[loop])
    tags[0] *= 10 ** random.uniform(-1.5, 0) if share else 1.0

    def effect(tag: int, signal: Floats) -> Floats:
        return gains[tag] * lagged(signal[np.maximum(np.arange(rows) - dead[tag], 0)], lags[tag])

    truth, lab = upset + sum(effect(tag, tags[tag]) for tag in range(CAUSES)), upset * np.nan
    for row in range(3 * every, rows - every, every):
        lab[row] = truth[row] + noise * random.normal()
        move = -share * lab[row] / gains[0] * (np.arange(rows) >= row + late)
        tags[0], truth = tags[0] + move, truth + effect(0, move)
    readings = 50 + tags.T + 0.02 * random.normal(size=tags.T.shape)
    times = 1.7e9 + 900.0 * np.arange(rows)
    return Case(loop, times, readings, 20 + lab, 20 + truth, times[0], 900.0 * late), gains


def _share(flags: list[bool]) -> str:
    return f"{np.mean(flags):.0%} of {len(flags)}" if flags else "none given"


def _covers(pairs: list[tuple[Gain, float]]) -> str:
    return _share(
        [one.interval[0] <= true <= one.interval[1] for one, true in pairs if one.interval]
    )


def main() -> None:
    seeds, rows = range(100, 100 + (int(sys.argv[1]) if sys.argv[1:] else 25)), []
    for loop in LOOPS:
        handles, others, idle = [], [], []
        for seed in seeds:
            case, truth = drawn_plant(seed, loop)
            with threadpool_limits(1):
                gains = case.learn(case.spec("linear"), case.results).gains("linear")
            handles.append((gains[0], truth[0]))
            others += zip(gains[1:CAUSES], truth[1:CAUSES], strict=True)
            idle += gains[CAUSES:]
        known = (
            [one.unidentified is None for one in some] for some in ([g for g, _ in others], idle)
        )
        tests = sum(one.step_test is not None for one in (*idle, *(g for g, _ in others)))
        rows.append([loop, _covers(handles), _covers(others), *map(_share, known), str(tests)])
    header = ["feedback", "first input covered", "other causes covered", "those identified"]
    print_table("90% intervals", [*header, "noise identified", "tests of a non-handle"], rows)


if __name__ == "__main__":
    main()
