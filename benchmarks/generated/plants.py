"""Draws a whole plant from a seed: tags, gains, curvature, dynamics, noise, drift and lab."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats, Ints

LEAD_ROWS = 60  # before the first lab sample, so that it has a past


@dataclass(frozen=True)
class Plant:
    """The quality is `level`, plus the effects of the causes, plus a drift that no tag shows."""

    name: str
    period: float
    readings: Floats  # (rows, tags); the first tags show the causes, the strongest first
    effects: Floats  # (rows, causes)
    drift: Floats  # (rows,)
    level: float
    drawn: Ints  # the rows of the lab's samples
    lab_errors: Floats  # (rows,)
    lab_delay: float
    resolution: float  # to which the lab rounds
    history: int  # lab samples before the sensor is watched

    @property
    def truth(self) -> Floats:
        return self.level + self.effects.sum(axis=1) + self.drift

    @property
    def lab_rows(self) -> float:
        """Returns the usual number of rows from one lab sample to the next."""
        return float(np.median(np.diff(self.drawn)))

    @property
    def onset(self) -> int:
        """Returns the first row that is watched, which lies between two lab samples."""
        return int(self.drawn[self.history - 1 : self.history + 1].mean()) + 1

    def case(self) -> Case:
        """Returns what the plant's historian and lab would hold."""
        times, lab = 1.7e9 + self.period * np.arange(len(self.drift)), self.drift * np.nan
        measured = (self.truth + self.lab_errors)[self.drawn]
        lab[self.drawn] = np.round(measured / self.resolution) * self.resolution
        return Case(
            self.name, times, self.readings, lab, self.truth, times[self.onset], self.lab_delay
        )


def draw_plant(seed: int, watched: int, unit: int = 0, history: int | None = None) -> Plant:
    """Returns a plant with `watched` lab samples after its history.

    Units of one seed are sisters: built alike, with their own data and levels, and other gains.
    """
    build, run = np.random.default_rng(seed), np.random.default_rng([seed, unit])
    every, usual_history = int(build.integers(8, 25)), int(build.integers(40, 121))
    history = usual_history if history is None else history
    steps = every * (1 + build.choice([0.0, 0.3]) * run.uniform(-1, 1, history + watched))
    drawn = LEAD_ROWS + np.cumsum(steps.round().astype(int))
    rows, count = int(drawn[-1]) + every, int(build.integers(2, 6))

    causes = np.column_stack(
        [wander(run, rows, every * build.uniform(0.7, 6)) for _ in range(count)]
    )
    gains = np.sort(build.uniform(0.15, 1, count) ** 2)[::-1] * build.choice([-1, 1], count)
    gains *= 1 + 0.1 * bool(unit) * run.normal(size=count)
    effects = gains * np.column_stack([_response(build, one, every) for one in causes.T])
    size = build.uniform(0.5, 20)
    effects *= size / np.linalg.norm(gains)

    followers = causes @ build.normal(size=(count, int(build.integers(0, 4)))) / np.sqrt(count)
    idle = [wander(run, rows, every * 3.0) for _ in range(int(build.integers(0, 5)))]
    tags = np.column_stack([causes, followers + 0.3 * run.normal(size=followers.shape), *idle])
    tags += build.uniform(0.01, 0.08) * run.normal(size=tags.shape)
    spreads = 10 ** build.uniform(-1, 1.5, tags.shape[1])
    centres = build.uniform(8, 40, tags.shape[1]) + bool(unit) * run.normal(size=tags.shape[1])

    noise, tails = size * build.uniform(0.04, 0.25), build.choice([4, 8, 100])
    period = float(build.choice([60, 300, 900, 3600]))
    return Plant(
        name=f"plant{seed}",
        period=period,
        readings=spreads * (centres + tags),
        effects=effects,
        drift=noise * build.uniform(0, 2) * wander(run, rows, every * build.uniform(10, 60)),
        level=size * (build.uniform(6, 30) + bool(unit) * run.normal()),
        drawn=drawn,
        lab_errors=noise * run.standard_t(tails, rows) * np.sqrt(1 - 2 / tails),
        lab_delay=period * round(every * build.uniform(0.1, 1.5)),
        resolution=noise * build.choice([0.01, 0.3, 1.0]),
        history=history,
    )


def with_slow_lab(plant: Plant, intervals: float) -> Plant:
    """Returns the plant with results that take so many lab intervals to come."""
    return replace(plant, lab_delay=intervals * plant.lab_rows * plant.period)


def wander(random: np.random.Generator, rows: int, memory: float) -> Floats:
    """Returns a smooth signal of unit variance that forgets in so many rows."""
    kept = np.exp(-1 / memory)
    shocks = np.sqrt(1 - kept**2) * random.normal(size=rows)
    rough = lfilter([1], [1, -kept], shocks, zi=[kept * random.normal()])[0]
    return lagged(rough, 1.5)


def lagged(signal: Floats, lag: float) -> Floats:
    kept = np.exp(-1 / lag)
    return lfilter([1 - kept], [1, -kept], signal, zi=[kept * signal[0]])[0]


def _response(random: np.random.Generator, cause: Floats, every: int) -> Floats:
    """Returns a cause after its curvature, dead time and lag."""
    bent = cause + random.choice([0.0, 0.1, 0.2]) * cause**2
    bent = (bent, 1.8 * np.tanh(bent / 1.5))[random.integers(2)]
    dead = int(random.integers(0, every // 2 + 1))
    delayed = bent[np.maximum(np.arange(len(bent)) - dead, 0)]
    return lagged(delayed, random.uniform(0.1, every / 4))
