"""Accuracy that must not slip. Limits sit a little above what is measured."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.plants import replay_cases
from benchmarks.stress import DEAD_TIME, delayed_plant

BEST_PEER = 0.1238  # lagged PLS on the debutanizer


@pytest.fixture(scope="module")
def debutanizer(plant_data):
    case = replay_cases(plant_data)[0]
    return case, list(case.walk(case.spec()))


@pytest.mark.slow
def test_auto_on_the_debutanizer(debutanizer):
    case, walk = debutanizer
    estimates = [e for model, rows in walk for e in model.estimate(case.rows, rows, "auto")]
    truth = case.truth[np.concatenate([rows for _, rows in walk])]
    value, lower, upper = np.array([(e.value, e.lower, e.upper) for e in estimates]).T
    squares, good = (value - truth) ** 2, np.array([e.status == "good" for e in estimates])
    assert np.sqrt(squares.mean()) < 0.68 * BEST_PEER
    assert 0.86 <= np.mean((lower <= truth) & (truth <= upper)) <= 0.94
    assert good.mean() > 0.75 and squares[~good].mean() > 2.25 * squares[good].mean()


@pytest.mark.slow
@pytest.mark.parametrize("step", [5, 40, 75, 110])
def test_a_tenfold_typo_barely_moves_the_debutanizer(debutanizer, step):
    case, walk = debutanizer
    (before, _), (model, rows) = walk[step : step + 2]
    *earlier, last = case.results[: len(model.seen)]
    misled = case.learn(case.spec(), [*earlier, replace(last, value=10 * last.value)], before)
    ours, clean = (one.estimate(case.rows, rows, "auto") for one in (misled, before))
    for moved, usual in zip(ours, clean, strict=True):
        assert abs(moved.value - usual.value) < 0.5 * (usual.upper - usual.value)


def test_a_twenty_minute_dead_time_is_found_in_one_second_data():
    case = delayed_plant(rows=80_000, tags=6, memory=600, every=1800)
    top = case.learn(case.spec("lwpls"), case.results).summary().tags[0]
    assert top.tag == "x0" and top.dead_time == pytest.approx(DEAD_TIME, rel=0.25)
