"""A sensor looks back as far as its plant's dead time."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.generated.curved import delayed_case
from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.metrics import rms
from nowlab_models.data import Rows
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import MAX_LAGS, lag_grid_for, search_rows
from nowlab_models.preprocessing.look_back import find_far_delays
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.preprocessing.training_inputs import fit_preprocessor


def far_delays(case):
    reader, labels = HistoryReader(MemoryHistory(case.rows), case.spec()), Labels.of(case.results)
    return find_far_delays(fit_preprocessor(case.spec(), reader, labels)[0], reader.history, labels)


@pytest.mark.parametrize("seed", range(20, 26))
def test_a_long_dead_time_is_found_and_a_short_one_adds_nothing(seed):
    hours = np.random.default_rng(seed).uniform(5, 70)
    found = far_delays(delayed_case(seed, hours, days=30))
    assert found and np.array(found) / 3600 == pytest.approx(hours, abs=2)
    assert not far_delays(delayed_case(seed, 0.5, days=30))


def test_results_that_only_wander_have_no_far_delay():
    for seed in range(6):
        case = delayed_case(seed, 1, days=30)
        walk = np.random.default_rng(seed).normal(size=len(case.lab)).cumsum()
        assert not far_delays(replace(case, lab=0 * case.lab + walk))


def test_a_sensor_follows_a_far_delay_and_is_not_good_without_the_samples_of_that_time():
    case = delayed_case(30, 36, days=30)
    model = case.learn(case.spec("linear"), case.results[:59])
    asked = np.flatnonzero(np.isfinite(case.truth) & (case.times > case.start))[:20]
    values = [one.value for one in model.estimate(case.rows, asked, "linear")]
    assert rms(values - case.truth[asked]) < 0.2 * np.nanstd(case.truth)
    summary = model.summary()
    assert summary.tags[0].dead_time == pytest.approx(36 * 3600, rel=0.03)
    assert 36 * 3600 < summary.insights["look_back"] <= summary.insights["longest_delay_searched"]

    kept = np.r_[: asked[0] - 38 * 60, asked[0] - 34 * 60 : asked[0] + 1]
    rows = Rows(case.times[kept], case.values[kept])
    (estimate,) = model.estimate(rows, np.array([len(kept) - 1]), "linear")
    assert estimate.status == "uncertain" and "short_history" in {r.code for r in estimate.reasons}


@given(st.sampled_from([1.0, 10.0, 60.0, 900.0, 86400.0]), st.lists(st.floats(0.01, 1), max_size=8))
def test_far_delays_add_a_bounded_number_of_lags_and_rows(period, shares):
    near = lag_grid_for(period, dynamics=True)
    delays = [share * search_rows(period) * period for share in shares]
    grid = near.reaching(delays)
    assert len(grid.lags) <= 2 * MAX_LAGS and grid.window <= MAX_WINDOW
    assert set(near.lags) <= set(grid.lags) and grid.lags[-1] < grid.window * period
    assert max(delays, default=0) <= grid.lags[-1] + period


def test_a_thinned_history_has_the_period_that_it_was_sampled_at():
    case = delayed_case(0, 1, days=10)
    drawn = np.flatnonzero(np.isfinite(case.lab))
    kept = np.unique(drawn[:, None] - np.r_[0:8, np.geomspace(8, 470, 24).astype(int)])
    history = MemoryHistory(Rows(case.times[kept], case.values[kept]))
    assert HistoryReader(history, case.spec()).period(case.times[drawn]) == 60
