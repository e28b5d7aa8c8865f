"""An import replaces nothing unless it is told to, and can be undone."""

import json
from datetime import timedelta

import numpy as np
import pytest

from nowlab.services.ingest import undoing
from nowlab.services.ingest.retention import Retention
from nowlab.services.ingest.series_shifts import KeyedRows, find_shifts
from nowlab_storage.historian import removal
from nowlab_storage.historian import undoing as stored_undoing
from nowlab_storage.historian.staging import StagedImport
from tests.support.control import sqlite_only
from tests.support.history_files import held, history_file
from tests.support.process import SETTINGS, TAGS, Process, at

PROCESS, SISTER = Process(), Process(seed=1)
LINEAR = SETTINGS | {"method": "linear"}


def send(site, content, path="/sensors/s", **query):
    return site.http.post(f"{path}/import", content=content, params=query)


def load(site, content, path="/sensors/s", **query):
    answer = send(site, content, path, **query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def refused(site, content, path="/sensors/s", **query):
    """The refusal, which changes nothing, and which a dry run announces."""
    before = held(site), site.get("/imports"), site.get("/assets")
    answer = send(site, content, path, **query)
    assert (answer.status_code, answer.json().get("field")) == (409, "replace"), answer.text
    detail = answer.json()["detail"]
    assert load(site, content, path, dry_run=True, **query)["refusal"]["detail"] == detail
    assert (held(site), site.get("/imports"), site.get("/assets")) == before
    return detail


def undo(site, report):
    return site.call("DELETE", f"/imports/{report['import_id']}")


def go_live(site, name, content, query=None, **settings):
    body = f"{json.dumps(LINEAR | settings)}\n{content}"
    answer = site.http.post(f"/sensors/{name}", content=body, params=query)
    return json.loads(answer.text.splitlines()[-1])


def tags(site):
    return list(site.get("/assets/column/samples")["samples"][0]["values"])


@sqlite_only
def test_going_live_with_a_sisters_file_is_refused_unless_it_may_replace(site):
    go_live(site, "s", history_file(PROCESS, range(100)), asset="column")
    before, sisters = held(site), history_file(SISTER, range(100))
    problem = go_live(site, "other", sisters, asset="column")
    assert (problem["event"], problem["status"], problem["field"]) == ("problem", 409, "replace")
    assert "300 stored readings" in problem["detail"]
    old, new = (one.values[0, 0].item() for one in (PROCESS, SISTER))
    assert f"TI101 at 2024-01-01 00:00:00 UTC is {old}, and the file has {new}" in problem["detail"]
    assert (held(site), site.get("/assets/column")["sensors"]) == (before, ["s"])

    [report] = go_live(site, "other", sisters, {"replace": True}, asset="column")["imports"]
    assert (report["replaces"]["readings"], site.rows()[0][0]) == (300, new)
    undo(site, report)
    assert (held(site), site.counts("other")["labels"]) == (before, 0)


@sqlite_only
def test_a_sisters_file_is_also_refused_if_its_times_fall_between_the_stored_ones(site):
    site.put()
    load(site, history_file(PROCESS, range(0, 300), every=0))
    sisters = history_file(SISTER, range(300), later=0.5, every=0)
    assert "two histories would be mixed" in refused(site, sisters)
    assert load(site, sisters, replace=True, dry_run=True)["samples"] == 300
    load(site, history_file(PROCESS, range(300, 700, 2), every=0))
    assert load(site, history_file(PROCESS, range(301, 700, 2), every=0))["samples"] == 200


@pytest.mark.parametrize("step", [1, 7])  # at 7, few of the shifted times meet stored ones
def test_the_same_history_in_another_zone_is_recognised_and_can_be_moved(site, step):
    content = history_file(PROCESS, range(0, 170 * step, step), every=10 * step, local=True)
    [first] = go_live(site, "s", content)["imports"]
    site.put(method="linear", timezone="Europe/Berlin")
    before = held(site)
    detail = refused(site, content)
    assert "shifted 1h earlier" in detail
    assert f"import {first['import_id']}" in detail

    moved = load(site, content, replace=True)
    go_live(site, "right", content, timezone="Europe/Berlin")
    (samples, results, counts), right = held(site), held(site, "right")
    assert (samples, counts) == (right[0], right[2])
    assert [one[1:] for one in results] == [one[1:] for one in right[1]]
    assert load(site, content)["import_id"] == moved["import_id"]
    undo(site, moved)
    assert held(site) == before
    undo(site, first)
    assert held(site) == ([], [], (0, 0, None))
    load(site, content)
    assert held(site) == right


@pytest.mark.parametrize(
    ("rows", "later", "said"),
    [
        (range(600, 612), 345, "345min later"),
        (range(1200), -7 * 1440, "7d earlier"),
        (range(30), 365 * 1440, "365d later"),
        (range(900), 0.5, "30s later"),
    ],
)
@sqlite_only
def test_any_shift_is_recognised_unless_both_are_said_to_be_real(site, rows, later, said):
    site.put()
    load(site, history_file(PROCESS, range(1200) if later != 345 else range(700), every=0))
    content = history_file(PROCESS, rows, later, every=0)
    assert f"shifted {said}" in refused(site, content)
    assert load(site, content, keep_shifted=True)["samples"] == len(rows)
    assert load(site, content)["samples"] == 0


@sqlite_only
def test_days_and_months_that_were_swapped_are_put_right(site):
    times = [f"01/{day:02}/2024 0{hour}:00" for day in range(2, 13) for hour in range(9)]
    content = "\n".join(["time,TI101", *map("{},{}".format, times, PROCESS.values[:, 0])])
    site.put()
    load(site, content, date_order="dmy")
    assert "same history" in refused(site, content, date_order="mdy")
    load(site, content, date_order="mdy", replace=True)
    assert held(site)[2] == (99, 0, "2024-01-12T08:00:00Z")


@pytest.mark.parametrize("ids", [False, True])
def test_a_lab_file_in_another_zone_is_recognised(site, ids):
    def lab_file(later, named):
        rows = (
            f"{at(60 * n + later)},{PROCESS.lab[30 * n]:.2f}" + f",S{n}" * named for n in range(40)
        )
        return "\n".join(["time,quality" + ",Sample ID" * named, *rows])

    site.put()
    load(site, lab_file(0, False))
    before = held(site)
    assert "shifted 2h later" in refused(site, lab_file(120, ids))
    report = load(site, lab_file(120, ids), replace=True)
    assert [one[1] for one in held(site)[1]] == [at(60 * n + 120) for n in range(40)]
    assert load(site, lab_file(120, ids))["labels"] == 0
    undo(site, report)
    assert held(site) == before


def test_series_that_only_go_on_or_repeat_themselves_show_no_shift():
    rng = np.random.default_rng(0)
    walks = [np.round(np.cumsum(rng.normal(size=330)) * rng.uniform(0.1, 3)) for _ in range(150)]
    for values in [*walks, np.zeros(330), np.arange(330.0), np.arange(330.0) % 24]:
        times, size = np.arange(330), rng.integers(3, 30)
        stored = KeyedRows.of(times[:300], [values[:300]])
        given = KeyedRows.of(times[300:][:size], [values[300:][:size]])
        assert find_shifts(given, stored, lambda _, stored=stored: stored) == []


@sqlite_only
def test_the_second_file_of_autumns_repeated_hour_is_refused_with_the_way_out(site):
    def hourly(value):
        rows = (f"2024-10-27 02:{minute:02},{value + minute}" for minute in range(0, 60, 10))
        return "\n".join(["time,TI101", *rows])

    site.put(timezone="Europe/Berlin")
    load(site, hourly(100))
    assert "came twice in Europe/Berlin" in (detail := refused(site, hourly(200)))
    assert "set timezone to Etc/GMT-1." in detail
    assert load(site, hourly(200), timezone="Etc/GMT-1")["samples"] == 6


@sqlite_only
def test_a_lab_workbook_that_became_a_tag_is_undone_with_its_tag(site):
    site.put(asset="column")
    load(site, history_file(PROCESS, range(20)), "/assets/column")
    before = held(site), site.get("/assets/column"), site.get("/assets/column/samples")
    workbook = f"time,Result\n{at(5)},0.4\n{at(7.5)},0.5\n"
    report = load(site, workbook, "/assets/column")
    assert (report["new_tags"], "target: quality" in report["warnings"][0]) == (["Result"], True)
    later = load(site, f"time,LI104\n{at(5)},7\n", "/assets/column")
    undo(site, report)
    assert tags(site) == [*TAGS, "LI104"]
    assert site.rows("/assets/column")[5] == [*PROCESS.values[5], 7]
    undo(site, later)
    assert (held(site), site.get("/assets/column"), site.get("/assets/column/samples")) == before
    assert load(site, workbook, "/assets/column")["new_tags"] == ["Result"]


def test_a_new_tag_stays_while_it_is_in_use(site):
    first = load(site, f"time,read,fed,again,idle\n{at(0)},1,2,3,4\n", "/assets/column")
    site.put(asset="column", inputs=["read"])
    site.call(
        "POST", "/samples", {"asset": "column", "samples": [{"time": at(1), "values": {"fed": 1}}]}
    )
    second = load(site, f"time,again\n{at(2)},3\n", "/assets/column")
    assert undo(site, first)["kept_tags"] == tags(site) == ["read", "fed", "again"]
    undo(site, second)
    assert tags(site) == ["read", "fed"]


@sqlite_only
def test_an_undo_follows_readings_that_a_rename_has_joined_to_another_tag(site):
    site.put(asset="column")
    site.post("/samples", samples=PROCESS.samples(0, 20))
    before = site.rows("/assets/column")
    content = history_file(PROCESS, range(10, 30), every=0, tags=["TI101A"])
    report = load(site, content, "/assets/column")
    site.call("PUT", "/assets/column", {}, rename_tag="TI101:TI101A")
    assert len(site.rows()) == 30
    undo(site, report)
    assert (tags(site), site.rows("/assets/column")) == (["TI101A", *TAGS[1:]], before)


@sqlite_only
def test_a_refused_import_adds_no_tag(site):
    site.put(asset="column")
    load(site, history_file(PROCESS, range(5)))
    refused(site, f"time,TI101,new\n{at(0)},1,2\n", "/assets/column")


@sqlite_only
def test_a_new_target_does_not_take_the_old_ones_results_unannounced(site):
    site.put(target="density")
    site.post("/labels", labels=PROCESS.labels(0, 750))

    def review(**query):
        report = site.call("PUT", "/sensors/s", SETTINGS | {"target": "rvp"}, dry_run=True, **query)
        return {one["code"]: one["message"] for one in report["changed"][0]["consequences"]}

    assert "75 lab results stay with the old target" in review()["other_results"]
    said = review(rename_target=True)["results_renamed"]
    assert "75 lab results of 'density' become results of 'rvp'" in said
    assert site.put(target="rvp")["counts"]["labels"] == 0


def test_a_changed_result_is_refused_and_its_undo_brings_back_a_confirmed_one(site):
    site.put()
    site.post("/labels", labels=[PROCESS.label(0), {"id": "S0", "action": "confirm"}])
    before, content = held(site), f"time,quality,Sample ID\n{at(0)},33,S0\n{at(9)},34,S9\n"
    assert "1 lab result. The result " in refused(site, content)
    for _ in range(2):  # what an undone import said can be said again
        report = load(site, content, replace=True)
        assert [one[2] for one in held(site)[1]] == [33, 34]
        undo(site, report)
        assert held(site) == before
    assert site.get("/sensors/s/labels")["labels"][0]["state"] == "confirmed"


def test_what_was_given_or_corrected_later_outlives_an_undo(site):
    site.put()
    first = load(site, history_file(PROCESS, range(40)))
    second = load(site, history_file(PROCESS, range(30, 60)))
    site.post("/samples", samples=[{"time": at(3), "values": {"TI101": 1}}], replace=True)
    site.post("/labels", time=at(10), value=33)
    undone = undo(site, first)
    assert (undone["kept_readings"], undone["kept_labels"]) == (31, 2)
    assert site.rows() == [[1, None, None], *PROCESS.values[30:60].tolist()]
    assert [one[1] for one in held(site)[1]] == [at(10), at(30), at(40), at(50)]
    undo(site, second)
    assert (site.rows(), site.counts()["labels"]) == ([[1, None, None]], 1)


@sqlite_only
def test_sending_an_import_or_its_undo_again_changes_nothing(site):
    site.put()
    content = history_file(PROCESS, range(50))
    report = load(site, content, file_name="march.csv")
    before = held(site), site.get("/imports"), site.get("/audit")
    assert load(site, content)["import_id"] == report["import_id"]
    assert load(site, history_file(PROCESS, range(20)))["import_id"] is None
    assert site.http.delete(f"/imports/{report['import_id']}?dry_run=true").status_code == 422
    assert (held(site), site.get("/imports"), site.get("/audit")) == before
    [listed] = before[1]["imports"]
    shown = {
        "file_name": "march.csv",
        "sensors": ["s"],
        "samples": 50,
        "labels": 5,
        "state": "done",
    }
    assert shown.items() <= listed.items()
    assert undo(site, report) == undo(site, report) == site.get("/imports")["imports"][0]
    assert len(site.audited("import.undone")) == 1
    assert site.http.delete("/imports/999").status_code == 404


@pytest.mark.parametrize("adapt", ["model", pytest.param("bias", marks=pytest.mark.slow)])
@sqlite_only
def test_an_undo_gives_back_the_same_model(site, adapt):
    def answer():
        site.finish_jobs()
        found = site.predict(150, store=False)
        return [found[name] for name in ("value", "lower", "upper", "status", "reasons")]

    site.put(method="linear", **{"adapt": adapt} if adapt == "bias" else {})
    load(site, history_file(PROCESS, range(150)))
    before = answer()
    report = load(site, history_file(SISTER, range(100, 170), every=5), replace=True)
    assert answer() != before
    undo(site, report)
    assert answer() == before


def test_a_reading_that_comes_during_an_import_is_not_replaced(site, monkeypatch):
    site.put()
    add, live = StagedImport.add, {"time": at(2), "values": {"TI101": 1}}
    monkeypatch.setattr(
        StagedImport, "add", lambda *given: (add(*given), site.post("/samples", samples=[live]))
    )
    assert send(site, history_file(PROCESS, range(5))).status_code == 409
    assert site.rows() == [[1, None, None]]


def test_an_undo_that_is_cut_off_is_completed_by_a_worker(site, monkeypatch):
    site.put()
    report = load(site, history_file(PROCESS, range(50)))
    monkeypatch.setattr(stored_undoing, "ROWS_A_PIECE", 20)
    with monkeypatch.context() as patch:
        patch.setattr(undoing, "_complete", lambda *_: None)
        assert undo(site, report)["state"] == "undoing"
    undoing.complete_undos(site.service.context)
    assert held(site) == ([], [], (0, 0, None))
    assert site.get("/imports")["imports"][0]["state"] == "undone"


def test_a_removal_can_be_undone_whole_after_a_retry_and_until_retention(site, monkeypatch):
    def remove(**query):
        return site.call("DELETE", "/sensors/s/samples", start=at(10), end=at(69), **query)

    site.put()
    load(site, history_file(PROCESS, range(50)))
    site.post("/samples", samples=PROCESS.samples(50, 80))
    before, piece = held(site), removal.remove_piece
    monkeypatch.setattr(removal, "CELLS_A_TRANSACTION", 60)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        pieces = iter([piece, lambda *_: 1 / 0])
        patch.setattr(removal, "remove_piece", lambda *given: next(pieces)(*given))
        remove()
    assert site.get("/imports")["imports"][0]["state"] == "partial"
    report = remove()
    assert (report["samples"], remove()["import_id"]) == (40, report["import_id"])
    assert (undo(site, report)["samples"], held(site)) == (60, before)

    report = remove(tag="FI102")
    Retention(site.database, timedelta(days=1)).sweep()
    assert len(site.get("/imports")["imports"]) == 3
    Retention(site.database, timedelta(0)).sweep()
    assert site.http.delete(f"/imports/{report['import_id']}").status_code == 404


@sqlite_only
def test_a_limited_key_sees_and_undoes_only_what_concerns_its_sensors(site):
    for name in ("s", "other"):
        site.put(name, asset="column")
    shared = load(site, history_file(PROCESS, range(20), every=0))
    admin = site.key("admin", ["s"])
    lab = site.http.post("/sensors/s/import", content=f"time,quality\n{at(0)},1\n", headers=admin)
    own = lab.json()["import_id"]
    assert [one["id"] for one in site.http.get("/imports", headers=admin).json()["imports"]] == [
        own
    ]
    assert [one["id"] for one in site.get("/imports", sensor="other")["imports"]] == [
        shared["import_id"]
    ]
    assert site.http.delete(f"/imports/{shared['import_id']}", headers=admin).status_code == 403
    assert site.http.delete(f"/imports/{own}", headers=site.key("lab")).status_code == 403
    assert site.http.delete(f"/imports/{own}", headers=admin).json()["state"] == "undone"

    repeating = load(site, history_file(PROCESS, range(20)))  # only its results are new
    undo(site, shared)
    assert site.http.delete(f"/imports/{repeating['import_id']}", headers=admin).status_code == 403
    assert site.counts("other")["samples"] == 20
