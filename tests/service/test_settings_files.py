"""Settings that go out and come back, and dry runs of their changes."""

import json

import pytest

from nowlab.errors import InvalidError
from nowlab.services.configuration import sensors
from nowlab_storage.db.database import sqlite_url
from tests.support.process import SETTINGS, TAGS, at
from tests.support.site import Site, codes

pytestmark = pytest.mark.filterwarnings("ignore:.*'timeout' argument")

FULL = {
    "asset": "column",
    "inputs": [{"name": TAGS[0], "unit": "K", "gain": [0, 2], "address": "Ch.1"}, *TAGS[1:]],
    "timezone": "Europe/Berlin",
    "method": "linear",
    "heading": True,
    "adapt": "bias",
    "bias": {"max_step": 0.5},
}


def dry_run(site, name="s", query=None, **changes):
    """Its report, having checked that it left everything as it was."""

    def state():
        return [site.get(path) for path in ("/sensors", "/assets", "/models", "/audit")]

    before = state()
    body = site.get(f"/sensors/{name}") | changes
    report = site.call("PUT", f"/sensors/{name}", body, dry_run=True, **query or {})
    assert state() == before
    return report


def changes_of(changed):
    return {one["setting"]: (one["old"], one["new"]) for one in changed["changes"]}


def follows(report):
    return {one["code"] for one in report["changed"][-1]["consequences"]}


def test_what_is_shown_is_taken_back_and_a_typo_is_not(site):
    site.trained(**FULL)
    entries = site.get("/audit")
    for path in ("/sensors/s", "/assets/column"):
        shown = site.get(path)
        assert site.call("PUT", path, shown, dry_run=True) == {"changed": [], "refusal": None}
        assert site.call("PUT", path, shown) == shown
        refused = site.http.put(path, json=shown | {"timzone": "UTC"})
        assert (refused.status_code, refused.json()["field"]) == (422, "timzone")
    for wrong, start in [
        ({"inputs": ["a", {"name": "ratio", "formula": "a /"}]}, "inputs.ratio.formula: at char"),
        ({"inputs": [{"name": "a", "formula": "b", "hold": "1h"}]}, "inputs.a: a calculated"),
        ({"inputs": [{"unit": "K"}]}, "inputs.0.name: this is required"),
        ({"inputs": ["a"], "running": "a >"}, "running: at character"),
        ({"inputs": ["a"], "target": {"name": "q", "spec": [2, 1]}}, "target.spec: the low"),
        ({"inputs": ["a", "A"]}, "inputs name 'a' twice"),
    ]:
        assert site.http.put("/sensors/s", json=wrong).json()["detail"].startswith(start)
    assert site.get("/audit") == entries


def test_set_adds_a_formula_a_grade_and_a_spec_and_keeps_the_rest(site, run):
    site.put(target={"name": "quality", "unit": "kPa"})
    added = {"ratio": {"formula": "TI101 / FI102"}, "grade": {"kind": "category"}}
    spec = {"SUMMER": [45, 60], "WINTER": [60, None]}
    run("sensors", "set", "s", json.dumps({"inputs": added, "target": {"spec": spec}}))

    shown = json.loads(run("sensors", "show", "s"))
    *old, ratio, grade = shown["inputs"]
    assert (old, ratio["formula"], grade["kind"]) == (TAGS, "TI101 / FI102", "category")
    assert (shown["target"]["unit"], shown["target"]["spec"]) == ("kPa", spec)
    lost = run("sensors", "set", "s", '{"inputs": ["TI101", "grade", {"name": "ratio"}]}')
    assert "No longer declared for ratio: formula." in lost


