"""/predict while the service imports a million rows, and while the worker help-trains."""

import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
import psutil

from benchmarks.common import print_table
from benchmarks.service.load import Timing, measure, memory
from benchmarks.service.plant import Unit, settings
from nowlab_storage.clock import now
from tests.support.server import Server

UPDATES = 40


def plain_import(path: Path) -> float:
    """Seconds for polars to read the file and SQLite to bulk-insert it."""
    began = time.perf_counter()
    table = pl.read_csv(path, schema_overrides={"quality": pl.Float64})
    with closing(sqlite3.connect(path.with_suffix(".db"))) as database, database:
        database.execute(f"CREATE TABLE samples ({', '.join(table.columns)})")
        database.executemany(
            f"INSERT INTO samples VALUES ({', '.join('?' * table.width)})", table.iter_rows()
        )
    return time.perf_counter() - began


def predicting_during(server: Server, unit: Unit, work: Callable[[], object]) -> Timing:
    timing = Timing([], 0)
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            timing += measure(server.port, unit.predictions("live", 20))
        working.result()
    return timing


def importing(server: Server, unit: Unit, folder: Path) -> list[list[str]]:
    path = folder / "big.csv"
    Unit(1_000_000, 2000).table().write_csv(path)
    plain, held, done = plain_import(path), [], threading.Event()
    api = psutil.Process(server.process.pid)

    def watch() -> None:
        while not done.wait(0.05):
            held.append((api.memory_info().rss / 1e6, memory(server)))

    server.client.put_sensor("big", settings("lwpls"))
    threading.Thread(target=watch).start()
    timing = predicting_during(server, unit, lambda: server.client.import_file("big", path))
    done.set()
    assert server.client.wait_for_jobs("big").counts.samples == 1_000_000
    return [
        ["Import of 1,000,000 rows, seconds", f"{timing.seconds:.1f}"],
        ["x polars and a bulk insert", f"{timing.seconds / plain:.1f}"],
        ["Peak MB of the API, which imports", f"{max(own for own, _ in held):.0f}"],
        ["Peak MB with the worker", f"{max(both for _, both in held):.0f}"],
        ["/predict meanwhile: median ms", f"{1000 * timing.median:.1f}"],
        ["/predict meanwhile: slowest ms", f"{1000 * timing.percentile(100):.0f}"],
    ]


def help_training(server: Server, unit: Unit) -> list[list[str]]:
    """Only requests sent while a job runs count as busy."""
    idle = busy = Timing([], 0)
    for _ in range(UPDATES):
        idle += measure(server.port, unit.predictions("live", 100))
        measure(server.port, [unit.result("live")])
        while server.client.sensor("live").pending_jobs:
            timing = measure(server.port, unit.predictions("live", 10))
            if job_is_running(server):
                busy += timing
    return [
        ["/predict when idle: median ms", f"{1000 * idle.median:.2f}"],
        ["x idle, during an htsvr update", f"{busy.median / idle.median:.2f}"],
    ]


def job_is_running(server: Server) -> bool:
    with closing(sqlite3.connect(server.data_dir / "nowlab.db")) as database:
        [(until,)] = database.execute("SELECT coalesce(max(until), 0) FROM leases")
    return bool(until > now())


def main() -> None:
    unit = Unit(100_600, 600, future=200_000)
    with tempfile.TemporaryDirectory() as name, Server(name) as server:
        server.client.put_sensor("live", settings("htsvr"))
        server.client.import_file("live", *unit.files(Path(name)))
        server.client.wait_for_jobs("live")
        rows = help_training(server, unit) + importing(server, unit, Path(name))
    print_table("Work in the background", ["", ""], rows)


if __name__ == "__main__":
    main()
