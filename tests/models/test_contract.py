"""What every method in the registry promises the service. `-k NAME` runs one method's cases."""

import json
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from nowlab_models.contract import MAX_WINDOW, Classifier, NotEnoughDataError, Regressor
from nowlab_models.data import Rows, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.reasons import status_of
from nowlab_models.registry import served_methods, split_params, train
from nowlab_models.serialization import from_plain, to_plain
from tests.models.cases import CASES, COUNT, PLANT, stored_and_loaded
from tests.models.simulated import numbers, spec_for


def cases(wanted):
    return pytest.mark.parametrize("case", list(filter(wanted, CASES)), ids=str)


every_case = cases(lambda case: True)
classifiers = cases(lambda case: case.method.classifies)
regressors = cases(lambda case: not case.method.classifies)
batch_regressors = cases(lambda case: case.data.spec.batch)
# Those that learn from their own lab results alone, sample by sample. They run on PLANT.
lab_trained = cases(lambda case: case.method.needs.min_results and case.rows is PLANT.rows)


@every_case
def test_the_model_is_what_the_record_says(case):
    assert isinstance(case.model, Classifier if case.method.classifies else Regressor)
    assert case.model.spec == case.data.spec
    assert list(case.model.summary().methods) == [one.name for one in served_methods(case.method)]


@every_case
def test_an_unknown_param_is_refused(case):
    with pytest.raises(ValueError, match="no_such_param"):
        split_params(case.method, {"no_such_param": 1})
    with pytest.raises(ValueError, match="no_such_param"):
        train(replace(case.data, spec=replace(case.data.spec, params={"no_such_param": 1})))


@every_case
def test_without_labels_it_says_that_data_is_lacking(case):
    with pytest.raises(NotEnoughDataError):
        train(replace(case.data, results=(), fault_labels=(), source=None))


@every_case
def test_an_answer_depends_only_on_its_window(case):
    model = case.model
    assert model.window <= MAX_WINDOW
    assert model.period == np.median(np.diff(np.unique(case.rows.times)))
    for row, together in zip(case.at, case.answers(model), strict=True):
        window = take_rows(case.rows, slice(max(row + 1 - model.window, 0), row + 1))
        assert case.answers(model, window, [len(window) - 1]) == [together]


@every_case
def test_a_stored_model_answers_and_learns_on_exactly_alike(case):
    model, loaded = case.model, stored_and_loaded(case.model)
    assert case.answers(loaded) == case.answers(model)
    lean = from_plain(to_plain(model), lean=True)
    assert case.answers(lean) == case.answers(model)
    assert lean.summary().tags == model.summary().tags  # which a tank reads as it answers
    assert loaded.summary() == model.summary()
    assert_equal(to_plain(loaded), to_plain(model))
    if case.method.classifies:  # it is trained afresh each time
        assert case.answers(train(case.data)) == case.answers(loaded)
        return
    history, results = case.later.history, case.later.results[:-6]
    for learn_on in (
        lambda base: train(replace(case.later, results=results, base=base)),
        lambda base: base.absorb(history, results),
    ):
        ours, theirs = learn_on(model), learn_on(loaded)
        assert case.answers(ours) == case.answers(theirs) != case.answers(model)


@every_case
def test_inputs_and_the_base_are_left_as_they_were(case):
    def everything():
        samples = case.data.history.before(np.inf, 10**6)
        return [to_plain(case.model), vars(samples), vars(case.rows), case.at, data.results]

    data = replace(case.later, results=case.later.results[:-6])
    before = deepcopy(everything())
    case.answers(case.model)
    if case.method.classifies:
        train(data)
    else:
        train(replace(data, base=case.model))
        case.model.absorb(data.history, data.results[1:])
    assert_equal(everything(), before)


readings = st.sampled_from([np.nan, np.inf, -1e300, 1e300, 9999.0, 0.0, 1e-300, 50.0, 60.0, 100.0])


@every_case
@given(st.lists(st.tuples(st.floats(0, 1e6), *[readings] * 5), min_size=1, max_size=12))
def test_any_rows_give_finite_numbers_or_a_bad_status(case, table):
    table, spec = np.array(table), case.data.spec
    batches = np.full(len(table), "new", object) if spec.batch else None
    times = case.rows.times[case.at[0]] + table[:, 0].cumsum()
    rows = Rows(times, table[:, 1 : 1 + len(spec.inputs)], batches)
    for answer in case.answers(case.model, rows, range(len(rows))):
        if case.method.classifies:
            assert sum(answer.probabilities.values()) == pytest.approx(1)
            assert np.isfinite([figures for _, *figures in answer.tags]).all()
        elif answer.value is None:
            assert (answer.lower, answer.upper, answer.status) == (None, None, "bad")
        else:
            assert -300 < answer.lower < answer.value < answer.upper < 300


