"""A throughput, a tank and loose sample times, through the API."""

import numpy as np
import pytest

from tests.support.control import sqlite_only
from tests.support.plants import iso
from tests.support.site import Site, codes

ROWS, PERIOD, HISTORY = 2400, 600.0, 1700
TIMES = 1.7e9 + PERIOD * np.arange(ROWS)
TANK = {"inflow": "FI1", "volume": "12 * `LI-1`"}
SETTINGS = {"inputs": ["TI1"], "target": "quality", "method": "linear", "tank": TANK}


def simulate():
    """The tank holds about a day, which is far more than a window of samples shows."""
    random, rows = np.random.default_rng(0), np.arange(ROWS)
    heat = 80 + 3 * np.sin(rows / 130) + 2 * np.sin(rows / 47) + random.normal(0, 0.3, ROWS)
    inflow = 25 + 12 * np.sin(rows / 61) + random.normal(0, 0.1, ROWS)
    level = 50 + 25 * np.sin(rows / 170) + random.normal(0, 0.1, ROWS)
    quality = 2 * heat
    for row in range(1, ROWS):
        share = inflow[row] / 6 / (12 * level[row])
        quality[row] = quality[row - 1] + share * (quality[row] - quality[row - 1])
    return {"TI1": heat, "FI1": inflow, "LI-1": level}, quality


TAGS, QUALITY = simulate()


def sample(row, **changed):
    return {"time": iso(TIMES[row]), "values": {n: one[row] for n, one in TAGS.items()} | changed}


def trained(site, rows=range(HISTORY), **settings):
    site.call("PUT", "/sensors/s", SETTINGS | settings)
    site.post("/samples", samples=[sample(row) for row in rows])
    drawn = range(400, 1200, 48)
    site.post("/labels", labels=[{"time": iso(TIMES[row]), "value": QUALITY[row]} for row in drawn])
    site.finish_jobs()


def value(site, row):
    return site.post("/predict", **sample(row))["value"]


def test_a_tank_is_the_same_after_a_restart_and_a_late_sample_on_either_replica(site, database_url):
    late = [*range(1250, 1253), *range(1290, 1293)]
    trained(site, [row for row in range(HISTORY) if row not in late])

    def restarted(row):
        with Site(database_url) as fresh:
            return pytest.approx(value(fresh, row), abs=1e-7)

    assert value(site, HISTORY) == pytest.approx(QUALITY[HISTORY], abs=0.15)
    site.post("/samples", samples=[sample(row) for row in range(HISTORY + 1, HISTORY + 20)])
    before = value(site, row := HISTORY + 20)
    assert before == restarted(row)
    with Site(database_url) as other:
        for receiver, rows in ((site, late[:3]), (other, late[3:])):
            receiver.post("/samples", samples=[sample(one, TI1=90) for one in rows])
            assert abs(value(site, row) - before) > 1e-3
            assert (before := value(site, row)) == restarted(row)
    batch = site.post("/predict", samples=[sample(one) for one in range(row + 1, ROWS - 1)])
    assert batch["predictions"][-1]["value"] == restarted(ROWS - 2)
    assert value(site, ROWS - 1) == restarted(ROWS - 1)


@sqlite_only
def test_a_tank_has_gains_a_what_if_reasons_and_no_equation(site):
    trained(site, heading=True)
    now = site.post("/predict", **sample(HISTORY))
    assert now["heading"] == pytest.approx(2 * TAGS["TI1"][HISTORY], abs=0.7)
    asked = site.post("/what-if", changes={"TI1": 1})
    assert (asked["value"], asked["change"]) == (
        pytest.approx(now["value"]),
        pytest.approx(2, 0.05),
    )
    assert site.get("/sensors/s/gains")["gains"][0]["gain"] == pytest.approx(2, 0.05)
    assert "of inflow" in site.get("/sensors/s")["learned"]["remarks"][0]
    assert "no throughput or tank" in site.http.get("/sensors/s/equation").text
    empty = site.post("/predict", **sample(HISTORY + 1, **{"LI-1": 0}))
    assert (empty["value"], codes(empty)) == (None, {"tank_empty"})


