"""Draws plants whose lab samples behind a pipe or a tank, at loose times, or beside a sister."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.generated.plants import draw_plant, lagged, wander
from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SamplePoint, Tank

HOUR = 3600.0


@dataclass(frozen=True)
class Structured:
    case: Case
    sample_point: SamplePoint
    ideal: Case  # with inputs that already have the true structure, or with the true times


class _Build:
    """Holds what every such plant has: causes, their gains and curvature, and a lab."""

    def __init__(self, seed: int, periods: tuple[float, ...], lab_hours: tuple[float, ...]):
        self.random = random = np.random.default_rng([seed, 27])
        self.period = float(random.choice(periods))
        self.hour = round(HOUR / self.period)
        every = round(random.choice(lab_hours) * self.hour)
        self.history = int(random.integers(60, 121))
        self.drawn = every * np.arange(3, self.history + 33)
        self.rows = int(self.drawn[-1]) + every
        count = int(random.integers(2, 5))
        self.gains = random.uniform(0.4, 1, count) * random.choice([-1, 1], count)
        self.gains /= np.linalg.norm(self.gains)
        self.bend, self.noise = random.choice([0.0, 0.1]), random.uniform(0.05, 0.15)
        self.idle = self.signals(int(random.integers(0, 4)), 5.0)

    def signals(self, count: int, hours: float) -> Floats:
        memories = hours * self.hour * self.random.uniform(0.6, 1.6, count)
        columns = [wander(self.random, self.rows, memory) for memory in memories]
        return np.reshape(columns, (count, self.rows)).T

    def steps(self, low: float, high: float, hours: float) -> Floats:
        """Returns a level that moves to another every so many hours or so."""
        starts = self.random.random(self.rows) < 1 / (hours * self.hour)
        return lagged(self.random.uniform(low, high, self.rows)[np.cumsum(starts)], 2.0)

    def quality(self, causes: Floats) -> Floats:
        return 50 + causes @ self.gains + self.bend * causes[:, 0] ** 2

    def measured(self, signals: Floats) -> Floats:
        return 20 + signals + 0.02 * self.random.normal(size=signals.shape)

    def metered(self, signal: Floats) -> Floats:
        return signal * (1 + 0.005 * self.random.normal(size=self.rows))

    def case(self, values: Floats, truth: Floats, late: np.ndarray | int = 0) -> Case:
        times, lab = 1.7e9 + self.period * np.arange(self.rows), np.full(self.rows, np.nan)
        errors = self.random.normal(0, self.noise, len(self.drawn))
        lab[self.drawn] = truth[self.drawn + late] + errors
        values = np.column_stack([values, self.measured(self.idle)])
        return Case("plant", times, values, lab, truth, times[self.drawn[self.history]], 2 * HOUR)


def _with_inputs(case: Case, first: Floats) -> Case:
    return replace(case, values=np.column_stack([first, case.values[:, first.shape[1] :]]))


def pipe(seed: int) -> Structured:
    """Each cause enters a pipe at its own place. The flow varies up to fourfold."""
    build = _Build(seed, (120, 300, 600), (4, 8))
    random, rows = build.random, np.arange(build.rows)
    causes = build.signals(len(build.gains), random.uniform(0.5, 3))
    low = random.uniform(0.4, 0.7)
    flow = build.steps(low, 2 - low, random.uniform(3, 24))
    if seed % 2:
        flow = np.exp((1 - low) * 0.6 * build.signals(1, 8.0)[:, 0])
    passed, longest = np.cumsum(flow) / build.hour, random.choice([1.5, 3.0, 6.0])
    entered = [np.interp(passed - longest * random.uniform(0.3, 1), passed, rows) for _ in causes.T]

    def delayed(signals: Floats) -> Floats:
        pairs = zip(entered, signals.T, strict=True)
        return np.column_stack([np.interp(then, rows, one) for then, one in pairs])

    tags, meter = build.measured(causes), build.metered(80 * flow)
    case = build.case(np.column_stack([meter, tags]), build.quality(delayed(causes)))
    ideal = _with_inputs(case, np.column_stack([meter, delayed(tags)]))
    return Structured(case, SamplePoint(throughput="x0"), ideal)


def tank(seed: int) -> Structured:
    """The tank holds 4 to 48 hours of inflow. That wanders, or on odd seeds starts and stops."""
    build = _Build(seed, (300, 600, 900), (6, 8))
    random = build.random
    hours = random.choice([4.0, 12.0, 24.0, 48.0])
    causes = build.signals(len(build.gains), hours * random.uniform(0.3, 1.5))
    inflow = 30 * build.steps(0.4, 1.6, 10.0)
    if seed % 2:
        inflow *= 1.5 * (build.steps(0, 1, 6.0) > 0.35)
    cycle = np.arange(build.rows) / (hours * build.hour * random.uniform(1, 3)) % 1
    volume = 30 * hours * (0.25 + 1.5 * np.minimum(cycle / 0.8, (1 - cycle) / 0.2))
    shares = -np.expm1(-inflow / volume / build.hour)

    def mixed(signals: Floats) -> Floats:
        found = signals.copy()
        for row in range(1, build.rows):
            found[row] = found[row - 1] + shares[row] * (signals[row] - found[row - 1])
        return found

    earlier = np.maximum(np.arange(build.rows) - random.choice([0, build.hour // 2]), 0)
    tags = build.measured(causes)
    meters = np.column_stack([build.metered(inflow), build.metered(volume)])
    case = build.case(np.column_stack([meters, tags]), mixed(build.quality(causes[earlier])))
    ideal = _with_inputs(case, np.column_stack([meters, mixed(tags[earlier])]))
    return Structured(case, SamplePoint(tank=Tank("x0", "x1")), ideal)


def loose_times(seed: int, loose: bool = True) -> Structured:
    """Samples are drawn up to an hour from their stated times, or else exactly then."""
    build = _Build(seed, (300, 600), (4, 8))
    random = build.random
    causes = build.signals(len(build.gains), random.uniform(2, 8))
    if seed % 2:
        causes = np.column_stack([build.steps(-1.7, 1.7, random.uniform(4, 12)) for _ in causes.T])
    responses = [
        lagged(
            np.roll(one, random.integers(0, build.hour + 1)), random.uniform(0.1, build.hour / 2)
        )
        for one in causes.T
    ]
    truth = build.quality(np.column_stack(responses))
    late = loose * random.integers(-build.hour, build.hour + 1, len(build.drawn))
    case = build.case(build.measured(causes), truth, late)
    lab = case.lab.copy()
    lab[build.drawn] += truth[build.drawn] - truth[build.drawn + late]
    return Structured(case, SamplePoint(time_error=HOUR), replace(case, lab=lab))


def sisters(seed: int, alike: bool = True, theirs: int | None = None) -> tuple[Case, Case]:
    """Returns a new unit with 12 results, and its source. An unlike one has its tags mixed up."""
    source = draw_plant(seed, watched=1, history=theirs).case()
    if not alike:
        random = np.random.default_rng([seed, 28])
        scores = (source.values - source.values.mean(axis=0)) / source.values.std(axis=0)
        scores = random.permutation(scores, axis=1) * random.choice([-1, 1], scores.shape[1])
        scores[:, 0] = (
            -(source.values[:, 0] - source.values[:, 0].mean()) / source.values[:, 0].std()
        )
        values = scores * source.values.std(axis=0) + source.values.mean(axis=0)
        source = replace(source, values=values)
    return draw_plant(seed, watched=12, unit=1, history=13).case(), source
