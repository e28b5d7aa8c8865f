"""A worker that hangs, as a whole or in one job, is replaced."""

import signal
import threading

import psutil
import pytest

from nowlab.server import children, worker
from nowlab.server.worker import HungJobError, Worker
from nowlab.services.training import jobs
from tests.service.test_jobs import run_next
from tests.support.control import sqlite_only
from tests.support.server import wait_until


@sqlite_only
def test_a_job_that_never_ends_ends_its_worker(site, monkeypatch):
    site.put()
    entered, released, stuck = threading.Event(), threading.Event(), Worker(site.database)
    monkeypatch.setattr(jobs, "run", lambda *_: (entered.set(), released.wait()))
    stuck.dispatch()
    (thread := threading.Thread(target=run_next, args=[stuck.queue], daemon=True)).start()
    assert entered.wait(30)
    stuck.check_progress()
    monkeypatch.setattr(worker, "LONGEST_JOB_SECONDS", 0)
    with pytest.raises(HungJobError, match="'s'"):
        stuck.check_progress()
    released.set()
    thread.join()
    stuck.check_progress()
    stuck.queue.storage.close()


@pytest.mark.slow
def test_a_child_with_no_pulse_is_replaced(tmp_path, monkeypatch):
    def running():
        found = psutil.Process().children()
        return [one for one in found if one.status() != "zombie" and str(tmp_path) in one.cmdline()]

    with children.kept_alive([["worker", "--data-dir", str(tmp_path)]]):
        wait_until((tmp_path / "nowlab.jobs").exists)
        [first] = running()
        first.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(children, "SILENT_SECONDS", 2)
        wait_until(lambda: not first.is_running() and running())
