from dataclasses import replace

import numpy as np
import pytest

from nowlab_models.contract import TrainingData
from nowlab_models.data import FaultLabel, LabResult, Rows, SensorSpec, Tag
from nowlab_models.ensemble.library import RARE_ROWS, RECENT_ROWS, choose_rows
from nowlab_models.ensemble.training import checkpoints
from nowlab_models.lab_evidence.intervals import LOG_ROWS
from nowlab_models.methods.tsvr.member import TsvrMember
from nowlab_models.preprocessing.masking import FaultFreeHistory
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.registry import METHODS, split_params, train
from nowlab_models.serialization import from_plain, to_plain
from tests.models.simulated import DEAD_ROWS, IDLE, PERIOD, numbers, simulate, spec_for

PLANT = simulate()


def rmse(model, plant, at):
    return np.sqrt(np.mean((numbers(model, plant, at)[:, 0] - plant.truth[at]) ** 2))


@pytest.fixture(scope="module")
def model():
    return PLANT.learn(70)


def test_a_cold_start_that_skips_old_checkpoints_equals_the_long_way():
    plant, count = simulate(results=190, every=3), LOG_ROWS + 35
    stepped = None
    for known in (12, 60, 130, count):
        stepped = plant.learn(known, "lwpls", base=stepped)
    cold, at = plant.learn(count, "lwpls"), plant.after(count)
    np.testing.assert_allclose(numbers(cold, plant, at), numbers(stepped, plant, at), 1e-8)


def test_without_retuning_the_tuning_lasts_until_the_next_checkpoint():
    earlier, skipped, following = checkpoints(30)[-3:]
    kept = PLANT.learn(skipped, "lwpls", base=PLANT.learn(skipped - 1, "lwpls"), retune=False)
    later = PLANT.learn(skipped + 1, "lwpls", base=kept)
    assert kept.tuned_on == later.tuned_on == earlier
    assert PLANT.learn(following, "lwpls", base=later).tuned_on == following


def test_a_result_waits_for_its_sample():
    early = MemoryHistory(take_rows(PLANT.rows, slice(200)))
    waiting = train(TrainingData(spec_for("lwpls"), early, PLANT.results[:20]))
    assert waiting.summary().labels == 17
    joined, cold = PLANT.learn(20, "lwpls", base=waiting), PLANT.learn(20, "lwpls")
    np.testing.assert_array_equal(numbers(joined, PLANT, [300]), numbers(cold, PLANT, [300]))


def test_results_from_a_marked_fault_stay_out():
    fault_labels = [FaultLabel(PLANT.results[3].drawn, PLANT.results[5].drawn, "leak")]
    fault_labels.append(FaultLabel(PLANT.results[7].drawn, PLANT.results[9].drawn, "normal"))
    history = FaultFreeHistory(PLANT.history, fault_labels, [PLANT.results[4].drawn])
    model = train(TrainingData(spec_for("lwpls"), history, PLANT.results[:16]))
    assert model.summary().labels == 14  # a person vouched for one of the three


def test_it_ranks_tags_and_finds_the_dead_time(model):
    first, second, *_, last = model.summary().tags
    assert (first.tag, first.dead_time) == ("feed", DEAD_ROWS * PERIOD)
    assert second.tag in ("heat", "twin") and last.importance < 0.01


def test_it_learns_how_noisy_the_lab_is(model):
    assert 0.05 < model.summary().insights["lab_noise"] < 0.25


def test_dynamics_can_be_turned_off(model):
    static, at = PLANT.learn(70, spec=spec_for("lwpls", dynamics=False)), PLANT.after(70, 80)
    assert rmse(static, PLANT, at) > 3 * rmse(model, PLANT, at)


def test_lags_count_time_not_rows(model):
    at = PLANT.after(70, 40)
    doubled = Rows(
        np.column_stack([PLANT.rows.times - 1, PLANT.rows.times]).ravel(),
        np.repeat(PLANT.rows.values, 2, axis=0),
    )
    denser = numbers(model, replace(PLANT, rows=doubled), 2 * at + 1)
    np.testing.assert_allclose(denser[:, 0], numbers(model, PLANT, at)[:, 0], atol=0.01)


