"""Requests that wait for the database together are answered as if each had its own commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import event

from nowlab_storage.historian.sample_reader import SampleReader
from tests.support.queues import wait_for_followers
from tests.support.site import codes


def in_one_group(site, requests):
    """The answers to requests that reach the commit in this order, and how many commits it took."""
    commits, inside, go_on = [], threading.Event(), threading.Event()
    shared = site.service.context.commits
    with site.database.read() as connection:
        asset = site.service.context.sensor(connection, "s").state.asset

    def lead(_connection):
        inside.set()
        go_on.wait(60)

    event.listen(site.database.engine, "commit", lambda _: commits.append(True))
    with ThreadPoolExecutor(len(requests) + 1) as threads:
        threads.submit(shared.write, (asset.id,), lead, lambda _: None)
        assert inside.wait(60)
        answers = []
        for path, body in requests:
            answers.append(threads.submit(site.post, path, **body))
            wait_for_followers(shared, len(answers))
        go_on.set()
    return [one.result() for one in answers], len(commits)


def test_a_group_finds_its_own_conflicts_and_keeps_the_window_current(site, monkeypatch):
    for name in ("s", "serial"):
        site.trained(name, rows=150)
        site.predict(150, name)
    sample = site.process.sample
    requests = [
        ("/predict", sample(151)),
        ("/predict", sample(153)),
        ("/predict", sample(152)),
        ("/predict", sample(151)),
        ("/predict", sample(153) | {"values": sample(140)["values"]}),
        ("/samples", {"samples": [sample(153), sample(154)]}),
    ]
    serial = [site.post(path, "serial", **body) for path, body in requests]
    expected = site.predict(155, "serial")

    together, commits = in_one_group(site, requests)
    assert commits == 2  # the other enters the conflict in the audit log
    conflicts = ["clock_conflict" in codes(one) for one in together[:5]]
    assert conflicts == [False, False, False, False, True]
    assert together[-1] == serial[-1]
    assert together[-1]["stored"] == 1
    with monkeypatch.context() as patch:
        patch.setattr(SampleReader, "_rows", None)
        assert site.predict(155) == expected | {"sensor": "s"}
    assert site.rows() == site.rows("/sensors/serial")
    assert site.counts() == site.counts("serial")


def test_a_request_that_is_stuck_in_its_time_slice_holds_up_no_other(site):
    site.put()
    with ThreadPoolExecutor(1) as threads, site.database.time_slice():
        threads.submit(site.predict, 0).result(60)
    assert site.counts()["samples"] == 1
