"""Measures how the disk grows with and without packing, a year's trend, and a site's packing.

An `auto` sensor of six noisy tags answers a sample a minute, and a lab result moves it every four
hours. Each measurement stores those rows anew. The year and the site repeat them.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Table, insert, select, text

from benchmarks.common import print_table
from benchmarks.service.plant import START, quality_of, wandering
from nowlab.services.ingest.packing import pack_history
from nowlab_storage.clock import SECOND, to_iso
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.historian import packing
from tests.support.postgres import Postgres
from tests.support.site import Site

TAGS = [f"TI{100 + number}" for number in range(6)]
MINUTE = 60 * SECOND
HISTORY, LAB_EVERY, DAY, YEAR = 1500, 240, 1440, 525_600  # rows
ON_AN_ASSET = 20  # sensors
LIVE = (
    *(tables.samples, tables.tag_snapshots, tables.estimates),
    *(tables.sample_blocks, tables.snapshot_blocks, tables.estimate_blocks),
)
# The precision of the readings, and whether they come as tag events.
CASES = {"64-bit samples": (np.float64, False), "32-bit tag events": (np.float32, True)}

Served = dict[str, list[dict[str, Any]]]  # the rows of each table


def file_bytes(database: Database) -> int:
    """Returns the size on disk, with indexes and free pages, but without the write-ahead log."""
    with database.read() as connection:
        if database.is_sqlite:
            connection.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
            return Path(database.url.database or "").stat().st_size
        names = ", ".join(f"'{table.name}'" for table in LIVE)
        sizes = f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname IN ({names})"
        return int(connection.scalar(text(sizes)))


def pack(database: Database) -> list[float]:
    """Does a round of packing, and what autovacuum would. Returns each step's CPU seconds."""
    moments = [time.process_time(), *(time.process_time() for _ in pack_history(database))]
    if not database.is_sqlite:
        with database.read() as connection:
            connection.execute(text(f"VACUUM ANALYZE {', '.join(table.name for table in LIVE)}"))
    return np.diff(moments).tolist()


