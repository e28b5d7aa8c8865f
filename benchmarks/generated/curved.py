"""Draws plants with many results and strong curvature, and plants with one long dead time."""

import numpy as np

from benchmarks.generated.plants import lagged, wander
from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats

SCORED_ROWS = 1500


def curved_case(seed: int, results: int) -> Case:
    """Returns a plant with so many results before its start, and none later.

    Its quality is a sum of waves, bumps and products of three to five tags. Others are idle.
    """
    random = np.random.default_rng(seed)
    causes, idle, every = (int(random.integers(*span)) for span in ((3, 6), (0, 4), (1, 5)))
    rows, memory = every * (results + SCORED_ROWS), every * random.choice([0.2, 1.0, 3.0])
    tags = np.column_stack([wander(random, rows, memory) for _ in range(causes + idle)])
    tags /= tags.std(axis=0)
    truth = sum(_feature(random, tags[:, :causes]) for _ in range(6))
    truth = 50 + 5 * (truth - np.mean(truth)) / np.std(truth)
    times, lab = 1.7e9 + 300.0 * np.arange(rows), np.full(rows, np.nan)
    drawn = np.arange(every - 1, every * results, every)
    lab[drawn] = truth[drawn] + random.uniform(0.1, 0.4) * random.normal(size=results)
    readings = 10 ** random.uniform(-1, 1, tags.shape[1]) * (30 + tags)
    return Case(f"curved{seed}", times, readings, lab, truth, times[every * results], 300.0)


def _feature(random: np.random.Generator, causes: Floats) -> Floats:
    first, second = causes[:, random.choice(causes.shape[1], 2, replace=False)].T
    a, b, phase = random.normal(size=3)
    shapes = (
        np.sin(1.5 * a * first + b * second + phase),
        2 * np.exp(-((first - a) ** 2) - (second - b) ** 2),
        np.tanh(first * second),
        0.4 * (first - a) * np.tanh(second),
    )
    return shapes[random.integers(len(shapes))]


def delayed_case(seed: int, hours: float, days: int = 60) -> Case:
    """Returns minute data with three results a day, whose main tag acts after so many hours.

    One seed gives the same tags, gains and lab noise at any dead time.
    """
    random, rows = np.random.default_rng(seed), days * 1440
    lead, count = 3 * 1440, int(random.integers(3, 9))
    memories = 10 ** random.uniform(1.2, 2.5, count)
    tags = np.column_stack([wander(random, lead + rows, memory) for memory in memories])
    main = lagged(tags[:, 0], random.choice([1, 10, 40]))
    truth = 20 + 3 * np.roll(main, round(60 * hours)) + 1.2 * np.roll(tags[:, 1], 20)
    truth, tags = truth[lead:], tags[lead:] + 0.03 * random.normal(size=(rows, count))
    times, lab = 1.7e9 + 60.0 * np.arange(rows), np.full(rows, np.nan)
    lab[479::480] = truth[479::480] + 0.3 * random.normal(size=3 * days)
    truth = np.where(np.arange(rows) % 60 == 59, truth, np.nan)
    return Case(f"delayed{seed}", times, 50 + 2 * tags, lab, truth, times[rows * 2 // 3], 7200.0)
