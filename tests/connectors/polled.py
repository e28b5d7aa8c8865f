"""A LIMS or a historian in any database, and a connector that polls when the test says so."""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache

from sqlalchemy import NullPool, create_engine, delete, text

from nowlab.connectors import runner
from nowlab.files.table import DAY
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.admin import connector_states
from nowlab_storage.clock import now
from nowlab_storage.db.tables import connectors
from tests.support.process import TAGS

RESULTS = "select id, drawn as time, value, changed, retracted from results where changed >= :since"
LONG = "select tag, time, value from history where time >= :since"
WIDE = "select * from wide where time >= :since"
ONLY_RESULTS = f'[[sql.results]]\nsensor = "s"\nquery = "{RESULTS}"\n'
ONLY_READINGS = f'[[sql.readings]]\nquery = "{LONG}"\n'


@cache
def _first_asked(test):
    return datetime.now(UTC).replace(second=0, microsecond=0)


def minutes_ago(minutes, since=None):
    """Counts from one moment in each test, since a suite may reach it long after its import."""
    since = since or _first_asked(os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0])
    return since - timedelta(minutes=minutes)


def iso(moment):
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


class PlantDatabase:
    def __init__(self, url, time_type="text"):
        self.url, self._as_text = url, time_type == "text"
        self.engine = create_engine(
            url.replace("postgresql:", "postgresql+psycopg:").replace("mariadb:", "mysql+pymysql:"),
            poolclass=NullPool,
        )
        for table in ("results", "history", "wide"):
            self.run(f"drop table if exists {table}")
        self.run(
            f"create table results (id varchar(20), drawn {time_type}, value varchar(20), "
            f"changed {time_type}, retracted integer default 0)"
        )
        self.run(
            f"create table history (tag varchar(20), time {time_type}, value double precision)"
        )
        numbers = ", ".join(f"{tag} decimal(12, 3)" for tag in TAGS)
        self.run(f"create table wide (time {time_type}, {numbers})")

    def run(self, statement, *rows):
        with self.engine.begin() as connection:
            cells = [{name: self._cell(one) for name, one in row.items()} for row in rows]
            found = connection.execute(text(statement), cells or None)
            return found.all() if found.returns_rows else None

    def insert(self, table, rows):
        names = list(rows[0])
        values = ", ".join(f":{name}" for name in names)
        self.run(f"insert into {table} ({', '.join(names)}) values ({values})", *rows)

    def result(self, id, drawn, value, changed=None):
        changed = changed or datetime.now(UTC)
        self.insert("results", [{"id": id, "drawn": drawn, "value": value, "changed": changed}])

    def change(self, id, **cells):
        cells.setdefault("changed", datetime.now(UTC))
        settings = ", ".join(f"{name} = :{name}" for name in cells)
        self.run(f"update results set {settings} where id = :id", cells | {"id": id})

    def readings(self, times, tags=TAGS):
        """Each reading tells its tag and time, by `reading`."""
        self.insert(
            "history",
            [{"tag": tag, "time": at, "value": reading(tag, at)} for at in times for tag in tags],
        )

    def _cell(self, value):
        return str(value) if self._as_text and isinstance(value, datetime) else value


def reading(tag, moment):
    return 1000.0 * TAGS.index(tag) + moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() % 997


def rows_of(times):
    """Returns the samples that `PlantDatabase.readings` should give."""
    return {iso(at): [reading(tag, at) for tag in TAGS] for at in times}


def stored_rows(site, sensor="s"):
    found = site.get(f"/sensors/{sensor}/samples", limit=100_000)["samples"]
    inputs = site.get(f"/sensors/{sensor}")["inputs"]
    names = [one if isinstance(one, str) else one["name"] for one in inputs]
    return {one["time"]: [one["values"][name] for name in names] for one in found}


def stored_results(site, sensor="s"):
    """Returns each result that counts, as a lab would write it."""
    found = site.get(f"/sensors/{sensor}/labels", limit=100_000)["labels"]
    live = [one for one in found if one["state"] != "retracted"]
    return {one["id"]: f"{one['qualifier']}{one['value']:g}" for one in live}


class Polled:
    """A new process's connector, which has no thread of its own."""

    def __init__(self, site, folder, settings):
        (path := folder / "connectors.toml").write_text(settings)
        (factory,) = runner.prepare(path)
        self.connector = factory(EventIngest(ServiceContext(site.database)))
        self.connector.register()
        with site.database.write() as connection:  # it is the only one that runs
            connection.execute(delete(connectors))
            connector_states.report(connection, self.connector.health.news("", now() + DAY))
        self.bad_rows, self.problems = Counter(), set()

    def poll(self):
        """Returns how many readings and results it took."""
        pollers = [*self.connector.pollers.values(), *self.connector.result_pollers.values()]
        return sum(self._count(one.poll()) for one in pollers)

    def fetch_piece(self):
        """Returns whether there was one."""
        taken = next(filter(None, (one.step() for one in self.connector.fetchers.values())), None)
        self._count(taken)
        return taken is not None

    def catch_up(self):
        self.poll()
        while self.fetch_piece():
            pass
        self.poll()

    def _count(self, taken):
        if taken is None:
            return 0
        self.bad_rows += taken.bad_rows
        self.problems.update(taken.problems)
        return taken.stored