def serve(site: Site, rows: int, precision: type, events: bool) -> Served:
    """Returns what is stored when a gateway, whose clock jitters, sends to a trained sensor."""
    rng, total = np.random.default_rng(0), HISTORY + rows
    slow = wandering(rng, total, len(TAGS)).astype(float)
    lab = quality_of(slow, rng)
    noisy = [150, 40, 5, 80, 1200, 0.6] * (1 + 0.02 * slow + 0.002 * rng.normal(size=slow.shape))
    values = noisy.astype(precision).tolist()
    times = (START + MINUTE * np.arange(total) + 1000 * rng.integers(0, 50, total)).tolist()

    def samples(start: int, end: int) -> list[dict[str, object]]:
        rows = zip(times[start:end], values[start:end], strict=True)
        return [{"time": to_iso(at), "values": dict(zip(TAGS, x, strict=True))} for at, x in rows]

    def post_results(rows: range) -> None:
        site.post(
            "/labels", labels=[{"time": to_iso(times[row]), "value": lab[row]} for row in rows]
        )

    table = [
        ",".join(map(str, [to_iso(at), *x])) for at, x in zip(times[:HISTORY], values, strict=False)
    ]
    site.http.post("/sensors/s/import", content="\n".join([",".join(["time", *TAGS]), *table]))
    post_results(range(0, HISTORY, 25))
    site.finish_jobs()
    gateway = site.key("gateway")
    for start in range(HISTORY, total, LAB_EVERY):
        end = min(start + LAB_EVERY, total)
        path, body = "/predict", {"sensor": "s", "samples": samples(start, end)}
        if events:
            reports = [
                {"id": tag, "v": value, "q": True, "t": times[row] // 1000}
                for row in range(start, end)
                for tag, value in zip(TAGS, values[row], strict=True)
            ]
            path, body = "/gateways/kepware", {"values": reports}
        site.http.post(path, json=body, headers=gateway).raise_for_status()
        post_results(range(end - 1, end))
    with site.database.write() as connection:
        # As if each had come alone, and been answered within 20 ms.
        connection.execute(text("UPDATE estimates SET served_at = time + abs(random() % 20000)"))
        connection.execute(text("UPDATE estimates SET output_at = served_at"))
        connection.execute(text(f"UPDATE samples SET revision = (time - {START}) / {MINUTE}"))
        return {
            table.name: [
                one._asdict() for one in connection.execute(select(table).order_by("time"))
            ]
            for table in LIVE[:3]
        }


@contextmanager
def new_site(postgres: Postgres | None) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        url = postgres.new_database() if postgres else sqlite_url(Path(folder, "nowlab.db"))
        with Site(url) as site:
            site.put(inputs=TAGS, method="auto")
            yield site


def replay(database: Database, served: Served, start: int, end: int) -> None:
    """Stores some of the served rows, by their numbers."""
    with database.write() as connection:
        for table in LIVE[:3]:
            if rows := served[table.name][start:end]:
                connection.execute(insert(table), rows)


def growth(postgres: Postgres | None, served: Served, packed: bool) -> float:
    """Returns the bytes that a sample adds after the first day, if they come an hour at a time."""
    rows, sizes = len(served["samples"]), []
    with new_site(postgres) as site:
        for start in range(0, rows, 60):
            replay(site.database, served, start, start + 60)
            if packed:
                pack(site.database)
            if start + 60 in (DAY, rows):
                sizes.append(file_bytes(site.database))
    return (sizes[1] - sizes[0]) / (rows - DAY)


def copy_rows(database: Database, table: Table, copies: int, steps: dict[str, int]) -> None:
    """Adds copies of all rows. Each copy moves the columns in `steps` on by so much."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
    cells = ", ".join(
        f'"{one.name}"' + (f" + i * CAST({steps[one.name]} AS bigint)" if one.name in steps else "")
        for one in table.c
    )
    source = f"SELECT {cells} FROM n CROSS JOIN {table.name}"
    names = ", ".join(f'"{one.name}"' for one in table.c)
    with database.write() as connection:
        connection.execute(text(f"{numbers} INSERT INTO {table.name} ({names}) {source}"))


def trend_seconds(site: Site, **query: str) -> float:
    """Returns the least CPU time of three for a year's trend."""
    span = {
        "start": to_iso(START + HISTORY * MINUTE),
        "end": to_iso(START + (HISTORY + YEAR) * MINUTE),
    }
    times = []
    for _ in range(3):
        began = time.process_time()
        assert not site.get("/sensors/s/trend", **span, **query)["sampled"]
        times.append(time.process_time() - began)
    return min(times)


def measure_year(served: Served) -> list[list[str]]:
    """On SQLite, where this process's CPU time includes the database's."""
    rows = len(served["samples"])
    with new_site(None) as site:
        replay(site.database, served, 0, rows)
        steps = dict.fromkeys(["time", "served_at", "output_at"], rows * MINUTE)
        for table in (tables.samples, tables.estimates):
            copy_rows(site.database, table, YEAR // rows, steps)
        before = trend_seconds(site), trend_seconds(site, tag=TAGS[0])
        seconds = pack(site.database)
        after = trend_seconds(site), trend_seconds(site, tag=TAGS[0])
    return [
        ["The trend", f"{before[0]:.2f}", f"{after[0]:.2f}"],
        ["The same with a tag", f"{before[1]:.2f}", f"{after[1]:.2f}"],
        ["Packing it", "", f"{sum(seconds):.1f}"],
    ]


def measure_round(served: Served, sensors: int) -> list[str]:
    """Packs a site on SQLite whose every sensor is due, and has a half-full block to rewrite."""
    with new_site(None) as site:
        database, block = site.database, packing.KEPT_ROWS + packing.BLOCK_ROWS // 2
        replay(database, served, 0, block)
        pack(database)
        replay(database, served, block, block + 180)
        with database.write() as connection:
            row = connection.execute(select(tables.sensors)).one()._asdict()
        copy_rows(database, tables.assets, sensors // ON_AN_ASSET - 1, {"id": 1})
        copies = [
            row | {"id": 1 + number, "name": f"s{number}", "asset_id": 1 + number // ON_AN_ASSET}
            for number in range(1, sensors)
        ]
        with database.write() as connection:
            connection.execute(insert(tables.sensors), copies)
        for table in (tables.samples, tables.sample_blocks):
            copy_rows(database, table, sensors // ON_AN_ASSET - 1, {"id": 1, "asset_id": 1})
        for table in (tables.estimates, tables.estimate_blocks):
            copy_rows(database, table, sensors - 1, {"id": 1, "sensor_id": 1})
        seconds = pack(database)
    milliseconds = (f"{1000 * one:.1f}" for one in np.percentile(seconds, [50, 99]))
    return [str(sensors), str(len(seconds)), f"{sum(seconds):.1f}", *milliseconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=7, help="That are really served; at least 2.")
    parser.add_argument("--sensors", type=int, default=10_000, help="Of the large site.")
    options, served = parser.parse_args(), {}
    for name, (precision, events) in CASES.items():
        with new_site(None) as site:
            served[name] = serve(site, options.days * DAY, precision, events)
    with Postgres() as server:
        ways = list(product((None, server), (False, True)))
        sizes = [
            [name, *(f"{growth(postgres, rows, packed):.0f}" for postgres, packed in ways)]
            for name, rows in served.items()
        ]
    header = ["", "SQLite", "Packed", "PostgreSQL", "Packed"]
    print_table("Bytes that a sample with its estimate adds", header, sizes)
    first = next(iter(served.values()))
    print_table("A year, in CPU seconds", ["", "Rows", "Packed"], measure_year(first))
    header = ["Sensors", "Transactions", "CPU seconds", "Median ms", "p99 ms"]
    rounds = [measure_round(first, count) for count in (options.sensors // 10, options.sensors)]
    print_table("A round of packing", header, rounds)


if __name__ == "__main__":
    main()
