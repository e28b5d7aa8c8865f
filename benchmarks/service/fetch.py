"""Fetches minute data for 30 tags from each kind of source, and imports the same as a CSV file.

python -m benchmarks.service.fetch [DAYS] [postgres-wide|postgres-long|mariadb-wide|pi ...]

Each runs in a new process on a new SQLite database. The times are that process's CPU seconds, and
the source's server's beside them.
"""

import gc
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from sqlalchemy import create_engine

from nowlab.messages.files import ImportQuery
from nowlab.services.serving import lab_intake
from nowlab_storage.db.database import sqlite_url
from tests.connectors.pi_server import PASSWORD, USER, PiServer
from tests.connectors.polled import Polled
from tests.support.mariadb import MariaDb
from tests.support.postgres import Postgres
from tests.support.site import Site

TAGS = [f"ti{100 + number}" for number in range(30)]
START = datetime(2024, 1, 1, tzinfo=UTC)
CASES = "postgres-wide", "postgres-long", "mariadb-wide", "pi"


def history(days):
    minutes = 1440 * days
    times = pl.datetime_range(START, START + timedelta(minutes=minutes - 1), "1m", eager=True)
    values = 150 + np.random.default_rng(0).normal(size=(minutes, len(TAGS))).cumsum(axis=0) / 50
    return pl.DataFrame(values.round(3), TAGS).insert_column(0, times.alias("time"))


@contextmanager
def postgres(file, long):
    with Postgres() as server:
        columns = "tag text, value float8" if long else ", ".join(f"{t} float8" for t in TAGS)
        server.ask(f"create unlogged table history (time timestamptz, {columns})")
        file.parent.chmod(0o755)
        server.ask(f"copy history from '{file}' csv header")
        server.ask("create index on history using brin (time)")
        server.ask("vacuum analyze history")
        pid = int((server.folder / "data" / "postmaster.pid").read_text().split()[0])
        yield sql_settings(server.url("postgres")), pid


@contextmanager
def mariadb(file):
    with MariaDb() as server:
        engine = create_engine(server.url().replace("mariadb:", "mysql+pymysql:"))
        with engine.begin() as connection:
            columns = ", ".join(f"{tag} double" for tag in TAGS)
            connection.exec_driver_sql(
                f"create table history (time datetime primary key, {columns})"
            )
            connection.exec_driver_sql(
                f"load data infile '{file}' ignore into table history "
                "fields terminated by ',' ignore 1 lines"
            )
        yield sql_settings(server.url()), server.pid


@contextmanager
def pi(frame):
    with PiServer() as server:
        times = frame["time"].dt.epoch("s").to_list()
        for tag in TAGS:
            point = server.point(tag)
            for seconds, value in zip(times, frame[tag], strict=True):
                point.add(seconds, value)
        yield f'[pi]\nurl = "{server.url}"\nusername = "{USER}"\npassword = "{PASSWORD}"', None


def sql_settings(url):
    query = "select * from history where time >= :since"
    return f'[sql]\nurl = "{url}"\n[[sql.readings]]\nquery = "{query}"'


def measured(days, file=None, settings=None):
    """Returns the CPU seconds and the peak memory in MB of an import, or else of a fetch."""
    import nowlab.files.reader  # noqa: F401  (loading it is no part of either)

    gc.set_threshold(10_000)  # as the commands do
    with tempfile.TemporaryDirectory() as folder, Site(sqlite_url(Path(folder, "db"))) as site:
        site.put(inputs=TAGS, method="linear")
        source = settings and Polled(site, Path(folder), settings)
        began = time.process_time()
        if source:
            site.post("/fetches", start=str(START), end=str(START + timedelta(days=days)))
            while source.fetch_piece():
                pass
        else:
            lab_intake.import_file(site.service.context, "benchmark", "s", file, ImportQuery())
        seconds = time.process_time() - began
        assert site.counts()["samples"] == 1440 * days
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(peak) // 1024


def in_new_process(*arguments, **more):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, *arguments, **more).result()


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:4]) if pid else float("nan")


def main(days=365, *cases):
    frame, imported = history(days := int(days)), {}
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            long, file = case.endswith("long") or case == "pi", Path(folder, "history.csv")
            rows = frame.unpivot(index="time", variable_name="tag").sort("time") if long else frame
            rows.write_csv(file, datetime_format="%Y-%m-%d %H:%M:%S")
            if long not in imported:
                imported[long] = in_new_process(days, file)
            source = (
                pi(frame)
                if case == "pi"
                else mariadb(file)
                if "maria" in case
                else postgres(file, long)
            )
            with source as (settings, pid):
                before = cpu_seconds(pid)
                seconds, peak = in_new_process(days, settings=settings)
                server = cpu_seconds(pid) - before
        file_seconds, file_peak = imported[long]
        print(
            f"{case}: {seconds:.1f} s and {peak} MB, with {server:.1f} s in the server. "
            f"As a file: {file_seconds:.1f} s and {file_peak} MB. "
            f"Ratio {seconds / file_seconds:.2f}."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
