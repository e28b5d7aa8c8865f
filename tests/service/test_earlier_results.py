"""Results from before the training window are learned, and count as any others do."""

from datetime import timedelta

import numpy as np
import pytest

from nowlab.services.ingest.retention import Retention
from nowlab.services.labels import result_windows
from nowlab.services.labels.result_windows import ResultWindow
from nowlab.services.training import trainer
from nowlab_models import registry
from nowlab_storage.db import tables
from tests.service.test_provenance import exclude, newest, replace_samples
from tests.support.control import sqlite_only
from tests.support.process import TAGS, Process, at
from tests.support.rich_process import GRADE, RichProcess
from tests.support.site import codes

ROWS = 300  # with 30 results, of which 15 are earlier


@pytest.fixture
def given(monkeypatch):
    """Makes the window small, and lists the rows of the results that each training could read."""
    monkeypatch.setattr(result_windows, "WINDOW_RESULTS", 16)
    monkeypatch.setattr(result_windows, "WINDOW_STEP", 5)
    monkeypatch.setattr(result_windows, "SPARE_RESULTS", 3)
    monkeypatch.setattr(result_windows, "PAGE_RESULTS", 4)
    found, train = [], trainer.train

    def rows(results):
        return [round((one.drawn - 1704067200) / 60) for one in results]

    def watched(data):
        found.append((rows(data.earlier()), rows(data.results)))
        return train(data)

    monkeypatch.setattr(trainer, "train", watched)
    return found


def warning(site):
    reasons = site.predict(ROWS, store=False)["reasons"]
    return next((one["message"] for one in reasons if one["code"] == "results_changed"), "")


def states(site):
    return {one["id"]: one["reason"] or "" for one in site.get("/sensors/s/labels")["labels"]}


def test_training_takes_all_usable_results_up_to_a_limit_that_is_told(site, given, monkeypatch):
    monkeypatch.setattr(result_windows, "EARLIER_RESULTS", 13)
    site.put(method="linear")
    exclude(site, 30, 30, tag="quality")
    site.post("/labels", time=at(45), end=at(65), fault="leak")
    site.trained(method="linear")
    site.post("/labels", id="S60", action="confirm")
    site.finish_jobs()
    assert given[-1] == ([20, 40, *range(60, 150, 10)], list(range(150, ROWS, 10)))
    why = states(site)
    assert "older" in why["S10"] and "excluded" in why["S30"] and "fault" in why["S50"]
    assert why["S20"] == why["S60"] == why["S140"] == ""


def undo_import(site):
    site.call("DELETE", f"/imports/{site.imported}")


WITHDRAWALS = {
    "corrected": lambda site: site.post("/labels", id="S20", action="correct", value=3),
    "retracted": lambda site: site.post("/labels", id="S20", action="retract"),
    "left out of training": lambda site: exclude(site, 15, 25, tag="quality"),
    "no longer": undo_import,
    "readings": lambda site: replace_samples(site, 20, 21),
}


@pytest.mark.parametrize("way", WITHDRAWALS)
def test_a_withdrawn_one_warns_at_once_and_is_unlearned(site, given, way):
    site.put(method="linear", adapt="bias")
    site.post("/samples", samples=site.process.samples(0, ROWS))
    report = site.http.post("/sensors/s/import", content=f"time,quality\n{at(0)},20\n").json()
    site.imported = report["import_id"]
    site.post("/labels", labels=site.process.labels(10, ROWS))
    site.finish_jobs()
    with pytest.MonkeyPatch.context() as requests:
        requests.delattr(ResultWindow, "earlier_pages")  # only a job may read them
        assert not warning(site)
        WITHDRAWALS[way](site)
        assert way in warning(site)
    site.finish_jobs()
    assert (newest(site), len(given)) == (2, 2) and way in warning(site)


