"""Ordinary plant trouble, through the API. A wrong number must not be `good`."""

import numpy as np
import pytest

from tests.support.process import TAGS, at
from tests.support.site import Site, codes

MAIN, FLOW = 0, 1
ONSET = 606  # just after a result has arrived
WRONG = 1.5  # about three healthy half-widths


@pytest.fixture
def site(tmp_path):
    with Site(f"sqlite:///{tmp_path}/plant.db") as site:
        yield site


def start(site, **settings):
    site.put(**settings)
    site.post("/samples", samples=site.process.samples(0, ONSET))
    site.post("/labels", labels=site.process.labels(0, ONSET))
    site.finish_jobs()


def answers_for(site, first, last):
    return site.post("/predict", samples=site.process.samples(first, last))["predictions"]


def play(site, first, last):
    """The answers for these rows. A sample is drawn every tenth, and its result takes five."""
    answers = []
    for row in range(first, last, 10):
        answers += answers_for(site, row, row + 10)
        site.post("/labels", **site.process.label(row + 4))
        site.finish_jobs()
    return answers


def errors(site, answers, first):
    values = np.array([one["value"] for one in answers], float)
    return values - site.process.truth[first : first + len(values)]


def good(answers):
    return np.array([one["status"] == "good" for one in answers])


def misleading(site, answers, first):
    return int(np.sum(good(answers) & (np.abs(errors(site, answers, first)) > WRONG)))


def shift_quality(site, size):
    site.process.truth[ONSET:] += size
    site.process.lab[ONSET:] += size


def test_a_healthy_plant_is_good(site):
    start(site)
    answers = play(site, ONSET, ONSET + 200)
    assert good(answers).mean() > 0.85
    assert np.median([one["upper"] - one["value"] for one in answers]) < WRONG / 2.5


@pytest.mark.parametrize("settled_by", ["the next result", "a person"])
def test_a_step_in_quality_is_uncertain_until_settled_and_then_goes_into_the_bias(site, settled_by):
    start(site)
    shift_quality(site, 6)
    answers_for(site, ONSET, 616)
    [receipt] = site.post("/labels", **site.process.label(610))["labels"]
    assert "far from the estimate" in receipt["suspect"]
    before_the_job = answers_for(site, 616, 621)
    site.finish_jobs()
    for answer in before_the_job + answers_for(site, 621, 626):
        assert answer["status"] == "uncertain" and "suspect_result" in codes(answer)

    if settled_by == "a person":
        site.post("/labels", id="S610", action="confirm")
    else:
        site.post("/labels", **site.process.label(620))
    later = play(site, 626, 926)  # through a tuning
    assert "suspect_result" not in codes(later[0]) and good(later).mean() > 0.7
    assert np.sqrt(np.mean(errors(site, later, 626) ** 2)) < 0.4
    assert site.counts()["suspect_labels"] == 0


@pytest.mark.parametrize("move", ["pin", "rollback"])
def test_a_version_that_cannot_learn_a_step_stays_uncertain(site, move):
    start(site)
    play(site, ONSET, ONSET + 150)
    site.post(f"/models/{move}")
    site.process.truth[756:] += 6
    site.process.lab[756:] += 6
    assert not good(play(site, 756, 1156))[10:].any()


@pytest.mark.parametrize("error", [np.linspace(0, 8, 120), np.full(120, 4.0)])
def test_a_main_tag_that_drifts_or_is_recalibrated_misleads_nobody_once_the_lab_shows_it(
    site, error
):
    start(site)
    site.process.values[ONSET : ONSET + 120, MAIN] += error
    answers = play(site, ONSET, ONSET + 120)
    assert misleading(site, answers[10:], ONSET + 10) == 0
    assert {"lab_disagrees", "suspect_result"} & set().union(*map(codes, answers))


def test_a_run_of_small_misses_is_a_reason_and_names_the_tag_that_the_others_contradict(site):
    noise = np.random.default_rng(1).normal(0, 0.02, len(site.process.lab))
    site.process.values[:, 2] = site.process.values[:, MAIN] / 20 + noise  # a second witness
    start(site)
    site.post("/models/pin")
    site.process.values[ONSET : ONSET + 100, MAIN] += np.linspace(0, 3, 100)
    reasons = [r for one in play(site, ONSET, ONSET + 100) for r in one["reasons"]]
    assert "TI101" in {r.get("tag") for r in reasons if r["code"] == "lab_disagrees"}


def test_two_typos_in_a_row_stay_suspect_and_leave_no_trace(site):
    start(site)
    site.process.lab[[610, 620]] *= 10
    answers = play(site, ONSET, ONSET + 300)
    assert np.abs(errors(site, answers, ONSET)).max() < WRONG
    assert good(answers[30:]).mean() > 0.8 and answers[-1]["upper"] - answers[-1]["value"] < 0.6
    assert site.counts()["suspect_labels"] == 2


