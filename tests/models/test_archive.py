"""Just-in-time members learn from every result, however old."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from benchmarks.generated.curved import curved_case
from nowlab_models.contract import TrainingData
from nowlab_models.core.kernels import Matern
from nowlab_models.core.metrics import rms
from nowlab_models.data import LabResult
from nowlab_models.ensemble import training
from nowlab_models.ensemble.archive.cleaning import cleaned, kriging
from nowlab_models.ensemble.archive.rows import SLACK
from nowlab_models.ensemble.archivist import Archivist
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import train
from tests.models.cases import stored_and_loaded

CASE = curved_case(3, 2000)
ASKED = np.flatnonzero(CASE.times > CASE.start)[::15]
KERNEL = Matern(1.0, 3.0, 0.005)


def archive_of(case, results, earlier=(), before=None):
    data = TrainingData(case.spec(), MemoryHistory(case.rows), results, earlier=lambda: earlier)
    return Archivist(data, HistoryReader(data.history, data.spec)).archive(
        Labels.of(results), before
    )


def labels_of(values, limit=-np.inf):
    return Labels.of(
        [
            LabResult(row, row, row, max(one, limit), "<" * bool(one < limit))
            for row, one in enumerate(values)
        ]
    )


def values_of(model, method, case=CASE, rows=ASKED):
    return np.array([one.value for one in model.estimate(case.rows, rows, method)])


@pytest.fixture(scope="module", autouse=True)
def short_replay():
    """Spares each cold start its earlier tunings, which have no bearing on the archive."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "LOG_ROWS", 20)
        yield


@pytest.fixture(scope="module")
def model(short_replay):
    """Trains one that gets most results as earlier ones, which only the archive reads."""
    results = CASE.results
    history = MemoryHistory(CASE.rows)
    return train(TrainingData(CASE.spec(), history, results[-290:], earlier=lambda: results[:-290]))


def test_on_a_curved_plant_the_just_in_time_members_lead_and_beat_boosted_trees(model):
    labeled = np.isfinite(CASE.lab)
    trees = HistGradientBoostingRegressor().fit(CASE.values[labeled], CASE.lab[labeled])
    theirs = rms(trees.predict(CASE.values[ASKED]) - CASE.truth[ASKED])
    for method in ("auto", "ssejitgpr"):
        assert rms(values_of(model, method) - CASE.truth[ASKED]) < 0.85 * theirs
    summary = model.summary()
    weights = summary.insights["members"]
    assert weights["ssejitgpr"] + weights.get("lwpls", 0) > 0.5
    assert summary.labels > 1990 and summary.methods["lwpls"].rows > 1990
    assert summary.methods["htsvr"].rows < 300


def test_a_stored_archive_gives_the_same_estimates(model):
    loaded = stored_and_loaded(model)
    assert values_of(loaded, "auto").tolist() == values_of(model, "auto").tolist()


def test_a_row_has_the_same_point_in_the_library_and_in_the_archive(model):
    neighbours, library = model.state.members["lwpls"].neighbours, model.state.library
    _, ours, theirs = np.intersect1d(
        library.labels.keys, neighbours.archive.labels.keys, return_indices=True
    )
    points = neighbours.space.points(library.features[ours])
    assert len(ours) > 30 and points == pytest.approx(neighbours.archive.points[theirs], abs=1e-3)


def test_the_index_finds_neighbours_as_near_as_it_promises(model):
    archive = model.state.tuning.archive
    for point in np.random.default_rng(0).normal(size=(20, archive.points.shape[1])) / 3:
        gaps = np.linalg.norm(archive.points - point, axis=1)
        found = archive.nearest(point, 40)
        assert len(set(found)) == 40
        assert (np.sort(gaps[found]) <= (1 + SLACK) * np.sort(gaps)[:40] + 1e-6).all()


def test_an_archive_is_the_same_however_it_grew():
    results = CASE.results[:1990]
    smaller = archive_of(CASE, results[:1700])
    at_once = archive_of(CASE, results[700:], results[:700])
    grown = archive_of(CASE, results, before=smaller)
    assert smaller.settings is grown.settings and smaller.count < grown.count
    for name in ("points", "values", "targets", "seen"):
        np.testing.assert_array_equal(getattr(grown, name), getattr(at_once, name))


