"""Spares a test the tuning that an earlier test has done on the very same data.

Hundreds of tests begin with one history, and a model is a function of what it is given and reads.
So a stored model is used only if the test's own service answers each of those reads as before.
The dearest steps of a tuning, which see only arrays and settings, are remembered too, in a
folder that all processes of one run share.
Nothing is remembered or recalled while a test has patched the numerics.
"""

import hashlib
import io
import os
import pickle
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import pytest

from nowlab.services.training import replay, trainer
from nowlab_models.ensemble import main_gp, tuning
from nowlab_models.ensemble.drift_gp import member as drift_gp
from nowlab_models.ensemble.neighbours import JustInTimeMember
from nowlab_models.gains import tuning as gain_tuning
from nowlab_models.methods.htsvr import member as htsvr
from nowlab_models.methods.ssejitgpr import member as ssejitgpr
from nowlab_models.methods.tsvr import member as tsvr
from nowlab_models.serialization import from_plain, to_plain

FOLDER = "TEST_TUNINGS"  # the variable that names where steps are remembered
TRAININGS = (trainer, "train"), (trainer, "train_regressor"), (replay, "train_regressor")
STEPS = (
    (gain_tuning, "find_delays"),
    (main_gp, "find_responses"),
    (drift_gp, "tune_kernel"),
    (ssejitgpr, "fit_matern"),
    (tsvr, "tune_tsvr"),
    (htsvr, "tune_tsvr"),
    (tuning, "draw_pool"),
)
FEW_PREDICTIONS = 5  # are quicker to make than to look up

# For what a training was given: the reads that it made with their answers' digests, and its model.
_tunings = defaultdict(list)
_patches = []


def install():
    if FOLDER not in os.environ:  # a benchmark's launcher
        return
    for module, name in TRAININGS:
        setattr(module, name, _shared(getattr(module, name)))
    for module, name in STEPS:
        setattr(module, name, _remembered(getattr(module, name)))
    for kind in (JustInTimeMember, tsvr.TsvrMember):
        kind.predict_steps = _remembered_if_many(kind.predict_steps)


@contextmanager
def patching():
    """Gives a `MonkeyPatch` whose patches of the numerics suspend all sharing."""
    with pytest.MonkeyPatch.context() as patch:
        _patches.append(patch)
        try:
            yield patch
        finally:
            _patches.remove(patch)


def _numerics_are_patched():
    return any(
        "nowlab_models" in repr(target) for patch in _patches for target, *_ in patch._setattr
    )


def _remembered(step, key=lambda *arguments: arguments):
    def run_or_recall(*arguments, **keywords):
        if _numerics_are_patched():
            return step(*arguments, **keywords)
        file = folder / _digest((step.__qualname__, key(*arguments), keywords)).hex()
        if file.exists():
            return pickle.loads(file.read_bytes())
        result, draft = step(*arguments, **keywords), folder / uuid4().hex
        with suppress(OSError):  # some tests deny a process all writes
            draft.write_bytes(pickle.dumps(result))
            draft.rename(file)
        return result

    folder = Path(os.environ[FOLDER])
    return run_or_recall


def _remembered_if_many(predict_steps):
    last = threading.local()

    def key(member, library, steps):
        """A tuning tries many members on the same library and steps, which are digested once."""
        given = library, *steps
        if list(map(id, given)) != list(map(id, getattr(last, "given", ()))):
            last.given, last.digest = given, _digest(given)
        return member, last.digest

    remembered = _remembered(predict_steps, key)
    return lambda member, library, steps: (
        remembered if len(steps) > FEW_PREDICTIONS else predict_steps
    )(member, library, steps)


def _shared(train):
    """Wraps a function from `TrainingData` to a model."""

    def train_or_recall(data):
        if data.source or _numerics_are_patched():
            return train(data)
        known = _tunings[_given(data)]
        for reads, stored in known:
            if all(_digest(_read(data, *call)) == digest for call, digest in reads):
                return from_plain(pickle.loads(stored))
        noted = _NotedReads(data)
        model = train(replace(data, history=noted, text_of=noted.text_of, earlier=noted.earlier))
        if data.base is None or model.tuned_on != data.base.tuned_on:  # a plain update is cheap
            known.append((noted.reads, pickle.dumps(to_plain(model))))
        return model

    return train_or_recall


class _NotedReads:
    def __init__(self, data):
        self._data, self.reads = data, []

    def __getattr__(self, name):
        return partial(self._note, name)

    def _note(self, name, *arguments, **keywords):
        answer = _read(self._data, name, arguments, keywords)
        self.reads.append(((name, arguments, keywords), _digest(answer)))
        return answer


def _read(data, name, arguments, keywords):
    return getattr(data if name in vars(data) else data.history, name)(*arguments, **keywords)


def _given(data):
    fields = {name: one for name, one in vars(data).items() if not callable(one)}
    return _digest(fields | {"base": data.base and to_plain(data.base), "history": None})


def _digest(value):
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True  # so that it makes no difference which equal parts are one object
    pickler.dump(value)
    return hashlib.sha256(buffer.getvalue()).digest()
