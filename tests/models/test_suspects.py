from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import truncnorm

from benchmarks.plants import other_cases
from nowlab_models.data import LabResult, Tag
from nowlab_models.lab_evidence.verdicts import impute_censored
from nowlab_models.preprocessing.labels import Labels
from tests.models.simulated import numbers, simulate, spec_for

PLANT = simulate()
COUNT = 44


@pytest.fixture(scope="module")
def model():
    return PLANT.learn(COUNT)


def test_honest_results_are_not_suspect(model):
    assert not model.suspects


@pytest.mark.parametrize("factor", [10, 0.1, -1])
def test_a_typo_is_held_back(model, factor):
    wrong = PLANT.with_result(COUNT, value=factor * PLANT.results[COUNT].value)
    misled, at = wrong.learn(COUNT + 1, base=model), PLANT.after(COUNT + 1)
    assert list(misled.suspects) == [PLANT.results[COUNT].key]
    np.testing.assert_allclose(numbers(misled, PLANT, at), numbers(model, PLANT, at), atol=0.02)
    assert list(wrong.learn(COUNT + 10, base=misled).suspects) == list(misled.suspects)


def test_a_confirmed_result_is_never_suspect(model):
    vouched = PLANT.with_result(COUNT, value=PLANT.results[COUNT].value + 6, confirmed=True)
    moved, at = vouched.learn(COUNT + 1, base=model), PLANT.after(COUNT + 1, 3)
    assert not moved.suspects
    assert (numbers(moved, PLANT, at) - numbers(model, PLANT, at))[:, 0].min() > 0.5


def test_a_real_shift_gets_through_with_the_next_result(model):
    shifted = [replace(result, value=result.value + 8) for result in PLANT.results[COUNT:]]
    results = PLANT.results[:COUNT] + shifted
    first = PLANT.learn(0, results=results[: COUNT + 1], base=model)
    second = PLANT.learn(0, results=results[: COUNT + 2], base=first)
    assert len(first.suspects) == 1 and not second.suspects
    sixth, at = PLANT.learn(0, results=results[: COUNT + 6], base=second), PLANT.after(COUNT + 6)
    assert not sixth.suspects
    assert np.mean(numbers(sixth, PLANT, at)[:, 0] - PLANT.truth[at]) == pytest.approx(8, abs=1.5)


@pytest.mark.parametrize("index", [0, 4, 9])
def test_a_typo_among_the_first_results_does_no_harm(index):
    wrong = PLANT.with_result(index, value=10 * PLANT.results[index].value)
    model, at = wrong.learn(20), PLANT.after(20, 50)
    assert list(model.suspects) == [PLANT.results[index].key]
    value, lower, upper = numbers(model, PLANT, at).T
    assert np.std(value - PLANT.truth[at]) < 0.6 * PLANT.truth.std()
    assert np.median(upper - lower) < 4 * PLANT.truth.std()


def test_a_result_beyond_the_limits_is_suspect_and_says_why():
    spec = spec_for("lwpls", target=Tag("quality", 0, 27))
    model = PLANT.with_result(14, value=27.5).learn(15, spec=spec)
    assert "limits" in model.suspects[PLANT.results[14].key]


def test_absorb_drops_a_retracted_result(model):
    vouched = PLANT.with_result(COUNT, value=PLANT.results[COUNT].value + 6, confirmed=True)
    retracted = vouched.learn(COUNT + 1, base=model).absorb(PLANT.history, PLANT.results[:COUNT])
    at = PLANT.after(COUNT + 1)
    np.testing.assert_allclose(numbers(retracted, PLANT, at), numbers(model, PLANT, at), atol=0.1)


def test_a_loose_bound_teaches_next_to_nothing(model):
    bounded = PLANT.with_result(COUNT, value=40.0, qualifier="<").learn(COUNT + 1, base=model)
    at = PLANT.after(COUNT + 1)
    assert not bounded.suspects
    before, after = (numbers(one, PLANT, at)[:, 0] for one in (model, bounded))
    np.testing.assert_allclose(after, before, atol=0.1)


def test_a_loose_bound_is_no_outlier_to_a_tuning():
    model = PLANT.with_result(20, value=60.0, qualifier="<").learn(COUNT, "lwpls")
    at = PLANT.after(COUNT, 50)
    assert not model.suspects
    assert np.std(numbers(model, PLANT, at)[:, 0] - PLANT.truth[at]) < 0.4 * PLANT.truth.std()


@pytest.mark.parametrize("mean", [5.0, 9.5, 14.0])
def test_a_censored_value_is_the_mean_of_the_truncated_normal(mean):
    labels = Labels.of([LabResult(1, 0, 0, 10.0, "<"), LabResult(2, 0, 0, 10.0, ">")])
    bound = (10 - mean) / 2
    expected = [truncnorm.mean(a, b, mean, 2) for a, b in ((-np.inf, bound), (bound, np.inf))]
    np.testing.assert_allclose(impute_censored(labels, np.full(2, mean), np.full(2, 2.0)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("count", [89, 112])  # found as it arrives, and by a tuning
def test_a_jump_that_the_tags_show_is_no_shift(plant_data, count):
    # Batches run end to end, so the titre falls to nothing at each new one.
    case = next(one for one in other_cases(plant_data) if one.name == "penicillin_faulty")
    learned = case.learn(case.spec(), case.results[:count])
    assert not learned.suspects and not learned.state.library.offsets.any()


def test_a_change_of_unit_that_makes_most_results_impossible_is_uncertain():
    spec, sound = spec_for("linear", target=Tag("quality", 0, 1000)), PLANT.results[:12]
    results = sound + [replace(one, value=100 * one.value) for one in PLANT.results[12:45]]
    [estimate] = PLANT.learn(0, results=results, spec=spec).estimate(
        PLANT.rows, PLANT.after(45, 1), "linear"
    )
    assert estimate.status == "uncertain" and estimate.value < 30


def test_a_held_version_outlasts_more_suspects_than_it_remembers():
    plant, spec = simulate(180, every=2), spec_for("linear", target=Tag("quality", 0, 1000))
    results = plant.results[:24] + [replace(one, value=-1.0) for one in plant.results[24:]]
    held = plant.learn(24, spec=spec, alone=True).hold(plant.history, results, ())
    assert held.estimate(plant.rows, plant.after(180, 1), "linear")[0].status == "uncertain"


@pytest.mark.parametrize(("exact", "bounds", "limit"), [(24, 7, 30.0), (11, 5, 100.0)])
def test_a_run_of_loose_bounds_does_not_draw_the_estimate_to_them(exact, bounds, limit):
    loose = [replace(one, value=limit, qualifier="<") for one in PLANT.results[exact:][:bounds]]
    model, at = PLANT.learn(0, results=PLANT.results[:exact] + loose), PLANT.after(exact + bounds)
    assert np.abs(np.mean(numbers(model, PLANT, at)[:, 0] - PLANT.truth[at])) < PLANT.truth.std()
