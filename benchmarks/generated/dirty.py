"""Draws a plant's history as a historian would export it, and plants problems in it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from benchmarks.generated.plants import draw_plant, wander
from nowlab_models.core.arrays import Floats
from nowlab_models.data import CategoryTag, LabResult, SensorSpec, Tag
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.screening.findings import Flaw
from nowlab_models.screening.run import screen


@dataclass(frozen=True)
class Planted:
    """What a finding must say of a problem."""

    kind: str
    tags: tuple[str, ...] = ()
    span: tuple[float, float] | None = None

    def is_found_by(self, flaw: Flaw) -> bool:
        """Returns whether it has the kind and the tags, and most of their time is shared."""
        if self.kind == "start_up" and flaw.kind == "stop":  # whose condition may cover it
            return flaw.span[0] < self.span[0] and flaw.span[1] > np.mean(self.span)
        if flaw.kind != self.kind or not set(self.tags) <= set(flaw.tags):
            return False
        if self.span is None:
            return True
        (start, end), (first, last) = self.span, flaw.span
        return min(end, last) - max(start, first) >= 0.5 * (max(end, last) - min(start, first))


@dataclass
class Export:
    """Holds the columns and the lab's results, which each problem changes in place."""

    random: np.random.Generator
    times: Floats
    columns: dict[str, Floats]
    measured: list[str]  # the tags that are ordinary instruments
    drawn: Floats
    values: Floats
    lab_rows: float
    spread: float  # of the quality
    busy: list[slice] = field(default_factory=list)

    def stretch(self, shortest: float = 2, longest: float = 8) -> slice:
        """Returns rows that no other problem has, for so many lab intervals."""
        while True:
            count = round(self.lab_rows * self.random.uniform(shortest, longest))
            first = int(self.random.integers(len(self.times) // 20, len(self.times) - 2 * count))
            if all(first > one.stop + count or first + 2 * count < one.start for one in self.busy):
                self.busy.append(slice(first, first + count))
                return self.busy[-1]

    def tag(self) -> str:
        return str(self.random.choice(self.measured))

    def span(self, rows: slice) -> tuple[float, float]:
        return self.times[rows.start], self.times[rows.stop - 1]

    def csv(self, lab: bool = False) -> str:
        """Returns the history's file, or the lab's."""
        times, columns = (self.drawn, {"lab": self.values}) if lab else (self.times, self.columns)
        table = pl.DataFrame({"time": (times * 1e6).astype("datetime64[us]"), **columns})
        if not lab:
            table = table.with_columns(grade=pl.format("G{}", pl.col("grade").cast(int) + 1))
        return table.fill_nan(None).write_csv(datetime_format="%Y-%m-%dT%H:%M:%SZ")

    def flaws(self) -> list[Flaw]:
        inputs = tuple((CategoryTag if name == "grade" else Tag)(name) for name in self.columns)
        pairs = enumerate(zip(self.drawn, self.values, strict=True))
        labels = Labels.of([LabResult(key, at, at, value) for key, (at, value) in pairs])
        return screen(SensorSpec(inputs, Tag("lab")), self.times, self.columns, labels).flaws


def draw_export(seed: int, watched: int = 100) -> Export:
    """Returns a clean history. Beside the plant's own tags, it has some that only look faulty."""
    plant, random = draw_plant(seed, watched), np.random.default_rng([seed, 28])
    case, rows = plant.case(), len(plant.drift)
    columns = {f"T{at}": one.copy() for at, one in enumerate(plant.readings.T)}
    columns["feed"] = 100 + 4 * wander(random, rows, 80) + 0.3 * random.normal(size=rows)
    measured = list(columns)
    for name in measured:  # historians keep four to seven digits
        step = 10 ** (np.floor(np.log10(columns[name].std())) - random.integers(2, 5))
        columns[name] = np.round(columns[name] / step) * step

    def steps(mean_rows: float) -> Floats:
        moves = np.cumsum(random.random(rows) < 1 / mean_rows)
        return random.normal(size=moves[-1] + 1)[moves]

    target = 50 + 8 * steps(rows / random.uniform(6, 30))
    columns |= {
        "set_point": np.round(20 + 2 * steps(rows / random.uniform(6, 40)), 1),
        "controlled": target + 0.2 * random.normal(size=rows),
        "valve": np.clip(70 + 25 * wander(random, rows, 100), 0, 100),
        "coarse": np.round(60 + random.uniform(1, 4) * wander(random, rows, 60)),
        "grade": np.floor(steps(rows / 12).clip(-1, 1)),
    }
    drawn, values = case.times[plant.drawn], case.lab[plant.drawn]
    spread = float(plant.truth.std())
    return Export(random, case.times, columns, measured, drawn, values, plant.lab_rows, spread)


def _stop(export: Export) -> list[Planted]:
    """Stops the feed and some others. The rest cool down, and all take a while to come back."""
    random, rows = export.random, export.stretch()
    back = slice(rows.stop, rows.stop + (count := int(random.integers(12, 30))))
    slow = False
    for name in [*export.measured, *sorted(export.columns.keys() & {"pump_a", "pump_b"})]:
        column = export.columns[name]
        if name in ("feed", "pump_a", "pump_b") or random.random() < 0.3:
            column[rows] = random.choice([0, 0.003]) * random.normal(size=len(column[rows]))
            column[back][:2] *= [0.3, 0.6]
        else:
            slow, fall = True, 12 * column.std()
            column[rows] -= fall * -np.expm1(-np.arange(1, len(column[rows]) + 1) / 3)
            column[back] -= fall * np.linspace(1, 0.4, count)
    kept = (export.drawn < export.times[rows.start]) | (export.drawn > export.span(rows)[1])
    kept |= random.random() < 0.5
    export.drawn, export.values = export.drawn[kept], export.values[kept]
    start_up = [Planted("start_up", (), export.span(back))] * slow
    return [Planted("stop", ("feed",), export.span(rows)), *start_up]


def _stuck(export: Export) -> list[Planted]:
    name, rows = export.tag(), export.stretch(3)
    column, jitter = export.columns[name], export.random.choice([0, 0, 0.01])
    noise = jitter * np.diff(column).std() * export.random.normal(size=len(column[rows]))
    column[rows] = column[rows.start] + noise
    return [Planted("stuck", (name,), export.span(rows))]


def _absent(export: Export) -> list[Planted]:
    name, rows = export.tag(), export.stretch()
    export.columns[name][rows] = np.nan
    return [Planted("gap", (name,), export.span(rows))]


def _gap(export: Export) -> list[Planted]:
    rows = export.stretch()
    planted = Planted("gap", (), export.span(rows))
    export.times = np.delete(export.times, rows)
    export.columns = {name: np.delete(one, rows) for name, one in export.columns.items()}
    return [planted]


def _filled(export: Export) -> list[Planted]:
    name, rows = export.tag(), export.stretch()
    column = export.columns[name]
    step = np.diff(np.unique(column[np.isfinite(column)])).min()
    line = np.linspace(column[rows.start - 1], column[rows.stop], len(column[rows]) + 2)[1:-1]
    column[rows] = np.round(line / step) * step
    return [Planted("filled", (name,), export.span(rows))]


def _rescaled(export: Export) -> list[Planted]:
    name, rows = export.tag(), export.stretch(4, 12)
    factor, offset = [(0.001, 0), (0.1, 0), (0.5, 0), (1.8, 32), (2.2, 0), (14.5, 0), (1000, 0)][
        export.random.integers(7)
    ]
    export.columns[name][rows] = factor * export.columns[name][rows] + offset
    return [Planted("rescaled", (name,), export.span(rows))]


def _duplicate(export: Export) -> list[Planted]:
    column, random = export.columns[name := export.tag()], export.random
    spread = np.ptp(np.nanquantile(column, [0.25, 0.75])) / 1.35  # that of normal running
    noise = random.choice([0, 0.003, 0.03]) * spread * random.normal(size=len(column))
    export.columns["copy"] = random.choice([1, 1, 14.5]) * (column + noise)
    return [Planted("duplicate", (name, "copy"))]


def _standby(export: Export) -> list[Planted]:
    random, name = export.random, str(export.random.choice(export.measured[:-1]))
    column = export.columns.pop(name)
    export.measured.remove(name)
    second = np.zeros(len(column), bool)
    for _ in range(random.integers(1, 4)):
        second[export.stretch(3, 12)] = True
    idle = random.choice([0, 0.002]) * column.mean() * random.normal(size=(2, len(column)))
    export.columns["pump_a"] = np.where(second, idle[0], column)
    export.columns["pump_b"] = np.where(second, random.uniform(0.9, 1.1) * column, idle[1])
    return [Planted("standby", ("pump_a", "pump_b"))]


def _doubtful_results(export: Export) -> list[Planted]:
    """Misplaces a decimal point, or adds three to six times the quality's spread."""
    random, values = export.random, export.values
    for row in (rows := random.choice(len(values), 3, replace=False)):
        added = random.choice([-1, 1]) * random.uniform(3, 6) * export.spread
        values[row] = random.choice(
            [10 * values[row], values[row] / 10, *[values[row] + added] * 2]
        )
    return [Planted("doubtful_result", ("lab",), (export.drawn[row],) * 2) for row in rows]


def _lab_clock(export: Export) -> list[Planted]:
    """States the times three hours early, or 24 samples where that is more."""
    export.drawn = export.drawn - max(3 * 3600, 24 * np.median(np.diff(export.times)))
    return [Planted("lab_clock")]


PROBLEMS: dict[str, Callable[[Export], list[Planted]]] = {
    "standby": _standby,
    "stop": _stop,
    "stuck": _stuck,
    "absent": _absent,
    "filled": _filled,
    "rescaled": _rescaled,
    "lab_clock": _lab_clock,
    "doubtful_results": _doubtful_results,
    "duplicate": _duplicate,
    "gap": _gap,  # last, since it renumbers the rows
}


def draw_dirty(seed: int, count: int = 3) -> tuple[Export, list[Planted]]:
    """Returns a history with so many problems of different kinds."""
    export = draw_export(seed)
    chosen = export.random.choice(list(PROBLEMS), count, replace=False)
    planted = [one for name, plant in PROBLEMS.items() if name in chosen for one in plant(export)]
    return export, planted
