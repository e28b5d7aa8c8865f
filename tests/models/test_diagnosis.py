from dataclasses import replace

import numpy as np
import pytest

from benchmarks.fault_data import SETS, Runs
from benchmarks.fault_service import shares_right, withheld
from nowlab_models.contract import NotEnoughDataError, TrainingData
from nowlab_models.data import FaultLabel, Rows, Tag
from nowlab_models.methods.ddlp_sfda.training import train_classifier
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.registry import METHODS, split_params
from tests.support.plants import PERIOD, batch_run, fault_marks, faulty, spec_for, steady, timed

HISTORY, FRESH = faulty(0), faulty(1)


def data(rows=HISTORY, fault_labels=None, **settings):
    fault_labels = fault_marks(rows) if fault_labels is None else fault_labels
    return TrainingData(
        spec_for("ddlp-sfda", **settings), MemoryHistory(rows), fault_labels=fault_labels
    )


@pytest.fixture(scope="module")
def model():
    return train_classifier(data())


def share(model, name, at, rows=FRESH):
    return np.mean([one.fault == name for one in model.diagnose(rows, np.asarray(at))])


def diagnose(model, row, rows=FRESH):
    return model.diagnose(rows, np.array([row]))[0]


def with_reading(row, tags, value):
    values = FRESH.values.copy()
    values[row, tags] = value
    return timed(values)


@pytest.mark.parametrize(
    ("name", "start", "tag"),
    [("leak", 220, "pressure"), ("shake", 520, "level"), ("unknown", 820, "temperature")],
)
def test_a_verdict_names_the_fault_and_its_tag(model, name, start, tag):
    assert share(model, name, range(start, start + 80)) > 0.9
    found = diagnose(model, start + 40)
    assert found.tags[0][0] == tag
    assert abs(found.tags[0][2]) > 3
    assert sum(found.probabilities.values()) == pytest.approx(1)


def test_healthy_running_is_normal_again_soon_after_a_fault(model):
    assert share(model, "normal", np.r_[0:200, 322:500, 902:1100]) > 0.98


def test_the_unmarked_fault_is_suggested_first_and_learned_once_marked(model):
    start, end, why = model.summary().suggestions[0]
    assert "no known class" in why
    assert (start, end) == pytest.approx(HISTORY.times[[800, 899]], abs=10 * PERIOD)
    fault_labels = [*fault_marks(HISTORY), FaultLabel(*HISTORY.times[[800, 899]], "hot")]
    assert share(train_classifier(data(fault_labels=fault_labels)), "hot", range(810, 900)) > 0.95


def test_an_answer_depends_only_on_its_window(model):
    for row in (3, 205, 510, 905):
        window = take_rows(FRESH, slice(max(row + 1 - model.window, 0), row + 1))
        assert diagnose(model, len(window) - 1, window) == diagnose(model, row)


@pytest.mark.parametrize("barrier", ["gap", "batch"])
def test_history_reaches_across_no_gap_and_no_batch(model, barrier):
    later = np.arange(len(FRESH)) >= 550
    rows = replace(FRESH, times=FRESH.times + 5 * PERIOD * later)
    if barrier == "batch":
        rows = replace(FRESH, batches=np.where(later, "b", "a").astype(object))
    assert diagnose(model, 552, rows) == diagnose(model, 2, take_rows(rows, slice(550, 553)))
    assert diagnose(model, 552, rows) != diagnose(model, 552)


@pytest.mark.parametrize(
    ("value", "code"), [(np.nan, "missing"), (1e9, "out_of_range"), (np.inf, "missing")]
)
def test_a_bad_reading_is_named_and_the_other_tags_decide(model, value, code):
    found = diagnose(model, 250, with_reading(slice(200, 251), 0, value))
    assert found.fault == "leak"
    assert [(reason.code, reason.tag) for reason in found.reasons] == [(code, "flow")]


def test_there_is_no_verdict_without_readings_or_while_the_plant_stands(model):
    blind = diagnose(model, 100, with_reading(100, slice(3), np.nan))
    running = train_classifier(data(running=Tag("flow", low=10)))
    stopped = diagnose(running, 100, with_reading(100, 0, 0.0))
    for found, code in ((blind, "inputs_lost"), (stopped, "not_running")):
        assert (found.fault, found.reasons[0].code, found.reasons[0].severity) == (
            "unknown",
            code,
            "bad",
        )


def test_holes_error_codes_and_a_dead_tag_in_the_history_do_no_harm():
    values = HISTORY.values.copy()
    values[np.random.default_rng(0).random(values.shape) < 0.03] = np.nan
    values[::97, 2], values[:, 0] = -99999, np.nan
    model = train_classifier(data(timed(values)))
    assert model.summary().methods["ddlp-sfda"].metrics["tags_ignored"] == ["flow"]
    assert share(model, "leak", range(220, 300)) > 0.9
    assert share(model, "normal", range(200)) > 0.95


