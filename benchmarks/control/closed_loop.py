"""A PI controller holds the splitter's quality for six months, on each kind of measurement.

python -m benchmarks.control.closed_loop [SEEDS]

All controllers start from the same 50 days of open-loop history, and meet the same troubles.
"""

import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from typing import Protocol

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.control.splitter import (
    DAY,
    DEAD_ROWS,
    GAINS,
    KEPT,
    KINDS,
    LAB_DELAY,
    LAB_EVERY,
    MAIN,
    MEANS,
    PRESSURE,
    QUALITY,
    STDS,
    TEMPERATURE,
    Kind,
    Splitter,
    steady_quality,
    true_gains,
)
from nowlab_models.contract import TrainingData
from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import rms
from nowlab_models.data import Declaration, LabResult
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import train

HISTORY, END = 50 * DAY, (50 + 182) * DAY
DRIFT = 4.0  # of the quality over the six months, from fouling that no instrument shows
GRADE_CHANGE, GRADE_STEP = HISTORY + 70 * DAY, 3.0  # of the setpoint
FAILED = slice(HISTORY + 120 * DAY + 7, HISTORY + 122 * DAY)  # the pressure transmitter reads 0
TYPO_EVERY = 60  # results; it has its decimal point in the wrong place
PLAUSIBLE = 15.0  # every controller ignores a lab result or an estimate further from the setpoint
HANDLE_RANGE = 12.0  # °C either side of the mean
LAB_SHARES = (0.03, 0.1, 0.3)  # of each lab error, that control on the lab alone takes away
FALLBACK_SHARE = 0.1
BIAS_GAINS = (0.15, 0.3, 0.5)
# Of the PI: the proportional loop gain, and the integral one for each row.
FOR_VALUE, FOR_HEADING = (1.0, 0.25), (0.1, 0.8)
TUNINGS = ((0.2, 0.4), FOR_HEADING, (0.0, 1.0))  # tried for PLS, which has no dead time either


class Measurement(Protocol):
    def estimate(self, row: int, readings: Floats) -> float | None:
        """None while the controller must not use it."""

    def lab(self, row: int, readings: Floats, value: float) -> None:
        """A result arrives for the sample at this row."""


def in_range(readings: Floats) -> bool:
    return bool((np.abs(readings - MEANS) < 8 * STDS).all())


class LabAlone:
    def estimate(self, row: int, readings: Floats) -> float | None:
        return None

    def lab(self, row: int, readings: Floats, value: float) -> None:
        """The fallback does all the work."""


class PlsWithBias:
    """As a DCS runs it: static, fitted once, with a range check and a filtered bias update."""

    def __init__(self, plant: Splitter, bias_gain: float) -> None:
        case, rows = plant.case(), [row for row in plant.lab_rows if row < HISTORY - LAB_DELAY]
        x, y = case.values[rows], case.lab[rows]
        model = PLSRegression(x.shape[1] - 1).fit(x, y)
        self._slopes, self._centre, self._level = model.coef_[0], x.mean(axis=0), y.mean()
        self._bias_gain = bias_gain

    def estimate(self, row: int, readings: Floats) -> float | None:
        return (
            self._level + (readings - self._centre) @ self._slopes if in_range(readings) else None
        )

    def lab(self, row: int, readings: Floats, value: float) -> None:
        estimate = self.estimate(row, readings)
        if estimate is not None and abs(value - estimate) < PLAUSIBLE:
            self._level += self._bias_gain * (value - estimate)


