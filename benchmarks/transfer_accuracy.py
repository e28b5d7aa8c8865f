"""Transfer between operating modes, beside the reference figures and the baselines.

python -m benchmarks.transfer_accuracy
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from nowlab_models.contract import Regressor, Source, TrainingData
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.scaling import Scaler
from nowlab_models.data import LabResult, Rows, SensorSpec, Tag
from nowlab_models.estimators import LLEGFKRegressor
from nowlab_models.methods.lle_gfk.gfk import symmetric_root
from nowlab_models.methods.lle_gfk.maths import cross_validated_pls
from nowlab_models.methods.lle_gfk.training import train_transfer
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows

TE_TAGS = [f"xmeas_{i}" for i in range(1, 23)]
TE_TARGETS = ("xmeas_23", "xmeas_24", "xmeas_25")
TURBINE_TAGS = ["AT", "AP", "AH", "AFDP", "GTEP", "TIT", "TAT", "TEY", "CDP"]
LABEL_DRAWS = 10
FIVE_MEAN, FIVE_PLS = "Mean of five target results", "Source PLS, offset from five"
UNLABELED, FIVE = "nowlab lle-gfk, no target results", "nowlab, five target results"
COVERAGE = "90% interval coverage, "
REFERENCE = {  # Tennessee Eastman, turbine CO, turbine NOx
    "Source mean": (6.28, 2.41, 11.97),
    "PLS, source scaling": (22.29, 1.70, 9.73),
    "PLS, pooled scaling": (8.00, 1.70, 9.72),
    "PLS, per-domain scaling": (6.19, 1.75, 9.94),
    "Per-domain CORAL + PLS": (6.18, 1.70, 9.93),
    "LLE + PLS": (6.27, 1.53, 8.62),
    "GFK + PLS": (6.40, 1.69, 9.79),
    "LLE-GFK": (6.46, 1.60, 8.89),
    FIVE_MEAN: (1.48, 2.48, 11.67),
    FIVE_PLS: (1.26, 1.62, 9.61),
}
Scores = dict[str, float]


@dataclass(frozen=True)
class Case:
    tags: list[str]
    source: Rows
    source_y: Floats  # NaN where the lab reported nothing
    target: Rows
    target_y: Floats
    seen: Ints  # the target rows that training may use
    test: Ints
    dimension: int  # of the reference run's subspaces

    def data(self) -> TrainingData:
        spec = SensorSpec(tuple(map(Tag, self.tags)), Tag("quality"), "lle-gfk")
        labeled = np.flatnonzero(np.isfinite(self.source_y))
        source = Source(MemoryHistory(self.source), results(self.source, self.source_y, labeled))
        return TrainingData(spec, MemoryHistory(take_rows(self.target, self.seen)), source=source)


def results(rows: Rows, values: Floats, which: Ints) -> list[LabResult]:
    return [LabResult(i, rows.times[i], rows.times[i], values[i]) for i in sorted(which.tolist())]


def _rows(table: pl.DataFrame, tags: list[str], period: float) -> Rows:
    return Rows(
        period * np.arange(len(table), dtype=float),
        np.ascontiguousarray(table[tags].to_numpy(), float),
    )


def eastman_cases(
    folder: Path, source: int, target: int, names: Sequence[str] = TE_TARGETS
) -> Iterator[Case]:
    """1,000 source rows, the target's first 400, and its next 400 to test on."""
    table = pl.read_csv(folder / "tep_modes.csv", infer_schema_length=None)
    old, new = table.filter(mode=source).head(1000), table.filter(mode=target).head(800)
    for name in names:
        y = new[name].to_numpy()
        test = 400 + np.flatnonzero(np.isfinite(y[400:]))
        pair = _rows(old, TE_TAGS, 180), old[name].to_numpy(), _rows(new, TE_TAGS, 180), y
        yield Case(TE_TAGS, *pair, np.arange(400), test, dimension=10)


def turbine_cases(folder: Path, name: str, draws: int = 3) -> Iterator[Case]:
    """Each year to the next: 1,000 random source rows, 400 target rows and 1,000 others."""
    table = pl.read_csv(folder / "gas_turbine.csv", infer_schema_length=None)
    for year in range(2011, 2015):
        old, new = table.filter(year=year), table.filter(year=year + 1)
        for seed in range(draws):
            random = np.random.default_rng([year, seed])
            labeled, order = random.permutation(len(old))[:1000], random.permutation(len(new))
            y = np.where(np.isin(np.arange(len(old)), labeled), old[name].to_numpy(), np.nan)
            pair = _rows(old, TURBINE_TAGS, 3600), y, _rows(new, TURBINE_TAGS, 3600)
            seen, test = np.sort(order[:400]), np.sort(order[400:1400])
            yield Case(TURBINE_TAGS, *pair, new[name].to_numpy(), seen, test, dimension=4)