def test_an_operating_range_of_long_ago_has_been_seen():
    values = CASE.values.copy()
    values[:500, -1] += 5 * values[:, -1].std()
    case, results = replace(CASE, values=values), CASE.results[:1000]
    data = TrainingData(case.spec("linear"), MemoryHistory(case.rows), results[-20:], alone=True)

    def flagged(earlier):
        estimates = train(replace(data, earlier=lambda: earlier)).estimate(
            case.rows, np.arange(100, 500, 4), "linear"
        )
        return np.mean(
            [("out_of_range", "x4") in {(r.code, r.tag) for r in one.reasons} for one in estimates]
        )

    assert flagged(results[:-20]) == 0 and flagged([]) > 0.5


def test_kriging_weights_are_those_of_a_gp_with_an_unknown_level():
    points = np.random.default_rng(1).normal(size=(200, 3))
    values = np.sin(points).sum(axis=1)
    witnesses, weights, stds = kriging(points, KERNEL)
    shape = kernels.Matern(KERNEL.length, nu=1.5) + 1e6 + kernels.WhiteKernel(KERNEL.noise)
    for row in range(0, 200, 40):
        gp = GaussianProcessRegressor(shape, optimizer=None).fit(
            points[witnesses[row]], values[witnesses[row]]
        )
        mean, std = gp.predict(points[row : row + 1], return_std=True)
        assert weights[row] @ values[witnesses[row]] == pytest.approx(mean[0], abs=1e-4)
        assert stds[row] == pytest.approx(std[0], abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_cleaning_takes_out_shifts_drift_and_typos_but_not_a_rare_operating_point(seed):
    random = np.random.default_rng(seed)
    points, rare = random.normal(size=(2000, 2)), slice(900, 950)
    points[rare] = 0.3 * points[rare] + 6
    truth = 20 + np.sin(points[:, 0]) + 0.5 * points[:, 1]
    values = truth + 0.05 * random.normal(size=2000) + np.linspace(0, random.uniform(-1, 1), 2000)
    values[random.integers(1200, 1800) :] += random.choice([-3, 2])
    typos = random.choice(800, 12, replace=False)
    values[typos] *= random.choice([0.1, 10, 1.2], 12)
    errors = cleaned(points, labels_of(values), values, KERNEL) - truth
    errors -= np.median(errors)
    assert rms(errors) < 0.2 and np.abs(errors[typos]).max() < 0.8 and rms(errors[rare]) < 0.2


@pytest.mark.parametrize("censored", [0.0, 0.7])
def test_cleaning_keeps_the_peaks_of_a_skewed_target_and_goes_below_a_limit(censored):
    random = np.random.default_rng(5)
    points = random.normal(size=(1500, 3))
    truth = np.exp(points @ [0.9, 0.5, 0.2])
    measured = truth * random.normal(1, 0.03, 1500)
    labels = labels_of(measured, np.quantile(measured, censored))
    targets, peaks = cleaned(points, labels, labels.values, KERNEL), np.argsort(truth)[-15:]
    assert targets[peaks] == pytest.approx(truth[peaks], rel=0.15)
    assert rms(targets - truth) < max(0.85 * rms(labels.values - truth), 0.15)


def test_a_tag_that_came_late_costs_no_archive():
    values = CASE.values.copy()
    values[:800, -1] = np.nan
    assert len(archive_of(replace(CASE, values=values), CASE.results[:900]).targets) == 800


def test_an_archive_is_set_aside_while_it_lacks_a_tag_that_has_begun_to_matter():
    values, moves = CASE.values.copy(), np.random.default_rng(0).normal(size=len(CASE.times))
    moves[:1290] = 0
    values[:, -1], effect = 50 + moves, 15 * moves
    case = replace(CASE, values=values, lab=CASE.lab + effect, truth=CASE.truth + effect)
    data = TrainingData(
        case.spec("lwpls"), MemoryHistory(case.rows), case.results[1530:1650], alone=True
    )
    model, rows = train(replace(data, earlier=lambda: case.results[:1530])), np.arange(1650, 1750)
    assert rms(values_of(model, "lwpls", case, rows) - case.truth[rows]) < 0.5 * effect[rows].std()
    assert model.summary().methods["lwpls"].rows < 450
