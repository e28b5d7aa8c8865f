"""The lab alone as a rival, and the margin over it."""

import numpy as np
import pytest
from scipy.signal import lfilter

from nowlab_models.yardstick import lab_alone
from nowlab_models.yardstick.lab_alone import FILTERED, LAST_VALUE, MEAN, LabAlone
from nowlab_models.yardstick.margin import find_margin


def wandering(random, count, kept):
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=count + 200))[200:]


def rivals_of(values):
    """Returns each use's errors from the 30th result on."""
    times = np.arange(len(values), dtype=float)
    found = LabAlone.of(times, times + 0.5, values).estimates(times)
    return {name: (one - values)[30:] for name, one in found.items()}


def test_the_filter_is_ordinary_kriging(monkeypatch):
    monkeypatch.setattr(lab_alone, "RATIOS", np.array([3.0]))
    monkeypatch.setattr(lab_alone, "TIMES", np.array([10.0]))
    random = np.random.default_rng(0)
    drawn, values = np.cumsum(random.uniform(1, 3, 42)), 50 + random.normal(size=42)
    time, when = 10 * np.median(np.diff(drawn)), drawn[-1] + 4
    inverse = np.linalg.inv(3 * np.exp(-abs(drawn[:, None] - drawn) / time) + np.eye(42))
    mean = inverse.sum(axis=0) @ values / inverse.sum()
    expected = mean + 3 * np.exp((drawn - when) / time) @ inverse @ (values - mean)
    assert LabAlone.of(drawn, drawn, values).filtered(np.array([when])) == pytest.approx(expected)


def test_only_what_has_arrived_counts_and_a_late_result_is_not_the_last():
    arrivals = LabAlone.of(np.array([0, 10, 20]), np.array([5, 40, 25]), np.array([1.0, 9.0, 2.0]))
    found = arrivals.estimates(np.array([4, 5, 30, 50]))
    np.testing.assert_array_equal(found[LAST_VALUE], [np.nan, 1, 2, 2])
    np.testing.assert_array_equal(found[MEAN], [np.nan, 1, 1.5, 4])
    assert np.isnan(found[FILTERED][0]) and (found[FILTERED][1:] <= 2).all()


def test_the_filter_beats_both_others_on_a_noisy_drift_and_ignores_a_typo():
    random = np.random.default_rng(1)
    values = 20 + wandering(random, 300, 0.97) + 0.7 * random.normal(size=300)
    clean = {name: np.std(errors) for name, errors in rivals_of(values).items()}
    assert clean[FILTERED] < 0.9 * min(clean[MEAN], clean[LAST_VALUE])
    values[20] *= 10
    assert np.std(rivals_of(values)[FILTERED]) < 1.02 * clean[FILTERED]


@pytest.mark.parametrize("kept", [0.0, 0.9])
def test_the_interval_covers_also_when_errors_depend_on_each_other(kept):
    random, covered = np.random.default_rng(2), 0
    for _ in range(1000):
        own, theirs = 0.8 * wandering(random, 400, kept), wandering(random, 400, kept)
        lower, upper = find_margin(own, {"lab": theirs}).interval
        covered += lower < 0.2 < upper
    assert 0.85 <= covered / 1000 <= 0.96


@pytest.mark.parametrize("walks", [False, True])
def test_even_the_best_possible_sensor_for_noise_or_a_walk_is_seldom_worth_it(walks):
    random, answers = np.random.default_rng(3), []
    for _ in range(100):
        shocks = random.normal(size=90)
        answers.append(find_margin(shocks[30:], rivals_of(shocks.cumsum() if walks else shocks)))
    assert sum(one.worth == "yes" for one in answers) <= 2
    assert sum(one.worth == "no" for one in answers) >= 50


@pytest.mark.parametrize("typos", [[17], [5, 30, 51]])
def test_typos_that_hide_a_good_sensor_are_named(typos):
    own, theirs = np.random.default_rng(4).normal(size=(2, 60)) * [[0.3], [1]]
    assert find_margin(own, {"lab": theirs}).worth == "yes"
    own[typos] += 100
    theirs[typos] += 100
    found = find_margin(own, {"lab": theirs})
    assert (found.worth, list(found.deciding), found.without.worth) == ("unclear", typos, "yes")


def test_one_lucky_result_does_not_make_a_sensor_worth_it():
    theirs = np.random.default_rng(5).normal(size=60)
    own = 1.02 * theirs
    theirs[9] = 30.0
    found = find_margin(own, {"lab": theirs})
    assert found.saved > 0.7
    assert (found.worth, found.deciding, found.without.worth) == ("unclear", (9,), "no")


def test_few_results_or_no_error_give_a_sane_answer():
    few = find_margin(np.full(9, 0.1), {"lab": np.ones(9)})
    assert (few.worth, few.interval) == ("unclear", None)
    assert find_margin(np.zeros(20), {"lab": np.zeros(20)}).worth == "no"
    assert find_margin(np.ones(20), {"lab": np.zeros(20)}).worth == "no"
    assert find_margin(np.zeros(20), {"lab": np.ones(20)}).worth == "yes"
