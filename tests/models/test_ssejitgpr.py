from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.plain_ssejitgpr import PlainSsejitgpr, numpy_gp, sklearn_gp
from nowlab_models.core.gp import fit_matern, interval_factor
from nowlab_models.core.kernels import Matern
from nowlab_models.core.similarity import SIMILARITIES
from nowlab_models.estimators import SSEJITGPRRegressor
from nowlab_models.methods.ssejitgpr.maths import (
    SCORINGS,
    SsejitgprSettings,
    build_library,
    estimate_ssejitgpr,
    predict_ssejitgpr,
)

KERNEL = Matern(signal=1.5, length=1.5, noise=0.15)
SUPERVISED = SsejitgprSettings(rounds=0)

seeds = st.integers(0, 10_000)
variants = st.builds(
    SsejitgprSettings,
    neighbours=st.integers(1, 12),
    similarities=st.lists(st.sampled_from(SIMILARITIES), min_size=1, unique=True).map(tuple),
    power=st.sampled_from([0, 1.5, 2]),
    rounds=st.integers(0, 5),
    per_round=st.integers(1, 3),
    candidates=st.integers(0, 12),
    candidate_similarity=st.sampled_from(SIMILARITIES),
    scoring=st.sampled_from(SCORINGS),
)


def problem(seed=0, rows=40, inputs=4, queries=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs))
    y = np.sin(x[:, 0]) + x[:, -1] / 2 + rng.normal(0, 0.2, rows)
    return x, y, rng.normal(size=(60, inputs)), rng.normal(size=(queries, inputs))


@pytest.mark.parametrize("scoring", SCORINGS)
def test_equals_the_same_steps_on_scikit_learn(scoring):
    x, y, pool, queries = problem()
    settings = SsejitgprSettings(rounds=2, candidates=6, scoring=scoring)
    oracle = PlainSsejitgpr(x, y, pool, settings, sklearn_gp(KERNEL))
    found = estimate_ssejitgpr(build_library(x, y, pool, KERNEL), queries[0], settings)
    assert_allclose([found.mean, found.variance], oracle.estimate(queries[0])[:2], atol=1e-8)


@given(seeds, variants, st.sampled_from([2, 8, 40]))
def test_cached_models_equal_refitting_every_one(seed, settings, rows):
    x, y, pool, queries = problem(seed, rows)
    oracle = PlainSsejitgpr(x, y, pool, settings, numpy_gp(KERNEL))
    mean, variance, chosen = oracle.estimate(queries[0])
    found = estimate_ssejitgpr(build_library(x, y, pool, KERNEL), queries[0], settings)
    assert_allclose([found.mean, found.variance], [mean, variance], atol=1e-8)
    assert_array_equal(found.pseudo_rows, chosen)


def test_all_labels_as_neighbours_give_the_global_gp():
    x, y, pool, queries = problem()
    settings = replace(SUPERVISED, neighbours=len(x))
    found = predict_ssejitgpr(build_library(x, y, pool, KERNEL), queries, settings)
    assert_allclose(found, sklearn_gp(KERNEL)(x, y, queries), atol=1e-8)


def test_power_zero_averages_the_members():
    x, y, pool, queries = problem()
    library = build_library(x, y, pool, KERNEL)
    members = [replace(SUPERVISED, similarities=(name,)) for name in SIMILARITIES]
    expected = np.mean([predict_ssejitgpr(library, queries, one)[0] for one in members], axis=0)
    assert_allclose(predict_ssejitgpr(library, queries, replace(SUPERVISED, power=0))[0], expected)


@pytest.mark.parametrize("scoring", SCORINGS)
def test_no_unlabeled_rows_give_the_supervised_ensemble(scoring):
    x, y, pool, queries = problem()
    alone, with_pool = (build_library(x, y, rows, KERNEL) for rows in (None, pool))
    found = predict_ssejitgpr(alone, queries, SsejitgprSettings(scoring=scoring))
    assert_array_equal(found, predict_ssejitgpr(with_pool, queries, SUPERVISED))


@pytest.mark.parametrize("scoring", SCORINGS)
def test_query_order_changes_no_bit(scoring):
    x, y, pool, queries = problem()
    library, settings = build_library(x, y, pool, KERNEL), SsejitgprSettings(scoring=scoring)
    backwards = np.array(predict_ssejitgpr(library, queries[::-1], settings))
    assert_array_equal(backwards[:, ::-1], predict_ssejitgpr(library, queries, settings))


def test_rounds_stop_when_candidates_run_out():
    x, y, pool, queries = problem()
    found = estimate_ssejitgpr(
        build_library(x, y, pool[:7], KERNEL), queries[0], SsejitgprSettings()
    )
    assert sorted(found.pseudo_rows) == list(range(7))


