"""Plays a plant to a sensor in each mode, in memory, as the service would."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.plants import Case
from nowlab_models.contract import MIN_RESULTS, Regressor, Source, TrainingData
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import LabResult
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import DEFAULT_TRANSFER, train_regressor

MODES = "adaptive", "held", "pinned", "transferred"
POOLED = "pooled"  # as `transferred`, until `auto` takes over with the source's results
TRANSFER_RESULTS = 5  # that a transferred sensor has of its own when it is first watched


@dataclass(frozen=True)
class Run:
    """The estimates for some rows, each by the model that had the results known by then."""

    rows: Ints
    values: Floats
    half_widths: Floats
    good: Bools


Update = Callable[[Regressor, list[LabResult]], Regressor]


def play(case: Case, model: Regressor | None, rows: Ints, update: Update) -> Run:
    """`update` gets the model so far, and all the results that have arrived."""
    results, estimates = case.results, []
    counts = np.searchsorted([result.known for result in results], case.times[rows], "right")
    for count in np.unique(counts):
        model = update(model, results[:count])
        estimates += model.estimate(case.rows, rows[counts == count], model.spec.method)
    value, lower, upper = np.array([(e.value, e.lower, e.upper) for e in estimates], float).T
    return Run(rows, value, (upper - lower) / 2, np.array([e.status == "good" for e in estimates]))


def first_version(case: Case, source: Source | None) -> Regressor:
    """Trains on the results that have arrived by the case's start."""
    known = [result for result in case.results if result.known <= case.start]
    return transferred(case, source, None, known) if source else case.learn(case.spec(), known)


def transferred(
    case: Case, source: Source, base: Regressor | None, results: list[LabResult]
) -> Regressor:
    """Trains from a source, on the case's samples up to the arrival of the last result."""
    now = max([case.start, *(result.known for result in results)])
    past = MemoryHistory(MemoryHistory(case.rows).before(now, len(case.times)))
    spec = case.spec(DEFAULT_TRANSFER.name)
    return train_regressor(TrainingData(spec, past, results, base=base, source=source))


def with_source(
    case: Case,
    source: Source,
    base: Regressor | None,
    results: list[LabResult],
    method: str = "auto",
) -> Regressor:
    """Returns what serves beside a source: the transfer, until the method has enough results."""
    if len(results) < MIN_RESULTS:
        return transferred(case, source, base, results)
    history, spec = MemoryHistory(case.rows), case.spec(method)
    return train_regressor(
        TrainingData(spec, history, results, base=base, source=source, alone=True)
    )


def updater(case: Case, first: Regressor, mode: str, source: Source | None = None) -> Update:
    """Returns what a new result does to a sensor in this mode."""
    history = MemoryHistory(case.rows)
    return {
        "adaptive": lambda model, results: case.learn(model.spec, results, model),
        "held": lambda model, results: first.hold(history, results, (), model),
        "pinned": lambda _, results: first.absorb(history, results, learn=False),
        "transferred": partial(transferred, case, source),
        POOLED: partial(with_source, case, source),
    }[mode]
