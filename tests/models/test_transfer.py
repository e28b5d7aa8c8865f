import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import DotProduct, Matern

from benchmarks import transfer_accuracy as bench
from nowlab_models.contract import NotEnoughDataError, Source, TrainingData
from nowlab_models.methods.lle_gfk.correction import BiasGp, Points
from nowlab_models.methods.lle_gfk.training import train_transfer
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.registry import METHODS, split_params
from tests.models.cases import stored_and_loaded
from tests.support.plants import lab_results, mode, spec_for, timed

OLD, OLD_QUALITY = mode(600, 0)
NEW, QUALITY = mode(500, 1, shift=30, level=35)
SOURCE = Source(MemoryHistory(OLD), lab_results(OLD, OLD_QUALITY, range(0, 600, 3)))
DATA = TrainingData(spec_for("lle-gfk"), MemoryHistory(take_rows(NEW, slice(300))), source=SOURCE)
FIVE = lab_results(NEW, QUALITY, range(50, 300, 60))
LATER = np.arange(300, 500)


@pytest.fixture(scope="module")
def blind():
    return train_transfer(DATA)


def taught(model, results):
    return model.absorb(DATA.history, results)


def ask(model, row=310, rows=NEW, explain=False):
    return model.estimate(rows, np.array([row]), "lle-gfk", explain)[0]


def codes(estimate):
    return {reason.code for reason in estimate.reasons}


def error_and_coverage(model):
    found = model.estimate(NEW, LATER, "lle-gfk")
    value, lower, upper = np.array([(one.value, one.lower, one.upper) for one in found]).T
    truth = QUALITY[LATER]
    return np.sqrt(np.mean((value - truth) ** 2)), np.mean((lower < truth) & (truth < upper))


def mistyped(results, index, factor):
    return [replace(r, value=r.value * factor) if r is results[index] else r for r in results]


def test_without_results_the_level_is_unverified_and_the_split_is_reported(blind):
    assert ask(blind).status == "uncertain"
    assert codes(ask(blind)) == {"level_unverified", "graph_split"}
    assert blind.summary().methods["lle-gfk"].metrics["graph_split"] is True


def test_an_overlapping_mode_is_estimated_without_results():
    rows, quality = mode(500, 1)
    model = train_transfer(replace(DATA, history=MemoryHistory(take_rows(rows, slice(300)))))
    found = model.estimate(rows, LATER, "lle-gfk")
    assert np.std([one.value for one in found] - quality[LATER]) < 0.5 * quality.std()
    assert codes(found[0]) == {"level_unverified"}


def test_the_first_result_corrects_the_level_and_five_make_it_good(blind):
    one, five = taught(blind, FIVE[:1]), taught(blind, FIVE)
    assert error_and_coverage(blind)[0] > 10
    assert error_and_coverage(one)[0] < 0.6
    assert (ask(one).status, "level_unverified" in codes(ask(one))) == ("uncertain", False)
    error, coverage = error_and_coverage(five)
    assert (error < 0.25, coverage >= 0.9, ask(five).status) == (True, True, "good")


def test_absorbing_learning_on_a_base_and_learning_afresh_agree(blind):
    data = replace(DATA, results=FIVE)
    warm = train_transfer(replace(data, base=blind))
    assert warm.source_model is blind.source_model
    assert warm.tuned_on == blind.tuned_on
    assert ask(warm) == ask(taught(blind, FIVE)) == ask(train_transfer(data))
    assert ask(taught(warm, [])) == ask(blind)


def test_an_outgrown_embedding_is_redone():
    young = train_transfer(replace(DATA, history=MemoryHistory(take_rows(NEW, slice(40)))))
    grown = train_transfer(replace(DATA, results=FIVE, base=young))
    assert (grown.source_model.target_rows, grown.tuned_on != young.tuned_on) == (300, True)


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("factor", [10, 1.5])
def test_a_typo_in_the_latest_result_never_looks_healthy(blind, count, factor):
    model = taught(blind, mistyped(FIVE[:count], -1, factor))
    assert ask(model).status == "uncertain"
    if count > 1:
        assert list(model.suspects) == [FIVE[count - 1].key]
        assert error_and_coverage(model)[0] < 0.6


def test_a_confirmed_result_and_two_that_agree_are_believed(blind):
    once = mistyped(FIVE, -1, 1.3)
    assert not taught(blind, [*once[:-1], replace(once[-1], confirmed=True)]).suspects
    twice = taught(blind, mistyped(once, -2, 1.3))
    assert not twice.suspects
    assert "lab_disagrees" in codes(ask(twice))


def test_a_bound_alone_does_not_verify_the_level(blind):
    assert "level_unverified" in codes(ask(taught(blind, [replace(FIVE[0], qualifier="<")])))


