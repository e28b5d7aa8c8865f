"""One sensor feeds another."""

import shutil
from datetime import timedelta

import numpy as np
import pytest

from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.run import run_backtest
from nowlab.backtest.stored import backtest_past
from nowlab.files.table import ReadOptions
from nowlab.screening.run import screen_past
from nowlab.services.ingest.retention import Retention
from nowlab.services.monitoring.past import read_past
from nowlab.services.training import replay
from nowlab_storage import sensors
from nowlab_storage.clock import to_datetime
from nowlab_storage.db.database import sqlite_url
from nowlab_storage.historian import upstream_estimates
from tests.support.process import START, TAGS, at
from tests.support.related import (
    DRAWN,
    FEED,
    LAB,
    OFTEN,
    PLANT,
    RARELY,
    ROWS,
    TRUTH,
    csv,
    labels,
    set_up,
    settle,
)
from tests.support.site import Site, codes

END = RARELY | {"inputs": [{"name": "heavy", "sensor": "t95"}], "target": "end"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fed")
    with Site(str(sqlite_url(folder / "db"))) as site:
        set_up(site, inputs=["PI103", FEED])
    site.database.close()
    return folder


@pytest.fixture
def fed(trained, tmp_path):
    """A copy of a site on which `t90` feeds `t95`, beside an idle tag."""
    shutil.copytree(trained, tmp_path / "copy")
    with Site(str(sqlite_url(tmp_path / "copy" / "db"))) as site:
        yield site


def ask(site, sensor="t95", row=ROWS, **fields):
    return site.post("/predict", sensor, **PLANT.sample(row) | {"store": False} | fields)


def column(site, name="t95"):
    """What its upstream sensor is on record as having said, by the row of each lab sample."""
    with site.database.read() as connection:
        stored = upstream_estimates.list_all(connection, sensors.find(connection, name).id)
    return {
        round((to_datetime(draw.end_time) - START).total_seconds() / 60): one.value
        for draw, one in stored.items()
    }


def correct(site, row, by):
    [stored] = site.get("/sensors/t90/labels", start=at(row), end=at(row + 1))["labels"]
    same = {name: stored[name] for name in ("id", "time", "revision")}
    site.post("/labels", "t90", **same, value=LAB["t90"][row] + by)


def refusal(site, verb, path, body=None):
    response = site.http.request(verb, path, json=body)
    assert response.status_code in (409, 422), response.text
    return response.json()["detail"]


def test_a_fed_sensor_needs_no_tag_of_its_own_and_answers_alike_on_every_way_in(site):
    set_up(site)
    rows = range(ROWS, ROWS + 30)
    batch = site.post("/predict", "t95", samples=PLANT.samples(ROWS, ROWS + 30), store=False)
    values = [one["value"] for one in batch["predictions"]]
    assert values == pytest.approx(TRUTH["t95"][rows].tolist(), abs=1)
    theirs = site.post("/predict", "t90", samples=PLANT.samples(ROWS, ROWS + 30), store=False)
    statuses = [[one["status"] for one in found["predictions"]] for found in (batch, theirs)]
    assert statuses[0] == statuses[1] and "good" in statuses[0]
    for row in rows[:3]:
        both = site.call("POST", "/predict", {"asset": "unit", **PLANT.sample(row)})["predictions"]
        assert [one["sensor"] for one in both] == ["t90", "t95"]
        assert both[1]["value"] == pytest.approx(values[row - ROWS], abs=1e-9)
    sample = PLANT.sample(ROWS + 3)
    stamp = round(START.timestamp() + 60 * (ROWS + 3)) * 1000
    events = [
        {"id": tag, "v": value, "q": True, "t": stamp} for tag, value in sample["values"].items()
    ]
    site.call("POST", "/gateways/kepware", {"timestamp": stamp, "values": events})
    served = site.get("/sensors/t95/estimates")["estimates"][-1]
    assert (served["time"], served["value"]) == (sample["time"], pytest.approx(values[3], abs=1e-9))
    with Site(str(site.database.url.render_as_string(False))) as replica:
        assert ask(replica, row=ROWS + 4)["value"] == pytest.approx(values[4], abs=1e-9)
    assert "reads no tag itself" in refusal(
        site, "DELETE", f"/sensors/t95/samples?start={at(0)}&end={at(9)}"
    )


@pytest.mark.slow
def test_it_learns_what_a_backtest_of_the_upstream_sensor_would_have_served(fed, tmp_path):
    (file := tmp_path / "plant.csv").write_text(csv(["t90"]))
    options = CaseOptions(
        "t90", lab_delay=timedelta(minutes=5), start=START + timedelta(minutes=180)
    )
    trace = run_backtest(read_case(file, options, ReadOptions()), OFTEN).trace
    served, learned = dict(zip(range(180, ROWS), trace.values, strict=True)), column(fed)
    # For ten samples after a tuning, what is served still eases out of the model before it.
    gaps = np.abs([learned[row] - served[row] for row in DRAWN["t95"]])
    assert np.median(gaps) < 1e-5 and np.mean(gaps < 1e-5) > 0.6 and gaps.max() < 0.3


def test_a_correction_upstream_changes_only_what_came_after_it_and_can_be_undone(fed):
    before, first = column(fed), ask(fed)
    correct(fed, 260, 0.4)
    assert fed.get("/sensors/t95")["pending_jobs"] == 1
    fed.finish_jobs("t95")  # it need not wait for the job upstream
    changed = [row for row, value in column(fed).items() if value != before[row]]
    assert (
        min(changed) == 276
    )  # that result was drawn with a sample of t95, and came five minutes later
    assert fed.audited("model.trained")[0]["detail"]["cause"] == "changed samples"
    correct(fed, 260, 0)
    settle(fed)
    assert column(fed) == before
    assert ask(fed)["unbiased"] == pytest.approx(first["unbiased"], abs=1e-6)


def test_new_results_replay_nothing_and_only_add_to_the_model(fed, monkeypatch):
    monkeypatch.setattr(replay, "train_regressor", None)
    version = ask(fed)["model"]["version"]
    fed.call("POST", "/predict", {"asset": "unit", "samples": PLANT.samples(ROWS, ROWS + 20)})
    fed.post("/labels", "t90", labels=labels("t90", [ROWS + 12]))
    settle(fed)
    assert ask(fed, row=ROWS + 20)["model"]["version"] == version
    [receipt] = fed.post("/labels", "t95", labels=labels("t95", [ROWS + 12]))["labels"]
    assert "reason" not in receipt
    settle(fed)
    served = fed.get("/sensors/t90/estimates", start=at(ROWS + 12))["estimates"][0]
    assert column(fed)[ROWS + 12] == pytest.approx(served["value"], abs=1e-5)
    causes = {one["cause"] for one in fed.models("t95", version=version + 1)}
    assert causes == {"retune"}  # its sixteenth result, and no changed sample


@pytest.mark.slow
@pytest.mark.parametrize("change", ["settings", "exclusion", "samples"])
def test_a_pinned_sensor_says_when_what_fed_it_has_been_withdrawn(fed, change):
    fed.post("/models/pin", "t95", version=ask(fed)["model"]["version"])
    if change == "settings":
        fed.call("PUT", "/sensors/t90", OFTEN | {"inputs": OFTEN["inputs"][:2]})
    elif change == "exclusion":
        fed.call("POST", "/sensors/t90/exclusions", {"start": at(354), "end": at(358)})
    else:
        sample = {"time": at(369), "values": {"TI101": 150.0}}
        fed.call("POST", "/samples", {"asset": "unit", "replace": True, "samples": [sample]})
    settle(fed)
    assert "results_changed" in codes(ask(fed))


def test_a_pinned_upstream_sensor_is_learned_as_it_serves(fed):
    fed.post("/models/pin", "t90", version=ask(fed, "t90")["model"]["version"])
    fed.call("POST", "/predict", {"asset": "unit", "samples": PLANT.samples(ROWS, ROWS + 40)})
    shifted = [
        one | {"value": one["value"] + 0.3} for one in labels("t90", range(ROWS, ROWS + 30, 6))
    ]
    fed.post("/labels", "t90", labels=shifted)
    fed.post("/labels", "t95", labels=labels("t95", [ROWS + 35]))
    settle(fed)
    served = fed.get("/sensors/t90/estimates", start=at(ROWS + 35))["estimates"][0]
    assert column(fed)[ROWS + 35] == pytest.approx(served["value"], abs=1e-5)


def test_status_and_interval_pass_downstream(fed):
    usual = ask(fed)
    fed.call("DELETE", "/assets/unit/samples", start=at(ROWS - 2), end=at(ROWS))
    values = PLANT.sample(ROWS)["values"] | {"FI102": None}
    theirs, own = (ask(fed, name, values=values) for name in ("t90", "t95"))
    [reason] = [one for one in own["reasons"] if one["code"] == "upstream"]
    assert theirs["status"] == own["status"] == reason["severity"] == "uncertain"
    assert reason["tag"] == "t90" and "FI102" in reason["message"]
    widths = [one["upper"] - one["lower"] for one in (usual, theirs, own)]
    assert widths[2] > widths[0] and widths[2] > 1.4 * widths[1]  # its gain is 1.5


def test_an_upstream_sensor_with_no_value_gives_none_downstream(fed):
    fed.call("PUT", "/sensors/t90", OFTEN | {"target": "flash point"})
    answer = ask(fed)
    assert (answer["value"], answer["status"]) == (None, "bad")
    assert "t90 has no estimate" in answer["reasons"][0]["message"]
    assert fed.post("/what-if", "t95", changes={"TI101": 1})["settled"] is None
    settle(fed)
    [*_, result] = fed.get("/sensors/t95/labels")["labels"]
    assert result["state"] == "unused" and "had no estimate" in result["reason"]


def test_a_step_of_a_tag_passes_through_the_upstream_sensor(fed):
    fed.call("PUT", "/sensors/t95", RARELY | {"inputs": ["PI103", FEED], "heading": True})
    outlook = fed.post("/what-if", "t95", changes={"TI101": 1})
    assert outlook["change"] == pytest.approx(1.5 * 2 / 4, rel=0.1)
    assert outlook["steppable"] == ["PI103", "t90", "TI101", "FI102"]
    theirs = fed.post("/what-if", "t90", changes={"TI101": 1})
    own, passed = (
        np.array([one["value"] - one["unchanged"] for one in found["response"]]) / found["change"]
        for found in (outlook, theirs)
    )
    assert own == pytest.approx(passed) and own[0] < 0.5  # with the dead time upstream
    assert outlook["settled"] == pytest.approx(outlook["heading"] + outlook["change"])
    newest = ask(fed, row=ROWS - 1)
    assert (outlook["value"], outlook["heading"]) == pytest.approx(
        (newest["value"], newest["heading"])
    )
    gains = {one["tag"]: one for one in fed.get("/sensors/t95/gains")["gains"]}
    for tag, truth in {"t90": 1.5, "TI101": 0.75, "FI102": -0.75, "PI103": 0}.items():
        assert gains[tag]["lower"] < truth < gains[tag]["upper"]
        step = fed.post("/what-if", "t95", changes={tag: 0.1})["change"]
        assert step == pytest.approx(0.1 * gains[tag]["gain"], abs=1e-6)
    equation = fed.get("/sensors/t95/equation", format="json")
    assert any("is the estimate of t90" in one for one in equation["warnings"])
    assert (
        fed.get("/sensors/t95/explanation")["readings"]["t90"] == ask(fed, "t90", ROWS - 1)["value"]
    )


@pytest.mark.slow
def test_a_chain_of_three_and_two_upstream_sensors(fed):
    fed.call("PUT", "/sensors/end", END)
    fed.call("PUT", "/sensors/both", END | {"inputs": [*END["inputs"], FEED]})
    for name in ("end", "both"):
        fed.post("/labels", name, labels=labels("end"))
    settle(fed)
    for name in ("end", "both"):
        assert ask(fed, name)["value"] == pytest.approx(TRUTH["end"][ROWS], abs=0.6)
        step = fed.post("/what-if", name, changes={"TI101": 1})["change"]
        assert step == pytest.approx(0.75, rel=0.1)
    before = column(fed, "end")
    correct(fed, 388, 0.4)
    fed.finish_jobs("end")
    assert min(row for row, value in column(fed, "end").items() if value != before[row]) == 396
    assert "t90 → " in refusal(
        fed, "PUT", "/sensors/t90", OFTEN | {"inputs": [{"name": "e", "sensor": "end"}]}
    )


@pytest.mark.slow
def test_it_works_with_a_tank_upstream_and_with_loose_sample_times(fed):
    fed.call("PUT", "/sensors/t90", OFTEN | {"tank": {"inflow": "FI102", "volume": 0.5}})
    fed.call("PUT", "/sensors/t95", RARELY | {"lab_time_error": "2min", "throughput": "FI102"})
    settle(fed)
    fed.call("POST", "/predict", {"asset": "unit", "samples": PLANT.samples(ROWS, ROWS + 9)})
    fed.post("/labels", "t95", labels=labels("t95", [ROWS + 3]))
    settle(fed)
    served = fed.get("/sensors/t90/estimates", start=at(ROWS + 3))["estimates"][0]
    assert column(fed)[ROWS + 3] == pytest.approx(served["value"], abs=1e-4)
    assert fed.get("/sensors/t95/gains")["gains"][0]["gain"] == pytest.approx(1.5, rel=0.15)


def test_screening_looks_at_its_own_tags_and_says_so(fed):
    found = screen_past(read_past(fed.service.context, "t95", scored=False)[0], plots=False)
    assert found.results == len(DRAWN["t95"]) and "Screen t90 too." in found.notes[0]


def test_a_composite_is_learned_against_the_mean_over_its_window(fed):
    fed.call("POST", "/predict", {"asset": "unit", "samples": PLANT.samples(ROWS, ROWS + 40)})
    window = slice(ROWS + 2, ROWS + 35)
    fed.post(
        "/labels", "t95", time=at(ROWS + 2), end=at(ROWS + 34), value=TRUTH["t95"][window].mean()
    )
    settle(fed)
    assert column(fed)[ROWS + 34] == pytest.approx(TRUTH["t90"][window].mean(), abs=0.25)
    assert fed.get("/sensors/t95/labels")["labels"][-1]["state"] == "accepted"


@pytest.mark.parametrize(
    ("name", "settings", "why"),
    [
        ("t90", OFTEN | {"inputs": [{"name": "x", "sensor": "t95"}]}, "cannot feed itself"),
        ("t90", OFTEN | {"inputs": [{"name": "x", "sensor": "t90"}]}, "cannot feed itself"),
        ("t90", OFTEN | {"asset": "other"}, "'t90' feeds 't95'"),
        (
            "t90",
            OFTEN | {"inputs": TAGS, "batch": {}},
            "does not estimate a quality at each sample",
        ),
        ("t95", RARELY | {"asset": "other"}, "its asset has no such sensor"),
        ("new", RARELY | {"asset": None}, "its asset has no such sensor"),
        ("new", RARELY | {"inputs": [{"name": "x", "sensor": "t900"}]}, "Is it 't90'?"),
        ("new", RARELY | {"inputs": ["T90"]}, '{"name": "T90", "sensor": "t90"}'),
        ("new", RARELY | {"inputs": [FEED, {"name": "TI101", "gain": [0, 1]}]}, "Declare that in"),
        (
            "new",
            RARELY | {"inputs": [FEED, {"name": "x", "formula": "2 * t90"}]},
            "reads only tags",
        ),
        ("new", RARELY | {"inputs": [FEED | {"address": "x"}]}, "takes no address"),
        ("new", RARELY | {"tank": {"inflow": "FI102", "volume": 9}}, "give the tank to"),
        ("new", RARELY | {"method": "lle-gfk"}, "cannot take another sensor's estimate"),
    ],
)
def test_unsound_links_are_refused(name, settings, why, tmp_path):
    with Site(str(sqlite_url(tmp_path / "db"))) as site:
        before = {"sensors": {"t95": RARELY, "t90": OFTEN}}  # in any order
        site.call("PUT", "/site", before)
        assert why in refusal(site, "PUT", f"/sensors/{name}", settings)
        assert refusal(site, "PUT", "/site", {"sensors": {name: settings}})
        assert sorted(site.get("/site")["sensors"]) == ["t90", "t95"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_input_that_came_before_the_neighbour_says_what_was_meant(site):
    site.call("PUT", "/sensors/t95", RARELY | {"inputs": [*TAGS, "t90"]})
    site.call("PUT", "/sensors/t90", OFTEN)
    site.call("POST", "/samples", {"asset": "unit", "samples": PLANT.samples(0, 250)})
    site.post("/labels", "t95", labels=labels("t95", range(20, 220, 20)))
    site.finish_jobs("t95")
    [missing] = [one for one in ask(site, row=250)["reasons"] if one["code"] == "missing"]
    assert '{"name": "t90", "sensor": "t90"}' in missing["message"]


@pytest.mark.slow
def test_a_new_name_changes_nothing_and_deleting_goes_from_the_end(fed):
    before = ask(fed)
    fed.call("POST", "/sensors/t90/rename", {"name": "light"})
    assert fed.get("/sensors/t95")["inputs"][1]["sensor"] == "light"
    settle(fed)
    assert ask(fed) == before
    assert "'light' feeds 't95'" in refusal(fed, "DELETE", "/sensors/light")
    fed.call("PUT", "/assets/unit", {}, rename_tag="TI101:TI201")
    settle(fed)
    values = PLANT.sample(ROWS)["values"]
    renamed = ask(fed, values={"TI201": values.pop("TI101"), **values})
    assert (renamed["value"], renamed["status"]) == (
        pytest.approx(before["value"], abs=1e-4),
        "good",
    )
    fed.call("DELETE", "/sensors/t95")
    fed.call("DELETE", "/sensors/light")


@pytest.mark.slow
def test_another_upstream_sensor_under_the_same_name_is_never_good_before_retraining(fed):
    fed.call("PUT", "/sensors/twin", OFTEN | {"target": "twin"})
    fed.post("/labels", "twin", labels=[one | {"value": one["value"] + 1} for one in labels("t90")])
    fed.finish_jobs("twin")
    before = ask(fed)
    fed.call("PUT", "/sensors/t95", RARELY | {"inputs": ["PI103", FEED | {"sensor": "twin"}]})
    assert "results_changed" in codes(ask(fed))
    settle(fed)
    assert ask(fed)["unbiased"] == pytest.approx(before["unbiased"], abs=0.02)
    fed.call("DELETE", "/sensors/t90")


@pytest.mark.slow
def test_fault_labels_and_retention_leave_it_fed(fed):
    before = column(fed)
    faults = [("normal", 20, 60), ("leak", 70, 78)]
    fed.post(
        "/labels", "t95", labels=[{"fault": f, "time": at(a), "end": at(b)} for f, a, b in faults]
    )
    settle(fed)
    Retention(fed.database, timedelta(minutes=30)).sweep()
    settle(fed)
    answer = ask(fed)
    assert answer["diagnosis"] and answer["value"] == pytest.approx(TRUTH["t95"][ROWS], abs=0.6)
    assert column(fed) == before


@pytest.mark.slow
def test_a_backtest_of_the_file_equals_that_of_the_stored_sensor(fed, tmp_path):
    stored = backtest_past(read_past(fed.service.context, "t95")[0])
    (file := tmp_path / "plant.csv").write_text(csv())
    given = {"inputs": ["PI103", FEED], "method": "linear", "dynamics": False}
    options = CaseOptions(
        "t95", lab_delay=timedelta(minutes=5), settings=given, upstream={"t90": OFTEN}
    )
    done = run_backtest(read_case(file, options, ReadOptions()))
    np.testing.assert_allclose(done.trace.values, stored.trace.values)
    assert done.scores.summary.rmse < 0.2 * TRUTH["t95"].std()
