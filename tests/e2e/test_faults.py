"""Fault diagnosis through the API."""

from nowlab_storage.db.database import sqlite_url
from tests.support.plants import (
    TAGS,
    as_labels,
    as_samples,
    fault_marks,
    faulty,
    iso,
    lab_results,
    timed,
)
from tests.support.site import Site, codes

HISTORY = faulty(0)
FRESH = as_samples(timed(faulty(1).values, HISTORY.times[-1] + 60))
MARKS = [{"time": iso(mark.start), "fault": mark.fault} for mark in fault_marks(HISTORY)]


def start(site, **settings):
    site.call("PUT", "/sensors/s", {"inputs": TAGS, **settings})
    site.post("/samples", samples=as_samples(HISTORY))


def verdicts(site, *rows):
    found = site.post("/diagnose", samples=FRESH, store=False)["diagnoses"]
    return [found[row]["fault"] for row in rows]


def test_a_sensor_with_no_target_diagnoses_and_learns_a_new_fault(tmp_path):
    with Site(str(sqlite_url(tmp_path / "db"))) as site:
        start(site)
        site.post("/labels", labels=MARKS[:10])
        site.finish_jobs()
        assert "at least one fault" in site.models(method="ddlp-sfda")[0]["detail"]
        site.post("/labels", labels=MARKS)
        site.finish_jobs()
        assert verdicts(site, 100, 250, 550, 850) == ["normal", "leak", "shake", "unknown"]
        site.post("/labels", time=iso(HISTORY.times[800]), end=iso(HISTORY.times[899]), fault="hot")
        site.finish_jobs()
        assert verdicts(site, 100, 850) == ["normal", "hot"]


def test_a_fault_lowers_the_status_of_an_estimate(tmp_path):
    with Site(str(sqlite_url(tmp_path / "db"))) as site:
        start(site, target="quality", method="lwpls")
        results = lab_results(HISTORY, HISTORY.values[:, 0], range(0, 1100, 55))
        site.post("/labels", labels=MARKS + as_labels(results))
        site.finish_jobs()
        found = site.post("/predict", samples=FRESH[:260])["predictions"]
        assert (found[100]["diagnosis"]["fault"], "fault" in codes(found[100])) == ("normal", False)
        assert (found[250]["diagnosis"]["fault"], "fault" in codes(found[250])) == ("leak", True)
        assert found[250]["status"] != "good"
        assert found[250]["diagnosis"]["tags"][0]["tag"] == "pressure"