def source_pls(case: Case) -> Floats:
    """For every target row."""
    x, y = _labeled(case)
    scaler = Scaler.fit(x)
    return cross_validated_pls(scaler.apply(x), y)[0].predict(scaler.apply(case.target.values))


def _labeled(case: Case) -> tuple[Floats, Floats]:
    labeled = np.isfinite(case.source_y)
    return case.source.values[labeled], case.source_y[labeled]


def _rmse(case: Case, said: Floats | float) -> float:
    return float(np.sqrt(np.mean((said - case.target_y[case.test]) ** 2)))


def reference_methods(case: Case) -> Scores:
    x, y = _labeled(case)
    pool, test = case.target.values[case.seen], case.target.values[case.test]
    own, new = Scaler.fit(x).apply(x), Scaler.fit(pool)
    ridge = np.eye(x.shape[1])
    roots = [symmetric_root(np.cov(part.T) + ridge) for part in (own, new.apply(pool))]
    recoloured = own @ np.linalg.solve(*roots)

    def ours(lle: bool, gfk: bool) -> Floats:
        return LLEGFKRegressor(lle, gfk, dimension=case.dimension).fit(x, y, pool).predict(test)

    said = {
        "Source mean": y.mean(),
        "PLS, source scaling": source_pls(case)[case.test],
        "PLS, pooled scaling": ours(lle=False, gfk=False),
        "PLS, per-domain scaling": cross_validated_pls(own, y)[0].predict(new.apply(test)),
        "Per-domain CORAL + PLS": cross_validated_pls(recoloured, y)[0].predict(new.apply(test)),
        "LLE + PLS": ours(lle=True, gfk=False),
        "GFK + PLS": ours(lle=False, gfk=True),
        "LLE-GFK": ours(lle=True, gfk=True),
    }
    return {name: _rmse(case, values) for name, values in said.items()}


def served(case: Case, model: Regressor, name: str) -> Scores:
    found = model.estimate(case.target, case.test, "lle-gfk")
    value, lower, upper = np.array([(e.value, e.lower, e.upper) for e in found], dtype=float).T
    truth = case.target_y[case.test]
    inside = float(np.mean((lower <= truth) & (truth <= upper)))
    return {name: _rmse(case, value), COVERAGE + name: inside}


def service_methods(case: Case, draws: int = LABEL_DRAWS) -> Scores:
    """The model that the service runs, before and after five random target results."""
    data, pls = case.data(), source_pls(case)
    base, scores = train_transfer(data), []
    reported = case.seen[np.isfinite(case.target_y[case.seen])]
    for seed in range(draws):
        five = np.random.default_rng(seed).choice(reported, 5, replace=False)
        known = results(case.target, case.target_y, five)
        model = train_transfer(replace(data, results=known, base=base))
        level, offset = case.target_y[five].mean(), (case.target_y - pls)[five].mean()
        baselines = {FIVE_MEAN: _rmse(case, level), FIVE_PLS: _rmse(case, pls[case.test] + offset)}
        scores.append(baselines | served(case, model, FIVE))
    return served(case, base, UNLABELED) | (mean_scores(scores))


def mean_scores(scores: list[Scores]) -> Scores:
    gathered = defaultdict(list)
    for score in scores:
        for name, value in score.items():
            gathered[name].append(value)
    return {name: float(np.mean(values)) for name, values in gathered.items()}


def _score(cases: Iterator[Case], draws: int) -> Scores:
    return mean_scores([reference_methods(case) | service_methods(case, draws) for case in cases])


def main() -> None:
    folder = data_path("papers")
    pairs = {
        pair: _score(eastman_cases(folder, *pair), LABEL_DRAWS)
        for pair in permutations((1, 2, 3), 2)
    }
    turbine = [_score(turbine_cases(folder, name), 3) for name in ("CO", "NOX")]
    columns = [mean_scores(list(pairs.values())), *turbine]
    rows = [
        [name]
        + [
            f"{column[name]:.2f}" + (f" ({REFERENCE[name][i]:.2f})" if name in REFERENCE else "")
            for i, column in enumerate(columns)
        ]
        for name in sorted(columns[0], key=lambda name: (name not in REFERENCE, COVERAGE in name))
    ]
    header = ["Model", "Tennessee Eastman", "Turbine CO", "Turbine NOx"]
    print_table("RMSE on unseen target rows (reference run)", header, rows)
    names = [FIVE_MEAN, FIVE_PLS, FIVE]
    rows = [[f"{a} to {b}", *(f"{s[name]:.2f}" for name in names)] for (a, b), s in pairs.items()]
    print_table("Tennessee Eastman RMSE by pair", ["Modes", *names], rows)
    gain = 1 - turbine[1][UNLABELED] / turbine[1]["PLS, source scaling"]
    print(f"Turbine NOx: lle-gfk is {gain:.1%} better than source-only PLS.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
