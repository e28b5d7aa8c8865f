"""Sensors that share one asset's samples."""

import numpy as np
import pytest
from sqlalchemy import event, func, select

from nowlab.services.gateways import events, storing
from nowlab.services.ingest.sample_cache import SLACK_ROWS
from nowlab_storage.db import tables
from nowlab_storage.db.prepared import Prepared
from tests.support.process import START, TAGS, at
from tests.support.site import Site, codes


def rows_in(site, table):
    with site.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def commits_of(site, work):
    commits = []
    note = commits.append
    event.listen(site.database.engine, "commit", note)
    try:
        return work(), len(commits)
    finally:
        event.remove(site.database.engine, "commit", note)


def to_asset(site, path, asset="column", **body):
    return site.call("POST", path, {"asset": asset, **body})


def kepware(site, row, tags=TAGS):
    milliseconds = int(START.timestamp() + 60 * row) * 1000
    values = site.process.sample(row)["values"]
    items = [{"id": tag, "v": values.get(tag, 1.0), "q": True, "t": milliseconds} for tag in tags]
    return {"values": items}


def upload(site, path, content, **query):
    response = site.http.post(path, content=content, params=query)
    assert response.is_success, response.text
    return response.json()


def numbers(answers):
    return [(one["value"], one["lower"], one["upper"], one["status"]) for one in answers]


def key_for(site, role, *sensors):
    request = {"name": f"{role} {' '.join(sensors)}", "role": role, "sensors": sensors}
    return {"Authorization": f"Bearer {site.call('POST', '/keys', request)['key']}"}


def test_another_replica_reads_the_samples_once_for_all_sensors(site, database_url, monkeypatch):
    inputs = {"a": TAGS, "b": TAGS[:1], "c": TAGS[:0:-1]}
    for name, tags in inputs.items():
        site.put(name, asset="column", inputs=tags)
    upload(site, "/assets/column/import", site.process.csv(120))
    to_asset(site, "/samples", samples=site.process.samples(120, 150))
    for name in inputs:
        site.finish_jobs(name)
    reads, fetch = [], Prepared.fetch

    def counted(statement, connection, values):
        if values.get("skip", 0) >= SLACK_ROWS:  # a window
            reads.append(values)
        return fetch(statement, connection, values)

    with Site(database_url) as other:
        for row in (151, 153):  # at first it has no window, and then one that is behind
            site.predict(row - 1, "a")
            expected = [site.predict(row, name, store=False) for name in inputs]
            with monkeypatch.context() as patch:
                patch.setattr(Prepared, "fetch", counted)
                answers = to_asset(other, "/predict", **site.process.sample(row))["predictions"]
            assert answers == expected
            assert None not in [one["value"] for one in answers]
    assert ["since" in one for one in reads] == [False, True]


def test_ten_sensors_store_one_copy_and_a_payload_is_one_commit(site):
    names = [f"q{number}" for number in range(10)]
    for name in names:
        site.put(name, asset="column")
    to_asset(site, "/samples", samples=site.process.samples(0, 150))
    for name in names:
        site.post("/labels", name, labels=site.process.labels(0, 150))
        site.finish_jobs(name)

    answer, commits = commits_of(
        site, lambda: to_asset(site, "/predict", **site.process.sample(150))
    )
    assert ([one["sensor"] for one in answer["predictions"]], commits) == (names, 1)
    report, commits = commits_of(
        site, lambda: site.call("POST", "/gateways/kepware", kepware(site, 151))
    )
    assert ([one["sensor"] for one in report["predictions"]], commits) == (names, 1)
    assert all(one["value"] is not None for one in (*answer["predictions"], *report["predictions"]))
    assert report["items"][0]["sensors"] == names
    assert (rows_in(site, tables.samples), rows_in(site, tables.estimates)) == (152, 20)
    assert site.counts("q9")["samples"] == site.get("/assets/column")["counts"]["samples"] == 152


def test_a_payload_for_sensors_with_samples_of_their_own_is_one_commit_too(site):
    for name in "abc":
        site.put(name)
    report, commits = commits_of(
        site, lambda: site.call("POST", "/gateways/kepware", kepware(site, 0))
    )
    assert (len(report["predictions"]), commits, rows_in(site, tables.samples)) == (3, 1, 3)


