from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from nowlab_models.methods.ddlp_sfda import ddlp
from nowlab_models.methods.ddlp_sfda.estimator import DDLPSFDAClassifier
from nowlab_models.methods.ddlp_sfda.maths import PAPER_SETTINGS
from nowlab_models.methods.ddlp_sfda.novelty import fit_bounds
from nowlab_models.methods.ddlp_sfda.sfda import class_scatter, fisher_directions, fit_fisher_bayes


def blobs(seed, count=120, classes=3, apart=2.0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    return random.normal(size=(count, 5)) + apart * np.eye(5)[labels], labels


def scatter_of(rows, labels):
    return class_scatter(rows, np.eye(labels.max() + 1)[labels])


@given(st.integers(0, 10**6), st.floats(0.05, 5), st.booleans())
def test_the_objective_never_rises_and_scores_sum_to_one(seed, alpha, duplicates):
    rows, labels = blobs(seed, 45)
    rows[30:] = rows[0] if duplicates else rows[30:]
    found = ddlp.propagate(rows, labels[:6], alpha=alpha, dimension=2)
    assert (np.diff(found.objective) <= 1e-9).all()
    assert_allclose(found.scores.sum(axis=1), 1, atol=1e-6)
    assert_allclose(found.weights.sum(axis=1), 1)


def test_without_smoothing_the_initial_labels_stay():
    rows, labels = blobs(0)
    found = ddlp.propagate(rows, labels[:6], alpha=0)
    assert_allclose(found.scores, found.initial, atol=1e-9)


def test_weights_match_a_generic_constrained_minimiser():
    points, _ = blobs(0, 20)
    graph = ddlp.neighbour_graph(points, 5)
    prior = ddlp.gaussian_weights(graph)
    weights = ddlp.reconstruction_weights(points, graph.links, prior)

    def cost(w, row):
        rebuilt = w @ points[graph.links[row]]
        return np.sum((points[row] - rebuilt) ** 2) + np.sum((w - prior[row]) ** 2)

    one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    for row in range(4):
        best = minimize(cost, prior[row], args=(row,), constraints=one, tol=1e-13)
        assert_allclose(weights[row], best.x, atol=1e-5)


def test_labels_follow_the_moons():
    rows, labels = make_moons(200, noise=0.05, random_state=0)
    scores = ddlp.propagate(rows, labels[:10], dimension=1).scores
    assert np.mean(scores.argmax(axis=1) == labels) > 0.98


def test_rows_that_reach_no_label_take_the_nearest():
    rows = np.r_[0, 10, np.linspace(0, 1, 9), np.linspace(9, 10, 9), np.linspace(20, 21, 9)]
    found = ddlp.propagate(rows[:, None], np.array([0, 1]), neighbours=3)
    assert (found.initial[-9:].argmax(axis=1) == 1).all()


def test_omega_spans_from_pca_to_lda():
    rows, labels = blobs(0, 300)
    lda = LinearDiscriminantAnalysis(solver="eigen").fit(rows, labels).scalings_[:, :2]
    for omega, expected in ((1, lda), (0, PCA(2).fit(rows).components_.T)):
        found = fisher_directions(scatter_of(rows, labels), omega, 2)
        assert subspace_angles(found, expected).max() < 1e-7


def test_densities_are_gaussian_and_contributions_sum_to_the_log_odds():
    rows, labels = blobs(0)
    scatter = scatter_of(rows, labels)
    model = fit_fisher_bayes(scatter, 0.7, 3)
    q = model.directions
    expected = [
        multivariate_normal(mean @ q, q.T @ covariance @ q).logpdf(rows[5] @ q)
        for mean, covariance in zip(scatter.means, scatter.shrunk, strict=True)
    ]
    densities = model.log_densities(rows[5:6])[0]
    assert_allclose(densities - densities[0], expected - expected[0], atol=1e-4)
    total = model.contributions(rows[5], 2, 0).sum() + model.log_scales[2] - model.log_scales[0]
    assert total == pytest.approx(densities[2] - densities[0])


def test_a_completed_row_has_the_marginal_distance():
    rows, labels = blobs(0)
    bounds = fit_bounds(scatter_of(rows @ np.tri(5), labels), 0.01)
    missing = np.array([False, True, False, True, False])
    offset = bounds.complete(np.where(missing, np.nan, rows[0]), missing)[1] - bounds.means[1]
    marginal = np.linalg.inv(bounds.precisions[1])[~missing][:, ~missing]
    expected = offset[~missing] @ np.linalg.solve(marginal, offset[~missing])
    assert offset @ bounds.precisions[1] @ offset == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, asdict(PAPER_SETTINGS)], ids=["refined", "paper"])
def test_a_new_class_in_the_pool_stays_unknown(settings):
    rows, labels = blobs(0, 400, classes=4, apart=12)
    known = labels < 3
    x, y = rows[known][:18], labels[known][:18]
    model = DDLPSFDAClassifier(**settings).fit(x, y, rows)
    assert np.mean(model.predict(rows[known]) == labels[known]) > 0.99
    assert model.is_unknown(rows[~known]).mean() > 0.95
    assert model.is_unknown(rows[known]).mean() < 0.02
    absorbing = DDLPSFDAClassifier(**settings, screened=False).fit(x, y, rows)
    assert absorbing.is_unknown(rows[~known]).mean() < 0.1
