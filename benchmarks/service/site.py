"""1,000 `auto` sensors on 50 assets, sampled every 5 s, on PostgreSQL with two replicas.

Each asset's first request loads its models. Those are sent before the run, and timed apart.
It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import text

from benchmarks.common import print_table
from benchmarks.service import site_copies
from benchmarks.service.load import memory
from benchmarks.service.site_load import PERIOD_SECONDS, Outcomes, SiteLoad
from benchmarks.service.site_plant import QUALITIES, TOGETHER, SiteAsset
from nowlab.services.training.trainer import RETUNE
from nowlab_storage import sensors
from nowlab_storage.db.database import Database
from tests.support.postgres import Postgres
from tests.support.server import Server, wait_until

P99_SECONDS, MEGABYTES = 0.25, 3000
WATCH_SECONDS = 1.0

Row = list[str]


def set_up(url: str, folder: Path, assets: int) -> None:
    with closing(Database(url)) as database:
        with Server(folder / "set-up", "--job-workers", "2", database_url=url) as server:
            with database.write() as connection:
                site_copies.prepare(connection)
            SiteAsset().install(server.client, folder)
        with database.write() as connection:
            site_copies.copy_asset(connection, assets - 1)
        with database.read() as connection:
            connection.execute(text("VACUUM ANALYZE"))
            connection.execute(text("CHECKPOINT"))
    os.sync()


class Watch:
    """What the site uses. The worker is the first replica's child."""

    def __init__(self, database: Database, postgres: Postgres, replicas: Sequence[Server]) -> None:
        self._database, self._replicas = database, replicas
        postmaster = (postgres.folder / "data" / "postmaster.pid").read_text().split()[0]
        self._postmaster = psutil.Process(int(postmaster))
        self.backlog: list[int] = []
        self.megabytes: list[float] = []

    def keep_looking(self, stop: threading.Event) -> None:
        while not stop.wait(WATCH_SECONDS):
            self.backlog.append(self.due())
            self.megabytes.append(sum(map(memory, self._replicas)))

    def due(self) -> int:
        with self._database.read() as connection:
            return len(sensors.list_due(connection))

    def totals(self) -> Counter[str]:
        """CPU seconds, and the rows and the bytes of tables with their indexes."""
        found = Counter[str]()
        for replica in self._replicas:
            found["API"] += sum(psutil.Process(replica.process.pid).cpu_times()[:2])
            found["worker"] += sum(sum(child.cpu_times()[:2]) for child in replica.children())
        found["PostgreSQL"] = sum(self._postmaster.cpu_times()[:4])  # with children that ended
        for child in self._postmaster.children():
            with suppress(psutil.NoSuchProcess):
                found["PostgreSQL"] += sum(child.cpu_times()[:2])
        found["load"] = time.process_time()
        with self._database.read() as connection:
            for table in ("samples", "estimates"):
                size = text(f"SELECT count(*), pg_total_relation_size('{table}') FROM {table}")
                found[table], found[f"{table} bytes"] = connection.execute(size).one()
        return found

    def new_versions(self) -> Counter[str]:
        """By their cause. Each sensor began with version 1."""
        later = text("SELECT cause FROM versions WHERE version > 1")
        with self._database.read() as connection:
            return Counter(connection.scalars(later))


def milliseconds(latencies: Sequence[float]) -> str:
    if not latencies:
        return "none"
    return ", ".join(f"{1000 * one:.0f}" for one in np.percentile(latencies, [50, 99, 100]))


def request_rows(outcomes: Outcomes) -> list[Row]:
    timed = {
        "/predict for an asset": outcomes.predictions,
        "The same before the run, loading its models": outcomes.cold,
        f"Lab results, {TOGETHER} at once": outcomes.results,
        "/metrics": outcomes.scrapes,
        "/overview": outcomes.overviews,
    }
    return [[name, f"{len(seen):,}", milliseconds(seen)] for name, seen in timed.items()]


def largest_by_thirds(values: Sequence[int]) -> list[int]:
    return [int(part.max()) for part in np.array_split(values, 3)]


