"""10,000 `auto` sensors on 500 assets, sampled every minute, on PostgreSQL with two replicas.

A third of the way in, one replica is restarted. It exits with 1 if a target is missed.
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
from benchmarks.service.site_load import Outcomes, Schedule, SiteLoad
from benchmarks.service.site_plant import QUALITIES, TOGETHER, SiteAsset
from nowlab.services.training.trainer import RETUNE
from nowlab_storage import sensors
from nowlab_storage.clock import now
from nowlab_storage.db.database import Database
from tests.support.postgres import Postgres
from tests.support.server import Server, wait_until

P99_SECONDS, MEGABYTES = 0.25, 12_000
START_SECONDS = 1200
WATCH_SECONDS = 1.0

Row = list[str]


def install(url: str, folder: Path, plant: SiteAsset) -> None:
    """Makes and trains the first asset."""
    with (
        Server(folder / "set-up", "--job-workers", "0", database_url=url) as server,
        closing(Database(url)) as database,
    ):
        with database.write() as connection:
            site_copies.prepare(connection)
        plant.install(server.client, database, folder)


def multiply(url: str, assets: int) -> None:
    """Copies the first asset, and leaves PostgreSQL nothing to catch up on."""
    site_copies.copy_asset(url, assets - 1)
    with closing(Database(url)) as database, database.read() as connection:
        connection.execute(text("VACUUM ANALYZE"))
        connection.execute(text("CHECKPOINT"))
    os.sync()


class Watch:
    """What the site uses. The worker is the first replica's child."""

    def __init__(self, database: Database, postgres: Postgres, replicas: Sequence[Server]) -> None:
        self._database, self._replicas = database, replicas
        postmaster = (postgres.folder / "data" / "postmaster.pid").read_text().split()[0]
        self._postmaster = psutil.Process(int(postmaster))
        self._cpu: dict[tuple[str, int], float] = {}
        self.backlog: list[int] = []
        self.megabytes: list[float] = []

    def keep_looking(self, stop: threading.Event) -> None:
        while not stop.wait(WATCH_SECONDS):
            self.backlog.append(self.due())
            with suppress(psutil.NoSuchProcess):  # while one is restarted
                self.megabytes.append(sum(map(memory, self._replicas)))
            self._note_cpu()

    def _note_cpu(self) -> None:
        """Keeps each process's CPU seconds, so that a restart loses only its last second."""
        for replica in self._replicas:
            with suppress(psutil.NoSuchProcess):
                api = psutil.Process(replica.process.pid)
                self._cpu["API", api.pid] = sum(api.cpu_times()[:2])
                for child in replica.children():
                    self._cpu["worker", child.pid] = sum(child.cpu_times()[:2])

    def due(self) -> int:
        with self._database.read() as connection:
            return len(sensors.list_due(connection))

    def totals(self) -> Counter[str]:
        """CPU seconds, and the rows and the bytes of tables with their indexes."""
        found = Counter[str]()
        self._note_cpu()
        for (kind, _), seconds in self._cpu.copy().items():
            found[kind] += seconds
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
        "Those from the stop until two samples after the restart": outcomes.during_restart,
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


async def restart(load: SiteLoad, replica: Server, after: float) -> float:
    """Stops a replica as an orchestrator does, and returns the seconds until it is ready again."""
    await asyncio.sleep(after)
    began = time.monotonic()
    load.stopping(replica.port)
    await asyncio.to_thread(replica.stop)
    load.starting(replica.port)
    await asyncio.to_thread(start, replica)
    load.ready(replica.port)
    return time.monotonic() - began


def start(*replicas: Server) -> None:
    for replica in replicas:
        replica.start(wait=False)
    for replica in replicas:
        wait_until(replica.ready, START_SECONDS, "a replica", pause=0.5)


async def send(load: SiteLoad, restarted: Server | None, seconds: float) -> list[Row]:
    if restarted is None:
        await load.run()
        return []
    _, away = await asyncio.gather(load.run(), restart(load, restarted, seconds / 3))
    return [
        ["Seconds from the stop until ready", f"{away:.0f}"],
        ["Requests passed on to the other replica", f"{load.outcomes.passed_on}"],
    ]


def run(
    postgres: Postgres, url: str, folder: Path, plant: SiteAsset, options: argparse.Namespace
) -> list[str]:
    """Loads a site that is set up. Prints what it finds, and returns the missed targets."""
    with ExitStack() as running:
        replicas = [
            running.push(Server(folder / name, "--job-workers", jobs, database_url=url))
            for name, jobs in (("first", "1"), ("second", "0"))
        ]
        began = time.monotonic()
        start(*replicas)
        wait_until(lambda: replicas[0].http.get("/health/workers").is_success, what="the worker")
        print(f"Both replicas were ready in {time.monotonic() - began:.0f} s.", flush=True)
        watch = Watch(running.enter_context(closing(Database(url))), postgres, replicas)
        schedule = Schedule(
            options.assets,
            options.minutes * 60,
            options.lab_hours,
            options.sticky,
            options.consoles,
        )
        load = SiteLoad(plant, [replica.port for replica in replicas], schedule)
        loop = running.enter_context(asyncio.Runner())
        loop.run(load.catch_up())
        stop, before, began = threading.Event(), watch.totals(), time.monotonic()
        running.callback(stop.set)
        threading.Thread(target=watch.keep_looking, args=[stop]).start()
        restarted = loop.run(send(load, replicas[1] if options.restart else None, schedule.seconds))
        stop.set()
        seconds, used = time.monotonic() - began, watch.totals() - before
        outcomes = load.outcomes
        title = f"{options.assets * QUALITIES:,} sensors for {options.minutes:g} minutes"
        print_table(title, ["", "Requests", "Median, p99 and most, ms"], request_rows(outcomes))
        print_table("The site", ["", ""], site_rows(outcomes, watch, used, seconds) + restarted)
        print(*outcomes.failures[:5], sep="\n")
        return missed_targets(outcomes, watch, used)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=int, default=500, help=f"Each has {QUALITIES} sensors.")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--period", type=float, default=60, help="Seconds between samples.")
    parser.add_argument("--lab-hours", type=float, default=8, help="Between a sensor's results.")
    parser.add_argument("--consoles", type=int, default=1, help="That stay open on the overview.")
    parser.add_argument(
        "--sticky",
        action="store_true",
        help="Each gateway keeps to one replica. Else it takes them in turn.",
    )
    parser.add_argument("--restart", action=argparse.BooleanOptionalAction, default=True)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        url, began = postgres.new_database(), time.monotonic()
        plant = SiteAsset(options.period, now())
        install(url, Path(name), plant)
        multiply(url, options.assets)
        print(f"Set up in {time.monotonic() - began:.0f} s.", flush=True)
        missed = run(postgres, url, Path(name), plant, options)
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}.")
    print("Every target is met.")


if __name__ == "__main__":
    main()