def test_a_pinned_version_keeps_its_value_and_admits_its_error(blind):
    model = taught(blind, FIVE[:3])
    moved = FIVE[:3] + [replace(result, value=result.value + 5) for result in FIVE[3:]]
    before, after = ask(model), ask(model.absorb(DATA.history, moved, learn=False))
    assert after.value == before.value
    assert (after.upper > after.value + 5, after.status) == (True, "uncertain")


@pytest.mark.parametrize(("value", "code"), [(np.nan, "missing"), (1e12, "out_of_range")])
def test_a_bad_reading_is_named(blind, value, code):
    values = NEW.values.copy()
    values[310, 0] = value
    found = ask(taught(blind, FIVE), rows=timed(values))
    assert (code, "flow") in {(reason.code, reason.tag) for reason in found.reasons}
    assert found.status != "good"
    assert found.value == pytest.approx(QUALITY[310], abs=4)


@pytest.mark.parametrize("results", [[], FIVE])
def test_explanations_add_up_and_the_model_travels(blind, results):
    model = taught(blind, results)
    found = ask(stored_and_loaded(model), explain=True)
    why = found.explanation
    total = why.baseline + sum(why.contributions.values()) + why.lab_correction
    assert total == pytest.approx(ask(model).value)
    assert sum(why.members.values()) == pytest.approx(1)
    assert (
        json.loads(json.dumps(asdict(model.summary()), allow_nan=False))["tags"][0]["tag"] == "flow"
    )


def test_what_auto_borrows_owes_nothing_to_target_results(blind):
    assert_allclose(taught(blind, FIVE).predict(NEW.values), blind.predict(NEW.values))
    assert np.std(blind.predict(NEW.values) - QUALITY) < 0.3


def test_the_bias_gp_matches_universal_kriging(blind):
    random = np.random.default_rng(0)
    times, basis, values = (
        random.uniform(0, 9, 7),
        random.normal(size=(7, 2)),
        random.normal(size=7),
    )
    points = Points(times, np.zeros(7), basis)
    source = replace(blind.source_model, variance=0.4, drift_time=3.0)
    kernel = DotProduct(0)(basis) + 0.2 * Matern(3.0, nu=0.5)(times[:, None]) + 0.2 * np.eye(7)
    system = np.block([[kernel[:6, :6], np.ones((6, 1))], [np.ones(6), 0]])
    weights = np.linalg.solve(system, towards := np.r_[kernel[6, :6], 1])
    gp = BiasGp.fit(source, points[np.arange(6)], values[:6])
    expected = weights[:6] @ values[:6], np.sqrt(kernel[6, 6] - weights @ towards)
    assert_allclose(np.ravel(gp.predict(points[np.r_[6]])), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        ({"source": None}, "needs a source"),
        ({"source": replace(SOURCE, results=SOURCE.results[:4])}, "source has 4 lab results"),
        ({"history": MemoryHistory(take_rows(NEW, slice(3)))}, "target has 3 samples"),
        ({"history": MemoryHistory(timed(NEW.values * [1, 1, np.nan, 1]))}, "readings of pressure"),
    ],
)
def test_too_little_says_what_to_supply(change, wanted):
    with pytest.raises(NotEnoughDataError, match=wanted):
        train_transfer(replace(DATA, **change))


def test_special_cases_are_params_and_bad_ones_are_named():
    plain = replace(DATA, spec=spec_for("lle-gfk", params={"lle": False, "gfk": False}))
    assert codes(ask(train_transfer(plain))) == {"level_unverified"}
    with pytest.raises(ValueError, match=r"'k'.*neighbours"):
        split_params(METHODS["lle-gfk"], {"k": 3})


def test_five_results_beat_both_baselines_on_tennessee_eastman(plant_data):
    pairs = [bench.eastman_cases(plant_data / "papers", *pair) for pair in ((1, 3), (3, 2))]
    scores = bench.mean_scores([bench.service_methods(next(cases), 4) for cases in pairs])
    assert scores[bench.FIVE] < min(scores[bench.FIVE_MEAN], scores[bench.FIVE_PLS])


def test_a_split_shows_even_with_fewer_target_rows_than_neighbours():
    young = train_transfer(replace(DATA, history=MemoryHistory(take_rows(NEW, slice(15)))))
    assert "graph_split" in codes(ask(young))


def test_a_loose_bound_that_comes_first_is_not_learned_as_a_value(blind):
    model = taught(blind, [replace(FIVE[0], value=1000.0, qualifier="<"), *FIVE[1:]])
    assert error_and_coverage(model)[0] < 0.3


def test_a_pinned_version_heeds_a_result_that_is_the_only_one_left(blind):
    far = [replace(FIVE[-1], value=FIVE[-1].value + 8)]
    assert "lab_disagrees" in codes(ask(taught(blind, FIVE[:4]).absorb(DATA.history, far, False)))
