"""Composites, grades, formulas and analysers on the simulated splitter, through the service.

python -m benchmarks.plant_model [--seeds N] [--first-seed N] [--method NAME] [CASE ...]

Each run has 20 days of history and 30 live. RMSE is against the true quality at every live sample,
and coverage against a lab result drawn at each.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy.signal import lfilter

from benchmarks.common import print_table
from benchmarks.control import splitter
from benchmarks.control.splitter import DAY, FEED, LAB_DELAY, LAB_EVERY, REFLUX, TAGS, Splitter
from nowlab.backtest.run import ScratchSensor, scratch_context
from nowlab.messages.samples import Prediction, SamplesRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.services.ingest.samples import store_samples
from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import rms
from nowlab_storage.clock import from_seconds, to_datetime

HISTORY, LAB_NOISE, UPSET = 20 * DAY, 0.2, 0.4
GRADES = {"SUMMER": 0.0, "WINTER": 5.0, "EXPORT": 2.5}  # offsets
GRADE_DEAD_ROWS = 6
ANALYSER_EVERY, ANALYSER_DELAY, ANALYSER_OFFSET, ANALYSER_NOISE = 4, 2, 2.0, 0.2
FAULT_FROM = 30 * DAY

Arrival = tuple[int, dict[str, Any]]  # the first row that may use a result, and the result


@dataclass(frozen=True)
class Run:
    truth: Floats
    columns: dict[str, Any]
    random: np.random.Generator
    settings: dict[str, Any] = field(default_factory=dict)
    composite: Callable[[int], bool] = lambda _: False
    posted: tuple[Arrival, ...] = ()

    def arrivals(self) -> list[Arrival]:
        found, noise = list(self.posted), self.random.normal(0, LAB_NOISE, len(self.truth))
        for number, row in enumerate(range(2 * LAB_EVERY, len(self.truth) - LAB_DELAY, LAB_EVERY)):
            result = {"time": at(row), "value": self.truth[row] + noise[row]}
            if self.composite(number):
                mean = np.trapezoid(self.truth[row - LAB_EVERY : row + 1]) / LAB_EVERY
                result = {"time": at(row - LAB_EVERY), "end": at(row), "value": mean + noise[row]}
            found.append((row + LAB_DELAY, result | {"arrived": at(row + LAB_DELAY)}))
        return found

    def samples(self, start: int, end: int) -> list[dict[str, Any]]:
        return [
            {"time": at(row), "values": {name: one[row] for name, one in self.columns.items()}}
            for row in range(start, end)
        ]


def at(row: int) -> Any:
    return to_datetime(from_seconds(splitter.START + row * splitter.PERIOD))


def response(steady: Floats, dead_rows: int = splitter.DEAD_ROWS) -> Floats:
    delayed = np.r_[np.full(dead_rows, steady[0]), steady[:-dead_rows]]
    return lfilter(
        [1 - splitter.KEPT], [1, -splitter.KEPT], delayed, zi=[splitter.KEPT * steady[0]]
    )[0]


def plain(seed: int, days: int = 50) -> Run:
    plant = Splitter.open_loop("linear", seed, days, UPSET)
    columns = dict(zip(TAGS, (plant.inputs + plant.reading_errors).T.tolist(), strict=True))
    return Run(plant.truth, columns, np.random.default_rng([seed, 15]))


def composites(run: Run) -> Run:
    return replace(run, composite=lambda _: True)


def without_lag(run: Run) -> Run:
    """The inputs act after an hour, all at once. Composites can hardly tell that from a lag."""
    steady = splitter.steady_quality("linear", np.array([run.columns[tag] for tag in TAGS]).T)
    return replace(run, truth=run.truth - response(steady) + np.r_[steady[:4], steady[:-4]])


def mixed(run: Run) -> Run:
    return replace(run, composite=lambda number: number % 2 == 0)


def grades(run: Run, new_from: int = 0, dead_rows: int = GRADE_DEAD_ROWS, **declared: str) -> Run:
    """Campaigns of one to three days, which begin with each grade in turn.

    A late grade acts after 90 minutes, the inputs after 30."""
    names: list[str] = []
    while len(names) < len(run.truth):
        known = list(GRADES)[: 3 if len(names) >= new_from else 2]
        unmade = [name for name in known if name not in names]
        following = run.random.choice(unmade or [name for name in known if name != names[-1]])
        names += [str(following)] * int(run.random.integers(DAY, 3 * DAY))
    offsets = np.array([GRADES[name] for name in names[: len(run.truth)]])
    inputs = [*run.settings.get("inputs", TAGS), {"name": "grade", "kind": "category", **declared}]
    return replace(
        run,
        truth=run.truth + response(offsets, dead_rows),
        columns=run.columns | {"grade": names},
        settings=run.settings | {"inputs": inputs},
    )


def new_grade(run: Run) -> Run:
    return grades(run, FAULT_FROM)


def formula(run: Run, given: bool = True) -> Run:
    """The quality also follows the distance of the reflux ratio from its best value."""
    reflux, feed = (np.array(run.columns[TAGS[tag]]) for tag in (REFLUX, FEED))
    term = {"name": "off_ratio", "formula": "abs(log(reflux / feed / 0.625))"}
    inputs = [*run.settings.get("inputs", TAGS), *[term] * given]
    effect = response(25 * np.abs(np.log(reflux / feed / 0.625)))
    return replace(run, truth=run.truth + effect, settings=run.settings | {"inputs": inputs})


def analyser(run: Run, as_tag: bool = False, fault: str = "") -> Run:
    """It reads every hour, half an hour late and 2 high. A fault begins on the tenth live day."""
    rows = np.arange(ANALYSER_EVERY + 1, len(run.truth), ANALYSER_EVERY)
    values = run.truth[rows - ANALYSER_DELAY] + ANALYSER_OFFSET
    values += run.random.normal(0, ANALYSER_NOISE, len(rows))
    days = np.maximum(rows - FAULT_FROM, 0) / DAY
    values += {"drift": 0.2 * days, "step": 1.5 * (days > 0)}.get(fault, 0.0)
    if fault == "stuck":
        values[days > 0] = values[days == 0][-1]
    if as_tag:
        held = values[np.maximum(rows.searchsorted(np.arange(len(run.truth)), "right") - 1, 0)]
        settings = run.settings | {"analysers": ["AI1"]}
        return replace(run, columns=run.columns | {"AI1": held.tolist()}, settings=settings)
    posted = [
        (row + 1, {"time": at(row), "value": value, "source": "AI1", "arrived": at(row + 1)})
        for row, value in zip(rows[:-1].tolist(), values.tolist(), strict=False)
    ]
    return replace(run, posted=tuple(posted))


CASES: dict[str, Callable[[Run], Run]] = {
    "plain": lambda run: run,
    "composites": composites,
    "composites_no_lag": lambda run: composites(without_lag(run)),
    "mixed": mixed,
    "grades": lambda run: grades(run, dead_rows=splitter.DEAD_ROWS),
    "late_grades": grades,
    "late_grades_declared": lambda run: grades(run, dead_time="90min"),
    "new_grade": new_grade,
    "formula": formula,
    "formula_withheld": lambda run: formula(run, given=False),
    "analyser": analyser,
    "analyser_tag": lambda run: analyser(run, True),
    "analyser_stuck": lambda run: analyser(run, True, "stuck"),
    "analyser_drift": lambda run: analyser(run, True, "drift"),
    "analyser_step": lambda run: analyser(run, True, "step"),
    "together": lambda run: analyser(mixed(grades(formula(run))), True),
}


def play(run: Run, method: str, history: int = HISTORY) -> list[Prediction]:
    due: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for row, result in run.arrivals():
        due[max(row, history)].append(result)
    fields = {"inputs": list(TAGS), "target": "quality", "method": method} | run.settings
    answers = []
    with scratch_context() as context:
        sensor = ScratchSensor(context, "splitter", SensorSettings(**fields))
        store_samples(context, SamplesRequest(sensor=sensor.name, samples=run.samples(0, history)))
        for start, end in pairwise([*sorted(due), len(run.truth)]):
            sensor.label(due[start])
            sensor.finish_jobs()
            answers += sensor.predict(run.samples(start, end)).predictions
    return answers


def measure(job: tuple[str, int, str]) -> dict[str, Any]:
    case, seed, method = job
    run = CASES[case](plain(seed))
    answers, truth = play(run, method), run.truth[HISTORY:]
    values, lower, upper = np.array([(one.value, one.lower, one.upper) for one in answers], float).T
    lab = truth + run.random.normal(0, LAB_NOISE, len(truth))
    good, errors = np.array([one.status == "good" for one in answers]), values - truth
    reasons = Counter(code for one in answers for code in {why.code for why in one.reasons})
    return {
        "rmse": rms(errors),
        "rmse_good": rms(errors[good]),
        "coverage": np.mean((lower <= lab) & (lab <= upper)),
        "good": good.mean(),
        "misleading": np.mean(good & (np.abs(errors) > upper - lower)),
        "reasons": {code: count / len(answers) for code, count in reasons.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=10)  # the methods were made on 0 to 3
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    cases = list(dict.fromkeys(["plain", *options.cases]))
    jobs = list(product(cases, seeds, [options.method]))
    with ProcessPoolExecutor(2) as processes:
        found = dict(zip(jobs, processes.map(measure, jobs), strict=True))

    def column(case: str, name: str) -> Any:
        return np.array([found[case, seed, options.method][name] for seed in seeds])

    rows = []
    for case in cases:
        ratios = column(case, "rmse") / column("plain", "rmse")
        reasons = sum(map(Counter, column(case, "reasons")), Counter[str]())
        del reasons["sample_now"], reasons["model_changing"]
        rows.append(
            [
                case,
                *(f"{column(case, name).mean():.3f}" for name in ("rmse", "rmse_good")),
                f"{ratios.mean():.2f} ({ratios.max():.2f})",
                f"{column(case, 'coverage').mean():.0%} ({column(case, 'coverage').min():.0%})",
                *(f"{column(case, name).mean():.1%}" for name in ("good", "misleading")),
                ", ".join(
                    f"{code} {total / len(seeds):.0%}" for code, total in reasons.most_common(3)
                ),
            ]
        )
    header = ["case", "RMSE", "while good", "/ plain (worst)", "coverage (worst)", "good"]
    print_table(f"{options.method}, {len(seeds)} seeds", [*header, "misleading", "reasons"], rows)


if __name__ == "__main__":
    main()
