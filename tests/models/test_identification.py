"""What history can and cannot tell of the gains, on the simulated splitter."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.control.splitter import (
    AMBIENT,
    DAY,
    FEED,
    GAINS,
    LAB_EVERY,
    MAIN,
    PRESSURE,
    REFLUX,
    TEMPERATURE,
    Splitter,
)
from benchmarks.plants import Case
from nowlab_models.data import Declaration
from nowlab_models.ensemble import library, library_rows, main_gp
from nowlab_models.ensemble.gain_report import _within_limits
from tests.support.process import Process

RESULTS = 112  # a tuning's count, so that a cold start makes few others
NOW = 2 * LAB_EVERY + RESULTS * LAB_EVERY


def learned(plant, count=RESULTS, method="linear", base=None, **spec):
    case = plant.case()
    return case.learn(replace(case.spec(method), **spec), case.results[:count], base)


@cache
def under_control(method):
    plant = Splitter.controlled("linear", 0, days=60)
    return plant, learned(plant, method=method)


def during_step(model, plant, tag, size, method="linear"):
    """For each row of a step: its estimate, how far that has moved, and how far the truth has."""
    at, stepped = np.arange(NOW, NOW + 16), plant.stepped(tag, size, slice(NOW, None))
    before, after = (model.estimate(one.case().rows, at, method) for one in (plant, stepped))
    moved = [new.value - old.value for old, new in zip(before, after, strict=True)]
    return list(zip(after, moved, (stepped.truth - plant.truth)[at], strict=True))


def test_open_loop_history_identifies_gains_and_delays():
    gains = learned(Splitter.open_loop("collinear", 1)).gains("linear")
    for tag in MAIN:
        assert gains[tag].unidentified is None and gains[tag].step_test is None
        assert gains[tag].gain == pytest.approx(GAINS[tag], rel=0.2)
    assert gains[TEMPERATURE].dead_time + gains[TEMPERATURE].lag == pytest.approx(4500, rel=0.25)


@pytest.mark.slow
def test_under_control_autos_gains_hold_up_and_are_marked():
    plant, model = under_control("auto")
    gains = model.gains("auto")
    assert [gains[tag].unidentified for tag in MAIN] == ["feedback", *["tied_to_feedback"] * 2]
    assert gains[PRESSURE].partner == "x0" and gains[AMBIENT].unidentified == "no_effect"
    for tag in MAIN:
        assert 0.55 < gains[tag].gain / GAINS[tag] < 1.45
        assert gains[tag].interval is None and bool(gains[tag].step_test) == (tag == TEMPERATURE)
    for size in (-3, 3):
        for estimate, _, _ in during_step(model, plant, TEMPERATURE, size, "auto")[2:]:
            assert "gain_unknown" in {one.code for one in estimate.reasons}
    usual = model.estimate(plant.case().rows, np.arange(NOW - 20, NOW + 12), "auto")
    assert all(one.status == "good" for one in usual)


def test_the_suggested_step_test_settles_the_gain_before_any_retuning():
    plant, model = under_control("linear")
    test = model.gains("linear")[TEMPERATURE].step_test
    assert test.hold == 8 * 3600 and test.moves <= 10 and 0.5 < test.step < 3
    for move in range(test.moves):
        first = NOW + 1 + move * LAB_EVERY
        plant = plant.stepped(
            TEMPERATURE, test.step * (-1) ** move, slice(first, first + LAB_EVERY)
        )
    later = learned(plant, RESULTS + test.moves + 2, base=model)
    assert later.tuned_on == model.tuned_on and not later.suspects
    for tag in (TEMPERATURE, PRESSURE):
        gain = later.gains("linear")[tag]
        assert gain.unidentified is None and gain.gain == pytest.approx(GAINS[tag], rel=0.2)


def test_no_test_is_suggested_that_cannot_be_done():
    plant = under_control("linear")[0]
    case = plant.case()
    twinned = replace(case, values=np.column_stack([case.values, case.values[:, TEMPERATURE]]))
    usual = case.values[:, TEMPERATURE].mean()
    narrow = replace(case.spec("linear").inputs[TEMPERATURE], high=usual + 0.5)
    model = under_control("linear")[1]
    gain = model.gains("linear")[TEMPERATURE]
    assert (
        _within_limits(model.state.gain_fit.findings[TEMPERATURE].step_test, gain, narrow) is None
    )
    gains = twinned.learn(twinned.spec("linear"), twinned.results[:58]).gains("linear")
    assert gains[TEMPERATURE].unidentified == "feedback"
    assert not any(one.step_test for one in gains)


def test_an_input_has_one_delay_and_noise_has_none():
    model = under_control("linear")[1]
    delays = {one.tag: (one.dead_time, one.lag) for one in model.gains("linear")}
    assert delays == {one.tag: (one.dead_time, one.lag) for one in model.summary().tags}
    assert delays["x4"] == (None, None) != delays["x0"]


def test_the_engineers_bounds_settle_it_too():
    plant = under_control("linear")[0]
    model = learned(plant, declared={TEMPERATURE: Declaration((1.4, 1.6))})
    assert model.gains("linear")[PRESSURE].gain == pytest.approx(GAINS[PRESSURE], rel=0.15)
    estimate, moved, truth = during_step(model, plant, TEMPERATURE, 2)[-1]
    assert "gain_unknown" not in {one.code for one in estimate.reasons}
    assert moved == pytest.approx(truth, rel=0.1)


def test_inputs_that_only_move_together_are_marked_and_a_step_in_one_is_allowed_for():
    plant = Splitter.open_loop("linear", 0)
    plant.inputs[:, REFLUX] = 0.625 * plant.inputs[:, FEED]  # a ratio controller
    plant.inputs[:, AMBIENT] = 15.0
    plant.reading_errors[:, AMBIENT] = 0.0
    model = learned(plant)
    gains = model.gains("linear")
    assert [one.unidentified for one in gains] == [None, None, "collinear", "collinear", "constant"]
    assert gains[REFLUX].partner == "x2" and not any(one.step_test for one in gains)
    for size in (1, 3, 6):
        estimate, moved, truth = during_step(model, plant, REFLUX, size)[-1]
        assert estimate.status != "good" or abs(moved - truth) < estimate.upper - estimate.value


def test_operators_who_answer_a_shift_later_are_found_too():
    plant = Splitter.controlled("linear", 0, share=0.3, wait=2 * LAB_EVERY - 4)
    gains = learned(plant, 90).gains("linear")
    assert {gains[tag].unidentified for tag in MAIN} == {"feedback", "tied_to_feedback"}


def test_a_bounded_handles_own_measurement_cannot_cancel_its_gain():
    plant = under_control("linear")[0]
    case = plant.case()
    case = replace(case, values=np.column_stack([case.values, plant.inputs[:, TEMPERATURE]]))
    spec = replace(case.spec("lwpls"), declared={5: Declaration((1.2, 1.8), handle=True)})
    gains = case.learn(spec, case.results[:58]).gains("lwpls")
    assert 1.2 <= gains[5].gain <= 1.8 and gains[TEMPERATURE].gain == 0


def test_a_redundant_transmitter_does_not_pass_as_identified_by_having_another_delay():
    process = Process()
    values = np.column_stack([process.values[:, :2], process.values @ [1, 0, 0.01]])
    lab = np.where(np.arange(1200) % 10, np.nan, process.lab)
    case = Case("twins", 60.0 * np.arange(1200), values, lab, process.truth, 0.0, 300.0)
    for count in (30, 60):
        first, other, twin = case.learn(case.spec("linear"), case.results[:count]).gains("linear")
        assert [one.unidentified for one in (first, other, twin)] == [
            "collinear",
            None,
            "collinear",
        ]
        assert first.gain + twin.gain == pytest.approx(0.5, rel=0.1)


def test_open_loop_results_still_count_when_the_library_holds_only_control(monkeypatch):
    monkeypatch.setattr(main_gp, "RECENT_ROWS", 60)
    monkeypatch.setattr(
        library_rows, "choose_rows", lambda scores: library.choose_rows(scores, 60, 5)
    )
    plant, free = under_control("linear")[0], Splitter.open_loop("linear", 0, days=60)
    inputs = np.vstack([free.inputs[: 15 * DAY], plant.inputs[15 * DAY :]])
    gain = learned(replace(plant, inputs=inputs)).gains("linear")[TEMPERATURE]
    assert gain.unidentified is None and gain.gain == pytest.approx(GAINS[TEMPERATURE], rel=0.2)
