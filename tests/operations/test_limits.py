import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest

from nowlab.api import admission, bodies
from nowlab.api.context import MAX_UPLOADS
from nowlab.limits import MAX_BATCH, MAX_BODY_BYTES, MAX_FILE_BYTES, MAX_TAGS, MAX_TAGS_EVER
from nowlab_storage.db.database import sqlite_url
from tests.operations.probes import peak_bytes, status_of, unfinished
from tests.operations.processes import Replica
from tests.support.process import SETTINGS, TAGS, at
from tests.support.server import wait_until
from tests.support.site import Site

GZIP = {"Content-Encoding": "gzip"}
SAMPLE = {"sensor": "s", "time": at(0), "values": {TAGS[0]: 1.0}}


def padded(size):
    return json.dumps(SAMPLE).encode().ljust(size)


def test_a_body_may_reach_its_limit_but_not_pass_it(sqlite_site):
    sqlite_site.put()
    for size, status in ((MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 413)):
        body = padded(size)
        for content, headers in ((body, {}), (iter([body]), {}), (gzip.compress(body, 1), GZIP)):
            answer = sqlite_site.http.post("/predict", content=content, headers=headers)
            assert answer.status_code == status
    assert sqlite_site.app.state.body_budget.free == bodies.BUDGET_BYTES


def test_a_file_is_bounded_once_unpacked(sqlite_site, monkeypatch):
    sqlite_site.put()
    monkeypatch.setattr(bodies, "MAX_FILE_BYTES", 2**20)
    packed = gzip.compress(bytes(2**20 + 1))
    assert (
        sqlite_site.http.post("/sensors/s/import", content=packed, headers=GZIP).status_code == 413
    )


@pytest.mark.parametrize(
    ("verb", "path", "body", "named"),
    [
        ("POST", "/samples", {"sensor": "s", "samples": [{}] * (MAX_BATCH + 1)}, str(MAX_BATCH)),
        ("POST", "/predict", {"sensor": "s", "samples": [{}] * (MAX_BATCH + 1)}, str(MAX_BATCH)),
        ("POST", "/labels", {"sensor": "s", "labels": [{}] * (MAX_BATCH + 1)}, str(MAX_BATCH)),
        ("PUT", "/sensors/s", {"inputs": list(map(str, range(MAX_TAGS + 1)))}, str(MAX_TAGS)),
        ("POST", "/predict", SAMPLE | {"values": dict.fromkeys(range(MAX_TAGS_EVER + 1))}, "10000"),
        ("POST", "/predict", dict.fromkeys(range(bodies.MAX_FIELDS + 1)), "more than 100 keys"),
    ],
    ids=["samples", "predict", "labels", "inputs", "values", "keys"],
)
def test_counts_past_their_limit_are_refused_by_name(sqlite_site, verb, path, body, named):
    sqlite_site.put()
    answer = sqlite_site.http.request(verb, path, json=body)
    assert answer.status_code == 422
    assert named in answer.json()["detail"]
    assert sqlite_site.counts()["samples"] == 0


@pytest.mark.parametrize(("depth", "status"), [(190, 200), (201, 422), (100_000, 422)])
def test_nesting_is_bounded(sqlite_site, depth, status):
    sqlite_site.put()
    body = json.dumps(SAMPLE).replace("1.0", "[" * depth + "]" * depth)
    assert sqlite_site.http.post("/predict", content=body).status_code == status


def test_arrays_and_objects_are_counted_but_brackets_in_text_are_not(sqlite_site):
    sqlite_site.put()
    for reading, status in (([[]], 413), ('\\"[', 200)):
        values = {TAGS[0]: reading * bodies.MAX_CONTAINERS}
        answer = sqlite_site.http.post("/predict", json=SAMPLE | {"values": values})
        assert answer.status_code == status


def test_an_item_full_of_unknown_keys_costs_little_memory(replica):
    replica.client.put_sensor("s", SETTINGS)
    item, before = {"values": {}} | dict.fromkeys(range(500_000), 0), peak_bytes(replica)
    answer = replica.http.post("/samples", json={"sensor": "s", "samples": [item]})
    assert "unknown key" in answer.json()["detail"]
    assert peak_bytes(replica) - before < 400 * len(item)


def test_each_key_has_a_rate_of_its_own(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(admission, "time", clock)
    with Site(sqlite_url(tmp_path / "nowlab.db"), rate_limit=3) as site:
        other = site.call("POST", "/keys", {"name": "other", "role": "viewer"})["key"]
        answers = [site.http.get("/me") for _ in range(3)]
        assert [answer.status_code for answer in answers] == [200, 200, 429]
        assert answers[-1].headers["retry-after"] == "1"
        assert site.http.get("/me", headers={"Authorization": f"Bearer {other}"}).is_success
        clock.monotonic = lambda: 100.0  # a long pause saves up only one second's worth
        assert [site.http.get("/me").status_code for _ in range(4)] == [200, 200, 200, 429]


def test_overload_is_shed_while_health_still_answers(launcher, tmp_path):
    with Replica(launcher, tmp_path, env={"NOWLAB_MAX_IN_FLIGHT": "3"}) as server:
        with ExitStack() as held:

            def shed():
                held.enter_context(unfinished(server, "/predict", 100))
                return server.http.get("/me").status_code == 503

            wait_until(shed)
            assert server.http.get("/me").headers["retry-after"] == "1"
            assert server.ready()
        wait_until(lambda: server.http.get("/me").is_success)


def test_too_much_is_refused_without_waiting_for_it(replica):
    replica.client.put_sensor("s", SETTINGS)
    for path, limit in (("/predict", MAX_BODY_BYTES), ("/sensors/s/import", MAX_FILE_BYTES)):
        with unfinished(replica, path, limit + 1) as link:
            assert status_of(link) == 413
    with ExitStack() as held:

        def busy():
            held.enter_context(unfinished(replica, "/sensors/s/import", 100))
            return (
                f"{MAX_UPLOADS} files" in replica.http.post("/sensors/s/import", content="x").text
            )

        wait_until(busy)


def test_large_bodies_that_fill_their_budget_do_not_shut_out_live_samples(replica):
    replica.client.put_sensor("s", SETTINGS)
    with ExitStack() as held:

        def full():
            almost = bytes(MAX_BODY_BYTES - 1)
            held.enter_context(unfinished(replica, "/predict", MAX_BODY_BYTES, almost))
            return replica.http.post("/predict", content=padded(2**20)).status_code == 503

        wait_until(full)
        assert replica.http.post("/predict", json=SAMPLE).is_success
    wait_until(lambda: replica.http.post("/predict", content=padded(2**20)).is_success)


def test_many_large_bodies_at_once_stay_in_bounded_memory(replica):
    replica.client.put_sensor("s", SETTINGS)
    senders, before = 48, peak_bytes(replica)
    bodies_sent = [(padded(MAX_BODY_BYTES), {}), (gzip.compress(bytes(4 * MAX_BODY_BYTES)), GZIP)]

    def send(number):
        content, headers = bodies_sent[number % 2]
        with suppress(httpx.TransportError):
            return replica.http.post("/predict", content=content, headers=headers).status_code

    with ThreadPoolExecutor(senders) as pool:
        statuses = set(pool.map(send, range(senders)))
    assert 503 in statuses
    assert statuses <= {200, 413, 503}
    assert peak_bytes(replica) - before < senders * MAX_BODY_BYTES / 3
    assert send(0) == 200
