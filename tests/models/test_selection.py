"""The choice of a few inputs, on plants whose causes are known."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.generated.plants import lagged, wander
from benchmarks.generated.shortlist import crowded, shortlist
from benchmarks.plants import Case
from nowlab_models.data import BatchLayout, LabResult, Rows
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.selection.search import Regression, Wishes
from nowlab_models.selection.shortlist import Shortlist

ROWS, EVERY = 1500, 10


def plant_of(quality, seed=0):
    """Returns a case of twelve tags, of which the last repeats the first."""
    random = np.random.default_rng(seed)
    tags = np.column_stack([wander(random, ROWS, 15) for _ in range(11)])
    tags = np.column_stack([tags, tags[:, 0]])
    truth = quality(tags.T) + 0.5 * wander(random, ROWS, 400)
    lab = np.where(np.arange(ROWS) % EVERY, np.nan, truth + 0.2 * random.normal(size=ROWS))
    return Case("plant", 900.0 * np.arange(ROWS), 50 + tags, lab, truth, 0.0, 1800.0)


def choose(case, most, count=150, forced=()):
    wishes = Wishes(most, frozenset(forced))
    return Shortlist.of(case.spec(), MemoryHistory(case.rows), case.results, count, wishes)


@pytest.fixture(scope="module")
def case():
    return plant_of(lambda x: 2 * np.roll(x[0], 20) + 0.7 * x[3] ** 2 + lagged(x[7], 8))


def test_it_finds_a_delayed_a_curved_and_a_lagged_input_and_names_the_twin(case):
    choice = choose(case, 5)
    assert set(choice.inputs[:3]) == {0, 3, 7} and 11 not in choice.inputs
    assert choice.stand_ins(0) == [11] and choice.stand_ins(7) == []
    shares = choice.picked_shares()
    assert all((share > 0.9) == (tag in (0, 3, 7)) for tag, share in shares.items())


def test_the_error_on_later_results_falls_until_the_causes_are_in(case):
    errors = np.sqrt(np.square(choose(case, 6, 90).later_errors()).mean(axis=0))
    assert len(errors) == 7 and errors[0] > errors[1] > errors[2] > errors[3]
    assert errors[3] < 0.3 * errors[0] and errors[4:].min() > 0.9 * errors[3]


def test_a_forced_input_takes_a_place_and_its_twins_merit(case):
    assert set(choose(case, 3, forced=[5, 11]).inputs) in ({3, 5, 11}, {5, 7, 11})


def test_typos_do_not_choose(case):
    lab = case.lab.copy()
    lab[[200, 700, 1100]] += [100, 6, -6]
    assert set(choose(replace(case, lab=lab), 3).inputs) == {0, 3, 7}


def test_a_constant_lab_still_gets_one_input(case):
    assert len(choose(replace(case, lab=0 * case.lab + 5), 3).inputs) == 1


def test_a_terms_odds_are_a_ratio_of_marginal_likelihoods(case):
    terms = choose(case, 3).every
    regression = Regression.of(terms, [])
    y, x = regression.y, regression.columns[:, 5].astype(float)
    covariance = np.eye(len(y)) + 0.25 * (1 + regression.drift) * np.outer(x, x)
    misfit = (len(y) - 1) * np.log(y @ np.linalg.solve(covariance, y) / (y @ y))
    expected = terms.log_priors[5] - (misfit + np.linalg.slogdet(covariance)[1]) / 2
    assert regression.log_odds([])[5] == pytest.approx(expected, abs=1e-3)


def test_a_batch_sensor_chooses_by_whole_batches(case):
    batches = np.array([f"B{row // 20}" for row in range(ROWS)], object)
    quality = case.values[:, 4].reshape(-1, 20).mean(axis=1) + case.values[19::20, 9]
    results = [
        LabResult(key, end, end + 1, value, batch=f"B{key}")
        for key, (end, value) in enumerate(zip(case.times[19::20], quality, strict=True))
    ]
    history = MemoryHistory(Rows(case.times, case.values, batches))
    spec = replace(case.spec(), batch=BatchLayout())
    assert set(Shortlist.of(spec, history, results, len(results), Wishes(2)).inputs) == {4, 9}


@pytest.mark.slow
def test_eight_of_forty_tags_hold_the_causes():
    plants = (crowded(seed, 200) for seed in range(500, 514))
    assert sum(causes <= set(shortlist(plant)) for plant, causes in plants) >= 12