def test_ties_go_to_the_earlier_row():
    x, y = np.ones((6, 3)), np.arange(1.0, 7)
    library = build_library(x, y, np.ones((9, 3)), KERNEL)
    found = estimate_ssejitgpr(library, x[0], SsejitgprSettings(2, rounds=2, candidates=6))
    assert found.mean == pytest.approx(sklearn_gp(KERNEL)(x[:2], y[:2], x[:1])[0][0])
    assert_array_equal(found.pseudo_rows, [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("inputs", "kept"), [(1, ("euclidean", "covariance")), (2, SIMILARITIES[:3])]
)
def test_similarities_that_need_more_inputs_are_left_out(inputs, kept):
    x, y, pool, queries = problem(inputs=inputs)
    library = build_library(x, y, pool, KERNEL)
    expected = predict_ssejitgpr(library, queries, replace(SUPERVISED, similarities=kept))
    assert_array_equal(predict_ssejitgpr(library, queries, SUPERVISED), expected)


@pytest.mark.parametrize("length", [1.0, 1e7, 1e12])
@pytest.mark.parametrize("scoring", SCORINGS)
def test_tripled_rows_of_amplitude_1e7_with_no_noise(length, scoring):
    x, y, pool, queries = problem(rows=10)
    x, y = 1e7 * x.repeat(3, axis=0), 1e7 * y.repeat(3)
    settings, rows = SsejitgprSettings(scoring=scoring), np.vstack([x, 1e7 * queries])
    for kernel in (Matern(1e14, length, 0.0), fit_matern(x, y)):
        means, variances = predict_ssejitgpr(
            build_library(x, y, 1e7 * pool, kernel), rows, settings
        )
        assert np.abs(means).max() < 1e9
        assert ((variances > 0) & (variances < np.inf)).all()


def test_all_zero_rows_and_targets_give_zero():
    x, y = np.zeros((5, 3)), np.zeros(5)
    found = estimate_ssejitgpr(build_library(x, y, x, fit_matern(x, y)), x[0], SsejitgprSettings())
    assert found.mean == 0
    assert 0 < found.variance < 1e-6


def test_a_far_query_gets_the_prior():
    x, y, pool, _ = problem()
    library = build_library(x, y, pool, KERNEL)
    found = estimate_ssejitgpr(library, np.full(4, 1e30), SsejitgprSettings())
    assert (found.mean, found.variance) == pytest.approx((0, KERNEL.signal + KERNEL.noise))


def test_pseudo_labels_shrink_the_variance_and_calibration_repairs_coverage():
    x, y, pool, _ = problem(rows=640)
    library = build_library(x[:40], y[:40], pool, Matern(1.0, 3.0, 0.001))
    means, variances = predict_ssejitgpr(library, x[40:], SsejitgprSettings())
    assert variances.mean() < predict_ssejitgpr(library, x[40:], SUPERVISED)[1].mean()
    errors = means - y[40:]
    factor = interval_factor(errors[:300], variances[:300], 0.9)
    scores = (np.abs(errors) / np.sqrt(variances))[300:]
    assert np.mean(scores <= 1.645) < 0.8
    assert np.mean(scores <= factor) == pytest.approx(0.9, abs=0.05)


def test_the_regressor_answers_in_the_targets_unit():
    x, y, pool, queries = problem()
    small, large = (
        SSEJITGPRRegressor(kernel=KERNEL).fit(x, target, pool).predict_distribution(queries)
        for target in (y, 100 * y + 7)
    )
    assert_allclose(large, (100 * small[0] + 7, 1e4 * small[1]))


@pytest.mark.parametrize(
    "bad", [{"neighbours": 0}, {"rounds": -1}, {"similarities": ()}, {"scoring": "both"}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SsejitgprSettings(**bad)


def test_bad_arrays_are_refused():
    x, y, pool, _ = problem()
    with pytest.raises(ValueError, match="unlabeled rows must be finite"):
        build_library(x, y, np.full((2, 4), np.nan), KERNEL)
    for query in (np.ones(3), np.full(4, np.nan), np.full(4, 1e200)):
        with pytest.raises(ValueError, match="query"):
            estimate_ssejitgpr(build_library(x, y, pool, KERNEL), query, SUPERVISED)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"rounds": 0, "similarities": ("euclidean",)}, 0.13553),
        ({"rounds": 0, "similarities": ("cosine",)}, 0.13508),
        ({"rounds": 0, "similarities": ("covariance",)}, 0.15443),
        ({"rounds": 0, "similarities": ("pearson",)}, 0.13608),
        ({"rounds": 0}, 0.13424),
        ({"scoring": "query"}, 0.13473),
        ({"scoring": "candidate"}, 0.13582),
    ],
)
def test_debutanizer_fixture(plant_data, parameters, expected):
    table = np.loadtxt(plant_data / "papers/debutanizer.csv", delimiter=",", skiprows=1)
    x, y = table[:, 1:8], table[:, 8]
    model = SSEJITGPRRegressor(kernel=KERNEL, **parameters).fit(x[::16], y[::16], x[1::2])
    errors = model.predict(x[8::16]) - y[8::16]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(expected, abs=5e-6)
