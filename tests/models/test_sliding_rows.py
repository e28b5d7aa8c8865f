"""A window's derived rows are reused, and never differ from those that are derived anew."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nowlab_models.data import CalculatedTag, Rows, SensorSpec, Tag
from nowlab_models.derived import derivation
from nowlab_models.derived.derivation import Derivation
from nowlab_models.derived.sliding_rows import SlidingRows
from nowlab_models.preprocessing.memory_history import take_rows


@pytest.fixture
def history():
    values = np.random.default_rng(0).normal(size=(200, 2))
    values[::7, 1] = np.nan
    return Rows(np.arange(200.0), values)


def test_only_new_and_changed_rows_are_derived(history):
    def derive(rows):
        counts.append(len(rows))
        return Rows(rows.times, 2 * rows.values)

    def check(start, end):
        window = take_rows(history, slice(start, end))
        assert_array_equal(sliding.rows(window).values, 2 * window.values)

    counts, sliding = [], SlidingRows(derive)
    check(0, 50)
    check(3, 53)
    check(3, 52)
    history.values[42, 0] += 1  # in the very array that it was given
    check(3, 53)
    check(100, 150)
    assert counts == [50, 3, 11, 50]


def test_any_order_of_windows_gives_the_same_inputs(history, monkeypatch):
    monkeypatch.setattr(derivation, "COSTLY_STEPS", 0)
    inputs = Tag("a"), CalculatedTag("ratio", formula=("/", "a", "b"))
    running = CalculatedTag("runs", formula=(">", "b", -1.0))
    derived = Derivation(SensorSpec(inputs, Tag("y"), running=running))
    rng = np.random.default_rng(1)
    for start, size in rng.integers(0, 60, (200, 2)):
        history.values[rng.integers(120), rng.integers(2)] = rng.choice([np.nan, 0.0, -2.0, 3.0])
        window = take_rows(history, slice(start, start + size))
        assert_array_equal(derived.window_rows(window).values, derived.rows(window).values)
