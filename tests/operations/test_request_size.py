"""Requests that are small as text, but would be large as work or as an answer."""

import numpy as np
from sqlalchemy import Text, cast, func, select

from nowlab.limits import MAX_BATCH, MAX_TAG_REASONS
from nowlab_storage.db import tables
from tests.operations.probes import capped
from tests.operations.processes import Replica
from tests.support.process import at
from tests.support.site import codes

WIDE = [f"T{number}" for number in range(500)]


def sparse(count, start=1000):
    return [{"time": at(start + row), "values": {"T0": 0.1}} for row in range(count)]


def train_wide(site, tags):
    values = np.random.default_rng(0).normal(size=(130, len(tags)))
    site.put(inputs=tags, dynamics=False)
    rows = [dict(zip(tags, row, strict=True)) for row in values.tolist()]
    site.post("/samples", samples=[{"time": at(n), "values": row} for n, row in enumerate(rows)])
    labels = [{"time": at(row), "value": values[row, 0]} for row in range(10, 130, 10)]
    site.post("/labels", labels=labels)
    site.finish_jobs()
    return rows


def test_sparse_samples_for_a_wide_sensor_take_little_room(site, database_url, launcher, tmp_path):
    train_wide(site, WIDE)
    with Replica(launcher, tmp_path, database_url=database_url) as server:
        with capped(server, megabytes=200, seconds=60):
            answer = server.http.post("/predict", json={"sensor": "s", "samples": sparse(1000)})
        assert len(answer.content) < 3_000_000
    reasons = answer.json()["predictions"][-1]["reasons"]
    assert sum(1 + one.get("more_tags", 0) for one in reasons if one["code"] == "missing") == 499
    with site.database.read() as connection:
        size = func.sum(func.length(cast(tables.estimates.c.reasons, Text)))
        assert connection.scalar(select(size)) < 3_000_000


def test_a_summary_keeps_every_code_and_its_worst_severity(sqlite_site):
    site, tags = sqlite_site, WIDE[:40]
    rows = train_wide(site, tags)
    site.post("/labels", labels=[{"time": at(n), "fault": "normal"} for n in (10, 30, 50, 70)])
    site.post("/labels", labels=[{"time": at(n), "fault": "leak"} for n in (100, 105, 110)])
    site.finish_jobs()
    values = rows[-1] | dict.fromkeys(tags[1:25]) | {tags[-1]: 1e30}
    for path in ("/predict", "/diagnose"):
        answer = site.post(path, time=at(130), values=values, store=False)
        assert {"missing", "out_of_range"} <= codes(answer)
        assert answer["status"] == answer["reasons"][0]["severity"] != "good"
        named = [one for one in answer["reasons"] if "tag" in one]
        assert len(named) <= MAX_TAG_REASONS + len(codes(answer))
        (summary,) = (one for one in named if "more_tags" in one and one["code"] == "missing")
        assert summary["message"].endswith(f"And {summary['more_tags']} more tags.")


def test_too_much_work_is_refused_at_once_with_the_size_that_passes(replica):
    client, http = replica.client, replica.http
    client.put_sensor("wide", {"inputs": WIDE, "target": "y"})
    for number in range(10):
        client.put_sensor(f"s{number}", {"inputs": ["T0"], "target": "y", "asset": "column"})
    with capped(replica, megabytes=100, seconds=30):
        for path, body, most in [
            ("/samples", {"sensor": "wide"}, 8000),
            ("/predict", {"sensor": "wide"}, 4000),
            ("/diagnose", {"sensor": "wide"}, 4000),
            ("/predict", {"sensor": "wide", "explain": True}, 200),
            ("/predict", {"asset": "column"}, 6000),
        ]:
            answer = http.post(path, json=body | {"samples": sparse(MAX_BATCH)})
            assert answer.status_code == 413
            assert f"may hold {most} samples" in answer.json()["detail"]
    assert http.get("/sensors/wide").json()["counts"]["samples"] == 0
    client.put_sensor("usual", {"inputs": WIDE[:30], "target": "y"})
    assert len(client.predict_batch("usual", sparse(MAX_BATCH)).predictions) == MAX_BATCH
