"""PostgreSQL and MariaDB as the LIMS and the historian."""

import random
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest

from nowlab.connectors.sql import database
from nowlab.services.sources import fetching, polling
from nowlab.services.sources.contract import SourceAwayError, SourceError, SourceTimeoutError
from tests.connectors.polled import (
    LONG,
    ONLY_READINGS,
    ONLY_RESULTS,
    RESULTS,
    WIDE,
    PlantDatabase,
    Polled,
    minutes_ago,
    reading,
    rows_of,
    stored_results,
    stored_rows,
)
from tests.connectors.running import connectors
from tests.support.mariadb import MariaDb
from tests.support.process import TAGS
from tests.support.server import NOWLAB, clean_environment, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(scope="module")
def servers(postgres):
    with MariaDb() as mariadb:
        yield {
            "postgres": SimpleNamespace(
                server=postgres, url=postgres.new_database(), time="timestamptz", sleep="pg_sleep"
            ),
            "mariadb": SimpleNamespace(
                server=mariadb, url=mariadb.url(), time="datetime(6)", sleep="sleep"
            ),
        }


@pytest.fixture(params=["postgres", "mariadb"])
def one(request, servers, quick, tmp_path):
    found = servers[request.param]
    found.plant = PlantDatabase(found.url, found.time)
    found.polled = lambda rest: Polled(quick, tmp_path, f'[sql]\nurl = "{found.url}"\n{rest}')
    return found


def test_ours_equal_theirs_whichever_side_is_killed(servers, lite, tmp_path):
    """Each server feeds a sensor of its own name."""
    rng, settings = random.Random(1), ""
    plants = {name: PlantDatabase(one.url, one.time) for name, one in servers.items()}
    for name, one in servers.items():
        lite.put(name, method="linear")
        settings += f'[[sql]]\nurl = "{one.url}"\nsensors = ["{name}"]\n'
        settings += 'interval = "500ms"\nrecheck = "3s"\ntakeover = "3s"\n'
        settings += ONLY_RESULTS.replace('"s"', f'"{name}"') + ONLY_READINGS
    (tmp_path / "connectors.toml").write_text(settings)
    command = [*NOWLAB, "connect", tmp_path / "connectors.toml", "--data-dir", tmp_path]
    results, times = {"first": "1"}, []
    for plant in plants.values():
        plant.result("first", minutes_ago(900), "1")

    def work():
        for _ in range(12):
            id, value = f"S{rng.randrange(15)}", rng.choice(["1.5", "2", "<0.5"])
            action = rng.choice(["value", "value", "cancel", "delete"]) if id in results else "add"
            times.append(minutes_ago(200 - len(times)))
            for plant in plants.values():
                plant.readings(times[-1:])
                if action == "add":
                    plant.result(id, times[-1], value)
                elif action == "delete":
                    plant.run("delete from results where id = :id", {"id": id})
                else:
                    plant.change(id, value=value, retracted=int(action == "cancel"))
            results[id] = None if action == "cancel" else value
            if action == "delete":
                del results[id]

    def agree():
        time.sleep(0.5)
        theirs = {id: value for id, value in results.items() if value}, rows_of(times)
        return all((stored_results(lite, one), stored_rows(lite, one)) == theirs for one in plants)

    def states():
        time.sleep(0.5)
        return [one["state"] for one in lite.get("/connectors")["connectors"]]

    ours = subprocess.Popen(command, env=clean_environment())
    try:
        work()
        wait_until(agree)
        work()
        for one in servers.values():
            one.server.stop()
        wait_until(lambda: states() == ["failing"] * 2)
        for one in servers.values():
            one.server.start()
        work()
        wait_until(lambda: any(len(stored_rows(lite, name)) > 24 for name in plants))
        work()
    finally:
        ours.kill()
        ours.wait()
    work()
    with connectors(lite, tmp_path, settings):
        work()
        wait_until(agree)
    assert not lite.audited("samples.conflict")


