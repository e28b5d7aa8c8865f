"""A small history and its lab file, with one problem of each kind that has a remedy of its own."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from benchmarks.generated.plants import wander

START, PERIOD, ROWS, EVERY = datetime(2026, 3, 1, tzinfo=UTC), timedelta(minutes=10), 900, 12
STOP, STUCK, TYPO = (300, 339), (500, 559), 600
ODD_NAME = "</script><b>TI 7"
KINDS = ["lab_clock", "stop", "doubtful_result", "stuck", "standby", "duplicate"]


def at(row):
    return START + row * PERIOD


def dirty_frames(early=timedelta(hours=3)):
    """The lab's stated times are so much too `early`."""
    random = np.random.default_rng(5)
    feed, heat, pump, idle, other = (
        level + spread * wander(random, ROWS, 12) + 0.02 * spread * random.normal(size=ROWS)
        for level, spread in [(100, 4), (150, 3), (40, 1), (20, 1), (70, 2)]
    )
    quality = 30 + (heat - 150) - 0.4 * (feed - 100) + 0.2 * random.normal(size=ROWS)
    quality[TYPO] *= 10
    stood = slice(STOP[0], STOP[1] + 1)
    feed[stood], pump[stood], heat[stood] = 0, 0, 40 + heat[stood] / 10
    idle[STUCK[0] : STUCK[1] + 1] = idle[STUCK[0]]
    second = (np.arange(ROWS) >= 700) & (np.arange(ROWS) < 800)
    columns = {"feed": feed, "TI101": heat, "TI101B": heat, "P1A": pump * ~second}
    columns |= {"P1B": pump * second, "PI3": idle, ODD_NAME: other}
    rows = [row for row in range(24, ROWS, EVERY) if not STOP[0] <= row <= STOP[1]]
    history = {"time": list(map(at, range(ROWS)))} | {k: v.round(3) for k, v in columns.items()}
    lab = {"time": [at(row) - early for row in rows], "quality": quality[rows].round(2)}
    return pl.DataFrame(history), pl.DataFrame(lab)


def dirty_files(folder, **how):
    paths = folder / "dirty.csv", folder / "lab.csv"
    for frame, path in zip(dirty_frames(**how), paths, strict=True):
        frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M")
    return paths
