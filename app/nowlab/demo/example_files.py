"""Writes the simulated column's exports, with the flaws that real ones have."""

import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import polars as pl

from nowlab.demo.column import UNITS
from nowlab.demo.history import simulated_history
from nowlab.errors import InvalidError

HISTORY, LAB, LATER, LIMS = FILES = "history.csv", "lab.csv", "later.csv", "lims.db"
_TAGS = "feed", "reflux", "steam", "pressure", "tray_temp", "top_temp", "condenser_temp"
_HISTORY_END, _LATER_START = "2025-03-09 00:00", "2025-03-09 00:10"  # the guide sends those between
_STOP = "2025-03-02 04:30", "2025-03-02 11:00"
_STUCK, _STUCK_AGAIN = ("2025-03-05 02:00", "2025-03-05 14:00"), "2025-03-10 21:00"
_TYPO = "2025-03-06 16:00"
_TIME_FORMAT = "%Y-%m-%d %H:%M"


def write_example_files(folder: Path) -> None:
    """Writes the guide's example files into `folder`. Raises if any of them exists.

    history.csv has eight days of tags, lab.csv and lims.db their lab results, and later.csv two
    more days of both.
    """
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise InvalidError(f"{folder / taken[0]} exists already. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    plant = _with_flaws(simulated_history(days=10).rename(dict(zip(UNITS, _TAGS, strict=True))))
    plant = plant.drop("truth").rename({"lab": "rvp"})
    past = plant.filter(pl.col("time") < datetime.fromisoformat(_HISTORY_END))
    lab = past.drop_nulls("rvp").select(
        pl.format("S-{}", pl.int_range(pl.len()) + 1).alias("Sample ID"),
        pl.col("time").dt.strftime(_TIME_FORMAT).alias("Sampled"),
        "rvp",
    )
    past.drop("rvp").write_csv(folder / HISTORY, datetime_format=_TIME_FORMAT)
    lab.write_csv(folder / LAB)
    later = plant.filter(pl.col("time") >= datetime.fromisoformat(_LATER_START))
    later.write_csv(folder / LATER, datetime_format=_TIME_FORMAT)
    with closing(sqlite3.connect(folder / LIMS)) as lims, lims:
        lims.execute("create table results (sample_id text, sampled text, rvp real)")
        lims.executemany("insert into results values (?, ?, ?)", lab.rows())


def _with_flaws(plant: pl.DataFrame) -> pl.DataFrame:
    """Returns the history with a plant stop, a twice stuck transmitter and a mistyped result."""
    stopped, stuck = (
        pl.col("time").is_between(datetime.fromisoformat(start), datetime.fromisoformat(end))
        for start, end in (_STOP, _STUCK)
    )
    stuck |= pl.col("time") >= datetime.fromisoformat(_STUCK_AGAIN)
    flows, heat = pl.col("feed", "reflux", "steam"), pl.col("tray_temp", "top_temp")
    pressure, lab = pl.col("pressure"), pl.col("lab")
    mistyped = pl.col("time") == datetime.fromisoformat(_TYPO)
    return plant.with_columns(
        pl.when(~stopped).then(flows).otherwise(0.0),
        pl.when(~stopped).then(heat).otherwise((heat / 2).round(3)),
        pl.when(~stuck).then(pressure).forward_fill(),
        pl.when(mistyped).then((10 * lab).round(1)).when(~stopped).then(lab).alias("lab"),
    )