def test_results_loaded_in_bulk_still_calibrate_the_interval():
    known = PLANT.results[49].known
    model = PLANT.learn(0, "lwpls", [replace(r, known=known) for r in PLANT.results[:50]])
    at = PLANT.after(50, 100)
    _, lower, upper = numbers(model, PLANT, at).T
    assert np.mean((lower < PLANT.truth[at]) & (PLANT.truth[at] < upper)) > 0.8
    assert np.median(upper - lower) < 2 * PLANT.truth.std()


def test_it_works_with_more_tags_than_results():
    random = np.random.default_rng(1)
    causes = random.normal(size=(400, 2))
    values = causes @ random.normal(size=(2, 40)) + 0.2 * random.normal(size=(400, 40))
    rows, truth = Rows(3600.0 * np.arange(400), values), causes @ [1.0, -0.5]
    results = [LabResult(i, rows.times[i], rows.times[i], truth[i]) for i in range(20, 260, 20)]
    spec = SensorSpec(tuple(Tag(f"x{j}") for j in range(40)), Tag("y"))
    model = train(TrainingData(spec, MemoryHistory(rows), results))
    plant = replace(PLANT, rows=rows, truth=truth)
    assert rmse(model, plant, np.arange(250, 400)) < 0.5 * truth.std()


def test_the_library_is_bounded_and_keeps_rare_operating_points():
    scores = np.random.default_rng(0).normal(size=(2000, 3))
    scores[[5, 700]] += [[8], [-8]]
    kept = choose_rows(scores)
    assert len(set(kept)) == RECENT_ROWS + RARE_ROWS
    assert {5, 700, *range(2000 - RECENT_ROWS, 2000)} <= set(kept)


def test_each_result_sets_off_help_training_on_todays_level():
    first = PLANT.learn(29, "htsvr")
    raised = PLANT.with_result(29, value=PLANT.results[29].value + 0.5)
    second = raised.learn(30, "htsvr", base=first)
    before, after = (m.summary().methods["htsvr"] for m in (first, second))
    was, now = before.help_training, after.help_training
    assert now.updates == was.updates + 1 and now.made == was.made + 100
    assert now.kept == sum(row.kept for row in after.pseudo_labels) == 81 * (now.gain > 0)
    means = [np.mean([row.value for row in one.pseudo_labels]) for one in (before, after)]
    assert means[1] > means[0]


@pytest.mark.parametrize("params", [{"helper": "neighbours"}, {"rounds": 20}])
def test_the_papers_variant_adds_one_pseudo_label_for_each_result(params):
    spec = spec_for("htsvr", params=params)
    first = PLANT.learn(29, spec=spec)
    second = PLANT.learn(30, spec=spec, base=first)
    before, after = (m.summary().methods["htsvr"] for m in (first, second))
    assert after.pseudo_labels[-1].round == before.pseudo_labels[-1].round + 1
    assert not {row.time for row in after.pseudo_labels} & {r.drawn for r in PLANT.results[:30]}
    assert {row.kept for row in after.pseudo_labels} == {not after.metrics["pseudo_labels_dropped"]}


def test_a_late_result_replaces_the_pseudo_label_of_its_sample():
    first = PLANT.learn(29, "htsvr")
    time = first.summary().methods["htsvr"].pseudo_labels[0].time
    value = PLANT.truth[PLANT.rows.times.searchsorted(time)]
    results = [*PLANT.results[:29], LabResult(-1, time, PLANT.results[29].known, value)]
    second = PLANT.learn(0, "htsvr", results, base=first)
    assert time not in {row.time for row in second.summary().methods["htsvr"].pseudo_labels}


def test_help_training_draws_on_later_samples_when_all_earlier_ones_are_labeled():
    results = [LabResult(i, t, t, PLANT.truth[i]) for i, t in enumerate(PLANT.rows.times[:15])]
    pseudo_labels = PLANT.learn(0, "htsvr", results).summary().methods["htsvr"].pseudo_labels
    assert pseudo_labels and min(row.time for row in pseudo_labels) > results[-1].drawn


def test_overrides_replace_what_is_tuned():
    params = {"components": 1, "p": 4, "weighting": "inverse", "ssejitgpr": {"neighbours": 7}}
    methods = PLANT.learn(12, spec=spec_for("lwpls", params=params)).summary().methods
    assert methods["lwpls"].params.items() >= {"components": 1, "power": 4}.items()
    assert methods["ssejitgpr"].params["neighbours"] == 7


