from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from nowlab_models.estimators import TSVRRegressor
from nowlab_models.methods.tsvr.dual import solve_dual
from nowlab_models.methods.tsvr.maths import (
    TsvrSettings,
    direct_basis,
    fit_tsvr,
    refit_with_row,
    ridge_basis,
    solve_bounds,
    solve_tsvr,
    spectrum,
)
from nowlab_models.methods.tsvr.tuning import forward_splits, shuffled_splits, tune_tsvr

seeds = st.integers(0, 10_000)
variants = st.builds(
    TsvrSettings,
    width=st.sampled_from([0.5, 3.0, 30.0]),
    ridge=st.sampled_from([1e-4, 0.01, 1.0]),
    penalty=st.sampled_from([0.05, 0.5, 5.0]),
    cutoff=st.just(0.0),
)


def problem(seed=0, rows=40):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, rows), rng.normal(size=(8, 3))


def design(rows, centres, settings):
    return np.column_stack(
        [rbf_kernel(rows, centres, gamma=1 / settings.width), np.ones(len(rows))]
    )


def ridge_operator(h, ridge):
    return np.linalg.solve(h.T @ h + ridge * np.eye(h.shape[1]), h.T)


@given(seeds, variants)
def test_both_bounds_meet_the_kkt_conditions_and_average_to_the_estimate(seed, settings):
    x, y, queries = problem(seed)
    fit, h = solve_tsvr(x, y, settings), design(x, x, settings)
    operator = ridge_operator(h, settings.ridge)
    a, g = fit.bounds.lower.multipliers, fit.bounds.upper.multipliers
    floor, ceiling = y - settings.epsilon, y + settings.epsilon
    lower, upper = operator @ (floor - a), operator @ (ceiling + g)
    assert fit.model.converged
    assert_allclose(a, np.clip(a - (floor - h @ lower), 0, settings.penalty), atol=1e-5)
    assert_allclose(g, np.clip(g - (h @ upper - ceiling), 0, settings.penalty), atol=1e-5)
    expected = design(queries, x, settings) @ (lower + upper) / 2
    assert_allclose(fit.model.predict(queries), expected, atol=1e-6)


@given(seeds, variants)
def test_the_duality_gap_closes(seed, settings):
    x, y, _ = problem(seed)
    fit, h, f = solve_tsvr(x, y, settings), design(x, x, settings), y - settings.epsilon
    u, a = fit.basis.t @ fit.bounds.lower.coordinates, fit.bounds.lower.multipliers
    residuals, q = f - h @ u, h @ ridge_operator(h, settings.ridge)
    slack = settings.penalty * np.maximum(-residuals, 0).sum()
    primal = residuals @ residuals / 2 + settings.ridge * (u @ u) / 2 + slack
    assert primal == pytest.approx(f @ f / 2 - (f - a) @ q @ (f - a) / 2 - a @ f, abs=1e-4)


def test_no_penalty_gives_ridge_regression():
    (x, y, queries), settings = problem(), TsvrSettings(penalty=0.0)
    oracle = Ridge(settings.ridge, fit_intercept=False).fit(design(x, x, settings), y)
    expected = oracle.predict(design(queries, x, settings))
    assert_allclose(fit_tsvr(x, y, settings).predict(queries), expected, atol=1e-8)


def test_dropping_small_eigenvalues_shrinks_the_basis_but_not_the_answer():
    (x, y, queries), settings = problem(rows=150), TsvrSettings(width=30.0)
    cut, whole = (solve_tsvr(x, y, replace(settings, cutoff=one)) for one in (2e-4, 0.0))
    assert cut.basis.z.shape[1] < whole.basis.z.shape[1] / 2
    assert_allclose(cut.model.predict(queries), whole.model.predict(queries), atol=1e-4)


@given(seeds, variants)
def test_the_direct_basis_gives_the_estimates_of_the_spectral_one(seed, settings):
    x, y, queries = problem(seed, rows=150)
    kernel, across = design(x, x, settings)[:, :-1], design(queries, x, settings)[:, :-1]
    spectral = ridge_basis(*spectrum(kernel), replace(settings, cutoff=TsvrSettings.cutoff))
    found, expected = (
        basis.project(across) @ solve_bounds(basis.z, y, settings).coordinates
        for basis in (direct_basis(kernel, settings.ridge), spectral)
    )
    assert_allclose(found, expected, atol=1e-4)


