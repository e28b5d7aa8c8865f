"""PostgreSQL as sites run it: behind a pooler, in a schema of its own, and with a standby."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import make_url
from sqlalchemy.exc import DataError

from nowlab.server.worker import Worker as QueueWorker
from nowlab_storage.admin.backup import back_up
from nowlab_storage.admin.restore import restore_into
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.db.postgres import without_jit
from tests.operations.processes import Replica, Worker
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import Postgres
from tests.support.process import SETTINGS, Process
from tests.support.server import free_port, run_command, wait_until
from tests.support.site import Site

pytestmark = pytest.mark.slow

PROCESS = Process()


def trained_version(server, start, end):
    """Send these rows with their lab results, and wait for the version that has learned them."""
    server.client.store_samples("s", PROCESS.samples(start, end))
    server.client.label_batch("s", PROCESS.labels(start, end))
    server.client.wait_for_jobs("s", timeout=120)
    return next(one.version for one in server.client.models("s") if one.state == "serving")


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_it_serves_trains_and_backs_up_behind_pgbouncer(launcher, postgres, tmp_path, mode):
    with (
        pgbouncer(postgres, mode) as url,
        Replica(launcher, tmp_path, database_url=url) as server,
        Worker(launcher, tmp_path / "worker.log", url) as worker,
    ):
        server.client.put_sensor("s", SETTINGS)
        first = trained_version(server, 0, 200)
        with ThreadPoolExecutor(4) as senders:
            bodies = [{"sensor": "s", **one} for one in PROCESS.samples(200, 260)]
            answers = list(senders.map(lambda one: server.http.post("/predict", json=one), bodies))
        assert {answer.status_code for answer in answers} == {200}
        assert trained_version(server, 260, 300) > first
        assert worker.log_file.read_text() == ""

        with closing(Database(url)) as database:
            rows = back_up(database, tmp_path / "backup")
        assert rows["samples"] == 300
        other = f"{url.rpartition('/')[0]}/{make_url(postgres.new_database()).database}"
        with closing(Database(other)) as database:
            assert restore_into(database, tmp_path / "backup", False)["samples"] == 300


def test_a_pooled_write_is_durable_and_leaves_no_setting_to_other_clients(postgres):
    settings = "SELECT current_setting('synchronous_commit'), current_setting('lock_timeout')"
    with pgbouncer(postgres, "transaction") as url, closing(Database(url)) as database:
        postgres.ask(f"ALTER DATABASE {database.url.database} SET synchronous_commit = off")
        with database.write() as connection:
            assert connection.exec_driver_sql(settings).one() == ("on", "30s")
        with psycopg.connect(url) as other:
            assert other.execute(settings).fetchone() == ("off", "0")


@pytest.fixture
def plant_user(postgres):
    """A database, with a user who needs a password and may write only to the schema `plant`."""
    name = make_url(postgres.new_database()).database
    postgres.ask(f"CREATE USER {name} PASSWORD 'a b/c+d'")
    postgres.ask("REVOKE CREATE ON SCHEMA public FROM PUBLIC", name)
    postgres.ask(f"CREATE SCHEMA plant AUTHORIZATION {name}", name)
    rules = postgres.folder / "data" / "pg_hba.conf"
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    postgres.stop("fast")
    postgres.start()
    return name


def test_the_service_and_its_queue_read_an_address_alike(postgres, plant_user):
    host, schema = f"127.0.0.1:{postgres.port}", "options=-csearch_path=plant"
    for address in (
        f"{plant_user}:a%20b%2Fc+d@{host},{host}/{plant_user}?{schema}",
        f"{plant_user}:a b/c+d@/{plant_user}?host={host}&host={host}&{schema}",
    ):
        with Site(f"postgresql://{address}") as site:
            site.put()
            queue = QueueWorker(site.database).queue
            assert queue.pending_count() == 0
            queue.storage.close()
    where = "SELECT schemaname FROM pg_tables WHERE tablename IN ('sensors', 'huey_task')"
    assert postgres.ask(where, plant_user) == [("plant",), ("plant",)]

    no_schema = f"postgresql://{plant_user}:a b/c+d@{host}/{plant_user}"
    refused = run_command("serve", "--database-url", no_schema, "--port", free_port())
    assert (
        refused.stderr
        == "Error: The database cannot be used: permission denied for schema public\n"
    )


@pytest.fixture
def primary(postgres):
    """A server that may be ended. `postgres` is here to require the programs."""
    with Postgres() as server:
        yield server


def both(url, first, second):
    return f"postgresql://nowlab@127.0.0.1:{first.port},127.0.0.1:{second.port}/{make_url(url).database}"


def wait_for_replication(primary, standby):
    [(written,)] = primary.ask("SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: standby.ask(f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])


def test_a_failover_loses_nothing_replicated_and_training_goes_on(launcher, primary, tmp_path):
    database = primary.new_database()
    with Postgres(primary) as standby:
        url = both(database, standby, primary)  # the first that answers is not the one to use
        with (
            Replica(launcher, tmp_path, database_url=url) as server,
            Worker(launcher, tmp_path / "worker.log", url),
        ):
            server.client.put_sensor("s", SETTINGS)
            trained_version(server, 0, 200)
            server.client.predict_batch("s", PROCESS.samples(200, 220))
            server.client.label_batch("s", PROCESS.labels(200, 220))  # its job is still to run
            pages = [f"/sensors/s/{one}" for one in ("samples", "estimates")]
            stored = [server.http.get(page).json() for page in pages]
            wait_for_replication(primary, standby)

            primary.stop()
            sample = {"sensor": "s", **PROCESS.sample(220)}
            assert server.http.post("/predict", json=sample).status_code == 503
            standby.promote()
            wait_until(server.ready)
            assert [server.http.get(page).json() for page in pages] == stored
            assert server.client.wait_for_jobs("s", timeout=120).counts.labels == 22
            before = trained_version(server, 220, 230)
            assert trained_version(server, 230, 300) > before
            assert server.http.get("/health/workers").json()["workers"] == 1


def test_what_a_failover_lost_is_not_served_from_memory(primary):
    database = primary.new_database()
    with Postgres(primary) as standby, Site(both(database, primary, standby)) as site:
        site.trained()
        wait_for_replication(primary, standby)
        standby.stop("fast")
        lab = site.process.label(295)
        site.post("/labels", **lab | {"value": lab["value"] + 0.3})
        site.predict(300)
        with_lost = site.predict(301, store=False)["value"]
        primary.stop()
        standby.start()
        standby.promote()

        # Another replica brings the revisions back to where they were, with other data.
        with Site(site.database.url) as fresh:
            fresh.post("/labels", **lab | {"value": lab["value"] - 0.3})
            fresh.predict(300, values=site.process.sample(100)["values"])
            right = fresh.predict(301, store=False)["value"]
        wait_until(lambda: site.http.get("/sensors").is_success)
        assert site.predict(301, store=False)["value"] == right != with_lost


def test_connections_that_met_a_standby_are_not_kept(postgres):
    with closing(Database(postgres.new_database())) as database:
        setting = f"ALTER DATABASE {database.url.database} SET default_transaction_read_only"
        postgres.ask(f"{setting} = on")
        with pytest.raises(StorageUnavailableError, match="read-only"):
            database.migrate()
        postgres.ask(f"{setting} = off")  # only new sessions see it, as when a name is moved
        database.migrate()


def test_compiling_is_off_only_within_its_block_also_if_that_fails(postgres):
    with closing(Database(postgres.new_database())) as database, database.read() as connection:
        connection.exec_driver_sql("SET jit = on")
        with without_jit(connection):
            assert connection.exec_driver_sql("SHOW jit").scalar() == "off"
        with pytest.raises(DataError), without_jit(connection):
            connection.exec_driver_sql("SELECT 1 / 0")
        assert connection.exec_driver_sql("SHOW jit").scalar() == "on"
