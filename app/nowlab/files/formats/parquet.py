"""Opens a Parquet file, which may be damaged."""

import contextlib
import subprocess
import sys
from pathlib import Path

import polars as pl

from nowlab.files.formats.grid import Grid
from nowlab.files.formats.typed import typed_grid
from nowlab.files.table import FileError

_TRIAL_SECONDS = 120


def open_parquet(path: Path) -> Grid:
    """Opens the file after a child process has read it, since one wrong byte can abort Polars."""
    trial = [sys.executable, "-P", "-m", __name__, str(path)]
    try:
        subprocess.run(trial, check=True, capture_output=True, timeout=_TRIAL_SECONDS)
    except subprocess.SubprocessError as error:
        raise FileError("The Parquet file is damaged. Export it again.") from error
    return _grid(path)


def _grid(path: Path) -> Grid:
    return typed_grid(pl.scan_parquet(path, glob=False, hive_partitioning=False), "Parquet.")


if __name__ == "__main__":
    with contextlib.suppress(FileError):  # the parent meets the same limit and reports it
        for _ in _grid(Path(sys.argv[1])).chunks():
            pass
