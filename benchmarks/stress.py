"""Dead times, typing errors and cost, on the models themselves.

python -m benchmarks.stress [delay] [typos] [cost]
"""

import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from time import process_time

import numpy as np
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case, replay_cases
from nowlab_models.answers import Estimate
from nowlab_models.core.arrays import Floats
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.serialization import to_plain

DEAD_TIME = 1200


def delayed_plant(rows: int, tags: int, memory: float, every: int, seed: int = 0) -> Case:
    """One-second data. The first tag acts after 20 minutes and a 2-minute lag, the next at once."""
    random, kept = np.random.default_rng(seed), np.exp(-1 / memory)
    causes = lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=(rows, tags)), axis=0)
    acting = lfilter([1 / 120], [1, 1 / 120 - 1], np.roll(causes[:, 0], DEAD_TIME))
    truth = acting + 0.5 * np.tanh(causes[:, 1])
    lab = np.full(rows, np.nan)
    lab[5000::every] = truth[5000::every] + 0.1 * random.normal(size=len(lab[5000::every]))
    values = np.ascontiguousarray(causes + 0.05 * random.normal(size=causes.shape))
    return Case("delayed", 1.7e9 + np.arange(rows), values, lab, truth, 0.0, 1800.0)


def delay() -> None:
    table = []
    for memory in (120, 600, 3600):
        for results in (40, 120):
            found = []
            for seed in range(3):
                case = delayed_plant(5000 + 1800 * results, 8, memory, 1800, seed)
                tags = case.learn(case.spec("lwpls"), case.results).summary().tags
                found.append(next(tag.dead_time for tag in tags if tag.tag == "x0"))
            minutes = ", ".join("none" if one is None else f"{one / 60:.1f}" for one in found)
            table.append([f"{memory // 60} min", str(results), minutes])
    header = ["tags' correlation time", "lab results", "dead time found, 3 seeds (min)"]
    print_table("A 20-minute dead time in one-second data", header, table)


def _values(estimates: list[Estimate]) -> Floats:
    return np.array([estimate.value for estimate in estimates], dtype=float)


def typos() -> None:
    case = replay_cases(data_path(""))[0]
    spec, results, moves, base = case.spec(), case.results, [], None
    for model, rows in case.walk(spec):
        count, earlier, base = len(model.seen), base, model
        if earlier is None:
            continue
        wrong = [
            *results[: count - 1],
            replace(results[count - 1], value=10 * model.seen.values[-1]),
        ]
        misled = _values(case.learn(spec, wrong, earlier).estimate(case.rows, rows, "auto"))
        without = earlier.estimate(case.rows, rows, "auto")
        moves.append(max(abs(misled - _values(without)) / [e.upper - e.value for e in without]))
    row = [str(len(moves)), f"{np.median(moves):.2f}", f"{np.mean(np.less(moves, 0.5)):.1%}"]
    header = ["results tried", "median move / half-width", "under 0.5"]
    print_table("Each debutanizer result in turn, typed ten times too large", header, [row])


def cost() -> None:
    case = delayed_plant(1_000_000, 20, 600, 495)
    results, at, table = case.results[:2001], np.arange(996_000, 997_000), []
    for method in ("lwpls", "ssejitgpr", "htsvr", "auto"):
        spec = case.spec(method)
        case.learn(spec, results[:12]).estimate(case.rows, at[:1], method)  # compiles
        model, cold = _timed(case.learn, spec, results[:-1], None, False)
        _, update = _timed(case.learn, spec, results, model, False)
        _, absorb = _timed(model.absorb, MemoryHistory(case.rows), results)
        _, answer = _timed(model.estimate, case.rows, at, method)
        times = f"{1e3 * answer / len(at):.2f}", f"{1e3 * absorb:.0f}", f"{1e3 * update:.0f}"
        table.append(
            [method, *times, f"{cold:.0f}", f"{len(pickle.dumps(to_plain(model))) / 1e6:.1f}"]
        )
    header = ["method", "estimate (ms)", "absorb (ms)", "update (ms)", "cold fit (s)", "size (MB)"]
    print_table("CPU time with 20 tags, 1,000,000 rows and 2,000 results", header, table)


def _timed(work: Callable, *arguments: object) -> tuple:
    began = process_time()
    return work(*arguments), process_time() - began


PARTS = {"delay": delay, "typos": typos, "cost": cost}

if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
