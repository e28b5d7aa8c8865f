"""Connectors that run beside a test site."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import psycopg

from nowlab.connectors import runner
from nowlab_storage.db.database import Database
from tests.support.process import TAGS
from tests.support.server import wait_until

ROWS = 300
SUMMER_SPEC = {"target": {"name": "quality", "grade": "grade", "spec": {"SUMMER": [None, 1000]}}}


def soon(condition):
    return wait_until(condition, 45)


@contextmanager
def connectors(site, folder, settings):
    """One replica, with caches and connections of its own."""
    (path := folder / "connectors.toml").write_text(settings)
    plans, stop = runner.prepare(path), threading.Event()
    with closing(Database(site.database.url, False)) as database, ThreadPoolExecutor(1) as thread:
        running = thread.submit(runner.run, plans, database, stop, str(path))
        try:
            yield
        finally:
            stop.set()
            running.result(60)


def train_up_to_now(site, **settings):
    """Give `s` a model whose history ends a minute ago. Returns the readings that come next."""
    start, process = datetime.now(UTC) - timedelta(minutes=ROWS), site.process
    times = [(start + timedelta(minutes=row)).isoformat() for row in range(ROWS)]
    site.put(scan="50ms", **settings)
    site.post(
        "/samples", samples=[process.sample(row) | {"time": times[row]} for row in range(ROWS)]
    )
    labels = [{"time": times[row], "value": process.lab[row]} for row in range(5, ROWS, 10)]
    site.post("/labels", labels=labels)
    site.finish_jobs()
    return dict(zip(TAGS, process.values[ROWS - 1].tolist(), strict=True))


def samples(site, name="s"):
    return site.get(f"/sensors/{name}/samples")["samples"]


def newest(site, name="s"):
    found = samples(site, name)
    return found[-1]["values"] if found else {}


def audited(site, action, **query):
    entries = site.get("/audit", **query)["entries"]
    return [entry["detail"] for entry in entries if entry["action"] == action]


@contextmanager
def database_away(postgres, site):
    """Cuts one database off, which is quicker than a restart and spares the others."""
    name = site.database.url.database
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        cut = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
        admin.execute(cut, [name])
        try:
            yield
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            site.database.engine.dispose()
