"""A running service with the sensors that the features are timed on, all of one scale."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.service.plant import START, formulas, quality_of, wandering
from nowlab.services.training.jobs import train_now
from nowlab_storage.clock import SECOND, to_iso
from nowlab_storage.db.database import Database, sqlite_url
from tests.support.server import Server

# The usual sizes.
SAMPLES, TAGS, FORMULAS, SENSORS, BATCH = 3000, 30, 10, 100, 100
RESULT_ROWS = 50  # between two lab results
SHORT_SAMPLES = 60 * RESULT_ROWS  # of the sensors that grow in another way than their history
LIVE_ROWS = 30_000
ASSET_SENSORS = 20
MINUTE = 60 * SECOND


class Feed:
    """A simulated history with a sample a minute, and the samples that follow it."""

    def __init__(self, prefix: str, tags: int, rows: int) -> None:
        rng = np.random.default_rng(0)
        self.tags, self.rows = [f"{prefix}{100 + number}" for number in range(tags)], rows
        values = wandering(rng, rows + LIVE_ROWS, tags)
        self._lab, self._values, self.sent = quality_of(values, rng), values + 100.0, rows

    def frame(self, start: int = 0, end: int | None = None) -> pl.DataFrame:
        rows = np.arange(start, end or self.rows)
        lab = np.where(rows % RESULT_ROWS == RESULT_ROWS - 1, self._lab[rows], np.nan)
        times = pl.Series("time", START + rows * MINUTE).cast(pl.Datetime("us", "UTC"))
        table = pl.from_numpy(self._values[rows], self.tags, orient="row").insert_column(0, times)
        return table.with_columns(pl.Series("quality", lab, nan_to_null=True))

    def samples(self, many: int = 1) -> list[dict[str, Any]]:
        """Returns the next samples, which no call has had."""
        rows, self.sent = range(self.sent, self.sent + many), self.sent + many
        return [self.sample(row) for row in rows]

    def sample(self, row: int) -> dict[str, Any]:
        values = dict(zip(self.tags, self._values[row].tolist(), strict=True))
        return {"time": to_iso(START + row * MINUTE), "values": values}

    def result(self, row: int) -> dict[str, Any]:
        return {"time": to_iso(START + row * MINUTE), "value": float(self._lab[row])}

    def settings(self, **more: object) -> dict[str, Any]:
        return {"inputs": self.tags, "target": "quality", "method": "linear", **more}


class Subject:
    """`long` grows in history, `wide` in tags, `formulas` in formulas, and the site in sensors."""

    def __init__(self, server: Server, database: Database, scale: int) -> None:
        self.server, self.client, self.database = server, server.client, database
        self.scale, self.numbers = scale, count()
        self.feeds = {
            "long": Feed("TI", 6, SAMPLES * scale),
            "wide": Feed("FI", TAGS * scale, SHORT_SAMPLES),
            "formulas": Feed("PI", 20, SHORT_SAMPLES),
            "live": Feed("LI", 6, SHORT_SAMPLES),
            "unit": Feed("AI", 6, 0),
        }
        self.long = self.feeds["long"]
        self.file = server.folder / "long.csv"

    def install(self) -> None:
        """Makes and trains the sensors. `long` has served the last third of its history."""
        sums = formulas(FORMULAS * self.scale, self.feeds["formulas"].tags)
        served = self.long.rows // 3
        self.long.frame().write_csv(self.file)
        for name in ("long", "wide", "formulas", "live"):
            feed, inputs = self.feeds[name], {"inputs": sums} if name == "formulas" else {}
            self.client.put_sensor(name, feed.settings(**inputs))
            feed.frame(0, feed.rows - served * (name == "long")).write_parquet(
                path := self.server.folder / "history.parquet"
            )
            self.client.import_file(name, path)
            train_now(self.database, name)
        rows = range(self.long.rows - served, self.long.rows)
        self.client.predict_batch("long", [self.long.sample(row) for row in rows])
        self.client.label_batch("long", [self.long.result(row) for row in rows[::RESULT_ROWS]])
        train_now(self.database, "long")
        self._add_assets()

    def _add_assets(self) -> None:
        """Adds the rest of the site, whose sensors have answered but have no model."""
        unit, assets = self.feeds["unit"], SENSORS * self.scale // ASSET_SENSORS
        samples = unit.samples(4)
        for asset in (f"unit{number}" for number in range(assets)):
            for number in range(ASSET_SENSORS):
                settings = unit.settings(asset=asset, target=f"q{number}")
                self.client.put_sensor(f"{asset}-q{number}", settings)
            self.client.predict_asset(asset, samples=samples)


@contextmanager
def subject(folder: Path, scale: int) -> Iterator[Subject]:
    """Runs a service with no worker, whose polling would count as each feature's time."""
    with (
        Server(folder, "--job-workers", "0") as server,
        closing(Database(sqlite_url(server.data_dir / "nowlab.db"))) as database,
    ):
        made = Subject(server, database, scale)
        made.install()
        yield made
