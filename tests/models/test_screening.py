from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from benchmarks.generated.dirty import PROBLEMS, draw_export
from benchmarks.generated.plants import wander
from nowlab_models.data import BatchLayout, CategoryTag, LabResult, SensorSpec, SpectrumTag, Tag
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.screening.run import screen
from nowlab_models.screening.runs import FALSE_CHANCE, unusually_long

ROWS = 1500
TIMES = 1.7e9 + 600.0 * np.arange(ROWS)
DRAWN = np.arange(30, ROWS, 12)


def plant(seed=0):
    """Returns three tags, and a quality that follows two of them."""
    random = np.random.default_rng(seed)
    tags = {name: 50 + 2 * wander(random, ROWS, 15) for name in ("a", "b", "c")}
    quality = np.roll(tags["a"], 6) - tags["b"] / 2
    noisy = {name: one + 0.05 * random.normal(size=ROWS) for name, one in tags.items()}
    return random, noisy, quality


def screened(columns, quality, rows=DRAWN, confirmed=False, **spec):
    results = [LabResult(row, TIMES[row], TIMES[row], quality[row], "", confirmed) for row in rows]
    times = TIMES[: len(next(iter(columns.values())))]
    spec = replace(SensorSpec(tuple(map(Tag, columns)), Tag("lab")), **spec)
    return screen(spec, times, columns, Labels.of(results))


def kinds(*given, **more):
    return [flaw.kind for flaw in screened(*given, **more).flaws]


@pytest.mark.parametrize(("seed", "problem"), list(enumerate(PROBLEMS)))
def test_a_planted_problem_is_found_and_nothing_else(seed, problem):
    export = draw_export(seed, watched=40)
    assert export.flaws() == []
    planted, flaws = PROBLEMS[problem](export), export.flaws()
    assert all(any(map(one.is_found_by, flaws)) for one in planted)
    assert all(any(one.is_found_by(flaw) for one in planted) for flaw in flaws)


@pytest.mark.parametrize("draw", ["pareto", "geometric"])
def test_runs_of_one_law_are_called_unusual_no_more_often_than_stated(draw):
    random = np.random.default_rng(0)
    shape = (1000, 400)
    lengths = (
        5 * (1 + random.pareto(2, shape)) // 1 if draw == "pareto" else random.geometric(0.2, shape)
    )
    assert np.mean([unusually_long(one, 1).any() for one in lengths]) < 1.5 * FALSE_CHANCE
    lengths[0, :2] = 100_000
    assert np.flatnonzero(unusually_long(lengths[0], 1)).tolist() == [0, 1]


def test_the_best_delay_is_the_dead_time():
    random, tags, quality = plant()
    found = screened(tags, quality + 0.1 * random.normal(size=ROWS))
    assert found.flaws == []
    assert found.delays["a"].seconds == 3600
    np.testing.assert_allclose(found.delays["a"].readings, tags["a"][DRAWN - 6])


def test_an_analyser_and_an_operator_who_answers_the_lab_are_no_clock():
    random, tags, quality = plant()
    quality += 0.4 * wander(random, ROWS, 10)
    lab = quality + 0.05 * random.normal(size=ROWS)
    analyser = np.roll(quality, 4) + 0.05 * random.normal(size=ROWS)
    assert kinds(tags | {"analyser": analyser}, lab) == []
    answers = 80 - lab[DRAWN][np.maximum(DRAWN.searchsorted(np.arange(ROWS) - 3, "right") - 1, 0)]
    assert kinds(tags | {"set_point": answers}, lab) == []


def test_one_dead_transmitter_is_no_stop_and_a_lost_link_is_one_finding():
    random, tags, quality = plant()
    lab = quality + 0.1 * random.normal(size=ROWS)
    tags["c"][200:300] = 0
    for column in tags.values():
        column[900:960] = column[900]
    dead, lost = screened(tags, lab, DRAWN[(DRAWN < 890) | (DRAWN > 980)]).flaws
    assert (dead.kind, dead.span, dead.excluded) == ("stuck", (TIMES[200], TIMES[299]), ("c",))
    assert (lost.kind, lost.span, lost.excluded) == ("stuck", (TIMES[900], TIMES[959]), (None,))


@pytest.mark.parametrize(
    ("shares", "sampled"), [((0, 1, 1), False), ((0, 0.3, 1), True), ((0.3, 0.3, 0.3), True)]
)
def test_a_stop_is_borne_out_by_other_tags_or_by_a_pause_of_the_lab(shares, sampled):
    random, tags, quality = plant()
    for column, share in zip(tags.values(), shares, strict=True):
        column[600:700] *= share
    drawn = DRAWN[sampled | (DRAWN < 600) | (DRAWN > 710)]
    (stop,) = screened(tags, quality + 0.1 * random.normal(size=ROWS), drawn).flaws
    assert (stop.kind, stop.span, stop.floors) == ("stop", (TIMES[600], TIMES[699]), (("a", 35),))