class Nowlab:
    """The models that the service would run, in memory. The version from the history is approved.

    While the status is not good, the DCS goes on from the last good number with the gains of that
    version's exported equation, under the same range check as PLS has.
    """

    def __init__(self, plant: Splitter, adapt: str, output: str, exported: bool) -> None:
        case, self._adapt, self._output = plant.case(), adapt, output
        self._rows = case.rows
        self._spec = replace(case.spec(), declared={TEMPERATURE: Declaration(handle=True)})
        self._results = [one for one in case.results if one.key < HISTORY - LAB_DELAY]
        self._history = MemoryHistory(self._rows)  # a model never reads past its last result
        self._approved = self.model = train(TrainingData(self._spec, self._history, self._results))
        self._gains = np.array([term.gain for term in self.model.equation("linear", 0.0).terms])
        self._level, self._exported, self.good = None, exported, 0

    def estimate(self, row: int, readings: Floats) -> float | None:
        self._rows.values[row], at, method = readings, np.array([row]), self._spec.method
        [answer] = self.model.estimate(self._rows, at, method)
        if answer.status != "good":
            usable = self._exported and self._level is not None and in_range(readings)
            return self._level + readings @ self._gains if usable else None
        heading = self._output == "heading"
        value = self.model.headings(self._rows, at, method)[0] if heading else answer.value
        self._level, self.good = value - readings @ self._gains, self.good + 1
        return value

    def lab(self, row: int, readings: Floats, value: float) -> None:
        self._results.append(LabResult(row, *self._rows.times[[row, row + LAB_DELAY]], value))
        if self._adapt == "bias":
            self.model = self._approved.hold(self._history, self._results, (), self.model)
        else:
            self.model = train(
                TrainingData(self._spec, self._history, self._results, base=self.model)
            )


@dataclass(frozen=True)
class Outcome:
    deviation: float  # RMS, of the true quality from its setpoint
    in_control: float  # the share of the time on the estimate
    gain_ratios: tuple[float, ...] = ()  # of the main gains at the end, to the truth
    identified: bool = False  # all of those