def test_exclusions_are_added_listed_and_undone_by_command(site, run):
    site.put(timezone="Europe/Berlin")
    period = "--start", "2026-02-02T00:00", "--end", "2026-02-09T00:00"
    said = run("exclusions", "add", "s", *period, "--tag", "ti101", "--tag", "FI102")
    run("exclusions", "add", "s", *period, "--note", "[b]trial")
    assert "covers TI101 from 2026-02-01T23:00:00Z to 2026-02-08T23:00:00Z" in said

    run("exclusions", "undo", "s", said.split()[1])

    left = json.loads(run("exclusions", "list", "s", "--json"))
    assert {one["tag"] for one in left} == {"FI102", None}
    assert "[b]trial" in run("exclusions", "list", "s")


def test_a_shown_file_takes_back_what_was_added_since(site, run):
    site.put(asset="column")
    for shown in (run("sensors", "show", "s"), run("sensors", "show", "s", "--settings")):
        site.put(**FULL)
        assert "heading: true -> false" in run("sensors", "set", "s", shown, "--dry-run")
        assert site.get("/sensors/s")["heading"]
        run("sensors", "set", "s", shown)
        present = site.get("/sensors/s")
    assert (json.loads(shown) | {"etag": present["etag"]}).items() <= present.items()
    assert "heading: true -> false" in site.audited("sensor.changed")[0]["detail"]["changes"]
    assert run("assets", "set", "column", run("assets", "show", "column")) == "Nothing changes.\n"


def test_a_sister_asset_takes_the_same_file(site, run):
    site.put(**FULL)
    said = run("sensors", "set", "t", run("sensors", "show", "s"), "--asset", "sister")
    assert f"addresses of {TAGS[0]}" in said
    first, second = site.get("/site")["sensors"].values()
    assert second == first | {"asset": "sister"}
    with pytest.raises(InvalidError, match="Keep"):
        run("sensors", "set", "t", '{"asset": null}', "--dry-run")


def test_a_site_goes_from_test_to_production_whole_or_not_at_all(site, run, tmp_path):
    with Site(sqlite_url(tmp_path / "test.db")) as test:
        test.put("z", **FULL)
        test.put("a")
        test.call("PUT", "/assets/column", {"tags": [{"name": "x", "unit": "bar"}], "scan": "2s"})
        shown = test.get("/site")
        test.post("/samples", "a", samples=test.process.samples(0, 5))
        assert test.get("/site") == shown
    broken = shown | {"sensors": shown["sensors"] | {"zz": SETTINGS | {"method": "magic"}}}
    assert site.http.put("/site", json=broken).json()["field"] == "sensors.zz.method"
    assert "Would make the sensor 'z'" in run("site", "set", json.dumps(shown), "--dry-run")
    assert site.get("/site") == {"assets": {}, "sensors": {}}
    run("site", "set", json.dumps(shown))
    assert json.loads(run("site", "show")) == shown
    assert site.call("PUT", "/site", shown)["changed"] == []


def test_a_site_file_works_only_on_the_sensors_that_it_may_affect(site, monkeypatch):
    def change_sensor(connection, actor, name, *others, **options):
        visited.append(name)
        return sensors.change_sensor(connection, actor, name, *others, **options)

    site.put("sharing", **FULL)
    site.put("changed")
    site.put("untouched")
    shown, visited = site.get("/site"), []
    shown["sensors"]["changed"]["coverage"] = 0.8
    shown["assets"]["column"]["scan"] = "2s"
    monkeypatch.setattr("nowlab.services.configuration.site.change_sensor", change_sensor)
    report = site.call("PUT", "/site", shown)
    assert sorted(visited) == ["changed", "sharing"]
    assert [one["name"] for one in report["changed"]] == ["column", "changed"]