def test_a_tag_about_zero_shows_its_scale_by_its_moves():
    random, tags, quality = plant()
    tags["c"] = (tags["c"] - 50) * np.where(np.arange(ROWS) // 200 == 3, 10, 1)
    (flaw,) = screened(tags, quality + 0.1 * random.normal(size=ROWS)).flaws
    assert (flaw.kind, flaw.tags) == ("rescaled", ("c",))
    assert flaw.span == pytest.approx(TIMES[[600, 799]], abs=8 * 600)


def test_a_tag_that_is_mostly_bad_is_dropped():
    random, tags, quality = plant()
    knots = np.arange(0, ROWS + 48, 48)
    tags |= {
        "dead": np.where(np.arange(ROWS) < 300, tags.pop("c"), 7.0),
        "drawn": np.interp(np.arange(ROWS), knots, random.normal(size=len(knots))),
    }
    flaws = screened(tags, quality + 0.1 * random.normal(size=ROWS)).flaws
    assert [(one.kind, one.dropped) for one in flaws] == [
        ("stuck", ("dead",)),
        ("filled", ("drawn",)),
    ]


def test_ramped_set_points_and_slow_instruments_are_no_findings():
    random, tags, quality = plant()
    moves = np.repeat(random.normal(size=10), ROWS // 10)
    tags |= {
        "ramped": np.round(lfilter(np.ones(20) / 20, 1, moves), 6),
        "hourly": np.repeat(wander(random, ROWS // 6, 5), 6),
        "sparse": np.where(np.arange(ROWS) % 24, np.nan, wander(random, ROWS, 50)),
        "flag": 1.0 * (np.arange(ROWS) // 400 == 2),
    }
    assert kinds(tags, quality + 0.1 * random.normal(size=ROWS)) == []


def test_a_grade_that_acts_late_makes_no_result_doubtful():
    random, tags, quality = plant()
    grade = 1.0 * (np.arange(ROWS) // 171 % 2)
    lab = quality + 20 * np.roll(grade, 9) + 0.1 * random.normal(size=ROWS)
    lab[DRAWN[50]] += 3
    inputs = (*map(Tag, tags), CategoryTag("grade"))
    (flaw,) = screened(tags | {"grade": grade}, lab, inputs=inputs).flaws
    assert flaw.span == (TIMES[DRAWN[50]],) * 2


def test_a_spectrums_channels_are_no_duplicates_and_its_results_are_still_judged():
    random, tags, quality = plant()
    channels = {str(at): tags["a"] * (1 + at / 100) for at in range(50)}
    quality[DRAWN[9]] *= 10
    scan = SpectrumTag("nir", channels=tuple(channels))
    lab = quality + 0.1 * random.normal(size=ROWS)
    assert kinds(channels, lab, inputs=(scan,)) == ["doubtful_result"]


def test_a_confirmed_result_is_not_doubtful_and_an_impossible_one_always_is():
    random, tags, quality = plant()
    lab = quality + 0.1 * random.normal(size=ROWS)
    lab[DRAWN[3]] *= 10
    assert kinds(tags, lab) == ["doubtful_result"]
    assert kinds(tags, lab, confirmed=True) == []
    (flaw,) = screened(tags, lab, DRAWN[:5], target=Tag("lab", 0, 100)).flaws
    assert "outside the limits of lab, 0 to 100" in flaw.message


@pytest.mark.parametrize("rows", [1, 2, 7, 60, ROWS])
@pytest.mark.filterwarnings("error")
def test_degenerate_histories_are_screened(rows):
    _, tags, quality = plant()
    odd = {"blank": np.nan, "zero": 0.0, "huge": 1e300}
    columns = {name: np.full(rows, one) for name, one in odd.items()} | {"a": tags["a"][:rows]}
    for lab, drawn in [(quality, DRAWN), (np.ones(ROWS), DRAWN), (quality, [])]:
        flaws = screened(columns, lab, drawn).flaws
        assert {"blank", "huge"} <= {name for one in flaws for name in one.dropped}
        assert not any("a" in one.tags for one in flaws)
    assert kinds(columns, quality, batch=BatchLayout()) == []


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("replay/sru_h2s", set()),
        ("replay/flotation_silica", {"stuck", "filled"}),
        ("further/furnace_top_gas", {"stop", "start_up", "stuck", "gap"}),
    ],
)
def test_real_plants(plant_data, case, expected):
    table = pd.read_csv(plant_data / f"{case}.csv").drop(columns="truth")
    times = (pd.to_datetime(table.pop("time")) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    lab = table.pop("lab").dropna()
    labels = Labels.of([LabResult(row, times[row], times[row], one) for row, one in lab.items()])
    columns = {name: table[name].to_numpy(float) for name in table}
    found = screen(
        SensorSpec(tuple(map(Tag, table)), Tag("lab")), times.to_numpy(), columns, labels
    )
    assert {flaw.kind for flaw in found.flaws} == expected
