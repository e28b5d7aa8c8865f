"""The plants that accuracy is measured on, as arrays.

`replay_cases` are the nine benchmark cases. `starved` makes one of them harder. `other_cases`
are further plants, most with 20 to 70 tags and under 100 lab results at the start.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from nowlab_models.contract import Regressor, TrainingData
from nowlab_models.core.arrays import Floats
from nowlab_models.data import LabResult, Rows, SensorSpec, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import train

HISTORY_SHARE = 0.4
PLANT_TAGS = [f"xmeas_{i}" for i in range(1, 23)] + [f"xmv_{i}" for i in range(1, 12)]


@dataclass(frozen=True)
class Case:
    name: str
    times: Floats
    values: Floats
    lab: Floats  # NaN where no sample was drawn
    truth: Floats
    start: float
    lab_delay: float

    @property
    def plant(self) -> str:
        """Cases of one plant share the first word of their names."""
        return re.split(r"[_\d]", self.name)[0]

    def spec(self, method: str = "auto", dynamics: bool = True) -> SensorSpec:
        inputs = tuple(Tag(f"x{j}") for j in range(self.values.shape[1]))
        return SensorSpec(inputs, Tag("y"), method, dynamics=dynamics)

    @property
    def rows(self) -> Rows:
        return Rows(self.times, self.values)

    @property
    def results(self) -> list[LabResult]:
        return [
            LabResult(row, self.times[row], self.times[row] + self.lab_delay, self.lab[row])
            for row in np.flatnonzero(np.isfinite(self.lab)).tolist()
        ]

    def scored_rows(self) -> dict[int, np.ndarray]:
        """The rows that have a truth, by how many lab results had arrived at their time."""
        rows = np.flatnonzero(np.isfinite(self.truth) & (self.times >= self.start))
        arrivals = self.times[np.isfinite(self.lab)] + self.lab_delay
        counts = arrivals.searchsorted(self.times[rows], side="right")
        return {int(count): rows[counts == count] for count in np.unique(counts)}

    def learn(
        self,
        spec: SensorSpec,
        results: list[LabResult],
        base: Regressor | None = None,
        alone: bool = True,
    ) -> Regressor:
        return train(TrainingData(spec, MemoryHistory(self.rows), results, base=base, alone=alone))

    def walk(self, spec: SensorSpec, alone: bool = True) -> Iterator[tuple[Regressor, np.ndarray]]:
        """Replay in memory: each model in turn, with the scored rows that it would answer."""
        results, model = self.results, None
        for count, rows in self.scored_rows().items():
            model = self.learn(spec, results[:count], model, alone)
            yield model, rows


def replay_cases(data: Path, folder: str = "replay") -> list[Case]:
    """The nine of `replay`, or the four of `more`."""
    cases = []
    for entry in pd.read_csv(data / folder / "cases.csv").itertuples():
        table = pd.read_csv(data / folder / f"{entry.case}.csv")
        inputs = table.drop(columns=["time", "lab", "truth"])
        columns = _seconds(table["time"]), inputs, table["lab"], table["truth"]
        delay = pd.Timedelta(entry.lab_delay).total_seconds()
        cases.append(Case(entry.case, *map(_array, columns), _seconds(entry.start), delay))
    return cases


def simulated_column(seed: int) -> Case:
    """Four days of one-minute data, with a lab sample each hour that takes half an hour.

    Two tray temperatures tell of the same cut. Reflux and feed act less, and later.
    """
    random, count = np.random.default_rng(seed), 4 * 1440
    kept = np.exp(-1 / (60, 180, 30)[seed % 3])
    causes = lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=(5, count)))
    cut, reflux, feed, pressure, ambient = lfilter([0.2], [1, -0.8], causes)
    tags = [
        (80, 2.0, cut),
        (95, 1.5, 0.8 * cut + 0.6 * pressure),
        (60, 4.0, reflux),
        (40, 3.0, feed),
        (5, 0.2, pressure),
        (15, 5.0, ambient),
    ]
    values = np.column_stack(
        [mean + std * (cause + 0.03 * random.normal(size=count)) for mean, std, cause in tags]
    )
    truth = 48 + 2 * np.roll(cut, 10) - 0.8 * np.tanh(np.roll(reflux, 20)) + 0.4 * np.roll(feed, 15)
    lab = np.full(count, np.nan)
    lab[120::60] = truth[120::60] + random.normal(0, 0.15, len(lab[120::60]))
    times = 1.7e9 + 60.0 * np.arange(count)
    return Case(f"column{seed}", times, values, lab, truth, times[count // 2], 1800.0)


def starved(case: Case) -> Case:
    """Every fourth lab result, and 20 more tags that are random walks."""
    kept = np.flatnonzero(np.isfinite(case.lab))[::4]
    lab = np.full(len(case.lab), np.nan)
    lab[kept] = case.lab[kept]
    walks = np.random.default_rng(0).normal(size=(len(lab), 20)).cumsum(axis=0)
    return replace(case, lab=lab, values=np.hstack([case.values, walks]))


def all_cases(data: Path) -> list[Case]:
    return [*replay_cases(data), *replay_cases(data, "more"), *other_cases(data)]


def other_cases(data: Path) -> list[Case]:
    folder = data / "papers"
    return [*_modes(folder), *_faults(folder), *_batches(folder), *_turbine_years(folder)]


def _modes(folder: Path) -> list[Case]:
    table = pd.read_csv(folder / "tep_modes.csv")
    targets = {1: "xmeas_40", 2: "xmeas_29", 3: "xmeas_30", 4: "xmeas_38", 5: "xmeas_31"}
    return [
        _case(f"te_mode{mode}_{target}", run[PLANT_TAGS], run[target], 180, 10, delay=10)
        for mode, target in targets.items()
        for run in [table[table["mode"] == mode]]
    ]


def _faults(folder: Path) -> list[Case]:
    files = ("tep_faults_test_00_10.csv", "tep_faults_test_11_21.csv")
    table = pd.concat(pd.read_csv(folder / name) for name in files)
    targets = {(8,): "xmeas_38", (13,): "xmeas_35", (12,): "xmeas_31", (1, 2): "xmeas_29"}
    return [
        _case(f"te_fault{runs[0]}_{target}", run[PLANT_TAGS], run[target], 180, 10, delay=5)
        for runs, target in targets.items()
        for run in [table[table["run"].isin(runs)]]
    ]


def _batches(folder: Path) -> list[Case]:
    broth = pd.read_csv(folder / "penicillin.csv")
    tablets = pd.read_csv(folder / "tablet_batches.csv")
    settings = tablets.loc[:, "api_water":"ejection_min"].select_dtypes("number")
    cases = [
        _case(f"tablet_{target}", settings.iloc[:, columns], tablets[target], 43200, 5, delay=4)
        for target, columns in (
            ("impurities_total", slice(0, 45)),
            ("resodual_solvent", slice(15, 65)),
            ("dissolution_min", slice(0, None, 2)),
        )
    ]
    for name, first in (("penicillin_normal", 1), ("penicillin_faulty", 21)):
        run = broth[broth["batch"].between(first, first + 9)]
        case = _case(name, run.loc[:, "Fg":"CER"], run["P_true"], 3600, 1, delay=4)
        cases.append(replace(case, lab=_array(run["P"])))
    return cases


def _turbine_years(folder: Path) -> list[Case]:
    table = pd.read_csv(folder / "gas_turbine.csv")
    return [
        _case(f"turbine{year}_{target.lower()}", run.loc[:, "AT":"CDP"], run[target], 3600, 37, 8)
        for year, target in ((2011, "NOX"), (2012, "CO"), (2015, "NOX"), (2015, "CO"))
        for run in [table[table["year"] == year]]
    ]


def _case(
    name: str, inputs: pd.DataFrame, target: pd.Series, period: float, every: int, delay: int
) -> Case:
    """A lab sample is drawn at every so many rows, and takes `delay` rows to come back."""
    truth, times = _array(target), 1.6e9 + period * np.arange(len(target))
    reported, lab = np.flatnonzero(np.isfinite(truth)), np.full(len(truth), np.nan)
    drawn = reported[reported.searchsorted(np.arange(0, reported[-1], every))]
    lab[drawn] = truth[drawn]
    start = times[int(HISTORY_SHARE * len(times))]
    return Case(name, times, _array(inputs), lab, truth, start, delay * period)


def _array(table: pd.DataFrame | pd.Series) -> Floats:
    return np.array(table, dtype=float, order="C")


def _seconds(times: pd.Series | str) -> pd.Series | float:
    return (pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta("1s")