def site_rows(outcomes: Outcomes, watch: Watch, used: Counter[str], seconds: float) -> list[Row]:
    causes = watch.new_versions()
    retunes = causes.pop(RETUNE, 0)
    return [
        ["Failed requests", f"{len(outcomes.failures):,}"],
        ["Estimates answered, and stored", f"{outcomes.estimates:,}, {used['estimates']:,}"],
        ["Retunes", f"{retunes}"],
        *([f"Versions for {cause}", f"{count}"] for cause, count in causes.items()),
        ["Peak MB of replicas and worker", f"{max(watch.megabytes):,.0f}"],
        ["Largest backlog, by thirds", ", ".join(map(str, largest_by_thirds(watch.backlog)))],
        *(
            [f"Cores used by the {name}", f"{used[name] / seconds:.2f}"]
            for name in ("API", "worker", "load")
        ),
        ["Cores used by PostgreSQL", f"{used['PostgreSQL'] / seconds:.2f}"],
        ["Bytes for a sample", f"{used['samples bytes'] / max(used['samples'], 1):.0f}"],
        ["Bytes for an estimate", f"{used['estimates bytes'] / max(used['estimates'], 1):.0f}"],
    ]


def missed_targets(outcomes: Outcomes, watch: Watch, used: Counter[str]) -> list[str]:
    """The backlog moves by whole lab samples, so it has grown only if by more than one."""
    first, _, last = largest_by_thirds(watch.backlog)
    met = {
        "no failure": not outcomes.failures and used["estimates"] == outcomes.estimates,
        f"p99 under {P99_SECONDS} s": np.percentile(outcomes.predictions, 99) < P99_SECONDS,
        f"under {MEGABYTES} MB": max(watch.megabytes) < MEGABYTES,
        "no growing backlog": last <= first + TOGETHER,
    }
    return [target for target, holds in met.items() if not holds]


def run(postgres: Postgres, url: str, folder: Path, options: argparse.Namespace) -> list[str]:
    """On a site that is set up. Prints what it finds, and returns the targets that were missed."""
    with ExitStack() as running:
        replicas = [
            running.enter_context(Server(folder / name, "--job-workers", jobs, database_url=url))
            for name, jobs in (("first", "1"), ("second", "0"))
        ]
        wait_until(lambda: replicas[0].http.get("/health/workers").is_success, what="the worker")
        watch = Watch(running.enter_context(closing(Database(url))), postgres, replicas)
        ports = [replica.port for replica in replicas]
        ticks = round(options.minutes * 60 / PERIOD_SECONDS)
        load = SiteLoad(SiteAsset(), ports, options.assets, ticks, options.alternate)
        loop = running.enter_context(asyncio.Runner())
        if not options.cold_start:
            loop.run(load.warm_up())
        stop, before, began = threading.Event(), watch.totals(), time.monotonic()
        running.callback(stop.set)
        threading.Thread(target=watch.keep_looking, args=[stop]).start()
        loop.run(load.run(options.consoles))
        stop.set()
        seconds, used = time.monotonic() - began, watch.totals() - before
        outcomes = load.outcomes
        title = f"{options.assets * QUALITIES:,} sensors for {options.minutes:g} minutes"
        print_table(title, ["", "Requests", "Median, p99 and most, ms"], request_rows(outcomes))
        print_table("The site", ["", ""], site_rows(outcomes, watch, used, seconds))
        print(*outcomes.failures[:5], sep="\n")
        return missed_targets(outcomes, watch, used)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=int, default=50, help=f"Each has {QUALITIES} sensors.")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--consoles", type=int, default=1, help="That stay open on the overview.")
    parser.add_argument(
        "--alternate",
        action="store_true",
        help="Each gateway takes the replicas in turn. Else half of them keep to each.",
    )
    parser.add_argument(
        "--cold-start", action="store_true", help="No model is loaded when the run begins."
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        url, began = postgres.new_database(), time.monotonic()
        set_up(url, Path(name), options.assets)
        print(f"Set up in {time.monotonic() - began:.0f} s.", flush=True)
        missed = run(postgres, url, Path(name), options)
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}.")
    print("Every target is met.")


if __name__ == "__main__":
    main()
