"""Notices a file whose readings fall between stored ones of the same tags, but are unlike them.

It replaces nothing, as its times are others. But it would mix two units, or two time zones.
"""

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.times import local_text
from nowlab.services.asset import Asset
from nowlab.services.ingest.file_samples import samples_of
from nowlab.services.ingest.file_selection import FileData
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import concatenate

PROBED_ROWS, TELLING_ROWS = 40, 12
# A reading of the same instrument is less than one step from the mean of its neighbours.
FAR_IN_STEPS, FAR_IN_SPREADS = 2.5, 0.5


def unlike_readings_warning(connection: Connection, asset: Asset, load: FileData) -> str | None:
    """Returns a warning if the file's readings fall between stored ones but are unlike them.

    A few rows are compared with the mean of the stored samples on either side. A tag is unlike if
    its median miss is over both FAR_IN_STEPS of its usual change between samples, and
    FAR_IN_SPREADS of its standard deviation. Unless over half of the compared tags are unlike, it
    returns None.
    """
    times, tags = load.table.times[load.rows], asset.layout.slots_with(load.columns)
    reader = SampleReader(connection, asset.id, len(tags))
    first = reader.first(EARLIEST, LATEST, 1).times.min(initial=LATEST)
    rows = load.rows[(times > first) & (times < (asset.state.last_sample or EARLIEST))]
    if len(rows) < TELLING_ROWS or load.table.batches is not None:  # batches may run side by side
        return None
    probed = samples_of(load, tags, rows[:: len(rows) // PROBED_ROWS + 1])
    between, sides = [], []
    for row, time in enumerate(probed.times.tolist()):
        near = concatenate([reader.last(EARLIEST, time - 1, 2), reader.first(time, LATEST, 1)])
        gaps = np.diff(near.times)
        if len(near) == 3 and near.times[2] > time and gaps[1] <= 2 * gaps[0]:  # none is missing
            between.append(row)
            sides.append(near.values[1:])
    if len(between) < TELLING_ROWS:
        return None
    given, (before, after) = probed[np.array(between)], np.stack(sides, axis=1)
    misses, examples = np.abs(given.values - (before + after) / 2), []
    compared = np.flatnonzero((~np.isnan(misses)).sum(axis=0) >= TELLING_ROWS).tolist()
    for slot in compared:
        known = np.flatnonzero(~np.isnan(misses[:, slot]))
        left, right, miss = before[known, slot], after[known, slot], misses[known, slot]
        far = max(FAR_IN_STEPS * np.median(np.abs(right - left)), FAR_IN_SPREADS * left.std())
        if np.median(miss) > far:
            examples.append((slot, known[miss.argmax()]))
    if 2 * len(examples) <= len(compared):
        return None
    slot, row = examples[0]
    return (
        "The file's readings fall between stored ones but are unlike them, so two histories would "
        f"be mixed. {tags[slot]} is {given.values[row, slot]:.6g} at "
        f"{local_text(int(given.times[row]), asset.layout.zone)}, between "
        f"{before[row, slot]:.6g} and {after[row, slot]:.6g}."
    )