def test_other_tags_at_other_times_do_not_change_a_sensors_estimates(site, database_url):
    site.trained("alone")
    site.call("PUT", "/assets/column", {"tags": ["analyser"]})
    site.put(asset="column")

    def other(rows):
        return [
            {"time": at(row + step), "values": {"analyser": row}}
            for row in rows
            for step in (0.3, 0.6)
        ]

    to_asset(site, "/samples", samples=site.process.samples(0, 300) + other(range(300)))
    site.post("/labels", labels=site.process.labels(0, 300))
    site.finish_jobs()
    with Site(database_url) as replica:
        for row in range(300, 306):
            [answer] = to_asset((site, replica)[row % 2], "/predict", **site.process.sample(row))[
                "predictions"
            ]
            assert numbers([answer]) == numbers([site.predict(row, "alone")])
            unconcerned = to_asset(site, "/predict", samples=other([row]))["predictions"]
            assert [codes(one) for one in unconcerned] == [{"no_inputs"}] * 2
    assert len(site.get("/sensors/s/estimates")["estimates"]) == 6  # its output was not disturbed
    assert numbers([site.predict(100)]) == numbers([site.predict(100, "alone")])


def test_inputs_that_all_turn_bad_end_the_output(site):
    site.trained(asset="column")
    site.predict(300)
    to_asset(site, "/predict", time=at(300), values=dict.fromkeys(TAGS))
    assert site.get("/sensors/s/estimates")["estimates"][-1]["status"] == "bad"
    with Site(str(site.database.url)) as fresh:
        assert site.predict(301, store=False) == fresh.predict(301, store=False)


def test_one_file_gives_every_tag_and_every_sensors_results(site):
    header, *lines = site.process.csv(300).splitlines()
    content = "\n".join(
        [f"{header},density", *(f"{line},{line.rpartition(',')[2]}" for line in lines)]
    )
    site.put(asset="column", inputs=TAGS[1:2])
    site.put("d", asset="column", inputs=TAGS[:1], target="density")
    trial = upload(site, "/assets/column/import", content, dry_run=True)
    assert site.get("/assets/column")["tags"] == [TAGS[1], TAGS[0]]
    report = upload(site, "/assets/column/import", content)
    assert report == trial | {"dry_run": False, "import_id": 1}
    assert (report["samples"], report["new_tags"]) == (300, TAGS[2:])
    assert report["labels_by_sensor"] == {"d": 30, "s": 30}
    again = upload(site, "/assets/column/import", content)
    assert (again["samples"], again["labels"]) == (0, 0)

    site.put(asset="column")  # its new inputs have their history
    site.finish_jobs()
    site.trained("alone")
    assert site.predict(300)["value"] == pytest.approx(site.predict(300, "alone")["value"], abs=0.2)
    assert (
        site.get("/sensors/s/samples")["samples"][7]["values"] == site.process.sample(7)["values"]
    )


def test_an_import_makes_the_asset_and_later_sensors_find_its_history(site):
    content = site.process.csv(300)
    assert upload(site, "/assets/column/import", content, dry_run=True)["samples"] == 300
    assert site.get("/assets")["assets"] == []
    upload(site, "/assets/column/import", content)
    assert site.put(asset="column")["counts"]["samples"] == 300
    assert upload(site, "/sensors/s/import", content)["labels"] == 30
    site.finish_jobs()
    assert site.predict(300)["value"] == pytest.approx(site.process.truth[300], abs=1.5)


def test_an_asset_keeps_the_tags_that_it_is_told_to(site):
    site.call("PUT", "/assets/column", {"tags": ["spare", {"name": "dp", "address": "Ch.PD7"}]})
    report = to_asset(site, "/samples", samples=[{"time": at(0), "values": {"SPARE": 1, "x": 2}}])
    assert report["ignored_tags"] == ["x"]
    assert site.call("POST", "/gateways/kepware", kepware(site, 1, ["Ch.PD7"]))["accepted"] == 1
    view = site.call("PUT", "/assets/column", {"tags": ["later"]})
    assert view["tags"] == ["spare", "dp", "later"]
    stored = [one["values"] for one in site.get("/assets/column/samples")["samples"]]
    assert stored == [
        {"spare": 1, "dp": None, "later": None},
        {"spare": None, "dp": 1, "later": None},
    ]


