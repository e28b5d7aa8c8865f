"""The member that learns its inputs from unlabeled rows."""

import numpy as np
from sklearn.decomposition import PCA

from nowlab_models.data import LabResult, Rows, SensorSpec, Tag
from nowlab_models.methods.auto.factors import FACTORS, FEW_RESULTS, factor_loadings
from nowlab_models.serialization import from_plain, to_plain
from tests.models.simulated import Plant, numbers, wander

RANDOM = np.random.default_rng(0)
CAUSES = np.column_stack([wander(RANDOM, 900, 0.95) for _ in range(2)])
# Eight tags show two causes, and four are only noise.
VALUES = np.hstack([CAUSES @ RANDOM.normal(size=(2, 8)), np.zeros((900, 4))])
VALUES += 0.2 * RANDOM.normal(size=VALUES.shape)
SCORES = (VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0)


def test_with_no_noise_the_loadings_point_along_the_principal_axes():
    loadings = factor_loadings(SCORES, SCORES)
    cosines = PCA(FACTORS).fit(SCORES).components_ @ (loadings / np.linalg.norm(loadings, axis=0))
    np.testing.assert_allclose(np.abs(cosines), np.eye(FACTORS), atol=1e-6)


def test_tags_that_are_only_noise_stay_out_of_the_factors():
    loadings = np.abs(factor_loadings(SCORES[1:], SCORES[:-1]))
    assert loadings[8:].max() < 0.01 * loadings[:8].max()


def test_it_serves_only_while_results_are_few_and_its_leaving_depends_on_no_path():
    truth, times = CAUSES @ [1.0, -0.5], 3600.0 * np.arange(900)
    lab = truth + np.random.default_rng(1).normal(0, 0.1, 900)
    results = [LabResult(row, times[row], times[row], lab[row]) for row in range(40, 880, 20)]
    plant = Plant(Rows(times, VALUES), truth, results)
    given = {"spec": SensorSpec(tuple(Tag(f"x{j}") for j in range(12)), Tag("y")), "alone": True}
    early = from_plain(to_plain(plant.learn(15, **given)))
    assert early.summary().insights["members"]["factor_gp"] > 0.05
    stepped, cold = (plant.learn(FEW_RESULTS + 1, base=base, **given) for base in (early, None))
    assert "factor_gp" not in cold.summary().insights["members"]
    at = plant.after(FEW_RESULTS + 1)
    np.testing.assert_allclose(numbers(stepped, plant, at), numbers(cold, plant, at), 1e-8)
