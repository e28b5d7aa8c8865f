"""What a long history and a long look-back are worth.

python -m benchmarks.generated.whole_history [curved] [counts] [delays]

`curved` compares with boosted trees on plants with 5,000 results. `counts` gives the error against
the number of results on real plants. `delays` gives it against the dead time. None of the generated
plants is one that settings were chosen on.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.common import data_path, print_table
from benchmarks.generated.curved import curved_case, delayed_case
from benchmarks.plants import Case, replay_cases
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.core.metrics import rms

SEEDS = range(100, 106)
JUST_IN_TIME = "ssejitgpr", "lwpls"
COUNTS = 100, 400, 1600
REAL = "debutanizer", "sru_h2s", "sru_so2", "turbine_nox", "turbine_co", "tilburg_nh4"
SCORED_ROWS = 500
HOURS = 0.25, 1, 8, 36


def error(case: Case, model: Regressor, rows: Ints, method: str = "auto") -> float:
    values = [one.value for one in model.estimate(case.rows, rows, method)]
    errors = np.array(values, float) - case.truth[rows]
    return rms(errors[np.isfinite(errors)])


def later_rows(case: Case, start: float) -> Ints:
    rows = np.flatnonzero(np.isfinite(case.truth) & (case.times > start))
    return rows[:: 1 + len(rows) // SCORED_ROWS]


def just_in_time_weight(model: Regressor) -> str:
    weights = model.summary().insights["members"]
    return f"{sum(weights.get(name, 0) for name in JUST_IN_TIME):.0%}"


def curved(seed: int) -> list[str]:
    case = curved_case(seed, 5000)
    model, rows = case.learn(case.spec(), case.results, alone=False), later_rows(case, case.start)
    labeled = np.isfinite(case.lab)
    trees = HistGradientBoostingRegressor(max_iter=500, random_state=0)
    trees.fit(case.values[labeled], case.lab[labeled])
    theirs = rms(trees.predict(case.values[rows]) - case.truth[rows])
    ratios = (error(case, model, rows, method) / theirs for method in ("auto", *JUST_IN_TIME))
    return [
        case.name,
        f"{theirs:.3f}",
        *(f"{one:.2f}" for one in ratios),
        just_in_time_weight(model),
    ]


def counts(case: Case) -> list[str]:
    """Every true value before the last 30% of them is a result, and none comes later."""
    cut = np.quantile(case.times[np.isfinite(case.truth)], 0.7)
    case = replace(case, lab=np.where(case.times <= cut, case.truth, np.nan))
    rows, results = later_rows(case, cut + case.lab_delay), case.results
    models = [case.learn(case.spec(), results[-count:]) for count in (*COUNTS, len(results))]
    errors = [error(case, model, rows) for model in models]
    ratios = (f"{one / errors[0]:.3f}" for one in errors)
    return [case.name, f"{len(results):,}", *ratios, just_in_time_weight(models[-1])]


def delay(seed: int, hours: float) -> tuple[float, float]:
    """Returns the error after 40 days of results, and the main tag's dead time in hours."""
    case = delayed_case(seed, hours)
    model = case.learn(case.spec(), [one for one in case.results if one.known <= case.start])
    found = next(tag for tag in model.summary().tags if tag.tag == "x0")
    return error(case, model, later_rows(case, case.start)), (found.dead_time or 0) / 3600


def main() -> None:
    parts = sys.argv[1:] or ["curved", "counts", "delays"]
    with ProcessPoolExecutor(2) as pool:
        if "curved" in parts:
            header = ["plant", "trees", "auto", *JUST_IN_TIME, "their weight"]
            print_table("RMSE / that of boosted trees", header, list(pool.map(curved, SEEDS)))
        if "counts" in parts:
            every = replay_cases(data_path("")) + replay_cases(data_path(""), "further")
            rows = list(pool.map(counts, [case for case in every if case.name in REAL]))
            header = ["case", "results", *map(str, COUNTS), "all", "just-in-time weight"]
            print_table("RMSE / that with the newest 100 results", header, rows)
        if "delays" in parts:
            found = np.array(list(pool.map(delay, *zip(*product(SEEDS, HOURS), strict=True))))
            errors, hours = found.reshape(len(SEEDS), len(HOURS), 2).T
            rows = [
                [f"{true:g}", f"{own.min():.1f} to {own.max():.1f}", f"{one.mean():.3f}"]
                + [f"{ratio(one / errors[0]):.2f}" for ratio in (np.mean, np.max)]
                for true, own, one in zip(HOURS, hours, errors, strict=True)
            ]
            header = ["dead time (h)", "found", "RMSE", "/ the shortest's", "at worst"]
            print_table("Minute data with three results a day", header, rows)


if __name__ == "__main__":
    main()