def test_a_column_is_refused_if_two_sensors_mean_different_things_by_it(site):
    for value, name in enumerate("st"):
        site.put(name, asset="column")
        site.post("/labels", name, time=at(0), value=value)
    answer = site.http.post("/assets/column/import", content=site.process.csv(20))
    assert answer.status_code == 422 and "s and t have" in answer.json()["detail"]
    assert (rows_in(site, tables.blocks), rows_in(site, tables.results)) == (0, 2)


def test_a_gateway_for_other_tags_leaves_a_sensors_output_alone(site):
    site.trained(asset="column")
    site.put("t", asset="column", inputs=["LI104"], target="level")
    site.call("POST", "/gateways/kepware", kepware(site, 300, ["LI104"]))
    with site.database.read() as connection:
        assert connection.scalars(select(tables.estimates.c.sensor_id)).all() == [2]


def test_events_follow_a_sensor_that_moves_while_they_are_on_their_way(site, monkeypatch):
    site.put()
    site.put("t", asset="column", inputs=["LI104"])
    store = events.store_feeds

    def move_first(*arguments):
        site.put(asset="column")
        store(*arguments)

    monkeypatch.setattr(events, "store_feeds", move_first)
    site.call("POST", "/gateways/kepware", kepware(site, 0))
    assert site.rows() == [site.process.values[0].tolist()]


def test_a_version_of_other_equipment_cannot_be_pinned(site):
    site.trained(asset="column")
    site.put(asset="stripper")
    answer = site.http.post("/models/pin", json={"sensor": "s", "version": 1})
    assert answer.status_code == 409 and "'column'" in answer.json()["detail"]


def test_writing_takes_a_key_that_covers_every_sensor(site):
    for name in ("s", "t"):
        site.put(name, asset="column")
    site.put("outside", inputs=["x"])
    one, both, sample = (
        key_for(site, "admin", "s", "outside"),
        key_for(site, "admin", "s", "t"),
        site.process.sample(0),
    )
    writes = [
        ("POST", "/predict", {"json": {"sensor": "s", **sample}}),
        ("POST", "/predict", {"json": {"asset": "column", **sample}}),
        ("POST", "/samples", {"json": {"sensor": "s", "samples": [sample]}}),
        ("POST", "/sensors/s/import", {"content": site.process.csv(20)}),
        ("POST", "/assets/column/import", {"content": site.process.csv(20)}),
        ("PUT", "/assets/column", {"json": {"hold": "9d"}}),
        ("PUT", "/sensors/s", {"json": {"inputs": ["y"], "asset": "column"}}),
    ]
    for verb, path, body in writes:
        assert site.http.request(verb, path, headers=one, **body).status_code == 403, path
    joining = {"inputs": TAGS, "asset": "column"}
    assert site.http.put("/sensors/outside", json=joining, headers=one).status_code == 403
    report = site.http.post("/gateways/kepware", json=kepware(site, 0), headers=one).json()
    assert (report["accepted"], rows_in(site, tables.samples)) == (0, 0)
    assert "all its sensors" in report["items"][0]["detail"]
    trial = {"sensor": "s", "store": False, **sample}
    assert site.http.post("/predict", json=trial, headers=one).status_code == 200
    for verb, path, body in writes:
        assert site.http.request(verb, path, headers=both, **body).status_code == 200, path


def test_sensors_move_onto_an_asset_with_their_history(site):
    site.trained()
    site.put("t", inputs=[*TAGS[::-1], "extra"])
    extra = [
        one | {"values": one["values"] | {"extra": 7}} for one in site.process.samples(250, 320)
    ]
    site.post("/samples", "t", samples=extra)
    before = site.predict(299, store=False)

    site.put(asset="column")
    site.put("t", inputs=[*TAGS[::-1], "extra"], asset="column")
    site.finish_jobs()
    assert site.predict(299, store=False)["value"] == pytest.approx(before["value"])
    assert rows_in(site, tables.assets) == 1
    stored = site.get("/assets/column/samples")["samples"]
    assert [one["values"] for one in stored[250:]] == [one["values"] for one in extra]
    assert len(stored) == site.counts()["samples"] == 320


