"""Spares a test the tuning that an earlier test has done on the very same data.

Hundreds of tests begin with one history, and a model is a function of what it is given and reads.
So a stored model is used only if the test's own service answers each of those reads as before.
`tests/models` calls the numerics directly, and so never comes here.
"""

import hashlib
import io
import pickle
from collections import defaultdict
from dataclasses import replace
from functools import partial

from nowlab_models.serialization import from_plain, to_plain

# For what a training was given: the reads that it made with their answers' digests, and its model.
_tunings = defaultdict(list)


def shared(train):
    """Wraps a function from `TrainingData` to a model."""

    def train_or_recall(data):
        if data.source:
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
