"""Lab results that are drawn while the classifier names a fault teach nothing, until overruled."""

import pytest
from sqlalchemy import delete

from nowlab.notebook.export import export
from nowlab.services.ingest import retention_needs
from nowlab.services.monitoring.past import read_past
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import LATEST
from nowlab_storage.db import tables
from tests.support.control import run, sqlite_only
from tests.support.process import at
from tests.support.site import codes

PRESSURE = 2
LEAK = ["S320", "S330", "S340"]


def start(site, size=-3, **settings):
    """One leak is labeled. From row 315 to 344 the pressure is off again, by `size`."""
    site.process.values[101:140, PRESSURE] -= 3
    site.process.values[315:345, PRESSURE] += size
    site.put(method="linear", **settings)
    site.post("/samples", samples=site.process.samples(0, 300))
    spans = ("normal", 0, 95), ("leak", 101, 139), ("normal", 170, 299)
    faults = [{"fault": name, "time": at(first), "end": at(last)} for name, first, last in spans]
    site.post("/labels", labels=site.process.labels(0, 300) + faults)
    site.finish_jobs()


def in_alarm(site):
    site.finish_jobs()
    listed = site.get("/sensors/s/labels")["labels"]
    return [one["id"] for one in listed if "classifier" in (one["reason"] or "")]


def labels_learned(site):
    return site.models(method="linear", state="serving")[0]["labels"]


@sqlite_only
@pytest.mark.parametrize("mode", ["adaptive", "held", "pinned", "no worker"])
def test_the_sensor_is_as_before_once_the_alarm_has_passed(site, mode):
    start(site, **{"adapt": "bias"} if mode == "held" else {})
    if mode == "pinned":
        site.post("/models/pin")
    before = run(site, 300, 320)[-1]
    assert "not used" in next(one for one in before["reasons"] if one["code"] == "fault")["message"]
    run(site, 320, 350, offset=4, train=mode != "no worker")
    after = run(site, 350, 380, train=False)
    assert after[0]["bias"] == pytest.approx(before["bias"], abs=0.05)
    assert codes(after[-1]) <= {"pinned"}
    assert in_alarm(site) == LEAK


def test_a_person_overrules_an_alarm_and_can_take_that_back(site):
    start(site)
    run(site, 300, 360)
    learned = labels_learned(site)
    site.post("/labels", id="S320", action="confirm")
    site.post("/labels", id="fine", time=at(325), end=at(335), fault="normal")
    assert (in_alarm(site), labels_learned(site)) == (["S340"], learned + 2)
    site.post("/labels", id="S320", value=site.process.lab[320] + 0.01)
    site.post("/labels", id="fine", action="retract")
    assert (in_alarm(site), labels_learned(site)) == (LEAK, learned)


@sqlite_only
def test_it_holds_however_and_whenever_the_result_comes(site):
    start(site)
    site.post("/labels", **site.process.label(320))  # before its sample
    site.finish_jobs()
    site.post("/predict", samples=site.process.samples(300, 360))
    content = f"time,quality\n{at(330)},25\n{at(355)},{site.process.lab[355]}\n"
    site.http.post("/sensors/s/import", content=content, params={"only": "labels"})
    site.post("/labels", id="mostly", time=at(312), end=at(341), value=25)
    site.post("/labels", id="barely", time=at(300), end=at(317), value=20)
    assert set(in_alarm(site)) == {"S320", at(330), "mostly"}


@sqlite_only
def test_it_outlasts_the_estimates_and_holds_for_copies_and_retention(site, monkeypatch):
    start(site)
    run(site, 300, 350)
    with site.database.write() as connection:
        connection.execute(delete(tables.estimates))
    site.post("/labels", time=at(5), fault="leak")  # all results are checked again
    assert in_alarm(site) == LEAK
    past, _ = read_past(site.service.context, "s")
    assert past.load.results[-1].id == "S310"
    [period] = export(site.service.context, "s").exclusions
    sent = period.model_dump(mode="json")
    assert (sent["start"], sent["end"], sent["tag"]) == (at(320), at(340), "quality")
    monkeypatch.setattr(retention_needs, "KEPT_RESULTS", 5)
    monkeypatch.setattr(retention_needs, "RELEASE_STEP", 1)
    with site.database.read() as connection:
        needs = retention_needs.needs_of(connection, Sensor.find(connection, "s"), LATEST)
    assert len(needs.released) == 35 - len(LEAK) - 5


@sqlite_only
def test_results_of_an_unknown_state_are_learned(site):
    start(site, size=3)
    answers = run(site, 300, 350)
    assert answers[30]["diagnosis"]["fault"] == "unknown"
    assert in_alarm(site) == []
