"""The fault classifier as the service trains and asks it.

python -m benchmarks.fault_service [accuracy] [unknown] [penicillin] [healthy] [scale]
"""

import pickle
import resource
import sys
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.fault_data import ONSET, SETS, TAGS, Draw, Runs, class_name, run_rows
from nowlab_models.answers import Diagnosis
from nowlab_models.contract import Classifier, TrainingData
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import FaultLabel, Rows, SensorSpec, Tag
from nowlab_models.methods.ddlp_sfda.training import train_classifier
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.serialization import to_plain

PLANTS = ("debutanizer", "sru_h2s", "turbine_nox", "polymer_mfr", "flotation_silica")


def _percent(shares: Floats) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def _likeliest(found: Diagnosis) -> str:
    return max(found.probabilities, key=found.probabilities.__getitem__)


def _training_data(tags: list[str], rows: Rows, fault_labels: list[FaultLabel]) -> TrainingData:
    spec = SensorSpec(tuple(map(Tag, tags)), Tag("none"), "ddlp-sfda")
    return TrainingData(spec, MemoryHistory(rows), fault_labels=fault_labels)


def _moment(rows: Rows, row: int, name: str) -> FaultLabel:
    return FaultLabel(rows.times[row], rows.times[row], name)


def shares_right(runs: Runs, model: Classifier, draw: Draw) -> Floats:
    """Of the test rows: likeliest class right, verdict right, and verdict unknown."""
    outcomes = [
        (
            _likeliest(one) == class_name(fault),
            one.fault == class_name(fault),
            one.fault == "unknown",
        )
        for fault, at in draw.test.items()
        for one in runs.diagnose(model, fault, at)
    ]
    return np.mean(outcomes, axis=0)


def accuracy() -> None:
    runs, rows = Runs.load(data_path("papers")), []
    for name, faults in SETS.items():
        draws = [runs.draw(faults, seed) for seed in range(20)]
        shares = [shares_right(runs, train_classifier(runs.data(draw)), draw) for draw in draws]
        rows.append([name, *_percent(np.mean(shares, axis=0))])
    header = ["Set", "Likeliest class right", "Verdict right", "Verdict unknown"]
    print_table("Tennessee Eastman, %", header, rows)


def withheld(runs: Runs, fault: int, seed: int, in_history: bool) -> tuple[float, float]:
    """The shares judged unknown of an unmarked fault's rows, and of the marked classes' rows."""
    draw = runs.draw(tuple(other for other in SETS["C"] if other != fault), seed)
    model = train_classifier(runs.data(draw, (fault,) if in_history else ()))
    found = runs.diagnose(model, fault, np.arange(ONSET, len(runs.test[fault]), 2))
    return np.mean([one.fault == "unknown" for one in found]), shares_right(runs, model, draw)[2]


def unknown() -> None:
    runs, rows = Runs.load(data_path("papers")), []
    for name, in_history in (("Never seen", False), ("In the history, unmarked", True)):
        shares = np.array(
            [[withheld(runs, f, seed, in_history) for seed in range(5)] for f in SETS["C"]]
        ).mean(axis=1)
        rows.append([name, *_percent(shares.mean(axis=0)), *_percent(shares[:, 0])])
    header = ["Withheld fault", "Flagged", "False flags", *map(str, SETS["C"])]
    print_table("Rows judged unknown, % (reference run, never seen: 65 and 1.5)", header, rows)


def penicillin() -> None:
    """Trains on ten healthy batches and two of each fault, and tests on the other twenty."""
    table = pl.read_csv(data_path("papers/penicillin.csv"), infer_schema_length=None)
    tags, truth, batch = table.columns[3:-4], table["fault"].to_numpy(), table["batch"].to_numpy()
    times = 3600.0 * (240 * batch + table["hours"].to_numpy())
    rows = Rows(
        times, np.ascontiguousarray(table[tags].to_numpy()), batch.astype(str).astype(object)
    )
    trains = (batch - 1) % 20 < 10
    test, names = np.flatnonzero(~trains), np.array([class_name(fault) for fault in truth])
    said: dict[str, list[np.ndarray]] = {"Labeled-only random forest": [], "nowlab": []}
    for seed in range(10):
        random = np.random.default_rng(seed)
        labeled = np.hstack(
            [
                random.choice(np.flatnonzero(trains & (truth == fault)), 5 if fault else 10, False)
                for fault in range(6)
            ]
        )
        fault_labels = [_moment(rows, row, str(names[row])) for row in labeled]
        model = train_classifier(
            _training_data(tags, take_rows(rows, np.flatnonzero(trains)), fault_labels)
        )
        said["nowlab"].append(np.array([one.fault for one in model.diagnose(rows, test)]))
        forest = RandomForestClassifier(random_state=0).fit(rows.values[labeled], names[labeled])
        said["Labeled-only random forest"].append(forest.predict(rows.values[test]))
    lines = []
    for name, verdicts in said.items():
        right = np.array(verdicts) == names[test]
        recalls = [right[:, truth[test] == fault].mean() for fault in range(6)]
        lines.append([name, *_percent(np.array([right.mean(), np.mean(recalls), *recalls]))])
    header = ["Model", "All rows", "Mean of classes", *map(class_name, range(6))]
    print_table("Penicillin, verdicts right, %", header, lines)