def test_a_move_that_would_lose_a_reading_is_refused(site):
    site.put(asset="column")
    site.put("t")
    site.post("/samples", samples=site.process.samples(0, 5))
    own = [{"time": at(3), "values": {TAGS[1]: -1}}, site.process.sample(9)]
    site.post("/samples", "t", samples=own)
    refused = site.http.put("/sensors/t", json={"inputs": TAGS, "asset": "column"})
    assert refused.status_code == 409
    assert f"{TAGS[1]!r} at {at(3)}" in refused.json()["detail"]
    assert (site.counts()["samples"], site.counts("t")["samples"]) == (5, 2)


def test_a_sensor_on_another_asset_does_not_answer_from_its_old_model(site):
    site.trained(asset="column")
    site.post("/models/pin")
    assert site.http.put("/sensors/s", json={"inputs": TAGS}).status_code == 409
    site.put(asset="sister")
    assert site.predict(300)["status"] == "bad"
    site.put(asset="column")
    site.finish_jobs()
    assert site.predict(300)["value"] == pytest.approx(site.process.truth[300], abs=1.5)


def test_deleting_a_sensor_leaves_a_named_asset_and_removes_its_own(site):
    for name, asset in (("s", "column"), ("t", None)):
        site.put(name, asset=asset)
        site.post("/samples", name, samples=site.process.samples(0, 5))
    assert site.http.delete("/assets/column").status_code == 409
    for name in "st":
        site.call("DELETE", f"/sensors/{name}")
    assert (rows_in(site, tables.samples), site.get("/assets/column")["sensors"]) == (5, [])
    assert to_asset(site, "/predict", **site.process.sample(5))["predictions"] == []
    site.call("DELETE", "/assets/column")
    assert rows_in(site, tables.samples) == 0


def test_sensors_share_their_assets_timezone_and_addresses(site):
    site.put(asset="column", timezone="Europe/Berlin", inputs=[{"name": "a", "address": "X.a"}])
    assert site.put("t", asset="column")["timezone"] == "Europe/Berlin"
    for clash in (
        {"inputs": TAGS, "timezone": "UTC"},
        {"inputs": [{"name": "A", "address": "Y.a"}]},
    ):
        assert site.http.put("/sensors/u", json={"asset": "column", **clash}).status_code == 409
    site.call("PUT", "/assets/column", {"timezone": "Asia/Tokyo"})
    to_asset(site, "/samples", samples=[{"time": "2024-01-01T09:00", "values": {TAGS[0]: 1}}])
    site.post("/labels", "t", time="2024-01-01T09:00", value=1)
    assert site.get("/sensors/t/samples")["samples"][0]["time"] == at(0)
    assert site.get("/sensors/t/labels")["labels"][0]["time"] == at(0)


@pytest.mark.parametrize("trouble", ["overtaken", "backfill"])
def test_a_payload_that_cannot_be_one_commit_gives_the_same_answers(site, monkeypatch, trouble):
    site.trained(asset="column")
    site.trained("alone", inputs=[{"name": tag, "address": f"x{tag}"} for tag in TAGS])
    payload = {
        "values": [one for row in (300, 301, 302) for one in kepware(site, row)["values"][1:]]
    }
    late = {"values": kepware(site, 300)["values"][:1]}
    for one in (late, payload):
        renamed = [item | {"id": f"x{item['id']}"} for item in one["values"]]
        expected = site.call("POST", "/gateways/kepware", {"values": renamed})["predictions"]

    commit = storing._commit

    def overtake(*arguments):
        monkeypatch.undo()
        site.call("POST", "/gateways/kepware", late)
        return commit(*arguments)

    if trouble == "overtaken":
        monkeypatch.setattr(storing, "_commit", overtake)
    else:
        site.call("POST", "/gateways/kepware", late)
        monkeypatch.setattr(storing, "CELLS_A_COMMIT", 1)
        monkeypatch.setattr(storing, "REPORTS_A_COMMIT", 4)
    found = site.call("POST", "/gateways/kepware", payload)["predictions"]
    assert numbers(found) == numbers(expected)
    assert not np.isnan([one["value"] for one in found]).any()
