import tracemalloc

import numpy as np
import pytest
from dcekit.just_in_time import LWPLS
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression

from nowlab_models.estimators import LWPLSRegressor
from nowlab_models.methods.lwpls.maths import (
    DISTANCES,
    WEIGHTINGS,
    LwplsSettings,
    estimate_in_metric,
    estimate_lwpls,
    predict_lwpls,
    sample_weights,
)

seeds = st.integers(0, 10_000)
variants = st.builds(
    LwplsSettings,
    components=st.integers(1, 6),
    phi=st.sampled_from([0.05, 0.4, 6.4]),
    distance=st.sampled_from(DISTANCES),
    power=st.sampled_from([1, 2, 10]),
    weighting=st.sampled_from(WEIGHTINGS),
)


def problem(seed=0, rows=80, inputs=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs))
    y = np.exp(x[:, 0] / 2) + x[:, -1] + rng.normal(0, 0.1, rows)
    return x, y, rng.normal(size=(4, inputs))


@given(seeds, st.sampled_from([4, 7, 200]), st.integers(1, 4), st.sampled_from([0.25, 1.0, 4.0]))
def test_equals_dcekit(seed, inputs, components, phi):
    x, y, queries = problem(seed, inputs=inputs)
    oracle = LWPLS(components, phi)
    oracle.fit(x, y)
    ours = predict_lwpls(x, y, queries, LwplsSettings(components, phi))
    assert_allclose(ours, oracle.predict(queries), atol=1e-11)


def test_an_endless_bandwidth_gives_global_pls():
    x, y, queries = problem()
    expected = PLSRegression(3, scale=False).fit(x, y).predict(queries)
    assert_allclose(predict_lwpls(x, y, queries, LwplsSettings(3, 1e12)), expected, atol=1e-9)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_full_rank_gives_weighted_least_squares(distance, weighting):
    x, y, queries = problem()
    found = estimate_lwpls(x, y, queries[0], LwplsSettings(5, 2.0, distance, 1, weighting))
    oracle = LinearRegression().fit(x, y, sample_weight=found.weights)
    assert found.value == pytest.approx(oracle.predict(queries[:1])[0], abs=1e-12)


@pytest.mark.parametrize("phi", [0.3, 3.0])
def test_weight_functions_equal_their_formulas(phi):
    d = np.random.default_rng(0).uniform(0.1, 3, 40)
    u = d / (phi * d.std(ddof=1))
    reach = max(1, 1.0001 * np.sort(u)[9])
    tricube = np.maximum(0, 1 - (u / reach) ** 3) ** 3
    formulas = [np.exp(-u), np.exp(-(u**2)), d ** (-1 / phi), tricube]
    for weighting, expected in zip(WEIGHTINGS, formulas, strict=True):
        assert_allclose(sample_weights(d, phi, weighting), expected / expected.max(), rtol=1e-8)


def test_theta_of_one_is_plain_and_its_scale_is_irrelevant():
    (x, y, queries), settings = problem(), LwplsSettings()

    def value(theta):
        return estimate_in_metric(x, y, queries[0], theta, settings).value

    assert value(np.ones(5)) == estimate_lwpls(x, y, queries[0], settings).value
    assert value(1e6 * np.arange(5.0)) == pytest.approx(value(np.arange(5.0)), abs=1e-12)


def test_correlation_weights_come_from_the_nearest_fifth():
    x, y, queries = problem(rows=81)
    x[:, 2] = 0.1
    near = np.argsort(np.linalg.norm(x - queries[0], axis=1))[:17]
    rho = np.array([0 if j == 2 else np.corrcoef(x[near, j], y[near])[0, 1] for j in range(5)])
    theta = estimate_lwpls(x, y, queries[0], LwplsSettings(distance="correlation", power=4)).theta
    assert_allclose(theta, rho**4 / np.max(rho**4))


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_a_high_power_survives_any_unit_of_the_target(unit):
    (x, y, queries), settings = problem(), LwplsSettings(distance="regression", power=10)
    expected = predict_lwpls(x, y, queries, settings)
    assert_allclose(predict_lwpls(x, unit * y, queries, settings) / unit, expected, rtol=1e-8)


@given(variants)
def test_identical_rows_give_their_mean(settings):
    found = estimate_lwpls(np.full((7, 3), 0.1), np.arange(7.0), np.ones(3), settings)
    assert found.value == pytest.approx(3)
    assert_array_equal(found.weights, 1)


@given(variants)
def test_a_constant_target_is_returned_and_leaves_distances_plain(settings):
    x, _, queries = problem()
    found = estimate_lwpls(x, np.full(len(x), 0.1), queries[0], settings)
    assert found.value == 0.1
    assert_array_equal(found.theta, 1)


@given(seeds, variants, st.integers(1, 30), st.integers(1, 12))
def test_any_library_gives_finite_estimates_on_a_row_and_far_away(seed, settings, rows, inputs):
    x, y, queries = problem(seed, rows, inputs)
    assert np.isfinite(predict_lwpls(x, y, np.vstack([x[0], 9999 * queries]), settings)).all()


def test_more_components_than_rank_still_fit_the_line():
    x, y = np.array([[1.0, 5], [2, 5], [3, 5], [4, 5]]), np.array([2.0, 4, 6, 8])
    assert LWPLSRegressor(components=2).fit(x, y).predict([[2.5, 5]]) == pytest.approx([5])


def test_a_reading_outside_the_history_is_flagged():
    x, y, _ = problem()
    rows = x[:3].copy()
    rows[1, 2] = 9999
    assert_array_equal(np.argwhere(LWPLSRegressor().fit(x, y).outside_history(rows)), [[1, 2]])


@pytest.mark.parametrize("shape", [(5000, 4), (20, 5000)])
def test_no_square_matrix_is_built(shape):
    (x, y, queries), settings = problem(0, *shape), LwplsSettings(distance="regression")
    estimate_lwpls(x, y, queries[0], settings)  # compiling allocates too
    tracemalloc.start()
    estimate_lwpls(x, y, queries[0], settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 100


@pytest.mark.parametrize(
    "bad", [{"phi": 0}, {"components": 2.5}, {"power": np.nan}, {"weighting": "cubic"}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LwplsSettings(**bad)


def test_bad_arrays_are_refused():
    x, y, queries = problem()
    holed = x.copy()
    holed[3, 1] = np.nan
    for arguments in [
        (x, y[:-1], queries[0]),
        (x, y, queries[0, :-1]),
        (x, y, np.full(5, np.inf)),
        (holed, y, queries[0]),
    ]:
        with pytest.raises(ValueError, match=r"expected|finite"):
            estimate_lwpls(*arguments, LwplsSettings())


@pytest.mark.parametrize(
    ("weighting", "phi", "expected"),
    [
        ("exponential", 0.4, (0.08949, 0.09522, 0.09758)),
        ("inverse", 0.25, (0.05705, 0.06134, 0.05803)),
    ],
)
def test_debutanizer_fixture(plant_data, weighting, phi, expected):
    table = np.loadtxt(plant_data / "papers/debutanizer.csv", delimiter=",", skiprows=1)
    x, y = table[:, 1:8], table[:, 8]
    for distance, rmse in zip(DISTANCES, expected, strict=True):
        model = LWPLSRegressor(3, phi, distance, 2, weighting).fit(x[::2], y[::2])
        errors = model.predict(x[1::2]) - y[1::2]
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(rmse, abs=5e-6)
