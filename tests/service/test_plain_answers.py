"""The service says why a result, a spec or a version is of no use, and shows all that it has."""

import csv
import re

import pytest

from nowlab.client import ServiceError
from nowlab.errors import InvalidError
from tests.support.control import sqlite_only
from tests.support.graded import SPEC, GradedPlant
from tests.support.process import SETTINGS, TAGS, at
from tests.support.site import codes

pytestmark = [sqlite_only, pytest.mark.filterwarnings("ignore:.*'timeout' argument")]
LINEAR = SETTINGS | {"method": "linear"}


def receipt(site, sensor="s", **label):
    [one] = site.post("/labels", sensor, **label)["labels"]
    return one.get("state"), one.get("reason")


def test_a_receipt_says_at_once_what_the_job_will_find(site):
    site.trained(rows=150, method="linear")
    site.call("POST", "/sensors/s/exclusions", {"start": at(101), "end": at(102)})
    site.post("/labels", time=at(111), end=at(112), fault="leak")
    minutes = {"old": -500_000, "early": 900, "excluded": 101, "faulty": 111, "sound": 121}
    said = {
        id: receipt(site, id=id, time=at(row), value=site.process.lab[max(row, 0)])
        for id, row in minutes.items()
    }
    assert said.pop("sound") == (None, None)
    site.finish_jobs()
    listed = {one["id"]: one for one in site.get("/sensors/s/comparisons")["labels"]}
    assert said == {id: (listed[id]["state"], listed[id]["reason"]) for id in said}
    assert [id for id, one in listed.items() if one["confirmable"]] == ["faulty"]
    assert "excluded period" in receipt(site, id="excluded", action="confirm")[1]

    site.put("b", batch={})
    site.post(
        "/samples", "b", samples=[one | {"batch": "B1"} for one in site.process.samples(0, 9)]
    )
    assert "of the batch 'B7'" in receipt(site, "b", id="x", time=at(5), batch="B7", value=1)[1]
    assert receipt(site, "b", id="x", action="correct", batch="") == (None, None)
    assert site.get("/sensors/b/labels")["labels"][0]["batch"] == ""
    refused = site.http.post("/labels", json={"sensor": "b", "batch": "B7", "value": 1})
    assert "No sample has the batch 'B7'" in refused.text


def test_a_grade_that_does_not_exist_is_refused_and_one_without_a_spec_is_named(
    site, client, run, tmp_path
):
    def graded(**spec):
        inputs = ["top", "reflux", {"name": "grade", "kind": "category"}]
        return {"inputs": inputs, "target": {"name": "rvp", "spec": spec}, "method": "linear"}

    plant, typo = GradedPlant(), graded(SUMMER=[None, 51], WINTR=[55, None])
    (file := tmp_path / "plant.csv").write_text(plant.history(rvp=plant.rvp))
    refusal = "never read 'WINTR'.* no spec: WINTER"
    with pytest.raises(InvalidError, match=refusal):
        run("backtest", str(file), "--target", "rvp", "--spec", "SUMMER=:51", "--spec", "WINTR=55:")
    with pytest.raises(ServiceError, match=refusal):
        client.create_sensor("s", typo, file)
    client.create_sensor("s", graded(SUMMER=[None, 51]), file)
    with pytest.raises(ServiceError, match=refusal):
        client.put_sensor("s", typo)
    [coming] = client.try_sensor("s", graded(**SPEC, ARCTIC=[70, None])).changed
    assert [one.code for one in coming.consequences] == ["unseen_grade"]

    site.finish_jobs()
    for grade in SPEC:
        answer = site.post(
            "/predict", values={"top": 80, "reflux": 30, "grade": grade}, store=False
        )
        assert (answer["off_spec"] is None) == ("no_spec" in codes(answer)) == (grade == "WINTER")


def test_the_trends_table_and_the_reports_log(site):
    site.trained(rows=150, method="linear", analysers=["AI1"], timezone="Asia/Tokyo")
    samples = site.process.samples(150, 180)
    for row, sample in enumerate(samples):
        sample["values"]["AI1"] = 20 + row // 10
    served = site.post("/predict", samples=samples)["predictions"]
    site.post("/labels", id="composite", time=at(155), end=at(165), value=20)
    site.post("/labels", id="over", time=at(151), end=at(159), value=20)
    site.post("/labels", id="between", time=at(170.5), value=20)
    query = {"start": at(160), "end": at(179), "format": "csv"}
    rows = list(csv.DictReader(site.http.get("/sensors/s/trend", params=query).text.splitlines()))
    results = {row["lab_id"]: float(row["lab_estimate"]) for row in rows if row["lab"]}
    assert list(results) == ["composite", "between"]
    assert results["between"] == served[20]["value"]
    assert {row["AI1"] for row in rows if row["estimate"]} == {"21.0", "22.0"}

    site.call("POST", "/sensors/s/exclusions", {"start": at(1), "end": at(2)})
    site.call(
        "PUT",
        "/sensors/s",
        site.get("/sensors/s") | {"analysers": [], "adapt": "bias", "bias": {"max_step": 0.5}},
    )
    log = site.http.get("/sensors/s/report", params={"start": at(0)}).text.split("Who changed")[-1]
    assert "start: 2024-01-01 09:01:00 JST" in log and "bias: none → (max step: 0.5)" in log
    assert not re.search(r"[{}]|&quot;|\dZ", log)


def test_a_rename_is_reviewed_as_one(site, client):
    def changes(report):
        return {(one.name, str(change)) for one in report.changed for change in one.changes}

    ratio = {"name": "ratio", "formula": "FI102 / PI103"}
    own = LINEAR | {"asset": "column", "inputs": [TAGS[0], ratio], "analysers": ["AI1"]}
    site.put(**own)
    new = own | {"inputs": [{"name": "T", "unit": "K"}, ratio | {"name": "r"}], "analysers": ["GC"]}
    assert changes(client.try_sensor("s", new, rename_input={"TI101": "T", "AI1": "GC"})) >= {
        ("s", 'inputs.T.name: "TI101" -> "T"'),
        ("s", 'inputs.r.name: "ratio" -> "r"'),
        ("s", 'analysers.GC.name: "AI1" -> "GC"'),
    }
    assert changes(client.try_asset("column", {}, {"TI101": "T"})) == {
        ("column", 'tags.T.name: "TI101" -> "T"'),
        ("s", 'inputs.T.name: "TI101" -> "T"'),
    }


def test_a_sensor_from_a_lab_file_alone_and_the_versions_that_it_can_serve(site, client, run):
    lab = "time,quality,TI101\n" + "".join(
        f"{at(n)},{site.process.lab[n]},0\n" for n in range(0, 150, 10)
    )
    own = LINEAR | {"asset": "column"}
    with pytest.raises(ServiceError, match="an asset that has samples"):
        client.create_sensor("s", own, None, lab.encode())
    client.put_asset("column", {"tags": TAGS})
    client.store_asset_samples("column", site.process.samples(0, 150))
    history = site.rows("/assets/column")
    counts = client.create_sensor("s", own, None, lab.encode()).sensor.counts
    assert (counts.samples, counts.labels, site.rows("/assets/column")) == (150, 15, history)

    site.finish_jobs()
    site.put(**own | {"coverage": 0.8})
    site.finish_jobs()
    new, old = (one for one in client.models("s") if not one.member_of)
    assert [(bool(one.obstacle), one.approvable) for one in (new, old)] == [
        (False, True),
        (True, False),
    ]
    client.move("pin", "s")
    assert "no longer pinned to version 2" in run("models", "approve", "s", "2")