def test_a_row_that_commits_late_is_found(quick, one):
    lims = one.polled(ONLY_RESULTS)
    with one.plant.engine.begin() as slow:
        changed = "current_timestamp" if one.sleep == "pg_sleep" else "utc_timestamp()"
        slow.exec_driver_sql(f"insert into results values ('A', '2024-01-01', '1', {changed}, 0)")
        one.plant.result("B", minutes_ago(60), "2")
        assert lims.poll() == 1
    assert (lims.poll(), stored_results(quick)) == (1, {"A": "1", "B": "2"})


def test_decimals_in_columns_and_times_in_milliseconds_are_fetched(quick, one, monkeypatch):
    monkeypatch.setattr(polling, "LIVE_READINGS", 100)
    monkeypatch.setattr(fetching, "PIECE_READINGS", 500)
    monkeypatch.setattr(database, "PAGE_ROWS", 20)
    times = [minutes_ago(minutes) for minutes in range(9000, 0, -15)]
    rows = [{"time": at} | {tag: reading(tag, at) for tag in TAGS} for at in times]
    for time_type in (one.time, "bigint"):
        quick.call("DELETE", "/sensors/s")
        quick.put()
        plant = PlantDatabase(one.url, time_type)
        in_ms = [row | {"time": round(1000 * row["time"].timestamp())} for row in rows]
        plant.insert("wide", in_ms if time_type == "bigint" else rows)
        named = f'name = "{one.time} {time_type}"\n[[sql.readings]]\nquery = "{WIDE} order by time"'
        one.polled(named).catch_up()
        assert stored_rows(quick) == rows_of(times)
        assert len(quick.get("/imports", sensor="s")["imports"]) == 1


def test_postgres_gives_the_same_values_at_every_poll_in_any_zone(servers, quick, tmp_path):
    """A query's later answers may come in binary form."""
    url = servers["postgres"].url + "?options=-ctimezone%3DEurope/Berlin"
    plant = PlantDatabase(url, "timestamptz")
    times = [datetime(2024, 10, 27, hour, 30, tzinfo=UTC) for hour in (0, 1)]  # both are 02:30
    plant.readings(times)
    small = LONG.replace("tag, time, value", "time, (value + 0.1)::float4 as pi103")
    queries = f"{LONG} and tag <> 'PI103'", f"{small} and tag = 'TI101'"
    tables = "".join(f'[[sql.readings]]\nquery = "{one}"\n' for one in queries)
    historian = Polled(quick, tmp_path, f'[sql]\nurl = "{url}"\n{tables}')
    assert (historian.poll(), historian.poll()) == (6, 0)
    expected = {at: [*row[:2], row[0] + 0.1] for at, row in rows_of(times).items()}
    assert stored_rows(quick) == expected


def test_a_query_cannot_write_or_hang(one):
    one.plant.result("A", datetime.now(UTC) - timedelta(hours=1), "1")
    writes = [
        "delete from results where changed >= :since returning *",
        "drop table results",
        "commit; delete from results",
        "with gone as (delete from results returning *) select * from gone",
    ]
    for query in writes:
        with pytest.raises(SourceError, match="The query failed"):
            one.polled(ONLY_RESULTS.replace(RESULTS, query)).poll()
    assert len(one.plant.run("select * from results")) == 1
    one.plant.readings([minutes_ago(1)])
    slow = ONLY_RESULTS.replace(RESULTS, f"{RESULTS} and {one.sleep}(600) is not null")
    with pytest.raises(SourceTimeoutError, match=r"took more than 0\.3s"):
        one.polled(f'timeout = "300ms"\n{slow}').poll()
    assert one.polled(ONLY_READINGS.replace(LONG, f"{LONG} and tag like 'T%'")).poll() == 1


def test_a_frozen_server_is_given_up_on(servers, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "GRACE_SECONDS", 0)
    frozen = servers["mariadb"]
    PlantDatabase(frozen.url, frozen.time)
    settings = f'[sql]\nurl = "{frozen.url}"\ntimeout = "200ms"\n{ONLY_RESULTS}'
    lims, process = Polled(quick, tmp_path, settings), psutil.Process(frozen.server.pid)
    process.send_signal(signal.SIGSTOP)
    try:
        for cause in [*["does not answer"] * database.MAX_HUNG, "still hang"]:
            with pytest.raises(SourceAwayError, match=cause):
                lims.poll()
    finally:
        process.send_signal(signal.SIGCONT)
