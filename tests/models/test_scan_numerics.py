"""A spectrum's numerics, each against a plain calculation on whole scans."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import median_filter
from scipy.signal import savgol_filter
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.cross_decomposition import PLSRegression

from benchmarks.spectra.chemometrics import pls_by_rank
from nowlab_models.core.pretreatments import Pretreatments
from nowlab_models.data import Rows
from nowlab_models.methods.auto.chemometric import PENALTIES, averaged_ridge
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.spectra.basis import fit_basis
from nowlab_models.spectra.cleaning import running_median
from nowlab_models.spectra.paged_history import PagedHistory
from tests.support.scans import LAB, SCANS


def test_pretreatments_of_scores_keep_the_distances_between_treated_scans():
    random = np.random.default_rng(0)
    shapes, scores = random.normal(size=(5, 60)), random.normal(size=(9, 4))
    scans = shapes[0] + scores @ shapes[1:]
    linear = [scans, *(savgol_filter(scans, 7, 2, order) for order in (1, 2))]
    snv = (scans - scans.mean(axis=1)[:, None]) / scans.std(axis=1)[:, None] / np.sqrt(60)
    whole = linear + 2 * [*(one / np.linalg.norm(one, axis=1)[:, None] for one in linear[1:]), snv]
    for short, long in zip(Pretreatments.of(shapes, np.ones(60)).apply(scores), whole, strict=True):
        assert pdist(short) == pytest.approx(pdist(long))


def test_the_averaged_ridge_is_the_mean_of_gaussian_processes_by_their_evidence():
    random = np.random.default_rng(1)
    x = random.normal(size=(12, 4))
    y = x @ [1, 0.5, 0, 0] + random.normal(0, 0.3, 12)
    x, y, scales = x - x.mean(axis=0), y - y.mean(), np.array([[1, 1, 1, 0], [1, 1, 1, 2.0]])
    logs, slopes = [], []
    for variances in (scale**2 / penalty for scale in scales for penalty in PENALTIES):
        covariance = np.eye(12) + x * variances @ x.T
        dual = np.linalg.solve(covariance, y)
        logs.append(-(11 * np.log(y @ dual) + np.linalg.slogdet(covariance)[1]) / 2)
        slopes.append(variances * (dual @ x))
    assert averaged_ridge(x[None], y, scales)[0][0] == pytest.approx(softmax(logs) @ slopes, 1e-5)


def test_the_peers_pls_is_scikit_learns():
    rows = np.flatnonzero(np.isfinite(LAB))
    expected = PLSRegression(4, scale=False).fit(SCANS[rows], LAB[rows]).predict(SCANS)
    found = pls_by_rank(SCANS[rows] @ SCANS[rows].T, LAB[rows], SCANS @ SCANS[rows].T)
    assert found[3] == pytest.approx(expected)


def test_the_running_median_is_scipys():
    assert (running_median(SCANS) == median_filter(SCANS, (1, 5), mode="mirror")).all()


@pytest.mark.parametrize("fault", [30.0, 9999.0, np.nan, 1e300])
def test_one_bad_channel_hardly_moves_a_scan(fault):
    basis, scans = fit_basis(SCANS[:150], np.isfinite(LAB[:150])), SCANS[[160, 160]]
    scans[1, 20] = fault
    found = basis.project(scans)
    assert found.scores[1, :3] == pytest.approx(found.scores[0, :3], abs=0.02)


def test_scans_of_an_empty_cell_stay_unusual_however_many_the_history_has():
    scans, labeled = SCANS.copy(), np.isfinite(LAB)
    empty = ~labeled & (np.arange(len(LAB)) % 3 == 0)
    scans[empty] = np.random.default_rng(0).normal(-5, 0.01, scans[empty].shape)
    basis = fit_basis(scans, labeled)
    unusual = basis.oddity(basis.project(scans)).max(axis=1) > 1
    assert (unusual == empty).all()


@given(st.lists(st.tuples(st.integers(-5, 420), st.integers(0, 300), st.integers(1, 400))))
def test_a_paged_history_gives_the_rows_of_the_plain_one(reads):
    times = np.sort(np.random.default_rng(0).integers(0, 400, 900)).astype(float)  # with repeats
    plain = MemoryHistory(Rows(times, np.arange(900.0)[:, None]))
    paged = PagedHistory(plain, lambda rows: Rows(rows.times, rows.values.reshape(-1, 1)))
    for time, length, count in reads:
        call = ("between", time, time + length, count) if length % 2 else ("before", time, count)
        ours, theirs = (getattr(one, call[0])(*call[1:]).values for one in (paged, plain))
        assert np.array_equal(ours, theirs)
