import json
import logging

import httpx
import pytest
from fastapi.testclient import TestClient

from nowlab.api.request_metrics import RequestMetrics
from nowlab.runtime import logs
from nowlab.services.configuration import sensors
from tests.operations.probes import scrape, total
from tests.operations.processes import Replica
from tests.support.process import SETTINGS, TAGS, at
from tests.support.server import ADMIN_KEY


def test_metrics_tell_statuses_lab_error_lab_age_and_backlog(site):
    site.trained()
    answers = site.post("/predict", samples=site.process.samples(300, 340))["predictions"]
    answers.append(site.post("/predict", time=at(340), values=dict.fromkeys(TAGS)))
    site.post("/labels", labels=site.process.labels(300, 340))
    assert total(scrape(site.http), "nowlab_job_backlog") == 1
    site.finish_jobs()

    found = scrape(site.http)
    assert total(found, "nowlab_job_backlog") == 0
    assert answers[-1]["status"] == "bad"
    for status in ("good", "uncertain", "bad"):
        served = sum(answer["status"] == status for answer in answers)
        assert total(found, "nowlab_recent_estimates", sensor="s", status=status) == served
    errors = [answers[row - 300]["value"] - site.process.lab[row] for row in range(300, 340, 10)]
    rmse = (sum(error**2 for error in errors) / len(errors)) ** 0.5
    assert total(found, "nowlab_lab_rmse", sensor="s", method="lwpls") == pytest.approx(rmse)
    assert total(found, "nowlab_lab_age_seconds", sensor="s") == 10 * 60
    assert total(found, "nowlab_samples", sensor="s") == 341


def test_any_name_of_a_sensor_survives_a_scrape(sqlite_site):
    name = 'C4 "top", {°C}'
    sqlite_site.put(name)
    sqlite_site.predict(0, name)
    assert total(scrape(sqlite_site.http), "nowlab_samples", sensor=name) == 1


def test_requests_are_counted_by_route_and_callers_cannot_add_labels(sqlite_site):
    for number in range(5):
        sqlite_site.http.get(f"/sensors/s{number}")
        sqlite_site.http.request(f"VERB{number}", f"/nowhere{number}")
    found = scrape(sqlite_site.http)
    counted = {
        tuple(one.labels.values()): one.value
        for one in found
        if one.name == "nowlab_requests_total"
    }
    assert counted == {("GET", "/sensors/{sensor}", "404"): 5, ("other", "other", "404"): 5}
    latency = "nowlab_request_duration_seconds"
    assert total(found, f"{latency}_bucket", method="GET", le="+Inf") == 5
    assert total(found, f"{latency}_sum", method="GET") > 0


def test_a_limited_key_sees_only_its_sensors_and_no_traffic(sqlite_site):
    for name in ("own", "other"):
        sqlite_site.put(name)
    made = sqlite_site.call("POST", "/keys", {"name": "k", "role": "viewer", "sensors": ["own"]})
    found = scrape(sqlite_site.http, headers={"Authorization": f"Bearer {made['key']}"})
    assert {one.labels.get("sensor") for one in found} == {"own", None}
    assert total(found, "nowlab_job_backlog") == 1
    assert total(found, "nowlab_requests_total") is None


def samples_of(metrics):
    return [one for family in metrics.collect() for one in family.samples]


def test_processes_add_up_their_counts_and_those_of_a_dead_one_stay(tmp_path):
    first, second = RequestMetrics(tmp_path), RequestMetrics(tmp_path)
    first.record("GET", "/sensors/{sensor}", 200, 0.001)
    first.collect()
    del first
    second.record("GET", "/sensors/{sensor}", 200, 100.0)
    found, latency = samples_of(second), "nowlab_request_duration_seconds"
    assert total(found, "nowlab_requests_total", route="/sensors/{sensor}") == 2
    buckets = [total(found, f"{latency}_bucket", le=bound) for bound in ("0.001", "60.0", "+Inf")]
    assert buckets == [1, 1, 2]
    assert total(found, f"{latency}_sum") == pytest.approx(100.001)
    assert not [one for one in found if one.name.endswith("_created")]


def test_counts_that_cannot_be_saved_are_only_late(tmp_path):
    folder = tmp_path / "not yet"
    metrics = RequestMetrics(folder)
    metrics.record("GET", "/me", 200, 0.001)
    assert samples_of(metrics) == []
    folder.mkdir()
    assert total(samples_of(metrics), "nowlab_requests_total") == 1


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("3f2a-77:b.c_d", True),
        ("x" * 129, False),
        ('a "quoted" one', False),
        (ADMIN_KEY, False),
        ("nl_" + "k" * 43, False),
    ],
    ids=["sane", "long", "odd", "own key", "other key"],
)
def test_a_sane_request_id_is_returned_and_any_other_replaced(sqlite_site, given, kept):
    ids = [
        sqlite_site.http.get(path, headers={"X-Request-ID": given}).headers["x-request-id"]
        for path in ("/me", "/nowhere")
    ]
    assert ids == [given] * 2 if kept else len({given, *ids}) == 3


def test_a_failure_is_a_problem_document_under_the_id_of_its_log_line(sqlite_site, monkeypatch):
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(json.loads(logs.JsonLines().format(record)))

    def fail(*_):
        logging.getLogger("nowlab.test").warning("about to fail")
        raise RuntimeError("an inner secret")

    monkeypatch.setattr(logging.getLogger("nowlab.test"), "handlers", [handler])
    monkeypatch.setattr(sensors, "list_sensors", fail)
    http = TestClient(sqlite_site.app, raise_server_exceptions=False)
    answer = http.get("/sensors", headers=sqlite_site.http.headers)
    assert (answer.status_code, answer.headers["content-type"]) == (500, "application/problem+json")
    assert "secret" not in answer.text
    assert [line["request_id"] for line in lines] == [answer.headers["x-request-id"]]


def test_the_log_is_json_with_request_ids_and_never_holds_a_key(launcher, tmp_path):
    with Replica(launcher, tmp_path, env={"NOWLAB_LOG_LEVEL": "debug"}) as server:
        server.client.put_sensor("s", SETTINGS)
        made, revoked = (server.client.create_key(name, "lab").key for name in ("lims", "old"))
        server.client.revoke_key("old")
        keys = ADMIN_KEY, made, revoked, "a-mistyped-key"
        for key in keys:
            headers = {"Authorization": f"Bearer {key}", "X-Request-ID": key}
            with httpx.Client(base_url=server.url, headers=headers) as http:
                http.get(f"/sensors/{key}", params={"key": key})
                http.request(key, f"/{key}")
                http.post("/labels", json={"sensor": key, key: key})
                http.get("/me", headers={"Authorization": key, "X-Request-ID": "plain"})
        traced = {"Authorization": f"Bearer {made}", "X-Request-ID": "trace-7"}
        server.http.post("/predict", json={}, headers=traced)
    assert not [key for key in keys if key in server.log]
    banner, *lines = server.log.splitlines()
    assert banner.startswith("nowlab is starting")
    [line] = [one for one in map(json.loads, lines) if one.get("request_id") == "trace-7"]
    assert {"route": "/predict", "status": 403, "caller": "lims"}.items() <= line.items()