@given(seeds, variants)
def test_negating_the_targets_negates_the_estimates(seed, settings):
    x, y, queries = problem(seed)
    up, down = (fit_tsvr(x, target, settings).predict(queries) for target in (y, -y))
    assert_allclose(up, -down, atol=1e-12)


def test_epsilon_cancels_when_the_ridge_is_tiny():
    x, y, queries = problem()
    narrow, wide = (fit_tsvr(x, y, TsvrSettings(3.0, 1e-7, epsilon=e)) for e in (0.0, 0.1))
    assert_allclose(narrow.predict(queries), wide.predict(queries), atol=1e-6)


def test_the_solver_says_when_it_did_not_converge():
    x, y, _ = problem()
    z = solve_tsvr(x, y, TsvrSettings()).basis.z
    assert not solve_dual(z, y, 0.5, tolerance=-1.0).converged  # it may reach any other exactly


def test_the_cheap_refit_solves_the_problem_with_the_old_centres():
    (x, y, queries), settings = problem(), TsvrSettings(cutoff=0.0)
    h = design(np.vstack([x, queries[0]]), x, settings)
    z = h @ np.linalg.inv(np.linalg.cholesky(h.T @ h + settings.ridge * np.eye(41))).T
    lower, upper = (solve_dual(z, s * np.append(y, 2.0) - 0.1, 0.5).coordinates for s in (1, -1))
    found = refit_with_row(solve_tsvr(x, y, settings), y, queries[0], 2.0)
    assert_allclose(found, z[:-1] @ (lower - upper) / 2, atol=1e-5)


def test_tuning_equals_a_search_with_separate_fits():
    x, y, _ = problem(rows=60)
    splits, widths, ridges = shuffled_splits(60), (30.0, 3.0, 0.3), (1.0, 0.01)

    def held_out(settings):
        misses = [fit_tsvr(x[a], y[a], settings).predict(x[b]) - y[b] for a, b in splits]
        return np.sqrt(np.mean(np.concatenate(misses) ** 2))

    best = min((TsvrSettings(width, ridge) for width in widths for ridge in ridges), key=held_out)
    found = tune_tsvr(x, y, splits, widths=widths, ridges=ridges)
    assert found.settings == best
    assert found.rmse == pytest.approx(held_out(best), abs=1e-3)


@given(st.integers(2, 50))
def test_splits_never_score_what_they_train_on(rows):
    shuffled, forward = shuffled_splits(rows), forward_splits(rows)
    assert_array_equal(np.sort(np.concatenate([test for _, test in shuffled])), np.arange(rows))
    assert all(len(train) and not set(train) & set(test) for train, test in shuffled)
    assert all(train.max() < test.min() for train, test in forward)
    assert forward[-1][1][-1] == rows - 1


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 3, 30])
def test_a_constant_target_is_returned_from_any_number_of_rows(rows, time_ordered):
    x, _, queries = problem(rows=rows)
    model = TSVRRegressor(time_ordered=time_ordered).fit(x, np.full(rows, 4.2))
    assert_allclose(model.predict(queries), 4.2)


def test_the_regressor_does_not_depend_on_units():
    x, y, queries = problem()
    expected = TSVRRegressor().fit(x, y).predict(queries)
    found = TSVRRegressor().fit(1e-6 * x, 1e7 * y).predict(1e-6 * queries)
    assert_allclose(found / 1e7, expected, atol=1e-5)


@pytest.mark.parametrize("bad", [{"ridge": 0}, {"width": np.inf}, {"penalty": -1}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TsvrSettings(**bad)


@pytest.fixture(scope="module")
def debutanizer(plant_data):
    table = np.loadtxt(plant_data / "papers/debutanizer.csv", delimiter=",", skiprows=1)
    return table[::20, 1:8], table[::20, 8], table[1::2, 1:8], table[1::2, 8]


@pytest.mark.parametrize(("ridge", "expected"), [(1e-7, 0.15539), (1e-3, 0.13772)])
def test_debutanizer_fixture(debutanizer, ridge, expected):
    x, y, queries, truth = debutanizer
    errors = fit_tsvr(x, y, TsvrSettings(3.0, ridge)).predict(queries) - truth
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(expected, abs=5e-6)


def test_tuning_rescues_z_scored_inputs_from_a_tiny_ridge(debutanizer):
    x, y, queries, truth = debutanizer
    assert TSVRRegressor(3.0, 1e-7).fit(x, y).score(queries, truth) < 0
    assert TSVRRegressor().fit(x, y).score(queries, truth) > 0.2
