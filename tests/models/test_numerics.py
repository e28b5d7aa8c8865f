"""The ensemble's pieces against independent oracles."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel

from nowlab_models.core.warp import Warp
from nowlab_models.data import LabResult, Rows
from nowlab_models.ensemble.combination import fit_combinations
from nowlab_models.ensemble.drift_gp.kernel import (
    OFFSET_VARIANCE,
    DriftKernel,
    KernelParams,
    ages_among,
)
from nowlab_models.ensemble.drift_gp.member import DriftGp
from nowlab_models.ensemble.drift_gp.tuning import posterior_mean
from nowlab_models.ensemble.library import Library, Step, visible_rows
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.stacking import stack_weights
from nowlab_models.preprocessing.alignment import rows_around, rows_for
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import blueprint
from tests.models.simulated import spec_for

RANDOM = np.random.default_rng(0)
X, Z, TIMES = RANDOM.normal(size=(30, 4)), RANDOM.normal(size=30), np.arange(30.0)
KERNEL = DriftKernel(
    np.array([0.3, 1, 0.5, 2]), KernelParams(0.8, 0.4, 0.3, 0.1, 0.2, 0.1, 0.3, 4, 20)
)
LABELS = Labels.of([LabResult(i, t, t + 2.5, Z[i]) for i, t in enumerate(TIMES)])
LIBRARY = Library(LABELS, TIMES, X, Z, np.arange(30) != 7, 0 * Z, 0 * Z, X, X > 9, 0 * Z)


def log_of(targets, predictions):
    ones = np.ones(len(targets))
    labels = Labels.of([LabResult(at, at, at, value) for at, value in enumerate(targets)])
    return PrequentialLog(
        labels, targets, ones > 0, 0 * labels.keys, predictions, ones, np.roll(targets, 1)
    )


def test_without_drift_the_gp_equals_scikit_learns():
    kernel = DriftKernel(KERNEL.weights, KernelParams(0.8, 0.4, 0, 0.1, 0, 0, 0, 1, 1))
    theirs = (
        0.8 * Matern(1.0, nu=1.5) + 0.4 * DotProduct(0, "fixed") + ConstantKernel(OFFSET_VARIANCE)
    )
    oracle = GaussianProcessRegressor(theirs + WhiteKernel(kernel.noise), optimizer=None)
    oracle.fit(X[LIBRARY.trusted] * kernel.weights, Z[LIBRARY.trusted])
    gp, query = (
        DriftGp(kernel, Warp(0, 1), has_variance=True).fitted(LIBRARY),
        Query(X[0] + 0.5, 31.0),
    )
    mean, spread = oracle.predict([query.features * kernel.weights], return_std=True)
    assert (gp.predict(query), gp.std(query)) == pytest.approx((mean[0], spread[0]), rel=1e-4)


def test_the_cost_is_the_negative_log_density_and_its_slopes_are_exact():
    def cost(logs):
        kernel = DriftKernel(np.exp(logs[9:]), KernelParams(*np.exp(logs[:9])))
        return kernel.cost(X, ages_among(TIMES), Z)

    logs = np.log(np.r_[KERNEL.params, KERNEL.weights])
    value, *slopes = cost(logs)
    density = multivariate_normal(cov=KERNEL.among(X, TIMES)).logpdf(Z)
    assert value + 15 * np.log(2 * np.pi) == pytest.approx(-density)
    numeric = approx_fprime(logs, lambda at: cost(at)[0], 1e-6)
    np.testing.assert_allclose(np.concatenate(slopes), numeric, atol=1e-4)


def test_a_prequential_prediction_equals_a_fit_on_the_results_known_then():
    gp, visible = DriftGp(KERNEL, Warp(0.2, 1.5)), visible_rows(LABELS, LIBRARY.trusted, 25)
    assert list(visible) == [row for row in range(23) if row != 7]
    (predicted,) = gp.predict_steps(LIBRARY, [Step(25, visible, visible, 0.0, True)])
    assert predicted == pytest.approx(gp.fitted(LIBRARY[visible]).predict(Query.of(LIBRARY, 25)))


@pytest.mark.parametrize("row", [7, 12])
def test_left_out_estimates_equal_refits(row):
    gp = DriftGp(KERNEL, Warp(0.2, 1.5), has_variance=True)
    means, spreads = gp.joint_prior(LIBRARY).left_out(LIBRARY)
    refit, query = gp.fitted(LIBRARY[np.arange(30) != row]), Query.of(LIBRARY, row)
    expected = refit.predict(query), refit.std(query)
    assert (means[row], spreads[row]) == pytest.approx(expected, rel=1e-4)


def test_variational_tuning_finds_a_normal_posterior():
    precisions, centres = np.array([0.2, 3.0, 50.0]), np.array([2.0, -1.0, 1.5])
    found = posterior_mean(lambda scores: precisions * (scores - centres), 3)
    np.testing.assert_allclose(found, precisions * centres / (precisions + 1), atol=0.1)


def test_the_logarithmic_warp_is_undone_far_outside_its_range():
    warp, values = Warp.logarithmic(np.exp(Z)), np.array([-5.0, 0.0, 1.0, 1e4])
    np.testing.assert_allclose(warp.undo(warp.apply(values)), values, atol=1e-9)


def test_the_bias_follows_an_offset_and_ignores_noise():
    noise = np.random.default_rng(1).normal(size=150)
    biases = log_of(noise, np.column_stack([0 * noise, 0 * noise - 5])).biases()
    assert biases.now == pytest.approx([0, 5], abs=0.6) and biases.gains[0] < 0.05


def test_the_stack_favours_the_member_with_smaller_errors():
    errors = np.random.default_rng(2).normal(size=(150, 3)) * [1, 1, 6]
    assert stack_weights(errors, np.full(3, 1 / 3)) == pytest.approx([0.5, 0.5, 0], abs=0.15)


@pytest.mark.parametrize(("harm", "serving"), [(1.5, "tsvr"), (0.7, "htsvr")])
def test_pseudo_labels_serve_only_while_they_do_no_harm(harm, serving):
    spec = spec_for("htsvr")
    log = log_of(0 * Z, Z[:, None] * [1, 1, 1, harm])
    combinations = fit_combinations(
        spec,
        blueprint(spec).composition,
        dict.fromkeys(["lwpls", "ssejitgpr", "tsvr", "htsvr"], 1),
        log,
    )
    assert combinations["htsvr"].weights == {serving: 1.0}


def test_a_result_joins_the_latest_sample_within_the_tolerance():
    history = MemoryHistory(Rows(60 * TIMES, X))
    results = [LabResult(key, drawn, drawn, 1.0) for key, drawn in enumerate([-1, 119, 120, 9000])]
    found = [rows_for(history, result) for result in results]
    assert [rows and rows.times[-1] for rows in found] == [None, 60, 120, None]


class RoundingHistory(MemoryHistory):
    """It keeps times in whole microseconds, as the historian does."""

    def between(self, start, end, limit):
        return super().between(np.round(start, 6), end, limit)


def test_overlapping_windows_equal_separate_reads():
    random = np.random.default_rng(4)
    times = random.exponential(1, 500).cumsum().round(6)
    history = RoundingHistory(Rows(times, random.normal(size=(500, 5))))
    ends = random.uniform(times[0], times[-1], 60)
    ends.sort()
    found = [(rows, at) for rows, some in rows_around(history, ends, 40, 0.0) for at in some]
    for end, (rows, at) in zip(ends, found, strict=True):
        if at >= 0:
            expected = history.before(end, 40).values
            np.testing.assert_array_equal(rows.values[: at + 1][-40:], expected)
    assert sum(at >= 0 for _, at in found) > 40


def test_the_moves_of_a_gp_equal_predictions_on_changed_rows():
    gp = DriftGp(KERNEL, Warp(1, 2)).fitted(LIBRARY)
    groups, stand_ins = [np.array([1]), np.array([0, 3])], X[::-1][:5]
    for group, moves in zip(groups, gp.moves(LIBRARY[:5], groups, stand_ins), strict=True):
        changed = X[:5].copy()
        changed[:, group] = stand_ins[:, group]
        expected = [
            gp.predict(Query(new, time)) - gp.predict(Query(old, time))
            for new, old, time in zip(changed, X, TIMES, strict=False)
        ]
        np.testing.assert_allclose(moves, expected, atol=1e-7)
