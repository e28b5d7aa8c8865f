"""Leases and the queue. Tasks are executed by hand, at a clock that the test moves on."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from nowlab.server import worker
from nowlab.server.worker import Worker
from nowlab.services.training import jobs
from nowlab_storage.db import tables
from tests.support.site import codes

LATER = datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1)


@pytest.fixture
def queued(site):
    made = Worker(site.database)
    yield made
    made.queue.storage.close()


def run_next(queue):
    """Execute the task that is first in line. Returns it, or None."""
    for task in queue.read_schedule(LATER + timedelta(days=1)):
        task.eta = None
        queue.enqueue(task)
    if task := queue.dequeue():
        queue.execute(task, LATER)
    return task


def expire_leases(site):
    with site.database.write() as connection:
        connection.execute(update(tables.leases).values(until=0))


def due_job(site):
    [(job, _)] = jobs.lease_due(site.database)
    return job


def version_count(site):
    return len(site.models(method="lwpls"))


def test_only_the_holder_of_the_lease_publishes(site):
    site.trained()
    site.post("/labels", **site.process.label(295))
    overtaken = due_job(site)
    sensor = jobs.claim(site.database, overtaken)
    assert jobs.lease_due(site.database) == []
    expire_leases(site)
    newest = due_job(site)
    jobs.train(site.database, overtaken, sensor)
    assert jobs.claim(site.database, overtaken) is None
    assert version_count(site) == 1
    sensor = jobs.claim(site.database, newest)
    for _ in range(2):
        jobs.train(site.database, newest, sensor)
    assert version_count(site) == 2


def test_a_pin_set_during_a_job_holds(site):
    site.trained()
    site.post("/labels", **site.process.label(295))
    job = due_job(site)
    sensor = jobs.claim(site.database, job)
    site.post("/models/pin")
    jobs.train(site.database, job, sensor)
    assert [one["version"] for one in site.models(method="lwpls", state="serving")] == [1]


def test_a_burst_is_one_task_that_waits_for_a_pause(site, queued):
    site.trained()
    for row in (291, 292, 293):
        site.post("/labels", **site.process.label(row))
        queued.dispatch()
        assert queued.queue.pending_count() + queued.queue.scheduled_count() == 1
        if row > 291:
            run_next(queued.queue)
    assert version_count(site) == 1
    run_next(queued.queue)
    assert (version_count(site), run_next(queued.queue)) == (2, None)


def test_an_endless_burst_is_trained_in_the_end(site, queued, monkeypatch):
    monkeypatch.setattr(worker, "MAX_POSTPONEMENTS", 2)
    site.trained()
    for row in (291, 292, 293, 294):
        site.post("/labels", **site.process.label(row))
        queued.dispatch() if row == 291 else run_next(queued.queue)
    assert version_count(site) == 2


def test_a_sensor_with_no_model_goes_first(site, queued):
    site.trained()
    site.post("/labels", **site.process.label(295))
    site.put("z")
    queued.dispatch()
    assert [run_next(queued.queue).args[0] for _ in range(2)] == ["z", "s"]


def test_a_task_that_the_queue_lost_is_queued_again(site, queued):
    site.trained()
    site.post("/labels", **site.process.label(295))
    queued.dispatch()
    queued.queue.flush()
    expire_leases(site)
    queued.dispatch()
    run_next(queued.queue)
    assert version_count(site) == 2


def test_a_job_that_kills_every_worker_is_given_up_with_its_error(site):
    site.trained()
    site.post("/labels", **site.process.label(295))
    for _ in range(jobs.MAX_UNFINISHED):
        job = due_job(site)
        for _ in range(2):  # a retry by a worker that lives does not count
            assert jobs.claim(site.database, job)
        expire_leases(site)
    assert jobs.claim(site.database, due_job(site)) is None
    assert jobs.lease_due(site.database) == []
    assert "worker died" in site.models(method="lwpls")[0]["detail"]
    assert "training_failed" in codes(site.predict(300))
    site.post("/labels", **site.process.label(296))
    site.finish_jobs()
    assert "training_failed" not in codes(site.predict(301))


def test_a_job_that_crashes_backs_off_and_then_records_its_error(site, queued, monkeypatch):
    site.trained()
    site.post("/labels", **site.process.label(295))
    monkeypatch.setattr(jobs, "live_scores", lambda *_: 1 / 0)
    queued.dispatch()
    delays = []
    while task := run_next(queued.queue):
        delays.append(task.retry_delay)
        queued.dispatch()
    assert delays == [2, 4, 8, 8]
    assert site.get("/sensors/s")["pending_jobs"] == 0
    assert "ZeroDivisionError" in site.models(method="lwpls")[0]["detail"]
    assert "training_failed" in codes(site.predict(300))
    monkeypatch.undo()
    site.post("/labels", **site.process.label(296))
    site.finish_jobs()
    assert "training_failed" not in codes(site.predict(301))
