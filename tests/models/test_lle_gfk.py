import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm, logm
from sklearn.cross_decomposition import PLSRegression
from sklearn.manifold import LocallyLinearEmbedding

from nowlab_models.core.pls import fit_pls
from nowlab_models.estimators import LLEGFKRegressor
from nowlab_models.methods.lle_gfk.gfk import geodesic_flow_kernel, symmetric_root
from nowlab_models.methods.lle_gfk.lle import barycentric_weights, embed


def bases(seed, size, dimension):
    random = np.random.default_rng(seed)
    return [np.linalg.qr(random.normal(size=(size, dimension)))[0] for _ in range(2)]


@pytest.mark.parametrize(("size", "dimension"), [(6, 2), (6, 3), (7, 5)])
def test_the_kernel_is_the_integral_along_the_geodesic(size, dimension):
    source, target = bases(0, size, dimension)
    mirrors = [2 * basis @ basis.T - np.eye(size) for basis in (target, source)]
    turn = logm(mirrors[0] @ mirrors[1]).real / 2
    nodes, weights = np.polynomial.legendre.leggauss(24)
    path = [expm((node + 1) / 2 * turn) @ source for node in nodes]
    integral = sum(weight / 2 * step @ step.T for weight, step in zip(weights, path, strict=True))
    assert_allclose(geodesic_flow_kernel(source, target), integral, atol=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_the_kernels_trace_symmetry_and_spectrum(seed, dimension):
    source, target = bases(seed, 8, dimension)
    kernel = geodesic_flow_kernel(source, target)
    assert np.trace(kernel) == pytest.approx(dimension)
    assert_allclose(geodesic_flow_kernel(target, source), kernel, atol=1e-9)
    assert_allclose(geodesic_flow_kernel(source, source), source @ source.T, atol=1e-12)
    ratios = np.sinc(np.arccos(np.minimum(np.linalg.svdvals(source.T @ target), 1)) / np.pi)
    expected = np.sort(np.r_[np.zeros(8), (1 + ratios) / 2, (1 - ratios) / 2])[-8:]
    assert_allclose(np.linalg.eigvalsh(kernel), expected, atol=1e-9)
    assert_allclose(symmetric_root(kernel) @ symmetric_root(kernel), kernel, atol=1e-9)


def test_the_kernel_turns_a_slope_of_one_half_into_nearly_one():
    source, target = np.array([[1.0], [0.0]]), np.array([[0.5], [np.sqrt(0.75)]])
    kernel = geodesic_flow_kernel(source, target)
    assert_allclose(kernel, [[0.706748, 0.358099], [0.358099, 0.293252]], atol=1e-6)
    y = np.linspace(-1, 1, 9)
    for root, slope in ((np.eye(2), 0.5), (symmetric_root(kernel), 0.938802)):
        model = fit_pls(y[:, None] @ source.T @ root, y, 1)
        assert_allclose(model.predict(y[:, None] @ target.T @ root), slope * y, atol=1e-6)


def test_the_embedding_and_new_rows_match_scikit_learn():
    rows, fresh = np.split(np.random.default_rng(0).normal(size=(140, 4)), [120])
    theirs = LocallyLinearEmbedding(n_neighbors=12, n_components=3, eigen_solver="dense").fit(rows)
    ours = embed(rows, 12, 3)
    factors = np.sign((ours.coordinates * theirs.embedding_).sum(axis=0)) / np.sqrt(120)
    assert_allclose(ours.coordinates * factors, theirs.embedding_, atol=1e-8)
    assert_allclose(ours.place(fresh) * factors, theirs.transform(fresh), atol=1e-8)


def test_identical_neighbours_share_the_weight():
    weights = barycentric_weights(np.ones((1, 2)), np.ones((4, 2)), np.array([[0, 1, 2, 3]]))
    assert_allclose(weights, 0.25)


@pytest.mark.parametrize(("shift", "split"), [(0.3, False), (50.0, True)])
def test_a_split_graph_is_reported(shift, split):
    source, target = np.random.default_rng(0).normal(size=(2, 150, 3))
    model = LLEGFKRegressor(neighbours=15).fit(source, source[:, 0], target + shift)
    assert (model.graph_.split, model.graph_.components) == (split, 1 + split)
    assert (model.graph_.reached == 0) == split


def test_without_embedding_and_kernel_it_is_pls_on_pooled_scores():
    source, target = np.random.default_rng(0).normal(size=(2, 50, 5)) * [1, 2, 3, 4, 5]
    y, pooled = source @ np.arange(5.0), np.vstack([source, target + 1])
    scores = (pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
    theirs = PLSRegression(2, scale=False).fit(scores[:50], y).predict(scores[50:])
    ours = LLEGFKRegressor(lle=False, gfk=False, components=2).fit(source, y, target + 1)
    assert_allclose(ours.predict(target + 1), theirs, atol=1e-9)
