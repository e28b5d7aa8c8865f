"""A bound on a gain, and a declared delay, hold for every method that serves."""

from dataclasses import replace
from functools import cache
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nowlab_models.contract import NotEnoughDataError
from nowlab_models.data import Declaration
from nowlab_models.registry import train
from tests.models.cases import CASES, COUNT, PLANT, stored_and_loaded
from tests.models.simulated import FEED, HEAT, IDLE, PERIOD, TAGS, TWIN, numbers, spec_for

# The true gains are 0.4 for feed, up to 0.5 for heat, and 0 for idle. Twin copies heat.
BOUNDS = {FEED: (0.45, 0.6), HEAT: (0.0, inf), IDLE: (-0.2, -0.2)}
DECLARED = {tag: Declaration(bounds) for tag, bounds in BOUNDS.items()}
REFUSED = {"out_of_range", "spike", "frozen"}


@cache
def bounded(kind):
    if kind == "trained":
        return PLANT.learn(COUNT, spec=spec_for(declared=DECLARED))
    later = PLANT.history, PLANT.results[: COUNT + 6]
    model = stored_and_loaded(bounded("trained"))
    return model.absorb(*later) if kind == "absorbed" else model.hold(*later, ())


@settings(max_examples=300)
@given(
    kind=st.sampled_from(["trained", "absorbed", "held"]),
    method=st.integers(0, 20),
    tag=st.sampled_from(list(BOUNDS)),
    size=st.tuples(st.sampled_from([-1, 1]), st.floats(-3, 2.5)).map(lambda s: s[0] * 10 ** s[1]),
    row=st.integers(150, len(PLANT.rows) - 1),
    offsets=st.lists(st.floats(-12, 12), min_size=5, max_size=5),
    lost=st.sampled_from([None, TWIN]),
)
def test_no_step_at_any_operating_point_breaks_a_bound(kind, method, tag, size, row, offsets, lost):
    model, stds = bounded(kind), PLANT.rows.values.std(axis=0)
    method = list(model.combinations)[method % len(model.combinations)]
    values = PLANT.rows.values + stds * offsets
    if lost:
        values[:, lost] = np.nan  # it would be inferred from heat, which must not add to its gain
    step = size * stds[tag]
    before, after = (
        model.estimate(replace(PLANT.rows, values=values + move), [row], method)[0]
        for move in (0, step * np.eye(5)[tag])
    )
    low, high = BOUNDS[tag]
    if abs(size + offsets[tag]) < 35:
        assert low - 1e-7 <= (after.value - before.value) / step <= high + 1e-7
    elif (
        after.value is not None and not low <= round((after.value - before.value) / step, 7) <= high
    ):
        refusals = [one for one in after.reasons if one.tag == TAGS[tag] and one.code in REFUSED]
        assert any(one.severity == "uncertain" for one in refusals)


def test_a_bound_that_is_true_costs_little_and_leaves_the_rest_curved():
    at, spec = PLANT.after(COUNT, 150), spec_for(declared={FEED: Declaration((0.0, inf))})
    models = [PLANT.learn(COUNT, spec=one) for one in (spec, spec_for())]
    errors = [np.std(numbers(one, PLANT, at)[:, 0] - PLANT.truth[at]) for one in models]
    assert errors[0] < 1.1 * errors[1]
    low, high = models[0].gains("auto")[HEAT].spread
    assert high > 1.3 * low


def test_a_bounded_model_is_the_same_one_by_one_in_a_burst_and_cold():
    spec, at = spec_for("lwpls", declared=DECLARED), PLANT.after(24)
    first = stepped = PLANT.learn(18, spec=spec)
    for count in range(19, 25):
        stepped = PLANT.learn(count, spec=spec, base=stepped)
    for other in (PLANT.learn(24, spec=spec, base=first), PLANT.learn(24, spec=spec)):
        assert_allclose(numbers(other, PLANT, at), numbers(stepped, PLANT, at), 1e-8)


def test_every_input_may_be_bounded():
    declared = {tag: Declaration((-1.0, 1.0)) for tag in range(5)}
    model, at = PLANT.learn(20, spec=spec_for(declared=declared)), PLANT.after(20, 50)
    for method in model.combinations:
        estimates = model.estimate(PLANT.rows, at, method, explain=True)
        assert np.std([one.value for one in estimates] - PLANT.truth[at]) < 0.5
        why = estimates[0].explanation
        total = why.baseline + sum(why.contributions.values()) + why.lab_correction
        assert total == pytest.approx(estimates[0].value)


@pytest.mark.parametrize("dynamics", [True, False])
def test_nothing_comes_through_before_a_declared_dead_time(dynamics):
    declared = {HEAT: Declaration(dead_time=40 * PERIOD, lag=0.0)}
    model = PLANT.learn(20, spec=spec_for(declared=declared, dynamics=dynamics))
    at, values = np.arange(400, 441), PLANT.rows.values
    stepped = PLANT.with_readings(slice(400, None), HEAT, values[400:, HEAT] + 1)
    for method in model.combinations:
        before, after = (numbers(model, one, at, method)[:, 0] for one in (PLANT, stepped))
        assert_array_equal(before[:-1], after[:-1])
        assert before[-1] != after[-1]
    assert model.gains("auto")[HEAT].dead_time == 40 * PERIOD


@pytest.mark.parametrize("handle", [False, True])
def test_only_a_declared_handle_may_jump_and_stand_still(handle):
    declared = {FEED: Declaration(handle=True)} if handle else {}
    model, held = (
        PLANT.learn(20, spec=spec_for("linear", declared=declared)),
        PLANT.rows.values[299, FEED],
    )
    plant = PLANT.with_readings(slice(300, None), FEED, held).with_readings(
        slice(330, None), FEED, held + 100
    )
    found = {
        one.code for e in model.estimate(plant.rows, [329, 330], "linear") for one in e.reasons
    }
    assert found & {"frozen", "spike"} == (set() if handle else {"frozen", "spike"})


def test_a_delay_beyond_what_a_model_can_read_says_so():
    with pytest.raises(NotEnoughDataError, match="Send them at least"):
        PLANT.learn(20, spec=spec_for(declared={HEAT: Declaration(dead_time=5000 * PERIOD)}))


def test_a_method_that_cannot_keep_a_bound_does_not_serve():
    case = next(one for one in CASES if not (one.method.members or one.method.classifies))
    spec = replace(case.data.spec, declared={0: Declaration((0.0, 1.0))})
    with pytest.raises(NotEnoughDataError, match="cannot keep"):
        train(replace(case.data, spec=spec))