@pytest.mark.parametrize(
    ("method", "params", "complaint"),
    [
        ("lwpls", {"phy": 1}, "'phy'.*phi"),
        ("lwpls", {"phi": -1}, "'phi'"),
        ("lwpls", {"components": 2.5}, "'components'.*integer"),
        ("lwpls", {"weighting": "cubic"}, "'weighting'.*gaussian"),
        ("ssejitgpr", {"similarities": "cosine"}, "'similarities'.*array"),
        ("tsvr", {"rounds": 3}, "'rounds'.*ridge"),
        ("auto", {"phi": 1}, "'phi'.*lwpls"),
        ("auto", {"htsvr": {"width": float("nan")}}, "'width'.*finite"),
        ("auto", {"lwpls": 3}, "'lwpls'.*object"),
    ],
)
def test_bad_params_are_named_with_what_is_allowed(method, params, complaint):
    with pytest.raises(ValueError, match=complaint):
        split_params(METHODS[method], params)


def stepped_plant(size):
    shifted = [replace(one, value=one.value + size) for one in PLANT.results[40:]]
    return replace(PLANT, results=PLANT.results[:40] + shifted)


@pytest.mark.parametrize("size", [-6, 30])
def test_a_shift_stays_out_of_the_gains_through_later_tunings(size):
    models = [plant.learn(75, "lwpls") for plant in (PLANT, stepped_plant(size))]
    healthy, shifted = (numbers(one, PLANT, PLANT.after(75, 60))[:, 0] for one in models)
    assert np.abs(shifted - size - healthy).max() < 0.4
    assert not models[1].suspects


def test_a_shift_gives_the_same_model_result_by_result_and_at_once():
    plant, stepped = stepped_plant(6), None
    for known in range(38, 50):
        stepped = plant.learn(known, "lwpls", base=stepped)
    cold, at = plant.learn(49, "lwpls"), plant.after(49)
    np.testing.assert_allclose(numbers(cold, plant, at), numbers(stepped, plant, at), 1e-8)


@pytest.mark.parametrize("method", ["auto", "linear"])
def test_a_model_for_its_own_method_alone_gives_the_same_estimates(method):
    alone, full, at = PLANT.learn(14, method, alone=True), PLANT.learn(14, method), PLANT.after(14)
    assert list(alone.summary().methods) == [method] != list(full.summary().methods)
    np.testing.assert_allclose(numbers(alone, PLANT, at), numbers(full, PLANT, at), 1e-12)


def test_a_fault_of_one_moment_hides_its_sample_however_the_rows_are_read():
    sampled = PLANT.rows.times[200]
    history = FaultFreeHistory(PLANT.history, [FaultLabel(sampled + 20, sampled + 20, "leak")], [])
    for end in (sampled, sampled + 5 * PERIOD):
        rows = history.before(end, 10)
        assert rows.times[np.isnan(rows.values).all(axis=1)].tolist() == [sampled]


@pytest.mark.parametrize(
    ("lacking", "kept"), [(range(10, 20), False), ([3, 4, 11, 17, 18, 19, 26, 31, 32, 36], True)]
)
def test_results_without_a_main_input_are_kept_only_if_it_often_fails(lacking, kept):
    plant = simulate()
    main = 4 * plant.rows.values[:, IDLE]
    results = [replace(one, value=one.value + main[one.key]) for one in plant.results[:47]]
    keys = [results[at].key for at in lacking]
    rows = np.add.outer(keys, np.arange(-9, 1)).ravel()
    library = plant.with_readings(rows, IDLE, np.nan).learn(0, results=results).state.library
    assert np.isin(keys, library.labels.keys).tolist() == [kept] * len(keys)


def test_a_result_that_overlaps_others_in_the_lab_is_predicted_from_an_earlier_fit(monkeypatch):
    plant, fits, on = simulate(delay=25), [], TsvrMember.on
    count = checkpoints(60)[-1]
    model = plant.learn(count, "tsvr")
    for known in range(count + 1, count + 4):
        model = plant.learn(known, "tsvr", base=model)
    stored = from_plain(to_plain(model))
    monkeypatch.setattr(TsvrMember, "on", lambda *given: fits.append(given) or on(*given))
    reused = plant.learn(count + 4, "tsvr", base=model)
    assert len(fits) == 1
    refitted = plant.learn(count + 4, "tsvr", base=stored)
    assert len(fits) == 3
    np.testing.assert_array_equal(reused.state.log.predictions, refitted.state.log.predictions)
