"""The judge of lab results, against independent oracles and on generated runs of misses."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.stats import cauchy, norm, t

from nowlab_models.analysers import calibration
from nowlab_models.analysers.tuning import AnalyserTuning
from nowlab_models.data import LabResult, Tag
from nowlab_models.lab_evidence import filter as stories
from nowlab_models.lab_evidence.evidence import weigh_errors
from nowlab_models.lab_evidence.intervals import ErrorRecord, calibrate
from nowlab_models.lab_evidence.routine import LabRoutine
from nowlab_models.lab_evidence.verdicts import judge, review
from nowlab_models.preprocessing.labels import Labels
from tests.models.simulated import spec_for

TARGET = Tag("quality")
TIMES = np.arange(60.0)
DRIFTING = 0.5 * np.exp(-np.abs(TIMES[:, None] - TIMES) / 8) + np.eye(60)


def labels_of(values, drawn=None, delay=0.0, confirmed=()):
    drawn = np.arange(len(values)) if drawn is None else drawn
    return Labels.of(
        [
            LabResult(key, time, time + delay, value, confirmed=key in confirmed)
            for key, (time, value) in enumerate(zip(drawn, values, strict=True))
        ]
    )


def verdicts(misses, **labels):
    """As a string: "." is sound, "W" wrong and "S" a shift. Ten small misses come first."""
    random = np.random.default_rng(0)
    misses = np.r_[random.normal(size=10), misses]
    means = 100 + 5 * random.normal(size=len(misses))
    found = judge(TARGET, labels_of(means + misses, **labels), means, np.eye(len(means)))
    return "".join(".WS"[one] for one in found.verdicts[-1, 10:])


def test_two_tenfold_typos_in_a_row_are_no_shift_even_where_they_agree():
    count = 2
    means = np.full(12 + count, 4.5)
    values = means + np.random.default_rng(0).normal(size=len(means))
    values[-count:] = 10 * (4.5 + 0.05 * np.arange(count))
    found = judge(TARGET, labels_of(values), means, np.eye(len(means)))
    assert not found.trusted()[-count:].any() and not found.offsets().any()


def noise(seed):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(60), DRIFTING)


def record_of(errors):
    ones, targets = np.ones(len(errors)), 50 - np.array(errors, float)
    return ErrorRecord(labels_of(targets), ones > 0, 50 * ones, targets, ones, 0 * ones, targets)


def disagrees(*runs, seed=3):
    usual = np.random.default_rng(seed).normal(size=80)
    return weigh_errors(spec_for(), record_of(np.concatenate([usual, *runs]))).disagrees


@pytest.mark.parametrize("misses", [(0.5, -1.0), (9.0, 0.3), (9.0, 8.0), (-6.0, 20.0)])
def test_the_filter_equals_a_sum_over_every_story_of_two_results(misses):
    values, tails, surprise = 30 + np.array(misses), stories.TAILS, stories.SURPRISE

    def density(verdict, value, level, std, last_error):
        chances, miss = stories.WRONG_CHANCES[int(last_error is not None)], value - level
        far = abs(miss) > stories.FAR
        if verdict == stories.SOUND:
            return (1 - stories.SHIFT_CHANCE - chances.sum()) * t.pdf(miss, tails, scale=std)
        if verdict == stories.SHIFT:
            return far * stories.SHIFT_CHANCE * t.pdf(miss, 2, scale=surprise)
        slips = (
            t.pdf(value, tails, level * stories.SLIPS, std * stories.SLIPS) @ stories.SLIP_SHARES
        )
        alike = t.pdf(miss, tails, last_error or 0, std * 2**0.5)
        return chances[:3] @ [cauchy.pdf(miss, scale=surprise), far * slips, alike]

    expected, moves, scales = np.zeros((3, 3, 4)), stories.TRANSITIONS, stories.SCALES
    for first, second, before, now in product(range(3), range(3), range(4), range(4)):
        shifted = first == stories.SHIFT
        std = np.sqrt(scales[now] ** 2 + shifted * moves[0] @ scales**2)
        error = misses[0] if first == stories.WRONG else None
        expected[first, second, now] += (
            moves[0, before]
            * density(first, values[0], 30, scales[before], None)
            * moves[before, now]
            * density(second, values[1], values[0] if shifted else 30, std, error)
        )
    found = judge(TARGET, labels_of(values), np.full(2, 30.0), np.eye(2)).stories.weights
    np.testing.assert_allclose(found, expected.reshape(9, 4) / expected.sum(), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_shifts_have_about_their_generalised_least_squares_size(seed):
    design = np.column_stack([TIMES >= 20, TIMES >= 45, TIMES == 30]).astype(float)
    y, whiten = design @ [25, -12, 40] + noise(seed), np.linalg.inv(np.linalg.cholesky(DRIFTING))
    sizes = np.linalg.lstsq(whiten @ design, whiten @ y)[0]
    found = judge(TARGET, labels_of(y), 0 * y, DRIFTING)
    assert np.flatnonzero(~found.trusted()).tolist() == [30]
    # Not exactly: it weighs a result less while the errors may be larger than usual.
    np.testing.assert_allclose(found.offsets(), design[:, :2] @ sizes[:2], atol=0.6)


@pytest.mark.parametrize("seed", range(20))
def test_neither_noise_nor_one_outlier_anywhere_is_a_shift(seed):
    wrong = (3 * seed - 3 == TIMES) & bool(seed % 2)
    y = noise(seed) + 15 * wrong
    found = review(TARGET, labels_of(y), 0 * y, DRIFTING + 100)
    assert not found.offsets().any() and (found.trusted() == ~wrong).all()


@pytest.mark.parametrize(
    ("misses", "expected"),
    [
        ([4], "."),
        ([20], "W"),
        ([20, 0], "W."),
        ([20, 21], "S."),
        ([0, 8, 8, 0, 0], ".WW.."),
        ([20, 21, 19, 0, 1], "WWW.."),
        ([5e4, 5e4, 5e4], "WWW"),
        ([9, -9, 1, 12, -3], "....."),
    ],
)
def test_later_results_settle_what_a_far_one_was(misses, expected):
    assert verdicts(misses) == expected


def test_a_far_result_that_is_vouched_for_is_a_shift():
    assert verdicts([20], confirmed=[10]) == "S"


def test_a_shift_that_a_late_result_shows_leaves_the_present_alone():
    values, drawn = np.r_[noise(0)[:10], 30, 0.2], [*range(10), 2.5, 10]
    found = judge(TARGET, labels_of(values, drawn, confirmed=[10]), 0 * values, np.eye(12))
    assert found.offsets().nonzero()[0].tolist() == [10] and found.trusted().all()


@pytest.mark.parametrize("seed", range(10))
def test_what_was_said_of_a_result_at_its_time_does_not_depend_on_later_ones(seed):
    random = np.random.default_rng(seed)
    y = noise(seed) + np.cumsum(random.normal(0, 20, 60) * (random.random(60) < 0.05))
    y += random.normal(0, 20, 60) * (random.random(60) < 0.1)
    whole = judge(TARGET, labels_of(y), 0 * y, DRIFTING)
    part = judge(TARGET, labels_of(y[:40]), 0 * y[:40], DRIFTING[:40, :40])
    np.testing.assert_array_equal(whole.trusted(39)[:40], part.trusted())
    np.testing.assert_allclose(whole.offsets(39)[:40], part.offsets(), atol=1e-9)


@pytest.mark.parametrize(("resolution", "stuck"), [(0.01, True), (5.0, False)])
def test_a_run_of_equal_results_is_wrong_unless_the_lab_rounds_coarsely(resolution, stuck):
    random = np.random.default_rng(1)
    means = 100 + np.r_[5 * random.normal(size=20), 0, 1.5, -1.5, 2, -2]
    values = np.r_[
        np.round((means + random.normal(size=25))[:20] / resolution) * resolution, [100] * 5
    ]
    found = judge(TARGET, labels_of(values), means, np.eye(25) * (1 + resolution**2 / 12))
    assert found.trusted()[:21].all() and (found.trusted()[21:] != stuck).all()


@pytest.mark.parametrize("coverage", [0.8, 0.9])
@pytest.mark.parametrize("count", [12, 150])
def test_intervals_cover_their_share_of_normal_errors(coverage, count):
    random, covered = np.random.default_rng(3), []
    for _ in range(200):
        interval, _ = calibrate(record_of(random.normal(size=count)), coverage)
        covered.append(2 * norm.cdf(interval.factor * interval.variance_function.std(50, 1, 0)) - 1)
    assert np.mean(covered) == pytest.approx(coverage, abs=0.03)


def test_normal_errors_seldom_disagree():
    assert sum(disagrees(seed=seed) for seed in range(100)) <= 2


def test_misses_on_both_sides_disagree_until_several_results_are_in_line():
    calm = [0.3, -0.5, 0.2, 0.8, -0.1, 0.4, -0.6, 0.1]
    after = [disagrees([7, -6, 8, -9], calm[:count]) for count in (0, 1, 2, 8)]
    assert after == [True, True, True, False]


def test_one_result_in_line_clears_a_typo():
    assert not disagrees([-450, 0.3])


def test_a_fault_that_lasts_does_not_become_usual():
    faulty = 8 * np.random.default_rng(1).normal(size=70)
    assert all(disagrees(faulty[:count]) for count in range(5, 70, 4))


@pytest.mark.parametrize("seed", range(5))
def test_a_sisters_errors_say_what_is_usual_until_the_sensor_has_many_of_its_own(seed):
    random = np.random.default_rng(seed)
    theirs, large = random.normal(size=60), 8 * random.normal(size=100)

    def usual(count, sister=theirs):
        record = replace(record_of(large[:count]), gp_stds=np.full(count, 8.0))
        return weigh_errors(spec_for(), record, sister_errors=sister).usual.half_width

    assert all(usual(count) < 3 for count in (6, 15, 30))
    assert usual(15, sister=()) > 8 and usual(100) > 8


def test_an_interval_over_four_times_the_usual_width_is_wide():
    evidence = weigh_errors(spec_for(), record_of(np.random.default_rng(3).normal(size=80)))
    std = evidence.usual.half_width / evidence.interval.factor_90
    codes = [{one.code for one in evidence.reasons(times * std, None)} for times in (3.9, 4.1)]
    assert ["wide_interval" in some for some in codes] == [False, True]


def test_a_miss_far_outside_a_calm_spells_interval_disagrees():
    spell = np.random.default_rng(4).normal(size=30)
    assert (disagrees(spell, [2.8]), disagrees(spell / 4, [2.8])) == (False, True)


@pytest.mark.parametrize("delay", [0.5, 20.0])
def test_a_lab_is_overdue_after_three_missed_results_however_slow_it_is(delay):
    routine = LabRoutine.of(labels_of(TIMES, delay=delay))
    ages = delay + np.array([0.9, 3.9, 4.1])
    assert [bool(routine.reasons(np.r_[59 + age])) for age in ages] == [False, False, True]


def test_a_plant_that_runs_in_campaigns_owes_no_results_for_its_pauses():
    campaigns = LabRoutine.of(labels_of(TIMES, np.r_[TIMES[:40], 100 + TIMES[:20]]))
    steady, paused, ran = LabRoutine.of(labels_of(TIMES, 60 + TIMES)), [119, 160], range(119, 161)
    assert not campaigns.reasons(np.array(paused))
    assert campaigns.reasons(np.array(ran)) and steady.reasons(np.array(paused))


def test_a_record_that_was_calm_only_in_its_middle_has_a_usual_error():
    errors = np.r_[np.ones(40), np.full(30, 0.1), np.ones(20)] * np.resize([1, -1, -1, 1], 90)
    assert 1 < weigh_errors(spec_for(), record_of(errors)).usual.half_width < 2


@pytest.mark.parametrize("step", [3, 4, 10])
def test_an_analysers_step_is_found_and_its_new_offset_taken_up(step, monkeypatch):
    tuning, found = AnalyserTuning(1.0, 4.0, 0.0, 1.0, 1.0, 5.0, 96), []
    for seed in range(20):
        gaps = iter(np.random.default_rng(seed).normal(size=30) + step * (np.arange(30) >= 14))
        monkeypatch.setattr(calibration, "_gap", lambda *_, gaps=gaps: next(gaps))
        found.append(calibration.calibrate(tuning, None, None, labels_of(50 + noise(seed)[:30])))
    errors = [abs(one.offset - step) for one in found if not one.drifting]
    assert len(errors) >= 15 and np.median(errors) < 0.4
