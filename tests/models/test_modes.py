"""Adaptive, held, pinned and transferred sensors judge alike, on plants drawn at random."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks import transfer_accuracy
from benchmarks.generated import status
from benchmarks.generated.faults import Kind, strike
from benchmarks.generated.plants import draw_plant
from benchmarks.generated.sensors import MODES, first_version, updater, with_source
from benchmarks.misleading import MISLEADING, shown_by_lab
from nowlab_models.contract import Source, TrainingData
from nowlab_models.data import LabResult, Rows, SensorSpec, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import train
from tests.models.simulated import (
    DEAD_ROWS,
    FEED,
    PERIOD,
    codes,
    numbers,
    simulate,
    spec_for,
    wander,
)

SEED = 2000


@cache
def sensor(mode):
    """A plant, the source if it has one, and its first version."""
    if mode in ("held", "pinned"):
        return sensor("adaptive")
    sister, new = draw_plant(SEED, watched=1).case(), mode == "transferred"
    source = Source(MemoryHistory(sister.rows), sister.results) if new else None
    plant = draw_plant(SEED, 14, new, 8 if new else 42)
    return plant, source, first_version(plant.case(), source)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("misses", "suspects"),
    [([0, 8], [1]), ([0, 8, 8], []), ([0, 8, 8, 0, 0], [1, 2]), ([0, 8, 0, -8, 0], [1, 3])],
)
def test_every_mode_has_the_same_suspects(mode, misses, suspects):
    plant, source, first = sensor(mode)
    case, rows = plant.case(), plant.drawn[plant.history :][: len(misses)]
    half_width = np.median(
        [one.half_width for one in first.estimate(case.rows, rows, first.spec.method)]
    )
    case.lab[rows] += half_width * np.array(misses)
    model, update = first, updater(case, first, mode, source)
    for count in range(len(misses)):
        model = update(model, case.results[: plant.history + count + 1])
    assert sorted(model.suspects) == rows[suspects].tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [Kind("process", "oscillation"), Kind("lab", "noise")], ids=str)
@pytest.mark.slow
def test_a_broken_relation_seldom_misleads_once_the_lab_has_shown_it(mode, kind):
    plant, source, first = sensor(mode)
    healthy = status.watch(plant, first, mode, source)
    half_width = np.median(healthy.half_widths)
    faulty = strike(plant, kind, "step", half_width, SEED)
    run = status.watch(faulty, first, mode, source)
    counted = faulty.case().times[run.rows] >= shown_by_lab(faulty.case(), run, half_width)
    wrong = counted & (np.abs(run.values - faulty.truth[run.rows]) > MISLEADING * half_width)
    assert healthy.good.mean() > 0.85 and counted.any()
    assert (wrong & run.good).sum() <= 0.03 * counted.sum()


def test_a_fault_in_a_transferred_sensors_first_results_does_not_become_usual():
    plant, source, _ = sensor("transferred")

    def estimates(plant):
        case = plant.case()
        model = with_source(case, source, None, case.results[:16])
        return model.estimate(case.rows, plant.drawn[16:19], "auto")

    healthy, young = estimates(plant), replace(plant, history=2)
    half_width = np.median([one.half_width for one in healthy])
    faulty = estimates(strike(young, Kind("process", "noise"), "step", 2 * half_width, SEED))
    assert {one.status for one in healthy} == {"good"}
    assert "good" not in {one.status for one in faulty}


def test_a_source_whose_results_are_all_equal_leaves_a_healthy_sensor_good():
    plant, source, _ = sensor("transferred")
    case, equal = plant.case(), [replace(one, value=5.0) for one in source.results]
    model = with_source(case, replace(source, results=equal), None, case.results[:12], "linear")
    assert model.estimate(case.rows, plant.drawn[12:13], "linear")[0].status == "good"


@pytest.mark.slow
def test_a_slow_lab_leaves_a_healthy_sensor_good():
    assert status.slow_lab_good(SEED) > 0.9


def test_a_transfer_carries_its_sources_dead_time():
    old, new = simulate(seed=1), simulate(seed=2)
    data = TrainingData(
        spec_for("lle-gfk"), new.history, new.results[:5], source=Source(old.history, old.results)
    )
    model, at = train(data), new.after(5, 200)
    assert sum(model.delays[FEED]) == pytest.approx(DEAD_ROWS * PERIOD, rel=0.25)
    assert np.std(numbers(model, new, at)[:, 0] - new.truth[at]) < 0.3 * new.truth.std()


def test_two_flows_at_zero_among_many_tags_are_a_shutdown():
    random, count = np.random.default_rng(0), 700
    values = 50 + 3 * np.column_stack([wander(random, count, 0.9) for _ in range(47)])
    quality, times = values[:, 5] + random.normal(0, 0.3, count), 600.0 * np.arange(count)
    values[200:236, :2] = values[650:686, :2] = 0.0
    results = [LabResult(at, times[at], times[at], quality[at]) for at in range(40, 650, 20)]
    spec = SensorSpec(tuple(Tag(f"x{tag}") for tag in range(47)), Tag("quality"), "linear")
    model = train(
        TrainingData(spec, MemoryHistory(rows := Rows(times, values)), results, alone=True)
    )
    for estimate in model.estimate(rows, np.arange(650, 686), "linear"):
        assert estimate.status != "good" and "shutdown" in dict(codes(estimate))


def test_a_transfers_interval_covers_its_good_estimates_on_tennessee_eastman(plant_data):
    case = next(transfer_accuracy.eastman_cases(plant_data / "papers", 1, 3, ["xmeas_29"]))
    data, covered = replace(case.data(), history=MemoryHistory(case.target)), []
    reported, base = np.flatnonzero(np.isfinite(case.target_y)), train(case.data())
    for every in (5, 10, 20, 40):
        five = reported[reported < 400][::-every][:5]
        results = transfer_accuracy.results(case.target, case.target_y, five)
        estimates = base.absorb(data.history, results).estimate(case.target, case.test, "lle-gfk")
        covered += [
            one.lower <= truth <= one.upper
            for one, truth in zip(estimates, case.target_y[case.test], strict=True)
            if one.status == "good"
        ]
    assert len(covered) > 100 and np.mean(covered) > 0.85
