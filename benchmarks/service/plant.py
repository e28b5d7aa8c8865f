"""A simulated unit with 20 tags, as long as a benchmark needs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.service.load import request
from nowlab_storage.clock import SECOND, to_iso

TAGS = [f"TI{100 + number}" for number in range(20)]
START = 1_577_836_800 * SECOND  # 2020
PERIOD = 5 * SECOND
DEAD_ROWS = 24


def wandering(rng: np.random.Generator, rows: int, tags: int) -> np.ndarray:
    """(rows, tags) of slow noise around 0, with a variance of 1."""
    values = np.empty((rows, tags), np.float32)
    for tag in range(tags):
        values[:, tag] = lfilter([0.14], [1, -0.99], rng.standard_normal(rows, np.float32))
    return values


def quality_of(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What the lab would find at each row. It follows the first three columns."""
    first, second, third = values[:, :3].T
    noise = 0.1 * rng.standard_normal(len(values))
    return 20 + 2 * np.roll(first, DEAD_ROWS) - second + np.tanh(2 * third) + noise


class Unit:
    """Its first `history` rows are for import, and `future` more for live requests."""

    def __init__(self, history: int, results: int, future: int = 0, seed: int = 0) -> None:
        rng, rows = np.random.default_rng(seed), history + future
        self.history, self.every = history, history // results
        self.values = wandering(rng, rows, len(TAGS))
        self.lab = quality_of(self.values, rng)
        self.values += 100
        self._next = history

    def table(self, start: int = 0, end: int | None = None) -> pl.DataFrame:
        rows = np.arange(start, min(end or self.history, self.history))
        lab = np.where(rows % self.every == self.every - 1, self.lab[rows], np.nan)
        times = pl.Series("time", START + rows * PERIOD).cast(pl.Datetime("us", "UTC"))
        tags = pl.from_numpy(self.values[rows], TAGS, orient="row")
        return tags.insert_column(0, times).with_columns(
            pl.Series("quality", lab, nan_to_null=True)
        )

    def files(self, folder: Path, rows_a_file: int = 1_000_000) -> Iterator[Path]:
        for start in range(0, self.history, rows_a_file):
            self.table(start, start + rows_a_file).write_parquet(folder / "history.parquet")
            yield folder / "history.parquet"

    def predictions(self, sensor: str, count: int) -> list[bytes]:
        """Requests for the next samples."""
        rows, self._next = range(self._next, self._next + count), self._next + count
        return [
            request(
                "/predict",
                {
                    "sensor": sensor,
                    "time": to_iso(START + row * PERIOD),
                    "values": dict(zip(TAGS, self.values[row].tolist(), strict=True)),
                },
            )
            for row in rows
        ]

    def result(self, sensor: str, rows_ago: int = 1) -> bytes:
        row = self._next - rows_ago
        body = {
            "sensor": sensor,
            "time": to_iso(START + row * PERIOD),
            "value": float(self.lab[row]),
        }
        return request("/labels", body)


def settings(method: str) -> dict[str, object]:
    return {"inputs": TAGS, "target": "quality", "method": method}


def formulas(count: int, tags: Sequence[str]) -> list[dict[str, str]]:
    """Returns inputs that are each a weighted sum of all these tags."""
    weights = np.random.default_rng(0).random((count, len(tags)))
    sums = (" + ".join(map("{:.2f} * {}".format, row, tags)) for row in weights)
    return [{"name": f"f{number}", "formula": text} for number, text in enumerate(sums)]
