import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor

from nowlab_models.estimators import HTSVRRegressor
from nowlab_models.methods.htsvr.auxiliary import label_by_neighbours
from nowlab_models.methods.htsvr.filters import confident_rows, errors_after_adding
from nowlab_models.methods.htsvr.help_training import HelpSettings, help_train, update_help_training
from nowlab_models.methods.tsvr.maths import TsvrSettings, fit_tsvr, solve_tsvr

TSVR = TsvrSettings(width=6.0, ridge=0.1)
SHORT = HelpSettings(rounds=6, pool=10)


def problem(seed=0, rows=30, unlabeled=40):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + unlabeled, 3)) @ [[1, 0.8, 0], [0, 0.5, 0], [0, 0, 2]]
    return x[:rows], np.sin(x[:rows, 0]) + rng.normal(0, 0.2, rows), x[rows:]


def keys_of(trained):
    return [row.key for row in trained.pseudo_labels]


def test_the_filters_refuse_labels_that_the_real_rows_contradict():
    x, y, pool = problem(1, rows=80, unlabeled=100)
    labels = np.sin(pool[:, 0]) + 3 * (np.arange(100) < 8)
    passed = confident_rows(x, y, pool, labels, TSVR, neighbours=3)
    assert len(passed) == 81 and (passed < 8).sum() <= 1


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


@given(st.integers(0, 10_000), st.integers(1, 5))
def test_the_second_filter_equals_a_ridge_refit_with_each_row(seed, k):
    x, y, pool = problem(seed, unlabeled=k)
    labels, settings = np.cos(pool[:, 0]), replace(TSVR, penalty=0.0, cutoff=0.0)
    found = errors_after_adding(solve_tsvr(x, y, settings), y, pool, labels)
    for row, label, error in zip(pool, labels, found, strict=True):
        design = np.c_[rbf_kernel(np.vstack([x, row]), x, 1 / TSVR.width), np.ones(len(x) + 1)]
        ridge = Ridge(TSVR.ridge, fit_intercept=False).fit(design, np.append(y, label))
        assert error == pytest.approx(rmse(ridge.predict(design[:-1]) - y), abs=1e-6)


@given(st.integers(0, 10_000), st.integers(1, 5))
def test_gains_equal_brute_force_refits(seed, k):
    x, y, pool = problem(seed, unlabeled=3)
    metric = {"metric": "mahalanobis", "metric_params": {"VI": np.linalg.inv(np.cov(x.T))}}
    before = KNeighborsRegressor(k, **metric).fit(x, y)
    found = label_by_neighbours(x, y, pool, k)
    assert_allclose(found.labels, before.predict(pool))
    for row, label, gain in zip(pool, found.labels, found.gains, strict=True):
        near = before.kneighbors([row], return_distance=False)[0]
        after = KNeighborsRegressor(k, **metric).fit(np.vstack([x, row]), np.append(y, label))
        old, new = (rmse(model.predict(x[near]) - y[near]) for model in (before, after))
        assert gain == pytest.approx(old - new, abs=1e-12)


def test_constant_and_copied_inputs_leave_the_auxiliary_learner_unchanged():
    x, y, pool = problem()

    def padded(rows):
        return np.column_stack([rows, 3 * rows[:, 0], np.full(len(rows), 0.1)])

    expected = label_by_neighbours(x, y, pool, 3).gains
    assert_allclose(label_by_neighbours(padded(x), y, padded(pool), 3).gains, expected, atol=1e-12)


def test_a_round_keeps_the_shortlisted_row_of_least_training_error():
    x, y, pool = problem()
    shortlist = np.argsort(-label_by_neighbours(x, y, pool, 3).gains)[:5]
    labels = fit_tsvr(x, y, TSVR).predict(pool)
    errors = {
        i: rmse(fit_tsvr(np.vstack([x, pool[i]]), np.append(y, labels[i]), TSVR).predict(x) - y)
        for i in shortlist
    }
    best = min(errors, key=errors.get)
    (row,) = help_train(x, y, pool, TSVR, HelpSettings(1, evaluation="exact")).pseudo_labels
    assert (row.key, row.value, row.fit_error) == pytest.approx((best, labels[best], errors[best]))


def test_cheap_evaluation_ends_close_to_exact():
    x, y, pool = problem()
    cheap = help_train(x, y, pool, TSVR, SHORT).model.predict(pool)
    exact = help_train(x, y, pool, TSVR, replace(SHORT, evaluation="exact")).model.predict(pool)
    assert rmse(cheap - exact) < 0.1 * y.std()


