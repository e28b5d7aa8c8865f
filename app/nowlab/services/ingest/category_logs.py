"""Lays a file that has only categories, such as a log of grade changes, over stored samples."""

from dataclasses import replace

import numpy as np

from nowlab.errors import InvalidError
from nowlab.services.asset import UNSAVED, Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.file_selection import FileData
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import LATEST

CELLS_A_PAGE = 500_000


def over_stored_samples(context: ServiceContext, asset: Asset, load: FileData) -> FileData:
    """Spreads a file of only categories, such as grade changes, over the stored samples' times.

    It returns the file's data with a row for each stored sample, and stores nothing. Each value
    applies up to the file's next value. The last value applies only until a stored sample has a
    different value, since the file may be old. Any other file is returned unchanged.
    """
    table = load.table
    if not len(load.rows) or table.numeric_columns:
        return load
    times, stored = _stored_readings(
        context, asset, list(load.columns), int(table.times[load.rows[0]])
    )
    if not len(times):
        raise InvalidError(
            f"The file has only {', '.join(load.columns)}, and no sample is stored from its first "
            "time on. Import the samples first, so that each can be given its value."
        )
    values = np.full((len(times), len(table.columns)), np.nan)
    for column, known in zip(load.columns.values(), stored.T, strict=True):
        own = table.own_clock[table.columns[column]]
        latest = own.times.searchsorted(times, "right")
        logged = np.append(np.nan, own.values[:, 0])[latest]
        other = (times > own.times.max(initial=0)) & ~np.isnan(known) & (known != logged)
        values[:, column] = np.where(np.logical_or.accumulate(other), np.nan, logged)
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    note = "Each value is given to the stored samples up to the next."
    laid = replace(table, times=times, values=values, understood=(*table.understood, note))
    return replace(load, table=laid, rows=rows)


def _stored_readings(
    context: ServiceContext, asset: Asset, tags: list[str], start: int
) -> tuple[Ints, Floats]:
    """Returns the times of the stored samples from `start` on, and their readings of these tags."""
    times, readings = [np.empty(0, np.int64)], [np.empty((0, len(tags)))]
    kept = {at: tag.slot for at, name in enumerate(tags) if (tag := asset.layout.tag(name))}
    limit = CELLS_A_PAGE // max(asset.layout.width, 1)
    with context.database.read() as connection:
        reader = asset.reader(connection)
        while asset.id != UNSAVED and len(page := reader.first(start, LATEST, limit)):
            times.append(page.times)
            readings.append(np.full((len(page), len(tags)), np.nan))
            readings[-1][:, list(kept)] = page.values[:, list(kept.values())]
            start = int(page.times[-1]) + 1
    return np.concatenate(times), np.concatenate(readings)