def _with_sensor_fault(tags: list[str], values: Floats, seed: int) -> list[float]:
    """One tag reads four standard deviations high for 60 rows, before and after training."""
    random, split = np.random.default_rng(seed), int(0.6 * len(values))
    tag = random.integers(len(tags))
    first, second = random.integers([split // 2, split + 50], [split - 100, len(values) - 100])
    faulty = np.isin(np.arange(len(values)), np.r_[first : first + 60, second : second + 60])
    rows = run_rows(
        values + np.outer(faulty, np.eye(len(tags))[tag]) * 4 * np.nanstd(values[:, tag])
    )
    fault_labels = [
        _moment(rows, i, "normal") for i in random.choice(np.flatnonzero(~faulty[:split]), 10)
    ]
    fault_labels += [_moment(rows, first + i, "bias") for i in random.choice(60, 5, replace=False)]
    model = train_classifier(_training_data(tags, take_rows(rows, slice(split)), fault_labels))
    said = np.array([one.fault for one in model.diagnose(rows, np.arange(split, len(values)))])
    well, ill = said[~faulty[split:]], said[faulty[split:]]
    return [np.mean(v == name) for v in (well, ill) for name in ("bias", "unknown")]


def healthy() -> None:
    rows = []
    for plant in PLANTS:
        table = pl.read_csv(data_path(f"replay/{plant}.csv"), infer_schema_length=None)
        table = table.drop("time", "lab", "truth")
        values = table.to_numpy().astype(float)
        values = np.ascontiguousarray(values[np.isfinite(values).any(axis=1)][:4000])
        shares = [_with_sensor_fault(table.columns, values, seed) for seed in range(10, 20)]
        rows.append([plant, *_percent(np.mean(shares, axis=0))])
    header = ["Plant", "Healthy: named", "Healthy: unknown", "Faulty: named", "Faulty: unknown"]
    print_table("Real plants with an injected sensor fault, % of later rows", header, rows)


def _all_runs(runs: Runs) -> TrainingData:
    """Every training and test run end to end, with five marks for each of the 22 classes."""
    data = runs.data(runs.draw(tuple(range(1, 22)), 0))
    first = data.history.before(np.inf, 10**6)
    later = run_rows(np.vstack([runs.test[fault] for fault in range(22)]), first.times[-1] + 86400)
    rows = Rows(np.r_[first.times, later.times], np.vstack([first.values, later.values]))
    return replace(data, history=MemoryHistory(rows))


def _milliseconds_a_row(model: Classifier, rows: Rows, at: Ints) -> float:
    windows = [take_rows(rows, slice(row + 1 - model.window, row + 1)) for row in at]
    last, started = np.array([model.window - 1]), time.process_time()
    for window in windows:
        model.diagnose(window, last)
    return 1000 * (time.process_time() - started) / len(at)


def _thirty_thousand(runs: Runs) -> list[str]:
    """The service's reads overlap, so it never has quite this many rows. This is its worst case."""
    data = _all_runs(runs)
    rows = data.history.between(0, np.inf, 30_000)
    with patch("nowlab_models.methods.ddlp_sfda.training.read_rows", return_value=rows):
        return _cost(runs, data)


def _cost(runs: Runs, data: TrainingData) -> list[str]:
    started = time.process_time()
    model = train_classifier(data)
    seconds = time.process_time() - started
    metrics = model.summary().methods["ddlp-sfda"].metrics
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row_time = _milliseconds_a_row(model, run_rows(runs.test[4]), np.arange(ONSET, 960))
    sizes = metrics["rows"], len(metrics["classes"]), f"{seconds:.1f}", f"{peak:.0f}"
    return [*map(str, sizes), f"{len(pickle.dumps(to_plain(model))) / 1e6:.1f}", f"{row_time:.2f}"]


def scale() -> None:
    runs = Runs.load(data_path("papers"))
    train_classifier(runs.data(runs.draw(SETS["B"], 0)))  # compiles the loops
    rows = [_cost(runs, runs.data(runs.draw(SETS["C"], 0))), _thirty_thousand(runs)]
    header = ["Rows", "Classes", "Training CPU s", "Process peak MB", "Model MB", "ms a row"]
    print_table(f"Cost with {len(TAGS)} tags", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scale, accuracy, unknown, penicillin, healthy)}
    with threadpool_limits(1):
        for chosen in sys.argv[1:] or parts:
            parts[chosen]()