def test_a_dry_run_lists_each_setting_and_what_follows(site):
    site.trained(**FULL)
    site.post("/models/approve", version=1)
    site.post("/labels", time=at(5), arrived=at(5), value=site.process.truth[5])
    first = FULL["inputs"][0]

    report = dry_run(site, inputs=[first | {"lag": "90s"}, {"name": TAGS[1], "unit": "t/h"}, "new"])
    asset, sensor = report["changed"]
    assert changes_of(asset) == {"tags.new": (None, "new")}
    assert changes_of(sensor) == {
        f"inputs.{TAGS[0]}.lag": (None, "90s"),
        f"inputs.{TAGS[1]}.unit": ("", "t/h"),
        f"inputs.{TAGS[2]}": (TAGS[2], None),
        "inputs.new": (None, "new"),
    }
    assert follows(report) == {"retraining", "approval_lapses", "no_history"}
    assert follows(dry_run(site, scan="2s")) == set()
    assert follows(dry_run(site, lab_delay="20min")) == {"retraining"}
    assert follows(dry_run(site, adapt="all", bias=None)) == {"gains_released"}
    assert follows(dry_run(site, inputs=[first | {"unit": "°C"}, *TAGS[1:]])) == {"unit_changed"}
    assert "other_results" in follows(dry_run(site, target="other"))
    assert "other_results" not in follows(dry_run(site, "s", {"rename_target": True}, target="q"))
    assert "suspect_results" in follows(dry_run(site, target={"name": "quality", "limits": [0, 1]}))
    assert "other_samples" in follows(dry_run(site, asset="sister"))

    site.put(**FULL | {"coverage": 0.8})
    site.finish_jobs()
    assert "not_approved" in codes(site.predict(300))


def test_a_dry_run_is_refused_as_the_change_would_be(site):
    site.trained()
    site.post("/models/pin")
    assert follows(dry_run(site, coverage=0.8)) == {"retraining", "pin_ends"}
    site.put("other", asset="column", inputs=[TAGS[0]])
    assert follows(dry_run(site, asset="column")) == {"retraining"}
    site.post("/samples", "other", samples=[{"time": at(7), "values": {TAGS[0]: -1}}])
    for change in ({"asset": "column"}, {"method": "magic"}):
        report = dry_run(site, **change)
        assert list(changes_of(report["changed"][0])) == list(change)
        real = site.http.put("/sensors/s", json=SETTINGS | change).json()
        assert report["refusal"] == {"detail": real["detail"], "field": real["field"]}


def test_a_dry_run_names_the_other_sensors_that_it_touches(site):
    site.put(asset="column")
    site.put("t", asset="column")
    body, rename = {"timezone": "Asia/Tokyo"}, f"{TAGS[0]}:A"
    report = site.call("PUT", "/assets/column", body, dry_run=True, rename_tag=rename)
    assert [one["name"] for one in report["changed"]] == ["column", "s", "t"]
    assert changes_of(report["changed"][2])["timezone"] == ("UTC", "Asia/Tokyo")
    assert site.get("/assets/column")["tags"] == TAGS


@pytest.mark.parametrize("path", ["/sensors/s", "/assets/column"])
def test_a_change_made_meanwhile_is_not_overwritten(site, path):
    site.put(asset="column")
    read = site.get(path)
    for _retry in range(2):
        site.call("PUT", path, read | {"scan": "2s"}, based_on=read["digest"])
    for based_on in (read["digest"], "none"):
        late = site.http.put(path, json=read | {"hold": "1h"}, params={"based_on": based_on})
        assert (late.status_code, late.json()["field"]) == (409, "based_on")
    assert (site.get(path)["scan"], site.get(path)["hold"]) == ("2s", None)


def test_a_renamed_sensor_keeps_everything(site, run):
    site.trained(asset="column")
    site.put("taken")
    key, before = site.key("gateway", ["s"]), site.predict(300, store=False)
    assert site.http.post("/sensors/s/rename", json={"name": "taken"}).status_code == 409
    run("sensors", "rename", "s", "new")
    assert site.http.get("/sensors/s").status_code == 404
    body = {"asset": "column", **site.process.sample(300)}
    [after] = site.http.post("/predict", json=body, headers=key).json()["predictions"]
    assert after == before | {"sensor": "new"}
    actions = [one["action"] for one in site.get("/audit", sensor="new")["entries"]]
    assert actions == ["sensor.renamed", "model.trained", "sensor.created"]
