"""A file's row that repeats a stored result under another id leaves its id as an alias."""

import pytest

from tests.support.process import at

SECONDS_LATER = at(0).replace(":00Z", ":25Z")


@pytest.fixture(autouse=True)
def sensor(site):
    site.put()


def imported(site, *rows, **query):
    lines = "".join(f"{name},{time},{value}\n" for name, time, value in rows)
    answer = site.http.post("/sensors/s/import", content=f"id,time,quality\n{lines}", params=query)
    return answer.raise_for_status().json()


def stored(site, name="s"):
    labels = site.get(f"/sensors/{name}/labels")["labels"]
    return {one["id"]: one["value"] for one in labels if one["state"] != "retracted"}


@pytest.mark.parametrize("drawn", [at(0), SECONDS_LATER])
def test_the_rows_id_corrects_the_result_and_the_old_file_does_not_revert_that(site, drawn):
    site.post("/labels", id="A", time=drawn, value=1.5)
    assert imported(site, ("X", at(0), 1.5))["labels"] == 0
    [receipt] = site.post("/labels", id="X", time=drawn, value=1.6)["labels"]
    assert (receipt["id"], receipt["outcome"]) == ("A", "corrected")
    site.post("/labels", id="X", action="correct", time=at(60))
    report = imported(site, ("X", at(0), 1.5), replace=True)
    assert (report["labels"], report.get("rejected", []), stored(site)) == (0, [], {"A": 1.6})
    site.post("/labels", id="X", action="retract")
    assert stored(site) == {}


def test_a_later_file_corrects_the_result_by_its_alias_only_with_replace(site):
    site.post("/labels", id="A", time=SECONDS_LATER, value=1.5)
    imported(site, ("X", at(0), 1.5))
    assert imported(site, ("X", at(0), 1.6), dry_run=True)["replaces"]["labels"] == 1
    report = imported(site, ("X", at(0), 1.6), replace=True)
    assert stored(site) == {"A": 1.6}
    site.call("DELETE", f"/imports/{report['import_id']}")
    assert stored(site) == {"A": 1.5}


def test_a_row_matches_a_result_whose_time_has_been_corrected(site):
    site.post("/labels", id="A", time=at(0), value=1.5)
    site.post("/labels", id="A", time=at(60), value=1.5)
    assert imported(site, ("X", at(0), 1.5))["labels"] == 0
    no_ids = f"time,quality\n{at(0)},1.5\n{at(60)},1.5\n"
    site.http.post("/sensors/s/import", content=no_ids).raise_for_status()
    assert stored(site) == {"A": 1.5}


@pytest.mark.parametrize("way", ["file", "message"])
def test_a_replicate_that_was_taken_for_a_repeat_can_be_entered(site, way):
    site.post("/labels", id="A", time=at(0), value=1.5)
    imported(site, ("X", at(0), 1.5))
    if way == "file":
        imported(site, ("X", at(0), 1.5), ("A", at(0), 1.5))
    else:
        site.post("/labels", id="X", time=at(0), value=1.5, revision=0)
    site.post("/labels", id="X", time=at(0), value=1.6)
    assert stored(site) == {"A": 1.5, "X": 1.6}


def test_a_dry_run_leaves_no_alias_and_no_alias_reaches_another_sensor(site):
    site.put("other")
    site.post("/labels", id="A", time=at(0), value=1.5)
    imported(site, ("X", at(0), 1.5))
    imported(site, ("Y", at(0), 1.5), dry_run=True)
    site.post("/labels", id="Y", time=at(0), value=1.6)
    site.post("/labels", "other", id="X", time=at(0), value=1.7)
    assert (stored(site), stored(site, "other")) == ({"A": 1.5, "Y": 1.6}, {"X": 1.7})


def test_the_service_tells_which_rows_are_stored_and_enters_none(site):
    site.post("/labels", id="A", time=SECONDS_LATER, value=1.5)
    site.post("/labels", time=at(60), value=2.5)
    rows = [("X", at(0), 1.5), ("Y", at(0), 1.5), (None, at(60), 2.6)]
    labels = [{"id": name, "time": time, "value": value} for name, time, value in rows]
    assert site.post("/labels/match", labels=labels)["matches"] == [
        {"index": 0, "id": "A", "time": SECONDS_LATER, "differs": False},
        {"index": 2, "id": at(60), "time": at(60), "differs": True},
    ]
    assert stored(site) == {"A": 1.5, at(60): 2.5}
    body = {"sensor": "s", "labels": [{"id": "A", "action": "retract"}]}
    assert site.http.post("/labels/match", json=body).status_code == 422
