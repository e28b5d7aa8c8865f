from dataclasses import replace

import numpy as np
import pytest

from nowlab_models.data import Tag
from nowlab_models.methods.linear.member import LinearMember
from nowlab_models.methods.lwpls.member import LwplsMember
from nowlab_models.preprocessing.memory_history import take_rows
from tests.models.simulated import FEED, HEAT, IDLE, TWIN, codes, numbers, simulate, spec_for

PLANT = simulate()
COUNT = 70
ROW = int(PLANT.after(COUNT)[5])


@pytest.fixture(scope="module")
def model():
    return PLANT.learn(COUNT)


def ask(model, plant, row=ROW, method="auto"):
    return model.estimate(plant.rows, np.array([row]), method)[0]


def lately(rows):
    return slice(ROW + 1 - rows, ROW + 1)


def test_healthy_running_is_mostly_good_and_a_setpoint_is_not_frozen(model):
    estimates = model.estimate(PLANT.rows, np.arange(400, ROW), "auto")
    assert np.mean([estimate.status == "good" for estimate in estimates]) > 0.85
    assert not any(code == "frozen" for e in estimates for code, _ in codes(e))


def test_a_missing_minor_tag_is_named_and_barely_matters(model):
    healthy, estimate = ask(model, PLANT), ask(model, PLANT.with_readings(lately(40), IDLE, np.nan))
    assert {("missing", "idle"), ("stale", "idle")} <= codes(estimate)
    assert {reason.severity for reason in estimate.reasons if reason.tag} == {"good"}
    assert estimate.value == pytest.approx(healthy.value, abs=0.1)


def test_a_dead_tag_is_inferred_from_its_twin(model):
    dead, at = PLANT.with_readings(slice(None), HEAT, np.nan), PLANT.after(COUNT, 40)
    moved = numbers(model, dead, at)[:, 0] - numbers(model, PLANT, at)[:, 0]
    assert moved.std() < 0.5 * np.tanh(PLANT.rows.values[at, TWIN]).std()


@pytest.mark.parametrize(("reading", "code"), [(np.nan, "missing"), (103.0, "frozen")])
def test_a_dead_dominant_tag_is_bad_and_widens_the_interval(model, reading, code):
    healthy = ask(model, PLANT)
    estimate = ask(model, PLANT.with_readings(lately(30), FEED, reading))
    assert (code, "feed") in codes(estimate) and estimate.status == "bad"
    assert estimate.upper - estimate.lower > 2 * (healthy.upper - healthy.lower)


def test_with_no_inputs_there_is_no_estimate(model):
    brief, lasting = (
        ask(model, PLANT.with_readings(lately(rows), slice(None), np.nan)) for rows in (1, 200)
    )
    assert brief.status == lasting.status == "bad" and lasting.value is None
    assert {("no_inputs", None), ("missing", "feed")} <= codes(lasting)


@pytest.mark.parametrize(("reading", "code"), [(9999.0, "out_of_range"), (180.0, "spike")])
def test_one_wild_reading_is_flagged_and_stays_out_of_later_lags(model, reading, code):
    wild, at = PLANT.with_readings(ROW, FEED, reading), np.arange(ROW - 2, ROW + 12)
    estimates = model.estimate(wild.rows, at, "auto")
    assert [(code, "feed") in codes(e) for e in estimates] == list(at == ROW)
    assert estimates[2].status != "good"
    missing = PLANT.with_readings(ROW, FEED, np.nan)
    np.testing.assert_array_equal(numbers(model, wild, at), numbers(model, missing, at))


def test_a_step_that_lasts_is_out_of_range_and_no_longer_a_spike(model):
    stepped = PLANT.with_readings(lately(4), FEED, PLANT.rows.values[lately(4), FEED] + 60)
    found = codes(ask(model, stepped))
    assert ("out_of_range", "feed") in found and ("spike", "feed") not in found


def test_wild_readings_stay_out_of_training():
    rows = [PLANT.results[index].key for index in (3, 20)]
    wild, missing = (PLANT.with_readings(rows, HEAT, reading) for reading in (1e300, np.nan))
    ours, theirs = (numbers(p.learn(25, "lwpls"), PLANT, PLANT.after(25)) for p in (wild, missing))
    np.testing.assert_allclose(ours, theirs)