@every_case
def test_with_no_readings_the_answer_is_bad(case):
    blank = replace(case.rows, values=np.full_like(case.rows.values, np.nan))
    [answer] = case.answers(case.model, blank, case.at[:1])
    assert status_of(answer.reasons) == "bad"


@every_case
def test_the_summary_is_plain_json(case):
    summary = case.model.summary()
    json.dumps(asdict(summary), allow_nan=False)
    assert {tag.tag for tag in summary.tags} == {tag.name for tag in case.data.spec.inputs}
    assert sum(tag.importance for tag in summary.tags) == pytest.approx(1)


@classifiers
def test_labeled_classes_are_recognised(case):
    assert np.mean([one.fault for one in case.answers(case.model)] == case.truth) > 0.9


@regressors
def test_every_served_method_beats_the_spread_of_the_target(case):
    spread = np.std([result.value for result in case.later.results])
    for method in case.model.summary().methods:
        values = [one.value for one in case.model.estimate(case.rows, case.at, method)]
        assert np.sqrt(np.mean((values - case.truth) ** 2)) < 0.5 * spread, method


@regressors
def test_a_method_that_it_does_not_serve_is_refused(case):
    with pytest.raises(ValueError, match="no_such_method"):
        case.model.estimate(case.rows, case.at, "no_such_method")


@regressors
def test_one_by_one_in_a_burst_and_cold_give_the_same_model(case):
    stepped, results = case.model, case.later.results
    for count in range(len(case.data.results), len(results)):
        stepped = train(replace(case.later, results=results[: count + 1], base=stepped))
    for other in (train(replace(case.later, base=case.model)), train(case.later)):
        assert_allclose(case.numbers(other), case.numbers(stepped), 1e-8)
        if case.method.members:
            assert other.tuned_on == stepped.tuned_on > case.model.tuned_on


@regressors
def test_an_explanation_adds_up(case):
    [estimate] = case.model.estimate(case.rows, case.at[:1], case.method.name, explain=True)
    why = estimate.explanation
    assert list(why.contributions) == [tag.name for tag in case.data.spec.inputs]
    total = why.baseline + sum(why.contributions.values()) + why.lab_correction
    assert total == pytest.approx(estimate.value)
    assert sum(why.members.values()) == pytest.approx(1)
    assert set() < set(why.similar) <= {(one.drawn, one.value) for one in case.data.results}


@regressors
def test_the_value_is_the_unbiased_one_plus_the_bias(case):
    for one in case.answers(case.model, at=case.at[:3]):
        assert one.unbiased + one.bias == pytest.approx(one.value)


@cases(lambda case: not (case.method.classifies or case.data.spec.batch))
def test_what_if_settles_where_a_step_in_the_rows_does_and_at_the_stated_gain(case):
    model, method, row = case.model, case.method.name, int(case.at[-1])
    gain = max(model.gains(method), key=lambda one: abs(one.gain) * one.step)
    step = 0.5 * gain.step * np.array([tag.name == gain.tag for tag in model.spec.inputs])
    outlook = model.what_if(case.rows, row, method, step)
    [now], [heading] = case.answers(model, at=[row]), model.headings(case.rows, [row], method)
    assert outlook.unchanged[0] == pytest.approx(now.value)
    assert outlook.unchanged[-1] == pytest.approx(heading)
    assert outlook.values[-1] == pytest.approx(outlook.settled.value)
    assert outlook.values[-1] - heading == pytest.approx(gain.gain * step.sum(), rel=0.35)


@cases(lambda case: case.method.members)
def test_a_held_model_moves_only_its_bias(case):
    known, model = case.data.results, case.model
    shifted = [replace(one, value=one.value + 4) for one in case.later.results[len(known) :]]
    first = model.hold(case.data.history, known, ())
    held = model.hold(case.data.history, [*known, *shifted], (), first)
    assert case.answers(held) == case.answers(model.hold(case.data.history, [*known, *shifted], ()))
    for before, after in zip(case.answers(first), case.answers(held), strict=True):
        assert after.unbiased == pytest.approx(before.unbiased)
        assert after.bias - before.bias == pytest.approx(4, abs=1.2)


