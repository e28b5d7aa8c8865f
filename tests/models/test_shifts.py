import numpy as np
import pytest

from nowlab_models.ensemble.lab_checks import find_disagreement
from nowlab_models.ensemble.shifts import _fit_steps

TIMES = np.arange(60)
COVARIANCE = 0.5 * np.exp(-np.abs(TIMES[:, None] - TIMES) / 8) + np.eye(60)


def noise(seed):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(60), COVARIANCE)


@pytest.mark.parametrize("seed", range(5))
def test_steps_have_their_generalised_least_squares_size(seed):
    design = np.column_stack([TIMES >= 0, TIMES >= 20, TIMES >= 45]).astype(float)
    y, whiten = design @ [3, 25, -12] + noise(seed), np.linalg.inv(np.linalg.cholesky(COVARIANCE))
    sizes = np.linalg.lstsq(whiten @ design, whiten @ y)[0]
    np.testing.assert_allclose(_fit_steps(COVARIANCE, y), design[:, 1:] @ sizes[1:], atol=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_neither_noise_nor_one_outlier_is_a_step(seed):
    assert not _fit_steps(COVARIANCE, noise(seed) + 15 * (seed % 2) * (TIMES == 30)).any()


@pytest.mark.parametrize(
    ("misses", "side"),
    [
        ([0.2, -1.5, 1.5, -1.5], None),
        ([0.2, 1.2, 1.2, 1.2], 1),
        ([0.2, -2.1], -1),
        ([9.0, 0.9], 1),
        ([9.0, 0.1, 0.1], None),
        ([9.0, -1.3], -1),
    ],
)
def test_a_run_or_a_large_miss_is_a_disagreement_until_results_are_in_line(misses, side):
    found = find_disagreement(np.array(misses))
    assert (found and found.side) == side
