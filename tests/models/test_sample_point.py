"""A throughput, a tank, loose sample times and a sister, on plants that are drawn at random."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from benchmarks.generated import structures
from nowlab_models.contract import NotApplicableError, Source, TrainingData
from nowlab_models.core.metrics import rms
from nowlab_models.data import Rows, SamplePoint
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.preprocessing.throughput import FlowClock
from nowlab_models.registry import train
from nowlab_models.tank.history import TankHistory
from nowlab_models.tank.mixing import Contents

PIPE, TANK, FILLED_IN_TURNS = structures.pipe(101), structures.tank(104), structures.tank(101)
LOOSE_SEED = 103
FLOW, INFLOW, VOLUME, CAUSE = 0, 0, 1, 2


def learn(case, sample_point=None, method="linear", count=40, **more):
    spec = replace(case.spec(method), sample_point=sample_point or SamplePoint())
    data = TrainingData(spec, MemoryHistory(case.rows), case.results[:count], alone=True, **more)
    return train(data)


@cache
def model_of(name):
    plant = globals()[name]
    return learn(plant.case, plant.sample_point)


def later_rows(case, count=40):
    first = case.results[count].key
    return np.linspace(first, case.results[count + 10].key, 60).astype(int)


def error(model, case, count=40):
    at = later_rows(case, count)
    values = [one.value for one in model.estimate(case.rows, at, model.spec.method)]
    return rms(np.array(values) - case.truth[at])


def ask(model, case, column=None, readings=None, rows=1):
    """The estimate after the 40th result, with the last readings of one tag changed."""
    at = case.results[40].key
    past = take_rows(case.rows, slice(at + 1))
    past = Rows(past.times, past.values.copy())
    if column is not None:
        past.values[-rows:, column] = readings
    return model.estimate(past, np.array([at]), model.spec.method)[0]


def severities(estimate):
    return {reason.code: reason.severity for reason in estimate.reasons}


def test_a_lag_in_flow_passed_is_the_time_in_which_that_much_has_flowed():
    times = np.arange(0.0, 2000)
    clock = FlowClock.of(times, 0.5 + times / 1000)
    ages, unread = clock.ages(lags := np.array([0.0, 100, 1500]))
    end, then = times[-1], times[-1] - ages
    assert 0.5 * ages + (end**2 - then**2) / 2000 == pytest.approx(lags, abs=1e-3)
    assert not unread.any()


def test_a_throughput_follows_a_dead_time_that_changes_with_the_flow():
    fixed = learn(PIPE.case, count=60)
    assert error(model_of("PIPE"), PIPE.case) < 0.5 * error(fixed, PIPE.case, 60)
    assert fixed.summary().insights["suggested_throughput"] == "x0"
    assert "suggested_throughput" not in learn(PIPE.ideal).summary().insights


@pytest.mark.parametrize(
    ("reading", "rows", "code", "status"),
    [(0, 1, "no_flow", "bad"), (-3, 1, "no_flow", "bad"), (np.nan, 1, "missing", "uncertain")],
)
def test_a_bad_throughput_is_never_good(reading, rows, code, status):
    assert ask(model_of("PIPE"), PIPE.case).status == "good"
    assert severities(ask(model_of("PIPE"), PIPE.case, FLOW, reading, rows))[code] == status


def test_a_flow_that_was_not_read_leaves_the_delays_in_doubt():
    flows = PIPE.case.values[PIPE.case.results[40].key - 11 :][:12, FLOW] * np.r_[[np.nan] * 11, 1]
    assert "short_history" in severities(ask(model_of("PIPE"), PIPE.case, FLOW, flows, 12))


def test_a_step_comes_through_sooner_at_a_higher_flow():
    model, at = model_of("PIPE"), PIPE.case.results[40].key

    def half_time(flow):
        values = PIPE.case.values.copy()
        values[at, FLOW] = flow
        steps = np.eye(values.shape[1])[1]
        outlook = model.what_if(Rows(PIPE.case.times, values), at, "linear", steps)
        moves = np.abs(np.subtract(outlook.values, outlook.unchanged))
        return outlook.moments[np.argmax(moves > moves[-1] / 2)]

    now = PIPE.case.values[at, FLOW]
    assert half_time(1.1 * now) == pytest.approx(half_time(now) / 1.1)
    with pytest.raises(NotApplicableError, match="nothing would flow"):
        model.what_if(PIPE.case.rows, at, "linear", -2 * now * np.eye(len(model.spec.inputs))[FLOW])
    with pytest.raises(NotApplicableError, match="no throughput"):
        model.equation("linear", 0.0)


def test_the_contents_are_those_of_the_tanks_mass_balance():
    mixer, rows = model_of("TANK").mixer, take_rows(TANK.case.rows, slice(200))
    mixture = mixer.mix(rows, Contents.unknown(rows.values.shape[1]))

    def balance(time, state):
        inflow, volume, reading = rows.values[rows.times.searchsorted(time), :3]
        return inflow / volume / 3600 * (np.array([reading, 1.0]) - state)

    step = np.diff(rows.times)[0] / 8
    amount, known = solve_ivp(balance, rows.times[[0, -1]], [0, 0], max_step=step).y[:, -1]
    assert mixture.known[-1, CAUSE] == pytest.approx(known, rel=1e-3)
    assert mixture.means[-1, CAUSE] == pytest.approx(amount / known, abs=2e-3)


@pytest.mark.parametrize("name", ["TANK", "FILLED_IN_TURNS"])
def test_the_contents_are_the_same_wherever_reading_began(name):
    case, mixer = globals()[name].case, model_of(name).mixer
    whole = mixer.mix(case.rows, Contents.unknown(case.values.shape[1])).means
    history = TankHistory(MemoryHistory(case.rows), mixer)
    for row in np.random.default_rng(0).integers(len(whole) // 2, len(whole), 8):
        assert history.before(case.times[row], 3).values[-1] == pytest.approx(whole[row], rel=1e-8)


@pytest.mark.parametrize("name", ["TANK", "FILLED_IN_TURNS"])
def test_a_tank_does_as_well_as_inputs_that_are_mixed_already(name):
    plant = globals()[name]
    mixing, ideal = learn(plant.case, plant.sample_point, count=60), learn(plant.ideal, count=60)
    assert error(mixing, plant.case, 60) < 2 * error(ideal, plant.ideal, 60)


def test_a_tank_that_learned_its_results_one_by_one_is_the_same():
    model = None
    for count in range(10, 15):
        model = learn(TANK.case, TANK.sample_point, count=count, base=model)
    at_once = learn(TANK.case, TANK.sample_point, count=14)
    assert ask(model, TANK.case).value == pytest.approx(ask(at_once, TANK.case).value, abs=1e-5)


def test_what_a_tank_cannot_know_is_never_good():
    model, case = model_of("TANK"), TANK.case
    assert set(severities(ask(model, case)).values()) <= {"good"}, ask(model, case)
    assert severities(ask(model, case, VOLUME, 0)) == {"tank_empty": "bad"}
    assert severities(ask(model, case, INFLOW, 0))["no_flow"] == "uncertain"
    assert severities(ask(model, case, VOLUME, np.nan))["missing"] == "uncertain"
    rows = int(model.mixer.residence_time / model.period)
    for lost in (np.nan, 9999, case.values[0, CAUSE]):
        assert severities(ask(model, case, CAUSE, lost, rows))["short_history"] == "uncertain"
    glitch = ask(model, case, CAUSE, 9999)
    assert glitch.status == "good" and glitch.value == pytest.approx(
        ask(model, case).value, abs=0.02
    )


def test_a_tank_that_is_filled_in_turns_may_stand():
    model, case = model_of("FILLED_IN_TURNS"), FILLED_IN_TURNS.case
    assert severities(ask(model, case, INFLOW, 0))["no_flow"] == "good"
    assert severities(ask(model, case, INFLOW, -5))["no_flow"] == "uncertain"


def test_a_step_comes_through_the_tanks_lag():
    model, case, at = model_of("TANK"), TANK.case, TANK.case.results[40].key
    outlook = model.what_if(case.rows, at, "linear", np.eye(case.values.shape[1])[CAUSE])
    moves = np.subtract(outlook.values, outlook.unchanged)
    assert moves[-1] == pytest.approx(model.gains("linear")[CAUSE].gain, rel=0.02)
    lag = 3600 * case.values[at, VOLUME] / case.values[at, INFLOW]
    assert np.interp(0.63, moves / moves[-1], outlook.moments) == pytest.approx(lag, abs=3600)
    assert outlook.unchanged[0] == pytest.approx(ask(model, case).value)
    [heading] = model.headings(case.rows, np.array([at]), "linear")
    assert heading == pytest.approx(outlook.unchanged[-1], abs=1e-3)


@pytest.mark.parametrize("loose", [True, False])
def test_loose_times_are_allowed_for_only_where_the_results_show_them(loose):
    plant = structures.loose_times(LOOSE_SEED, loose)
    stated, allowed = (learn(plant.case, one) for one in (None, plant.sample_point))
    assert allowed.summary().insights["loose_times"] == loose
    ratio = error(allowed, plant.case) / error(stated, plant.case)
    assert ratio < (0.9 if loose else 1.05)


def test_a_loose_result_is_read_from_no_sample_after_its_arrival():
    plant = structures.loose_times(LOOSE_SEED)
    case = replace(plant.case, lab_delay=1200.0)
    end = int(case.times.searchsorted(case.results[21].known, "right"))
    cut = replace(case, times=case.times[:end], values=case.values[:end], lab=case.lab[:end])
    models = [learn(one, plant.sample_point, count=22) for one in (case, cut)]
    assert models[0].summary().insights["loose_times"]
    assert ask(models[0], case) == ask(models[1], case)


@pytest.mark.parametrize(("method", "share"), [("auto", 0.6), ("linear", 0.7)])
def test_a_sister_carries_a_unit_with_twelve_results(method, share):
    case, other = structures.sisters(101)
    source = Source(MemoryHistory(other.rows), other.results)
    alone, helped = (learn(case, None, method, 12, source=one) for one in (None, source))
    assert error(helped, case, 12) < share * error(alone, case, 12)
    assert helped.summary().labels == 12 and min(helped.past_errors()) >= 0


def test_an_unlike_sister_is_left_out():
    case, other = structures.sisters(101, alike=False)
    source = Source(MemoryHistory(other.rows), other.results)
    alone, helped = (learn(case, None, "linear", 13, source=one) for one in (None, source))
    assert "sister_results" not in helped.summary().insights
    assert error(helped, case, 13) < 1.1 * error(alone, case, 13)