@sqlite_only
def test_a_renamed_tag_stays_the_throughput_and_the_tanks(site):
    settings = SETTINGS | {"inputs": ["TI1", "LI-1"], "throughput": "LI-1"}
    site.call("PUT", "/sensors/s", settings)
    site.post("/samples", samples=[sample(0)])
    renamed = site.call("PUT", "/sensors/s", settings, rename_input="LI-1:level")
    assert (renamed["throughput"], renamed["tank"]["volume"]) == ("level", "12 * level")


@sqlite_only
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"throughput": "feed *"}, "throughput: at character 7"),
        ({"throughput": "quality"}, "the target is not known"),
        ({"tank": {"inflow": "FI1"}}, "volume"),
        ({"tank": {"inflow": "FI1", "volume": 0}}, "tank.volume: this must be above 0"),
        ({"tank": {"inflow": "FI1", "volume": "-4"}}, "tank.volume"),
        ({"batch": {}}, "a batch's final quality"),
        ({"lab_time_error": "soon"}, "lab_time_error"),
    ],
)
def test_settings_that_cannot_hold_are_refused(site, settings, cause):
    answer = site.http.put("/sensors/s", json=SETTINGS | settings)
    assert answer.status_code == 422 and cause in answer.text


@sqlite_only
def test_the_backtest_takes_a_tank_and_a_throughput_that_are_no_inputs(run, tmp_path):
    lines = ["time,TI1,FI1,LI-1,lab"] + [
        f"{iso(TIMES[row])},{','.join(str(one[row]) for one in TAGS.values())},"
        + (str(QUALITY[row]) if row % 48 == 0 and row > 300 else "")
        for row in range(1150)
    ]
    (file := tmp_path / "plant.csv").write_text("\n".join(lines))
    options = "--target lab --inputs TI1 --method linear --lab-time-error 10min --throughput FI1"
    tank = "--tank-inflow", "FI1", "--tank-volume", TANK["volume"]
    output = " ".join(run("backtest", str(file), *options.split(), *tank).split())
    assert "of inflow" in output and "at a throughput of" in output


def after_trouble(site, rows, changed, **settings):
    """The answers from the end of a spell with other readings on, with their true values."""
    trained(site, lab_schedule={"every": "30d"}, **settings)
    spell = [sample(HISTORY + row, **changed) for row in range(rows)]
    end = range(HISTORY + rows, HISTORY + rows + 100)
    answers = site.post("/predict", samples=spell * bool(changed) + list(map(sample, end)))
    return zip(answers["predictions"][-100:], QUALITY[end], strict=True)


@sqlite_only
@pytest.mark.parametrize(
    ("rows", "changed", "settings"),
    [
        (1, {"LI-1": 0.3}, {}),
        (6, {"LI-1": 0.3}, {}),
        (60, {"FI1": -9999}, {}),
        (60, {"FI1": 0}, {}),
        (90, {}, {}),
        (90, {"TI1": 86}, {"inputs": [{"name": "heat", "formula": "TI1 + FI1 / 1000"}]}),
    ],
)
def test_trouble_that_is_still_in_the_tank_is_never_good(site, rows, changed, settings):
    answers = list(after_trouble(site, rows, changed, **settings))
    assert all(abs(one["value"] - truth) < 0.4 for one, truth in answers if one["status"] == "good")
    assert answers[-1][0]["status"] == ("good" if rows == 1 else "uncertain")


@sqlite_only
def test_a_new_grade_is_remembered_until_the_tank_is_flushed(site, monkeypatch):
    monkeypatch.setitem(TAGS, "grade", ["A"] * ROWS)
    inputs = ["TI1", {"name": "grade", "kind": "category"}]
    *_, (last, _) = after_trouble(site, 48, {"grade": "C"}, inputs=inputs)
    assert (last["status"], "new_category" in codes(last)) == ("uncertain", True)
