"""A simulated distillation column, sped up so that a second stands for about five minutes.

It is a toy, not a model of any real plant. It has what makes soft sensing hard: dead time,
lags, a curved response, an unmeasured disturbance, drift, two operating modes, two grades
and a fault.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

UNITS = {
    "FI101 feed": "t/h",
    "FI102 reflux": "t/h",
    "FI103 steam": "t/h",
    "PI104 pressure": "bar",
    "TI105 tray 12": "°C",
    "TI106 top": "°C",
    "TI107 condenser": "°C",
}
FEED, REFLUX = "FI101 feed", "FI102 reflux"
GRADE, SUMMER, WINTER = "grade", "SUMMER", "WINTER"
WINTER_BLEND = 8.0  # kPa, from the butane that is added to winter gasoline, which no meter shows
FAULT = "cooling water loss"
DEAD_TIME, OVERHEAD_DEAD_TIME = 12, 3  # steps from the column to each sample point
QUALITY_LAG = 10.0
DRIFT_CYCLE = 9000.0  # the reboiler fouls and is cleaned, which no instrument shows

_DISTURBANCE_STEPS = np.array([150.0, 70.0, 60.0, 90.0, 200.0, 120.0])
_USUAL_REFLUX, _REFLUX_SPREAD = 27.0, 1.1
_NOISE = np.array([0.08, 0.05, 0.012, 0.006, 0.05, 0.04, 0.06])


@dataclass(frozen=True)
class ColumnState:
    """The instrument readings and true product qualities at one step."""

    readings: dict[str, float]
    grade: str
    qualities: dict[str, float]  # the true values, which only the lab can measure


class DistillationColumn:
    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._steps = 0
        self._random_walk = np.zeros(len(_DISTURBANCE_STEPS))
        self._disturbances = np.zeros(len(_DISTURBANCE_STEPS))
        self._mode = self._fault = 0.0
        self._lagged = np.zeros(3)
        self._delay_line = deque([self._lagged] * DEAD_TIME)

    def step(
        self, high_rate: bool, faulty: bool, grade: str, set_reflux: float | None = None
    ) -> ColumnState:
        """Advances the column by one step, and returns its readings and true qualities.

        `high_rate` chooses the operating mode, and `faulty` turns the fault on. Unless a controller
        gives `set_reflux`, the reflux wanders as the other flows do.
        """
        self._steps += 1
        self._mode += (high_rate - self._mode) / 15
        self._fault += (faulty - self._fault) / 3
        shocks = self._random.normal(size=len(_DISTURBANCE_STEPS)) * np.sqrt(2 / _DISTURBANCE_STEPS)
        self._random_walk += shocks - self._random_walk / _DISTURBANCE_STEPS
        self._disturbances += (np.tanh(self._random_walk / 2) * 2 - self._disturbances) / 8
        feed, reflux, steam, pressure, lights, weather = self._disturbances.tolist()
        if set_reflux is not None:
            reflux = (set_reflux - _USUAL_REFLUX) / _REFLUX_SPREAD
        feed += 2.5 * self._mode
        steam += 1.5 * self._mode
        stripping = 0.8 * steam - 0.5 * feed - 0.3 * reflux - 0.3 * lights
        carry_over = 0.5 * steam - 0.9 * reflux - 0.08 * pressure
        readings = [
            42 + 1.6 * feed,
            _USUAL_REFLUX + _REFLUX_SPREAD * reflux,
            6.4 + 0.25 * steam,
            10.2 + 0.08 * pressure + 0.6 * self._fault,
            96 + 1.5 * stripping + 0.5 * pressure,
            61 + 0.7 * carry_over + 0.4 * pressure + 2.5 * self._fault,
            38 + 0.6 * weather + 7 * self._fault,
        ] + self._random.normal(size=len(UNITS)) * _NOISE
        qualities = self._qualities(stripping - 0.4 * self._fault, carry_over, grade == WINTER)
        return ColumnState(
            dict(zip(UNITS, readings.round(3).tolist(), strict=True)), grade, qualities
        )

    def _qualities(self, stripping: float, carry_over: float, winter: bool) -> dict[str, float]:
        """Advances the lag and the dead time by one step, and returns the true qualities.

        They are the noise-free pentane content, vapour pressure and T10, by name.
        """
        self._lagged = (
            self._lagged + (np.array([stripping, carry_over, winter]) - self._lagged) / QUALITY_LAG
        )
        self._delay_line.append(self._lagged)
        carried = float(self._delay_line[-1 - OVERHEAD_DEAD_TIME][1])
        stripped, _, blended = self._delay_line.popleft().tolist()
        fouling = math.sin(2 * math.pi * self._steps / DRIFT_CYCLE)
        butane = 1.2 * math.exp(-0.22 * stripped + 0.1 * fouling)
        vapour_pressure = 46 + 9 * butane + WINTER_BLEND * blended
        return {
            "pentane": 0.8 * math.exp(0.25 * carried - 0.05 * fouling),
            "vapour pressure": vapour_pressure,
            "T10": 96 - 0.7 * vapour_pressure,  # at which a tenth of the gasoline has boiled off
        }