@sqlite_only
def test_what_changes_nothing_makes_no_version_and_a_late_one_no_warning(site, given):
    site.trained(method="linear", adapt="bias")
    for action in ("retract", "restore"):
        site.post("/labels", id="S20", action=action)
    exclude(site, 26, 29, tag="quality")
    assert not warning(site)
    site.finish_jobs()
    assert newest(site) == 1
    site.post("/labels", labels=site.process.labels(5, 55))  # the window starts where it did
    site.finish_jobs()
    assert given[-1] == (sorted([*range(0, 150, 10), *range(5, 55, 10)]), given[0][1])
    assert (newest(site), warning(site)) == (2, "")


@sqlite_only
def test_a_step_of_the_window_is_named_and_leaves_a_pinned_version_as_it_was(site, given):
    site.trained(method="linear")
    site.post("/samples", samples=site.process.samples(ROWS, 400))
    for row in (300, 310, 320):
        site.post("/labels", **site.process.label(row))
        site.finish_jobs()
    causes = [one["cause"] for one in sorted(site.models(), key=lambda one: one["version"])]
    assert causes[2] == "archived labels" and "revised labels" not in causes

    site.post("/models/pin", version=1)
    site.post("/labels", labels=[site.process.label(5), *site.process.labels(330, 400)])
    site.finish_jobs()
    before = site.predict(400, store=False)
    with site.database.write() as connection:
        connection.execute(tables.artefacts.delete())
    site.post("/labels", id="S390", action="confirm")
    site.finish_jobs()
    assert given[0] in given[3:]
    after = site.predict(400, store=False)
    assert after["value"] == pytest.approx(before["value"])
    assert not codes(after) & {"results_changed", "rebuilding"}


@sqlite_only
def test_those_of_a_grade_that_the_window_lacks_are_left_out(site, given, monkeypatch):
    seen, train = [], registry.train_ensemble
    monkeypatch.setattr(
        registry, "train_ensemble", lambda *a: seen.append(a[0].earlier()) or train(*a)
    )
    site.process = RichProcess().with_grades(
        ("Winter", 45), ("Export", 50), ("SUMMER", 120), ("Winter", 1)
    )
    site.trained(method="linear", inputs=[*TAGS, GRADE])
    keys = [one.key for one in seen[0]]
    assert [key - keys[0] for key in keys] == [*range(5), *range(10, 15)]


@pytest.mark.slow
@sqlite_only
def test_a_rare_operating_point_outlives_its_samples_and_a_retraction_is_exact(site, monkeypatch):
    monkeypatch.setattr(result_windows, "WINDOW_RESULTS", 400)
    monkeypatch.setattr(result_windows, "WINDOW_STEP", 100)
    rows, every = 36_000, 60
    site.process = process = Process(rows + 400)
    rare = np.r_[1200:1900, 3600:4300, 6000:6700, rows + 10 : rows + 400]
    flow = (process.values[rare, 1] - 40) / 2
    process.values[rare, 1] += 14  # up there it has no effect, where a line would give -7
    process.truth[rare] += flow
    process.lab[rare] += flow
    labels = process.labels(0, rows, every)
    for name in ("s", "t"):
        site.put(name, asset="column")
    site.http.post("/sensors/s/import?only=samples", content=process.csv(rows)).raise_for_status()
    site.post("/labels", labels=labels)
    site.finish_jobs()

    def errors(name):
        asked = process.samples(rows, rows + 400)
        found = site.post("/predict", name, samples=asked, store=False)["predictions"]
        return ([one["value"] for one in found] - process.truth[rows:])[300:]

    Retention(site.database, timedelta(days=1)).sweep()
    assert len(site.rows(start=at(1200), end=at(1900))) < 450
    site.post("/labels", id="S1500", action="retract")
    site.post("/labels", "t", labels=[one for one in labels if one["id"] != "S1500"])
    for name in ("s", "t"):
        site.finish_jobs(name)
    assert np.array_equal(errors("s"), errors("t"))
    assert np.sqrt(np.mean(errors("s") ** 2)) < 1
