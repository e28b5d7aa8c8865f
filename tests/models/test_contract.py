"""What every lab-driven method promises the service."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nowlab_models.contract import MAX_WINDOW, NotEnoughDataError, TrainingData
from nowlab_models.data import Rows, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.registry import train
from tests.models.simulated import METHODS, PERIOD, numbers, simulate, spec_for

PLANT = simulate()
COUNT = 40


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    return PLANT.learn(COUNT, request.param)


def test_every_served_method_beats_the_spread_of_the_target(model):
    at = PLANT.after(COUNT, 60)
    served = model.summary().methods
    assert {model.spec.method, "lwpls", "ssejitgpr"} <= set(served)
    for method in served:
        errors = numbers(model, PLANT, at, method)[:, 0] - PLANT.truth[at]
        assert np.sqrt(np.mean(errors**2)) < 0.45 * PLANT.truth.std(), method


def test_one_by_one_in_a_burst_and_cold_give_the_same_model(model):
    stepped = model
    for count in range(COUNT + 1, COUNT + 9):
        stepped = PLANT.learn(count, model.spec.method, base=stepped)
    burst = PLANT.learn(count, model.spec.method, base=model)
    cold = PLANT.learn(count, model.spec.method)
    assert stepped.tuned_on == burst.tuned_on == cold.tuned_on > model.tuned_on
    at = PLANT.after(count)
    for other in (burst, cold):
        np.testing.assert_allclose(numbers(other, PLANT, at), numbers(stepped, PLANT, at), 1e-8)


def test_samples_after_the_last_result_change_nothing(model):
    last = PLANT.rows.times.searchsorted(PLANT.results[COUNT - 1].drawn, "right")
    past = MemoryHistory(take_rows(PLANT.rows, slice(last)))
    blind = train(TrainingData(model.spec, past, PLANT.results[:COUNT]))
    at = PLANT.after(COUNT)
    np.testing.assert_array_equal(numbers(blind, PLANT, at), numbers(model, PLANT, at))


def test_an_answer_depends_only_on_its_window(model):
    at, method = PLANT.after(COUNT), model.spec.method
    assert model.window <= MAX_WINDOW and model.period == PERIOD
    for row, together in zip(at, model.estimate(PLANT.rows, at, method), strict=True):
        window = take_rows(PLANT.rows, slice(row + 1 - model.window, row + 1))
        assert model.estimate(window, np.array([model.window - 1]), method) == [together]


def test_a_pickled_model_answers_and_learns_alike(model):
    loaded, at = pickle.loads(pickle.dumps(model)), PLANT.after(COUNT)
    np.testing.assert_array_equal(numbers(loaded, PLANT, at), numbers(model, PLANT, at))
    ours, theirs = (PLANT.learn(COUNT + 1, model.spec.method, base=m) for m in (model, loaded))
    np.testing.assert_allclose(numbers(ours, PLANT, at), numbers(theirs, PLANT, at), 1e-10)


def test_learning_on_leaves_the_base_as_it_was(model):
    before = pickle.dumps(model)
    PLANT.learn(COUNT + 2, model.spec.method, base=model)
    model.absorb(PLANT.history, PLANT.results[1 : COUNT + 2])
    assert pickle.dumps(model) == before


readings = st.sampled_from([np.nan, np.inf, -1e300, 1e300, 9999.0, 0.0, 1e-300, 60.0, 100.0])


@given(st.lists(st.tuples(st.floats(0, 1e6), *[readings] * 5), min_size=1, max_size=12))
def test_any_rows_give_finite_numbers_or_a_bad_status(model, table):
    table = np.array(table)
    rows = Rows(PLANT.rows.times[400] + table[:, 0].cumsum(), table[:, 1:])
    for estimate in model.estimate(rows, np.arange(len(rows)), model.spec.method):
        if estimate.value is None:
            assert estimate.status == "bad"
        else:
            assert -100 < estimate.lower < estimate.value < estimate.upper < 100


def test_an_explanation_adds_up(model):
    (estimate,) = model.estimate(PLANT.rows, PLANT.after(COUNT, 1), model.spec.method, True)
    why = estimate.explanation
    total = why.baseline + sum(why.contributions.values()) + why.lab_correction
    assert total == pytest.approx(estimate.value)
    assert sum(why.members.values()) == pytest.approx(1)
    assert set(why.similar) <= {(result.drawn, result.value) for result in PLANT.results}


def test_the_summary_is_plain_json(model):
    summary = model.summary()
    plain = [summary.insights, *((one.params, one.metrics) for one in summary.methods.values())]
    json.dumps(plain, allow_nan=False)
    assert summary.labels == COUNT
    assert summary.trained_range[1] == PLANT.results[COUNT - 1].drawn
    assert sum(tag.importance for tag in summary.tags) == pytest.approx(1)


def test_trial_errors_cover_the_newest_results(model):
    errors = model.trial_errors()
    assert list(errors) == [result.key for result in PLANT.results[COUNT - len(errors) : COUNT]]
    assert len(errors) >= 16 and np.std(list(errors.values())) < 0.6 * PLANT.truth.std()


def test_absorbing_comes_close_to_learning(model):
    method, at = model.spec.method, PLANT.after(COUNT + 1)
    lifted = PLANT.with_result(COUNT, value=PLANT.results[COUNT].value + 0.6)
    absorbed = numbers(model.absorb(lifted.history, lifted.results[: COUNT + 1]), PLANT, at)
    learned = numbers(lifted.learn(COUNT + 1, method, base=model), PLANT, at)
    assert not np.array_equal(absorbed, numbers(model, PLANT, at))
    np.testing.assert_allclose(absorbed[:, 0], learned[:, 0], atol=0.3)


def test_a_pinned_model_keeps_its_values_and_widens_its_interval(model):
    shifted = [replace(result, value=result.value + 2) for result in PLANT.results[COUNT:55]]
    pinned = model.absorb(PLANT.history, PLANT.results[:COUNT] + shifted, learn=False)
    before, after = (numbers(one, PLANT, PLANT.after(55)) for one in (model, pinned))
    np.testing.assert_array_equal(after[:, 0], before[:, 0])
    assert (after[:, 2] - after[:, 1] > 1.3 * (before[:, 2] - before[:, 1])).all()


@pytest.mark.parametrize("method", METHODS)
def test_too_few_results_say_how_many_more_are_needed(method):
    with pytest.raises(NotEnoughDataError, match="3 more"):
        PLANT.learn(7, method)


@pytest.mark.parametrize("method", METHODS)
def test_estimates_stay_within_the_limits_of_the_target(method):
    model = PLANT.learn(12, spec=spec_for(method, target=Tag("quality", 19, 21.5)))
    found = numbers(model, PLANT, PLANT.after(12, 400))
    assert found.min() == 19 and found.max() == 21.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0.0, 3e7])
def test_a_constant_target_on_constant_tags_is_reproduced(method, value):
    flat = PLANT.with_readings(slice(None), slice(None), 1.0)
    model = flat.learn(0, method, [replace(r, value=value) for r in PLANT.results[:14]])
    assert numbers(model, flat, [300])[0, 0] == pytest.approx(value, rel=1e-5, abs=1e-2)


def test_lags_never_reach_into_another_batch(model):
    row = PLANT.after(COUNT)[-1]
    batches = np.where(np.arange(len(PLANT.rows)) < row - 1, "earlier", "own").astype(object)
    changed = PLANT.rows.values + (batches == "earlier")[:, None] * PLANT.rows.values.std(axis=0)

    def estimate(values, ids):
        return model.estimate(
            Rows(PLANT.rows.times, values, ids), np.array([row]), model.spec.method
        )

    assert estimate(changed, batches) == estimate(PLANT.rows.values, batches)
    assert estimate(changed, None) != estimate(PLANT.rows.values, None)
