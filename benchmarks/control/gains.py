"""The gains of `auto` against the truth, on history in open loop and under control.

python -m benchmarks.control.gains [SEEDS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.control.sensor import SplitterSensor, splitter_sensor
from benchmarks.control.splitter import (
    DAY,
    KINDS,
    MAIN,
    PRESSURE,
    READING_NOISE,
    STDS,
    TEMPERATURE,
    Kind,
    Splitter,
    true_gains,
)
from nowlab.messages.gains import GainView
from nowlab_models.core.arrays import Bools, Floats

HISTORY = 50 * DAY
HELD_ROWS = 48  # of a step; by then the model has forgotten what came before
HANDLE_STEPS = (-4.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 4.0)  # °C
ARRIVED = 0.25  # of a step's effect; before that, half of the truth is too little to measure


@dataclass(frozen=True)
class Run:
    """Arrays have one entry an input."""

    ratios: Floats  # stated over true gain
    bounded: Bools  # it was given an interval
    covered: Bools
    identified: Bools
    step_gaps: Floats  # relative, between a main input's stated gain and a step through /predict
    stepped: int  # estimates during steps of the handle
    good: int  # of those
    misleading: int  # good, and moved by less than half of the truth


def measure(mode: str, kind: Kind, seed: int) -> Run:
    plant = getattr(Splitter, mode)(kind, seed, days=51)
    with threadpool_limits(1), splitter_sensor() as sensor:
        sensor.learn(plant.case(), HISTORY)
        gains = sensor.gains()
        gaps = [abs(_through_predict(sensor, gains, tag) / gains[tag].gain - 1) for tag in MAIN]
        counts = sum(_step_handle(sensor, plant, size) for size in HANDLE_STEPS)
    stated, lower, upper, point, steps = (
        np.array([getattr(one, name) for one in gains], float)
        for name in ("gain", "lower", "upper", "operating_point", "step")
    )
    truth = true_gains(kind, point, steps)
    return Run(
        stated / np.where(truth, truth, np.nan),
        np.isfinite(lower),
        (lower <= truth) & (truth <= upper),
        np.array([one.identified for one in gains]),
        np.array(gaps),
        *counts,
    )


def _through_predict(sensor: SplitterSensor, gains: list[GainView], tag: int) -> float:
    """The inputs stand at the stated operating point, with noise so that none looks frozen."""
    noise = np.random.default_rng(0).normal(size=(HELD_ROWS, len(gains)))
    still = [one.operating_point for one in gains] + READING_NOISE * STDS * noise
    step = gains[tag].step * np.eye(len(gains))[tag]
    up, down = (sensor.trial(HISTORY, still + move)[-1].value for move in (step, -step))
    return (up - down) / (2 * step[tag])


def _step_handle(sensor: SplitterSensor, plant: Splitter, size: float) -> np.ndarray:
    """The plant runs on, with and without a step. Returns the three counts of a Run."""
    rows = slice(HISTORY, HISTORY + HELD_ROWS // 2)
    stepped = plant.stepped(TEMPERATURE, size, rows)
    before, after = (sensor.trial(HISTORY, one.case().values[rows]) for one in (plant, stepped))
    moved = np.array([new.value - old.value for old, new in zip(before, after, strict=True)])
    truth = (stepped.truth - plant.truth)[rows]
    counted = np.abs(truth) > ARRIVED * np.abs(truth).max()
    good = np.array([one.status == "good" for one in after])[counted]
    return np.array(
        [counted.sum(), good.sum(), (good & (moved[counted] / truth[counted] < 0.5)).sum()]
    )


def _row(kind: Kind, runs: list[Run]) -> list[str]:
    ratios, bounded, covered, identified, gaps = (
        np.array([getattr(run, name) for run in runs])
        for name in ("ratios", "bounded", "covered", "identified", "step_gaps")
    )
    stepped, good, misleading = np.sum([(r.stepped, r.good, r.misleading) for r in runs], axis=0)
    return [
        kind,
        *(
            f"{ratios[:, tag].min():.2f} to {ratios[:, tag].max():.2f}"
            for tag in (TEMPERATURE, PRESSURE)
        ),
        f"{(np.abs(ratios[:, MAIN] - 1) <= 0.2).sum()} of {ratios[:, MAIN].size}",
        f"{covered[bounded].mean():.0%}" if bounded.any() else "none given",
        f"{(~identified[:, MAIN]).sum()} of {identified[:, MAIN].size}",
        f"{(identified & ~covered).any(axis=1).sum()} of {len(runs)}",
        f"{gaps.max():.1%}",
        f"{good / stepped:.0%}",
        f"{misleading} of {stepped}",
    ]


def main() -> None:
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 10)
    header = ["plant", "temperature / truth", "pressure / truth", "main gains within 20%"]
    header += [
        "intervals cover",
        "main gains not identified",
        "runs with one identified and outside",
    ]
    header += ["most from a step", "good during steps", "good and under half"]
    with ProcessPoolExecutor(2) as processes:
        for mode, title in (("open_loop", "Open loop"), ("controlled", "Under control")):
            jobs = {one: processes.submit(measure, mode, *one) for one in product(KINDS, seeds)}
            rows = [_row(kind, [jobs[kind, seed].result() for seed in seeds]) for kind in KINDS]
            print_table(title, header, rows)


if __name__ == "__main__":
    main()
