"""Models of a spectrum, with every method and beside every other kind of input."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.plants import replay_cases
from benchmarks.spectra.accuracy import replayed, spec_of
from benchmarks.spectra.instruments import simulated
from nowlab_models.contract import Source, TrainingData
from nowlab_models.data import (
    BatchLayout,
    CalculatedTag,
    Declaration,
    FaultLabel,
    LabResult,
    Rows,
    SamplePoint,
    SensorSpec,
    SpectrumTag,
    Tag,
    Tank,
)
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.registry import METHODS, train
from nowlab_models.serialization import from_plain, to_plain
from tests.support.scans import CHANNELS, EVERY, LAB, SCANS, TAG, TRUTH

TIMES = 60.0 * np.arange(len(LAB))
ROWS = Rows(TIMES, np.column_stack([SCANS, TAG]))
RESULTS = [LabResult(at, TIMES[at], TIMES[at], LAB[at]) for at in range(0, 160, EVERY)]
SPEC = SensorSpec(
    (SpectrumTag("nir", channels=tuple(CHANNELS)), Tag("TI1")), Tag("y"), "linear", dynamics=False
)
SCAN = SCANS[170:171]
LATER = np.arange(160, 200)


def trained(spec=SPEC, rows=ROWS, results=RESULTS, **more):
    return train(TrainingData(spec, MemoryHistory(rows), results, alone=True, **more))


usual = cache(trained)


def values(model, rows=ROWS):
    return np.array([one.value for one in model.estimate(rows, LATER, model.spec.method)])


def miss(model, rows=ROWS):
    return np.sqrt(np.mean((values(model, rows) - TRUTH[LATER]) ** 2)) / TRUTH.std()


def last_estimate(model, scans):
    rows = Rows(TIMES[:171], ROWS.values[:171].copy())
    rows.values[-len(scans) :, :-1] = scans
    return model.estimate(rows, np.array([170]), "linear")[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, one in METHODS.items() if one.members])
def test_every_method_learns_from_it(name):
    assert miss(trained(replace(SPEC, method=name))) < (0.15 if name == "auto" else 0.75)


def test_a_model_is_the_same_however_its_results_came_and_reads_no_later_scan():
    model = None
    for count in (10, 12, 14):
        known = take_rows(ROWS, slice(RESULTS[count - 1].key + 1))
        model = from_plain(to_plain(trained(rows=known, results=RESULTS[:count], base=model)))
    assert values(model) == pytest.approx(values(trained(results=RESULTS[:14])), abs=1e-5)


@pytest.mark.parametrize(
    ("scans", "code"),
    [
        (SCAN + 0.5 * np.sin(np.arange(64) / 2), "unusual_scan"),
        (SCAN * 4, "unusual_scan"),
        (SCAN * 0, "bad_scan"),
        (np.where(np.arange(64) < 50, SCAN, np.nan), "bad_scan"),
        (SCAN * np.nan, "missing"),
        (SCANS[[170] * 20], "frozen"),
    ],
)
def test_a_faulty_scan_has_one_reason(scans, code):
    healthy, found = last_estimate(usual(), SCAN), last_estimate(usual(), scans)
    assert (healthy.status, found.status != "good") == ("good", True)
    assert [(one.code, one.tag) for one in found.reasons if one.tag] == [(code, "nir")]
    assert code != "unusual_scan" or found.half_width > 2 * healthy.half_width


def test_lab_results_excuse_a_new_kind_of_scan_that_does_no_harm():
    rows = Rows(TIMES, ROWS.values.copy())
    rows.values[153:, :-1] += 0.01 * (-1) ** np.arange(64)  # an etalon's fringes
    later = [LabResult(at, TIMES[at], TIMES[at], LAB[at]) for at in (160, 168, 176)]
    models = usual(), usual().absorb(MemoryHistory(rows), RESULTS + later)
    found = [model.estimate(rows, np.array([177]), "linear")[0].reasons for model in models]
    assert [any(one.code == "unusual_scan" for one in each) for each in found] == [True, False]


def test_a_declared_dead_time_holds_for_the_scan():
    rows = Rows(TIMES, np.column_stack([np.roll(SCANS, -5, axis=0), TAG]))
    spec = replace(SPEC, declared={0: Declaration(dead_time=300.0, lag=0.0)})
    assert miss(trained(spec, rows, RESULTS[1:]), rows) < 0.3


def test_a_formula_and_a_stop_work_beside_it():
    inputs = (SPEC.inputs[0], CalculatedTag("twice", formula=("*", "TI1", 2.0)))
    running = CalculatedTag("TI1 > 5", formula=(">", "TI1", 5.0))
    model = trained(replace(SPEC, inputs=inputs, running=running))
    assert miss(model) < 0.3
    [found] = model.estimate(
        Rows(TIMES, ROWS.values * (TIMES[-1] > TIMES)[:, None]), LATER[-1:], "linear"
    )
    assert [one.code for one in found.reasons] == ["not_running"]


def test_a_tank_mixes_its_scans():
    mixed = lfilter([0.2], [1, -0.8], TRUTH - TRUTH[0]) + TRUTH[0]
    rows = Rows(TIMES, np.column_stack([ROWS.values, np.tile([60.0, 4.5], (len(TIMES), 1))]))
    inputs, point = (
        (*SPEC.inputs, Tag("flow"), Tag("volume")),
        SamplePoint(tank=Tank("flow", "volume")),
    )
    results = [replace(one, value=mixed[one.key]) for one in RESULTS[2:]]
    model = trained(replace(SPEC, inputs=inputs, sample_point=point), rows, results)
    found = values(model.recalling(MemoryHistory(rows), TIMES[150]), rows)
    assert np.std(found - mixed[LATER]) < 0.4 * np.std(TRUTH - mixed)


def test_an_analyser_that_came_after_the_lab_results_has_no_effect_yet():
    rows = Rows(TIMES, ROWS.values.copy())
    rows.values[:150, :-1] = np.nan
    [found] = trained(rows=rows, results=RESULTS[-12:]).estimate(rows, LATER[:1], "linear")
    assert [(one.code, one.tag) for one in found.reasons if one.tag] == [("no_history", "nir")]


@pytest.mark.slow
def test_it_transfers_and_diagnoses_and_estimates_batches():
    source = Source(
        MemoryHistory(take_rows(ROWS, slice(160))),
        [LabResult(at, TIMES[at], TIMES[at], TRUTH[at]) for at in range(0, 160, 2)],
    )
    transferred = trained(replace(SPEC, method="lle-gfk"), results=(), source=source)
    assert miss(transferred) < 0.8
    own = trained(replace(SPEC, method="auto"), results=RESULTS[-10:], source=source)
    assert miss(own) < 0.5

    fouled = ROWS.values + np.outer(np.arange(200) // 20 % 2, np.r_[np.sin(np.arange(64) / 3), 0])
    labels = [
        FaultLabel(*TIMES[[20 * at, 20 * at + 19]], ("normal", "fouled")[at % 2]) for at in range(7)
    ]
    spec, rows = replace(SPEC, method="ddlp-sfda"), Rows(TIMES, fouled)
    [verdict] = trained(spec, rows, (), fault_labels=labels).diagnose(rows, np.array([150]))
    assert (verdict.probabilities["fouled"] > 0.9, verdict.tags[0][0]) == (True, "nir")

    rows = Rows(TIMES, ROWS.values, np.array([str(at // 4) for at in range(200)], object))
    means = TRUTH.reshape(-1, 4).mean(axis=1)
    results = [
        LabResult(at, *TIMES[[4 * at + 3] * 2], means[at], batch=str(at)) for at in range(40)
    ]
    model = trained(replace(SPEC, batch=BatchLayout()), rows, results)
    found = model.estimate(rows, np.arange(163, 200, 4), "linear")
    assert np.std([one.value for one in found] - means[40:]) < 0.6 * means.std()
    assert "\t" not in repr([one.reasons for one in found]).encode().decode("unicode_escape")


@pytest.mark.slow
def test_auto_beats_chemometrics_with_thirty_results():
    found = replayed(simulated("raman", 200, seed=50))
    assert found.rmse <= found.peer
    assert found.good > 0.8


@pytest.mark.slow
def test_auto_beats_chemometrics_on_milk_even_with_no_later_result(plant_data):
    case = next(one for one in replay_cases(plant_data, "spectra") if one.name == "milk_protein")
    count, rows = min(case.scored_rows()), np.concatenate(list(case.scored_rows().values()))
    model = case.learn(spec_of(case), case.results[:count])
    found = np.array([one.value for one in model.estimate(case.rows, rows, "auto")])
    assert np.sqrt(np.mean((found - case.truth[rows]) ** 2)) < 0.2527