def test_ordinary_readings_in_a_new_combination_are_flagged(model):
    odd = PLANT.with_readings(lately(3), HEAT, [63.4, 63.5, 63.6])
    odd = odd.with_readings(lately(3), TWIN, [-1.7, -1.8, -1.9])
    found = {code for code, _ in codes(ask(model, odd))}
    assert "novel_combination" in found and "out_of_range" not in found


def test_overdue_results_are_measured_in_sample_time(model):
    assert ("lab_overdue", None) not in codes(ask(model, PLANT))
    assert ("lab_overdue", None) in codes(ask(model, PLANT, ROW + 60))


def test_a_pinned_model_that_falls_behind_the_last_lab_value_says_so():
    model = PLANT.learn(30, "lwpls")
    flat = [replace(result, value=20.0, confirmed=True) for result in PLANT.results[30:60]]
    pinned = model.absorb(PLANT.history, PLANT.results[:30] + flat, learn=False)
    row = PLANT.after(60)[0]
    assert ("behind_last_lab", None) in codes(ask(pinned, PLANT, row, "lwpls"))
    assert ("behind_last_lab", None) not in codes(ask(model, PLANT, row, "lwpls"))


def test_a_row_with_no_history_says_that_its_lags_are_guessed(model):
    alone = replace(PLANT, rows=take_rows(PLANT.rows, lately(1)))
    estimate = ask(model, alone, 0)
    assert ("short_history", None) in codes(estimate) and estimate.status == "uncertain"


def test_a_shutdown_gives_no_estimate_and_stays_out_of_training():
    spec, down = spec_for("lwpls", running=Tag("feed", low=50)), slice(100, 130)
    stopped = PLANT.with_readings(down, FEED, 0.0)
    models = [stopped.with_readings(down, HEAT, heat).learn(30, spec=spec) for heat in (20, 65)]
    assert models[0].summary().labels == 27
    ours, theirs = (numbers(model, PLANT, PLANT.after(30)) for model in models)
    np.testing.assert_array_equal(ours, theirs)
    estimate = ask(models[0], stopped, 120, "lwpls")
    assert estimate.value is None and codes(estimate) == {("not_running", "feed")}


def test_a_historians_row_of_zeros_is_not_learned():
    stood = PLANT.with_readings(slice(100, 130), slice(None), 0.0)
    for index in (6, 7, 8):
        stood = stood.with_result(index, value=0.0)
    model = stood.learn(30, "lwpls")
    assert (model.summary().labels, model.suspects) == (27, {})


def test_a_failing_member_is_reported_and_never_replaced_by_a_mean(model, monkeypatch):
    for member in (LinearMember, LwplsMember):
        monkeypatch.setattr(member, "predict", lambda *_: np.nan)
    assert ("member_failed", None) in codes(ask(model, PLANT))
    alone = ask(model, PLANT, method="lwpls")
    assert alone.value is None and ("model_failed", None) in codes(alone)


def test_a_level_learned_from_bounds_alone_is_not_good():
    bounds = [replace(result, value=0.5, qualifier="<") for result in PLANT.results[:12]]
    estimate = ask(PLANT.learn(0, "lwpls", bounds), PLANT, PLANT.after(12)[0], "lwpls")
    assert estimate.value <= 0.5 and ("mostly_censored", None) in codes(estimate)


def test_an_estimate_far_outside_the_limits_is_not_good():
    model = PLANT.learn(12, spec=spec_for("lwpls", target=Tag("quality", 100, 200)))
    estimate = ask(model, PLANT, PLANT.after(12)[0], "lwpls")
    assert estimate.value == 100 and ("beyond_limits", None) in codes(estimate)


def test_a_steady_tag_that_idles_at_a_tenth_of_its_level_is_a_shutdown(model):
    assert ("shutdown", "heat") in codes(ask(model, PLANT.with_readings(lately(5), HEAT, 6.0)))