def test_results_outside_the_limits_never_release_each_other(site):
    start(site, target={"name": "quality", "limits": [0, 100]})
    site.process.lab[610:670] = 9999
    answers = play(site, ONSET, ONSET + 200)
    assert np.abs(errors(site, answers, ONSET)).max() < WRONG
    assert site.counts()["suspect_labels"] == 6


def test_spells_of_held_values_in_the_history_do_not_excuse_a_freeze(site):
    for first in (100, 250, 400, ONSET):
        site.process.values[first : first + 70] = site.process.values[first]
    start(site)
    assert {one["status"] for one in answers_for(site, ONSET, ONSET + 70)[10:]} == {"bad"}


def test_a_tag_that_sticks_with_a_little_noise_is_frozen(site):
    noise = np.random.default_rng(1).normal(0, 0.3, len(site.process.lab))
    site.process.values[:, MAIN] += noise
    site.process.values[ONSET:, MAIN] = site.process.values[ONSET - 1, MAIN] + noise[ONSET:] / 5
    start(site)
    for answer in answers_for(site, ONSET, ONSET + 80)[16:]:
        assert answer["status"] != "good" and "frozen" in codes(answer)


@pytest.mark.parametrize("fault", ["zero", "scale", "swap"])
def test_a_minor_tag_matters_as_far_as_it_moves_the_estimate(site, fault):
    process = site.process
    less = 0.6 * (process.values[:, FLOW] - 40) / 2  # leaves it about 5% of the importance
    process.truth += less
    process.lab += less
    start(site)
    late = process.values[ONSET:]
    if fault == "swap":
        late[:, [1, 2]] = late[:, [2, 1]]
    else:
        late[:, FLOW] *= 0 if fault == "zero" else 1.4
    answers = play(site, ONSET, ONSET + 120)
    assert misleading(site, answers, ONSET) == 0 and not good(answers[:10]).any()


@pytest.mark.slow
def test_a_change_of_inputs_that_makes_it_worse_is_uncertain_until_undone_or_accepted(site):
    def answer_with(inputs, row):
        site.put(inputs=inputs)
        site.finish_jobs()
        values = dict(zip(TAGS, site.process.values[row].tolist(), strict=True))
        values["TI101.PV"] = values["TI101"]
        return site.predict(row, values={name: values[name] for name in inputs})

    start(site)
    renamed = ["TI101.PV", *TAGS[1:]]
    worse = answer_with(renamed, ONSET)
    assert worse["status"] == "uncertain" and {"worse_after_change", "no_history"} <= codes(worse)
    site.post("/labels", **site.process.label(ONSET))
    assert "worse_after_change" in codes(answer_with(renamed, ONSET + 1))

    added = answer_with([*TAGS, "TI101.PV"], ONSET + 2)
    assert "worse_after_change" not in codes(added) and "no_history" in codes(added)

    assert "worse_after_change" in codes(answer_with(renamed, ONSET + 3))
    site.post("/models", method="lwpls")
    assert "worse_after_change" not in codes(answer_with(renamed, ONSET + 4))


def test_a_shutdown_is_not_good_though_the_history_has_some_and_running_is_not_set(site):
    feed = np.random.default_rng(1).normal(0.3, 0.1, 60)
    for first in (150, 400, ONSET):
        site.process.values[first : first + 60, FLOW] = feed
    start(site)
    answers = answers_for(site, ONSET, ONSET + 60)
    assert not good(answers).any() and "shutdown" in codes(answers[-1])


def test_it_follows_a_change_from_one_minute_to_one_second(site):
    start(site)
    minutes = np.arange(ONSET * 60, (ONSET + 30) * 60) / 60
    rows = np.arange(len(site.process.truth))
    values = np.column_stack([np.interp(minutes, rows, tag) for tag in site.process.values.T])
    samples = [
        {"time": at(minute), "values": dict(zip(TAGS, row.tolist(), strict=True))}
        for minute, row in zip(minutes, values, strict=True)
    ]
    site.post("/samples", samples=samples[:-60])
    answers = [site.post("/predict", **sample) for sample in samples[-60:]]
    assert not any("short_history" in codes(one) for one in answers) and good(answers).mean() > 0.8
    truth = np.interp(minutes[-60:], rows, site.process.truth)
    assert np.abs([one["value"] for one in answers] - truth).max() < 0.6


@pytest.mark.parametrize("method", ["htsvr", "ssejitgpr"])
@pytest.mark.slow
def test_what_happened_inside_a_labeled_fault_reaches_no_regressor(site, method):
    healthy, values = site.process.values.copy(), []
    for name, error in (("a", 0.0), ("b", 9.0)):
        site.process.values[101:200] = healthy[101:200] + error
        site.trained(name, 500, method=method)
        site.post("/labels", name, fault="leak", time=at(101), end=at(199))
        site.finish_jobs(name)
        values.append(site.predict(500, name)["value"])
    assert values[0] == pytest.approx(values[1], abs=1e-9)