def troubled(kind: Kind, seed: int) -> Splitter:
    plant = Splitter.open_loop(kind, seed, END // DAY)
    drift = DRIFT * np.clip((np.arange(END) - HISTORY) / (END - HISTORY), 0, 1)
    return replace(plant, disturbance=plant.disturbance + drift)


def control(
    plant: Splitter,
    measurement: Measurement,
    tuning: tuple[float, float] = FOR_HEADING,
    lab_share: float = FALLBACK_SHARE,
) -> Outcome:
    """A PI in velocity form, so that it resumes with no bump. Without an estimate it falls back:
    the handle then moves only with lab results and with the setpoint.
    """
    inputs, readings, truth = plant.inputs.copy(), plant.case().values, plant.truth
    lagged = truth[HISTORY - 1] - plant.disturbance[HISTORY - 1]
    delayed = deque(steady_quality(plant.kind, inputs[HISTORY - DEAD_ROWS : HISTORY]))
    setpoints = QUALITY + GRADE_STEP * (np.arange(END) >= GRADE_CHANGE)
    handle, last_error, used = inputs[HISTORY - 1, TEMPERATURE], None, 0
    for row in range(HISTORY, END):
        inputs[row, TEMPERATURE] = handle
        delayed.append(steady_quality(plant.kind, inputs[row]))
        lagged += (1 - KEPT) * (delayed.popleft() - lagged)
        truth[row] = lagged + plant.disturbance[row]
        readings[row] = inputs[row] + plant.reading_errors[row]
        readings[row, PRESSURE] *= not FAILED.start <= row < FAILED.stop
        estimate, move = measurement.estimate(row, readings[row]), 0.0
        error = None if estimate is None else setpoints[row] - estimate
        if error is not None:
            move += tuning[0] * (error - (error if last_error is None else last_error))
            move += tuning[1] * error
        else:
            move += setpoints[row] - setpoints[row - 1]
        if (drawn := row - LAB_DELAY) % LAB_EVERY == 0:
            typo = 10 if drawn // LAB_EVERY % TYPO_EVERY == 0 else 1
            value = typo * (truth[drawn] + plant.lab_errors[drawn])
            measurement.lab(drawn, readings[drawn], value)
            if error is None and abs(setpoints[drawn] - value) < PLAUSIBLE:
                move += lab_share * (setpoints[drawn] - value)
        handle += move / GAINS[TEMPERATURE]
        handle = np.clip(handle, *(MEANS[TEMPERATURE] + np.array([-1, 1]) * HANDLE_RANGE))
        last_error, used = error, used + (error is not None)
    return Outcome(rms((truth - setpoints)[HISTORY:]), used / (END - HISTORY))


def lab_alone(plant: Splitter) -> Outcome:
    """With the best tuning in hindsight, as the next one is."""
    runs = (control(plant, LabAlone(), lab_share=share) for share in LAB_SHARES)
    return min(runs, key=lambda run: run.deviation)


def pls_with_bias(plant: Splitter) -> Outcome:
    runs = (
        control(plant, PlsWithBias(plant, gain), tuning)
        for gain, tuning in product(BIAS_GAINS, TUNINGS)
    )
    return min(runs, key=lambda run: run.deviation)


def nowlab(plant: Splitter, adapt: str, output: str = "heading", exported: bool = True) -> Outcome:
    """With one tuning for each kind of output, the same on every plant."""
    sensor = Nowlab(plant, adapt, output, exported)
    outcome = control(plant, sensor, FOR_HEADING if output == "heading" else FOR_VALUE)
    gains = sensor.model.gains("auto")
    point, steps = np.array([(one.operating_point, one.step) for one in gains]).T
    truth = true_gains(plant.kind, point, steps)
    ratios = tuple(gains[tag].gain / truth[tag] for tag in MAIN)
    return replace(
        outcome,
        in_control=sensor.good / (END - HISTORY),
        gain_ratios=ratios,
        identified=not any(gains[t].unidentified for t in MAIN),
    )


CONTROLLERS: dict[str, Callable[[Splitter], Outcome]] = {
    "the lab alone": lab_alone,
    "PLS with a bias update": pls_with_bias,
    "nowlab, adapt all": lambda plant: nowlab(plant, "all"),
    "nowlab, adapt bias": lambda plant: nowlab(plant, "bias"),
}
# What the heading and the exported equation earn. These run on the first seed only.
VARIANTS: dict[str, Callable[[Splitter], Outcome]] = {
    "the same, with no equation to fall back on": lambda plant: nowlab(
        plant, "bias", exported=False
    ),
    "the same, on value in place of heading": lambda plant: nowlab(plant, "bias", "value", False),
}


def measure(kind: Kind, seed: int, controller: str) -> Outcome:
    with threadpool_limits(1):
        return (CONTROLLERS | VARIANTS)[controller](troubled(kind, seed))


def _row(kind: Kind, controller: str, runs: dict[str, list[Outcome]]) -> list[str]:
    own = runs[controller]
    deviations = {name: np.array([run.deviation for run in some]) for name, some in runs.items()}
    shares = deviations[controller] / np.min(list(deviations.values())[:2], axis=0)[: len(own)]
    ratios = np.ravel([run.gain_ratios for run in own])
    return [
        kind,
        controller,
        f"{deviations[controller].mean():.2f}",
        f"{shares.mean():.2f}, at most {shares.max():.2f}" if len(ratios) else "",
        f"{np.mean([run.in_control for run in own]):.0%}",
        f"{ratios.min():.2f} to {ratios.max():.2f}" if len(ratios) else "",
        f"{sum(run.identified for run in own)} of {len(own)}" if len(ratios) else "",
    ]


def main() -> None:
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 5)
    seeds_of = dict.fromkeys(CONTROLLERS, seeds) | dict.fromkeys(VARIANTS, seeds[:1])
    rows = []
    with ProcessPoolExecutor(2) as processes:
        for kind in KINDS:
            jobs = {
                name: [processes.submit(measure, kind, seed, name) for seed in some]
                for name, some in seeds_of.items()
            }
            runs = {name: [job.result() for job in some] for name, some in jobs.items()}
            rows += [_row(kind, name, runs) for name in runs]
    header = ["plant", "control on", "RMS deviation", "over the better baseline", "on the estimate"]
    print_table("Six months in closed loop", [*header, "main gains / truth", "identified"], rows)


if __name__ == "__main__":
    main()