@regressors
def test_trial_errors_cover_the_newest_results(case):
    errors, results = case.model.trial_errors(), case.data.results
    assert set(errors) == {result.key for result in results[-len(errors) :]}
    assert len(errors) >= min(16, len(results) - 4)
    assert np.median(np.abs(list(errors.values()))) < 0.5 * np.std([one.value for one in results])


@regressors
def test_a_pinned_model_keeps_its_values_and_widens_its_interval(case):
    known, model = case.data.results, case.model
    shifted = [replace(one, value=one.value + 4) for one in case.later.results[len(known) :]]
    pinned = model.absorb(case.data.history, [*known, *shifted], learn=False)
    before, after = case.numbers(model), case.numbers(pinned)
    assert_array_equal(after[:, 0], before[:, 0])
    assert (after[:, 2] - after[:, 1] > 1.3 * (before[:, 2] - before[:, 1])).all()


@regressors
def test_estimates_stay_within_the_limits_of_the_target(case):
    results = case.data.results[:12]
    low, high = np.quantile([one.value for one in results], [0.1, 0.9])
    spec = replace(case.data.spec, target=Tag("quality", low, high))
    model = train(replace(case.data, spec=spec, results=results))
    found = case.answers(model, at=range(0, len(case.rows), 7))
    assert all(low <= one.lower <= one.value <= one.upper <= high for one in found)
    assert any(one.lower == low or one.upper == high for one in found)


@batch_regressors
def test_a_running_batch_is_never_good(case):
    [early] = case.answers(case.model, at=[case.at[0] - 20])
    assert early.status != "good"
    assert "batch_incomplete" in {reason.code for reason in early.reasons}


@lab_trained
def test_samples_after_the_last_result_change_nothing(case):
    drawn = PLANT.results[COUNT - 1].drawn
    past = take_rows(PLANT.rows, slice(PLANT.rows.times.searchsorted(drawn, "right")))
    blind = train(replace(case.data, history=MemoryHistory(past)))
    assert_array_equal(case.numbers(blind), case.numbers(case.model))
    summary = case.model.summary()
    assert (summary.labels, summary.trained_range[1]) == (COUNT, drawn)


@lab_trained
def test_absorbing_comes_close_to_training(case):
    model, at = case.model, PLANT.after(COUNT + 1)
    lifted = PLANT.with_result(COUNT, value=PLANT.results[COUNT].value + 0.6)
    absorbed = numbers(model.absorb(lifted.history, lifted.results[: COUNT + 1]), PLANT, at)
    trained = numbers(lifted.learn(COUNT + 1, case.method.name, base=model), PLANT, at)
    assert not np.array_equal(absorbed, numbers(model, PLANT, at))
    assert_allclose(absorbed[:, 0], trained[:, 0], atol=0.3)


@lab_trained
def test_too_few_results_say_how_many_more_are_needed(case):
    with pytest.raises(NotEnoughDataError, match="3 more"):
        PLANT.learn(case.method.needs.min_results - 3, case.method.name)


@lab_trained
@pytest.mark.parametrize("value", [0.0, 3e7])
def test_a_constant_target_on_constant_tags_is_reproduced(case, value):
    flat = PLANT.with_readings(slice(None), slice(None), 1.0)
    results = [replace(result, value=value) for result in PLANT.results[:14]]
    model = flat.learn(0, results=results, spec=spec_for(case.method.name))
    assert numbers(model, flat, [300])[0, 0] == pytest.approx(value, rel=1e-5, abs=1e-2)


@lab_trained
def test_lags_never_reach_into_another_batch(case):
    row = case.at[9]
    batches = np.where(np.arange(len(PLANT.rows)) < row - 1, "earlier", "own").astype(object)
    changed = PLANT.rows.values + (batches == "earlier")[:, None] * PLANT.rows.values.std(axis=0)

    def estimate(values, ids):
        return case.answers(case.model, Rows(PLANT.rows.times, values, ids), [row])

    assert estimate(changed, batches) == estimate(PLANT.rows.values, batches)
    if case.method.members:
        assert estimate(changed, None) != estimate(PLANT.rows.values, None)
