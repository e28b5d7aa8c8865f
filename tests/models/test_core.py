import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.cross_decomposition import PLSRegression
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from nowlab_models.core.gp import fit_matern, interval_factor, profile_loss
from nowlab_models.core.kernels import squared_distances
from nowlab_models.core.neighbours import nearest
from nowlab_models.core.pls import fit_pls
from nowlab_models.core.scaling import Scaler
from nowlab_models.core.similarity import SIMILARITIES, Geometry, covariance_direction
from nowlab_models.core.smoothing import smoothed

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(0, 400), st.integers(0, 400))
def test_nearest_is_a_stable_sort(seed, rows, count):
    gaps = np.random.default_rng(seed).integers(0, 9, (3, rows)).astype(float)
    assert_array_equal(nearest(gaps, count), np.argsort(gaps, kind="stable")[:, :count])


def test_distances_keep_their_digits_far_from_the_origin():
    a, b = 1e7 + np.random.default_rng(0).normal(size=(2, 20, 3))
    assert_allclose(squared_distances(a, b), cdist(a, b, "sqeuclidean"), atol=1e-12)
    assert_allclose(squared_distances(a, a), cdist(a, a, "sqeuclidean"), atol=1e-12)


def test_scaling_tells_a_constant_from_a_tiny_unit():
    columns = np.column_stack([np.full(700, 0.1), 1e-15 * np.arange(700.0)])
    scaled = Scaler.fit(columns).apply(columns)
    assert_allclose(scaled.std(axis=0), [0, 1], atol=1e-12)
    assert_allclose(scaled.mean(axis=0), 0, atol=1e-12)


@given(seeds, st.integers(3, 40))
def test_similarities_equal_their_definitions(seed, inputs):
    rng = np.random.default_rng(seed)
    x, queries, y = rng.normal(size=(15, inputs)), rng.normal(size=(2, inputs)), rng.normal(size=15)
    direction = covariance_direction(x, y)
    along = (x.T @ y / np.linalg.norm(x.T @ y))[:, None]
    expected = [
        cdist(queries, x, "sqeuclidean"),
        2 * cdist(queries, x, "cosine"),
        cdist(queries @ along, x @ along, "sqeuclidean"),
        2 * cdist(queries, x, "correlation"),
    ]
    gaps = Geometry.of(x, direction).gaps_from(Geometry.of(queries, direction))
    assert_allclose(gaps, np.stack(expected, axis=1), atol=1e-10)


def test_rows_with_no_length_or_spread_transform_to_the_origin():
    rows = Geometry.of(np.array([[0.0, 0, 0], [0.1, 0.1, 0.1], [1, 2, 4]]), np.zeros(3))
    gaps = dict(zip(SIMILARITIES, rows.gaps_from(rows)[0], strict=True))
    assert_allclose(gaps["cosine"], [0, 1, 1])
    assert_allclose(gaps["pearson"], [0, 0, 1])


@given(seeds, st.integers(5, 60), st.integers(1, 5))
def test_whole_weights_in_pls_equal_repeated_rows(seed, inputs, components):
    rng = np.random.default_rng(seed)
    x, y, repeats = rng.normal(size=(25, inputs)), rng.normal(size=25), rng.integers(0, 4, 25)
    oracle = PLSRegression(components, scale=False).fit(x.repeat(repeats, 0), y.repeat(repeats))
    assert_allclose(fit_pls(x, y, components, repeats).predict(x), oracle.predict(x), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_pls_stops_at_the_rank_in_any_unit(unit):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(30, 2))
    x, y = unit * scores @ rng.normal(size=(2, 6)), scores @ [1.0, -2.0]
    model = fit_pls(x, y, 5)
    assert model.components == 2
    assert_allclose(model.predict(x), y, atol=1e-9)


def noisy_wave():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, 60)


def test_likelihood_gradient_equals_finite_differences():
    x, y = noisy_wave()
    logs, squares = np.array([0.3, -2.0]), squared_distances(x, x)
    numeric = approx_fprime(logs, lambda at: profile_loss(at, squares, y)[0], 1e-6)
    assert_allclose(profile_loss(logs, squares, y)[1], numeric, rtol=1e-4)


def test_shared_hyperparameters_equal_scikit_learns():
    x, y = noisy_wave()
    start = kernels.ConstantKernel() * kernels.Matern(nu=1.5) + kernels.WhiteKernel(0.1)
    expected = np.exp(GaussianProcessRegressor(start).fit(x, y).kernel_.theta)
    found = fit_matern(x, y)
    assert_allclose([found.signal, found.length, found.noise], expected, rtol=1e-2)


def test_interval_factor_is_the_49th_of_50_scores():
    errors = -2.0 * np.random.default_rng(0).permutation(np.arange(1, 51))
    assert interval_factor(errors, np.full(50, 4.0)) == 49
    assert interval_factor(errors[:10], np.ones(10)) == np.inf


@pytest.mark.parametrize("shape", [(1,), (9,), (9, 3)])
def test_smoothing_equals_scipys_filter_and_leaves_its_input(shape):
    values = np.random.default_rng(0).normal(size=shape)
    assert_allclose(smoothed(values, 0.3), lfilter([0.3], [1, -0.7], values, axis=0))