def test_self_training_ignores_the_first_filter():
    x, y, pool = problem()
    helped, alone = (
        help_train(x, y, pool, TSVR, HelpSettings(1, shortlist=1, strategy=strategy))
        for strategy in ("help", "self")
    )
    assert helped.pseudo_labels[0].gain == label_by_neighbours(x, y, pool, 3).gains.max()
    assert alone.pseudo_labels[0].gain < helped.pseudo_labels[0].gain


def test_the_record_rebuilds_the_model():
    x, y, pool = problem()
    trained = help_train(x, y, pool, TSVR, SHORT, keys=1000.0 + np.arange(len(pool)))
    rows = trained.pseudo_labels
    assert [row.round for row in rows] == [1, 2, 3, 4, 5, 6]
    assert trained.stopped == "rounds_done"
    assert all(0 < row.confidence <= 1 for row in rows)
    inputs = np.vstack([x, pool[[int(key) - 1000 for key in keys_of(trained)]]])
    rebuilt = fit_tsvr(inputs, np.append(y, [row.value for row in rows]), TSVR)
    assert_array_equal(trained.model.predict(pool), rebuilt.predict(pool))


@pytest.mark.parametrize("available", [0, 4])
def test_it_stops_when_every_row_is_labeled(available):
    x, y, pool = problem(unlabeled=available)
    trained = help_train(x, y, pool, TSVR, SHORT)
    assert (trained.stopped, trained.rounds_run) == ("no_unlabeled_rows", available)
    assert sorted(keys_of(trained)) == list(range(available))


def test_the_seed_decides_the_pools():
    x, y, pool = problem()
    runs = [keys_of(help_train(x, y, pool, TSVR, replace(SHORT, seed=s))) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_fewer_labels_than_inputs_or_neighbours(rows):
    x, y, pool = problem(rows=rows)
    trained = help_train(x, y, pool, TSVR, SHORT)
    assert np.isfinite(
        [(row.value, row.gain, row.confidence) for row in trained.pseudo_labels]
    ).all()
    assert np.isfinite(trained.model.predict(pool)).all()


def test_an_update_reuses_the_tuning_and_replaces_the_oldest_pseudo_labels():
    x, y, pool = problem()
    earlier = pickle.loads(pickle.dumps(help_train(x[:-1], y[:-1], pool, TSVR, SHORT)))
    updated = update_help_training(earlier, x, y, pool, rounds=2)
    assert [row.round for row in updated.pseudo_labels] == [3, 4, 5, 6, 7, 8]
    assert keys_of(updated)[:4] == keys_of(earlier)[2:]
    assert updated.model.settings == TSVR
    assert_array_equal(updated.model.rows[: len(x)], x)
    assert len(earlier.pseudo_labels) == 6


def test_an_update_continues_a_run_exactly():
    x, y, pool = problem()
    half = replace(help_train(x, y, pool, TSVR, replace(SHORT, rounds=3)), settings=SHORT)
    whole = help_train(x, y, pool, TSVR, SHORT).model.predict(pool)
    assert_array_equal(update_help_training(half, x, y, pool).model.predict(pool), whole)


def test_a_real_label_replaces_the_pseudo_label_for_good():
    x, y, pool = problem(unlabeled=4)
    earlier = help_train(x, y, pool, TSVR, SHORT)
    x, y = np.vstack([x, pool[2]]), np.append(y, 3.0)
    updated = update_help_training(earlier, x, y, pool, labeled_keys=[2])
    assert sorted(keys_of(updated)) == [0, 1, 3]
    assert updated.stopped == "no_unlabeled_rows"
    assert updated.model.predict(pool)[2] > earlier.model.predict(pool)[2] + 0.1


def test_the_regressor_reports_pseudo_labels_in_the_callers_units():
    x, y, pool = problem()
    model = HTSVRRegressor(rounds=4).fit(50 * x + 7, 1000 + 10 * y, 50 * pool + 7)
    for row in model.pseudo_labels_:
        assert_allclose(row.inputs, 50 * pool[int(row.key)] + 7)
        assert row.value == pytest.approx(model.predict([row.inputs])[0], abs=1.0)
    assert len(model.pseudo_labels_) == 4


def test_bad_arguments_are_named():
    x, y, pool = problem()
    with pytest.raises(ValueError, match="keys"):
        help_train(x, y, pool, TSVR, SHORT, keys=np.arange(3.0))
    with pytest.raises(ValueError, match="unlabeled rows must be finite"):
        help_train(x, y, pool * np.nan, TSVR, SHORT)
    with pytest.raises(ValueError, match="strategy"):
        HelpSettings(strategy="co")
