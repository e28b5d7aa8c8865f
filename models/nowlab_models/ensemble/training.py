"""Trains an ensemble. The outcome depends on its results and samples, never on how they came.

Settings are tuned when the count of usable results reaches a checkpoint, from those results alone.
Between checkpoints each result is predicted, checked and learned. Only the prequential log crosses
a checkpoint, and it is short, so a cold start replays only the last few.
"""

from itertools import pairwise

import numpy as np

from nowlab_models.contract import MIN_RESULTS, NotEnoughDataError, TrainingData
from nowlab_models.core.arrays import Bools
from nowlab_models.ensemble.archivist import Archivist
from nowlab_models.ensemble.composition import Blueprint
from nowlab_models.ensemble.main_gp import errors_on_sister
from nowlab_models.ensemble.model import EnsembleModel
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.ensemble.tuning import tune
from nowlab_models.lab_evidence.intervals import LOG_ROWS
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels

MAX_STRIDE = 40  # results between two tunings, at most
RECHECKED_RESULTS = 64  # of those that were waiting for their sample


def train_ensemble(data: TrainingData, blueprint: Blueprint) -> EnsembleModel:
    """Trains an ensemble: it tunes at each checkpoint, and learns the results in between.

    Checkpoints are set counts of results. Training carries on from `data.base` where that gives the
    same model. Raises NotEnoughDataError with under MIN_RESULTS usable results.
    """
    spec, seen = data.spec, Labels.of(data.results)
    reader = HistoryReader(data.history, spec)
    base = _reusable_base(data, blueprint, seen, reader)
    known = np.zeros(0, dtype=bool) if base is None else base.usable
    usable = np.r_[known, reader.usable(seen[len(known) :])]
    _require_enough(int(usable.sum()), len(seen))
    labels, done = seen[usable], int(known.sum())
    scored = ~np.isin(labels.keys, list(data.unprecedented))
    state, stops = _plan(base, done, scored, data.retune)
    if state is not None:
        state = _update(state, reader, labels[done : stops[0]][scored[done : stops[0]]])
    archivist, archive = Archivist(data, reader), base.state.tuning.archive if base else None
    sister_errors = base.state.tuning.sister_errors if base else errors_on_sister(data)
    for start, stop in pairwise(stops):
        archive = archivist.archive(labels[:start], archive)
        tuned = tune(data, blueprint, reader, labels[:start], archive, sister_errors)
        state = EnsembleState.start(*tuned, earlier=state)
        state = _update(state, reader, labels[start:stop][scored[start:stop]])
    assert state is not None
    return EnsembleModel.of(spec, state, seen, usable)


def checkpoints(count: int) -> list[int]:
    """Returns the counts of results at which a sensor is tuned, from MIN_RESULTS to `count`.

    MIN_RESULTS is always included. Each step adds a quarter, but from 3 to MAX_STRIDE results.
    """
    found = [MIN_RESULTS]
    while (following := found[-1] + min(MAX_STRIDE, max(3, found[-1] // 4))) <= count:
        found.append(following)
    return found


def _plan(
    base: EnsembleModel | None, done: int, scored: Bools, retune: bool
) -> tuple[EnsembleState | None, list[int]]:
    """Returns the state to resume training from (or None), and the result counts to tune at.

    The list ends with the count of all results, where no tuning is done. `base` has learned the
    first `done` results, and `retune` false asks to keep its tuning. A result not marked `scored`
    forces a tuning just after it. A cold start skips tunings too old to show in the log of errors.
    """
    count, extra = len(scored), np.flatnonzero(~scored) + 1
    stops = sorted({*checkpoints(count), *extra[extra > MIN_RESULTS].tolist()})
    retune = retune or not scored[done:].all()
    first_needed = max(stop for stop in stops if stop <= max(count - LOG_ROWS, MIN_RESULTS))
    if base is not None and not retune and count - base.tuned_on <= 5 * MAX_STRIDE:
        return base.state, [count]
    if base is None or done < first_needed:
        return None, [*(stop for stop in stops if stop >= first_needed), count]
    return base.state, [*(stop for stop in stops if stop > done), count]


def _update(state: EnsembleState, reader: HistoryReader, labels: Labels) -> EnsembleState:
    """Reads the inputs of these results, and returns the state after it has learned them."""
    return state.updated(state.read(reader, labels)) if len(labels) else state


def _reusable_base(
    data: TrainingData, blueprint: Blueprint, seen: Labels, reader: HistoryReader
) -> EnsembleModel | None:
    """Returns `data.base` if training can carry on from that model, or else None.

    The base must have the same settings, come from training and not from `absorb`, and have seen a
    prefix of these results. No recent result that it skipped may have gained a sample since.
    """
    base = data.base
    if not isinstance(base, EnsembleModel) or not base.exact or base.spec != data.spec:
        return None
    if base.state.tuning.composition != blueprint.composition:
        return None
    if not base.seen.is_prefix_of(seen):
        return None
    if reader.usable(base.seen[~base.usable][-RECHECKED_RESULTS:]).any():
        return None
    return base


def _require_enough(usable: int, given: int) -> None:
    """Raises NotEnoughDataError if under MIN_RESULTS of the `given` results are `usable`."""
    if usable >= MIN_RESULTS:
        return
    message = f"Warming up: {MIN_RESULTS - usable} more lab results are needed "
    message += f"({usable} of {MIN_RESULTS} so far)."
    if given > usable:
        message += f" Another {given - usable} have no sample from normal running at their time."
    raise NotEnoughDataError(message)
