"""The crash test: two replicas and two workers under load, killed and cut off from their data."""

import random
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
from sqlalchemy import func, select

from nowlab_storage import sensors
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.registry import deployments, versions
from tests.operations.crash_load import SENSORS, Load, audit
from tests.operations.processes import Replica, Worker, writes_refused
from tests.support.process import TAGS
from tests.support.server import wait_until

KILLS_BETWEEN_OUTAGES = 10
MIN_RESULTS = 15  # of each sensor by the end, so that each has a model to train
# The workers pack all but the newest few rows, over and over, so that kills and writes meet it.
PACKING = {
    "nowlab.server.worker.TIDY_SECONDS": 0.1,
    "nowlab_storage.historian.packing.KEPT_ROWS": 2,
    "nowlab_storage.historian.packing.BLOCK_ROWS": 64,
}


class CrashTest:
    """It stops and starts `postgres`. Without one, it runs on SQLite."""

    def __init__(self, launcher, folder, postgres=None, seed=0):
        self.url = postgres.new_database() if postgres else str(sqlite_url(folder / "nowlab.db"))
        self.replicas = [Replica(launcher, folder / name, database_url=self.url) for name in "ab"]
        self.workers = [
            Worker(launcher, folder / f"worker-{name}.log", self.url, PACKING) for name in "ab"
        ]
        self.load = Load([replica.url for replica in self.replicas], seed)
        self.inflicted = Counter()
        self._postgres = postgres
        self._random = random.Random(seed)

    def __enter__(self):
        with ExitStack() as started:
            for process in (*self.replicas, *self.workers):
                started.enter_context(process)
            self._running = started.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def run(self, kills):
        """It ends on outages, so the last models are trained by workers that lived through them."""
        with self.load:
            for left in reversed(range(kills)):
                self._let_load_pass("predict")
                self._kill_one()
                if left % KILLS_BETWEEN_OUTAGES == 0:
                    self._suffer("disk refusals", self._disk_refusing())
                    if self._postgres:
                        self._suffer("database restarts", self._postgres_down())
            for kind in ("label", "import", "undo", "rename"):
                self._let_load_pass(kind)
            self._wait(lambda: self.load.outdated_repeats > 0)
            self._wait(lambda: all(one.standing >= MIN_RESULTS for one in self.load.ledgers))
        for name in SENSORS:
            self.replicas[0].client.wait_for_jobs(name, timeout=300)

    def faults(self):
        found = [*self.load.failures, *self._untrained()]
        for ledger in (*self.load.ledgers, self.load.renamed):
            found += audit(self.replicas[0].http, ledger)
        logs = (line for one in self.workers for line in one.log_file.read_text().splitlines())
        return found + [line for line in logs if "Tidying failed" in line or "unpacked" in line]

    def packed(self):
        """Counts the samples and the estimates that lie in blocks."""
        with closing(Database(self.url)) as database, database.read() as connection:
            sizes = (func.sum(one.c.size) for one in (tables.sample_blocks, tables.estimate_blocks))
            return [connection.scalar(select(size)) or 0 for size in sizes]

    def _kill_one(self):
        time.sleep(self._random.uniform(0, 0.4))
        # Turn by turn, so that a short run hits both kinds.
        api = self.inflicted["API kills"] <= self.inflicted["worker kills"]
        victim = self._random.choice(self.replicas if api else self.workers)
        assert victim.process.poll() is None, f"a process ended by itself:\n{self._log(victim)}"
        victim.kill()
        self.inflicted["API kills" if api else "worker kills"] += 1
        victim.start()

    @staticmethod
    def _log(process):
        file = process.log_file if isinstance(process, Worker) else process.folder / "server.log"
        return file.read_text()[-3000:]

    def _suffer(self, name, outage):
        self._let_load_pass("label")
        with outage:
            for replica in self.replicas:
                self._wait(lambda replica=replica: not replica.ready())
                probe = {"sensor": SENSORS[0], "values": {TAGS[0]: 1.0}}
                answers = (
                    replica.http.get("/health/ready"),
                    replica.http.post("/predict", json=probe),
                )
                assert [answer.status_code for answer in answers] == [503, 503]
                assert replica.http.get("/health/live").status_code == 200
            time.sleep(self._random.uniform(0, 1))
        for replica in self.replicas:
            self._wait(replica.ready)
        self.inflicted[name] += 1

    @contextmanager
    def _disk_refusing(self):
        if self._postgres is None:
            with writes_refused([one.process.pid for one in (*self.replicas, *self.workers)]):
                yield
            return
        pid = (self._postgres.folder / "data" / "postmaster.pid").read_text().split()[0]
        server = psutil.Process(int(pid))
        with writes_refused([one.pid for one in (server, *server.children())], self._postgres.user):
            yield
        # PostgreSQL gives up when it cannot write its log. Its supervisor would start it again.
        with suppress(subprocess.CalledProcessError):
            self._postgres.stop()
        self._start_postgres()

    @contextmanager
    def _postgres_down(self):
        self._postgres.stop("immediate")
        try:
            yield
        finally:
            self._start_postgres()

    def _start_postgres(self):
        def started():
            with suppress(subprocess.CalledProcessError):  # while the old one is still ending
                self._postgres.start()
                return True

        wait_until(started, what="PostgreSQL")

    def _let_load_pass(self, kind):
        before = self.load.acknowledged[kind]
        self._wait(lambda: self.load.acknowledged[kind] > before)

    def _wait(self, condition):
        wait_until(lambda: self.load.failures or condition(), 300)
        assert not self.load.failures, self.load.failures

    def _untrained(self):
        database = Database(self.url)
        with database.read() as connection:
            for ledger in self.load.ledgers:
                sensor = sensors.find(connection, ledger.name)
                track = deployments.list_all(connection, sensor.id)["lwpls"]
                version = versions.find(connection, sensor.id, track.serving)
                learned = version.result_count if version and not version.broken else 0
                if sensor.due or track.error or learned != ledger.standing:
                    yield f"{ledger.name}: its model has {learned} of {ledger.standing} results"
        database.close()
