"""The Tennessee Eastman fault runs, and random draws of the paper's label budget."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from nowlab_models.answers import Diagnosis
from nowlab_models.contract import Classifier, TrainingData
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import FaultLabel, Rows, SensorSpec, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory

TAGS = [f"xmeas_{i}" for i in range(1, 23)] + [f"xmv_{i}" for i in range(1, 12)]
SETS = {
    "A": (1, 2, 6),
    "B": (1, 4, 5),
    "C": (1, 2, 4, 5, 7, 10, 11, 14),
    "D": (6, 8, 12, 13, 16, 17, 18, 20),
}
PERIOD = 180.0
ONSET = 160  # the first faulty row of a test run
RUN_SPACING = 2 * 86400.0


def class_name(fault: int) -> str:
    return f"fault {fault}" if fault else "normal"


def run_rows(values: Floats, start: float = 0.0) -> Rows:
    return Rows(start + PERIOD * np.arange(len(values)), values)


@dataclass(frozen=True)
class Draw:
    """Row numbers within each run, by fault. The labeled rows are among the training rows."""

    training: dict[int, Ints]
    labeled: dict[int, Ints]
    test: dict[int, Ints]


@dataclass(frozen=True)
class Runs:
    training: dict[int, Floats]
    test: dict[int, Floats]

    @classmethod
    def load(cls, folder: Path) -> "Runs":
        def by_run(*names: str) -> dict[int, Floats]:
            table = pl.concat(pl.read_csv(folder / n, infer_schema_length=None) for n in names)
            groups = table.group_by("run")
            return {run: np.ascontiguousarray(g[TAGS].to_numpy(), float) for (run,), g in groups}

        tests = ("tep_faults_test_00_10.csv", "tep_faults_test_11_21.csv")
        return cls(by_run("tep_faults_train.csv"), by_run(*tests))

    def draw(self, faults: tuple[int, ...], seed: int) -> Draw:
        """120 normal rows with 10 labels and 60 of each fault with 5; 100 and 50 test rows."""
        random, draw = np.random.default_rng(seed), Draw({}, {}, {})
        for fault in (0, *faults):
            share = 1 if fault else 2
            draw.training[fault] = random.choice(len(self.training[fault]), 60 * share, False)
            draw.labeled[fault] = draw.training[fault][: 5 * share]
            candidates = np.arange(ONSET if fault else 0, len(self.test[fault]))
            draw.test[fault] = random.choice(candidates, 50 * share, False)
        return draw

    def data(self, draw: Draw, unmarked: tuple[int, ...] = (), **params: object) -> TrainingData:
        """A historian that holds the whole training runs, with the draw's labels as marks."""
        faults = [*draw.labeled, *unmarked]
        runs = [run_rows(self.training[f], i * RUN_SPACING) for i, f in enumerate(faults)]
        fault_labels = [
            FaultLabel(time, time, class_name(fault))
            for run, (fault, labeled) in zip(runs, draw.labeled.items(), strict=False)
            for time in run.times[labeled].tolist()
        ]
        rows = Rows(np.hstack([r.times for r in runs]), np.vstack([r.values for r in runs]))
        spec = SensorSpec(tuple(map(Tag, TAGS)), Tag("none"), "ddlp-sfda", params)
        return TrainingData(spec, MemoryHistory(rows), fault_labels=fault_labels)

    def diagnose(self, model: Classifier, fault: int, at: Ints) -> list[Diagnosis]:
        """Every test run gets the same time stamps, so they say nothing of its class."""
        return model.diagnose(run_rows(self.test[fault]), at)