def test_a_drift_that_goes_on_is_no_fault():
    drift = np.outer(np.arange(2200) / 200, [1, 0.5, 0, 0])
    model = train_classifier(
        data(timed(np.r_[HISTORY.values[:780], steady(320, 5)] + drift[:1100]))
    )
    assert share(model, "normal", range(1100), timed(steady(1100, 2) + drift[1100:])) > 0.95


def test_phases_that_every_batch_has_are_healthy_without_marks():
    rows, _ = batch_run(40, 0, lines=2)
    early = np.array([np.sum(rows.batches[:i] == b) < 8 for i, b in enumerate(rows.batches)])
    rows.values[early, 3] += 30
    leak = np.flatnonzero((rows.batches == "b3") & ~early)
    rows.values[leak, 2] -= 15
    fault_labels = [FaultLabel(*rows.times[leak[[0, -1]]], "leak", "b3")]
    fault_labels += [FaultLabel(t, t, "normal") for t in rows.times[~early][-200::40]]
    model = train_classifier(data(rows, fault_labels))
    assert model.summary().methods["ddlp-sfda"].metrics["classes"]["leak"] == len(leak)
    assert share(model, "normal", np.flatnonzero(early), rows) > 0.9
    assert share(model, "leak", leak, rows) == 1


def test_a_long_history_is_read_within_the_budget():
    class Counting(MemoryHistory):
        read = 0

        def between(self, *arguments):
            rows = super().between(*arguments)
            self.read += len(rows)
            return rows

        def before(self, *arguments):
            rows = super().before(*arguments)
            self.read += len(rows)
            return rows

    rows = timed(np.vstack([HISTORY.values, steady(200_000, 3)]))
    history = Counting(rows)
    model = train_classifier(replace(data(rows, params={"max_rows": 3000}), history=history))
    assert history.read <= 3000
    assert model.summary().trained_range[1] == rows.times[-1]
    assert share(model, "leak", range(220, 300)) > 0.9


@pytest.mark.parametrize(
    ("kept", "count", "wanted"),
    [("normal", 1100, "at least one fault"), ("leak", 1100, '"normal"'), ("leak", 5, "20 samples")],
)
def test_too_little_says_what_to_supply(kept, count, wanted):
    fault_labels = [mark for mark in fault_marks(HISTORY) if mark.fault == kept]
    with pytest.raises(NotEnoughDataError, match=wanted):
        train_classifier(data(take_rows(HISTORY, slice(count)), fault_labels))


def test_an_empty_history_says_what_to_supply():
    with pytest.raises(NotEnoughDataError, match="there are 0"):
        train_classifier(data(Rows(np.empty(0), np.empty((0, 4))), []))


def test_one_mark_a_class_is_enough_to_start():
    fault_labels = [
        FaultLabel(t, t, name)
        for t, name in zip(HISTORY.times[[100, 250]], ("normal", "leak"), strict=True)
    ]
    model = train_classifier(data(fault_labels=fault_labels))
    assert min(share(model, "leak", range(220, 300)), share(model, "normal", range(200))) > 0.8


@pytest.mark.parametrize("params", [{"omgea": 1}, {"omega": 2}, {"rank": True}, {"variant": []}])
def test_a_bad_param_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        split_params(METHODS["ddlp-sfda"], params)


def test_the_papers_settings_are_available():
    model = train_classifier(data(params={"variant": "paper"}))
    params = model.summary().methods["ddlp-sfda"].params
    assert (params["omega"], params["rank"], params["refinements"], model.window) == (0.7, 4, 0, 1)
    assert share(model, "leak", range(200, 300)) > 0.9


def test_the_summary_counts_the_labels(model):
    assert model.summary().labels == 20


def test_tennessee_eastman_faults_are_told_apart_and_a_new_one_is_unknown(plant_data):
    runs = Runs.load(plant_data / "papers")
    draws = [runs.draw(SETS["B"], seed) for seed in range(3)]
    shares = [shares_right(runs, train_classifier(runs.data(draw)), draw) for draw in draws]
    assert np.mean(shares, axis=0)[1] >= 0.97
    flagged, false_flags = withheld(runs, 7, 0, in_history=True)
    assert flagged > 0.9
    assert false_flags <= 0.02


def test_a_trip_is_known_although_its_controllers_wind_up_differently(plant_data):
    runs = Runs.load(plant_data / "papers")
    model = train_classifier(runs.data(runs.draw((6,), 0)))
    assert {one.fault for one in runs.diagnose(model, 6, np.arange(400, 700, 20))} == {"fault 6"}


def test_a_fault_that_the_inputs_do_not_show_raises_few_alarms():
    fault_labels = [*fault_marks(HISTORY), FaultLabel(*HISTORY.times[[620, 680]], "smell")]
    assert (
        share(
            train_classifier(data(fault_labels=fault_labels)),
            "smell",
            range(2000),
            timed(steady(2000, 4)),
        )
        < 0.04
    )
