"""Finds a file's samples and results among the stored ones at other times, and moves them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from sqlalchemy import Connection

from nowlab.files.table import FileResult
from nowlab.messages.imports import ImportSummary
from nowlab.services.asset import Asset
from nowlab.services.ingest.file_samples import sample_chunks, samples_of, slots_of
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.ingest.series_shifts import KeyedRows, Shift, find_shifts
from nowlab.services.sensor import Sensor
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, to_micros
from nowlab_storage.db.tables import prior_blocks
from nowlab_storage.historian import block_store, history_changes, import_log
from nowlab_storage.historian.overwriting import overwrite
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, concatenate, merge
from nowlab_storage.historian.undoing import ROWS_A_PIECE
from nowlab_storage.labels.results import StoredResult

ZONE_OFFSETS = np.arange(-104, 105) * 900 * SECOND  # all that two time zones can differ by
KEY_TAGS = 4  # the most varied ones stand for a sample
PROBED_PLACES, PROBED_ROWS = 16, 8
PROBED_RESULTS = 2000


def sample_shifts(connection: Connection, asset: Asset, load: FileData) -> list[Shift]:
    """Finds the shifts in time at which the asset already has the file's samples.

    Samples are compared by the KEY_TAGS tags whose readings vary most.
    """
    if not len(load.rows) or not asset.state.sample_count:
        return []
    tags, table = asset.layout.slots_with(load.columns), load.table
    reader, times = SampleReader(connection, asset.id, len(tags)), table.times[load.rows]
    probes = _samples_to_compare(connection, reader, times)
    some = samples_of(load, tags, load.rows[:: len(times) // 500 + 1])
    column_of = dict(zip(slots_of(load, tags), load.columns.values(), strict=True))
    variety = {
        at: min(_count_distinct(one.values[:, at]) for one in (probes, some)) for at in column_of
    }
    slots = sorted(filter(variety.get, variety), key=lambda at: -variety[at])[:KEY_TAGS]

    def keyed(stored: SampleSet) -> KeyedRows:
        """Returns the samples with each row reduced to a hash of the compared tags' readings."""
        return KeyedRows.of(stored.times, stored.values.T[slots])

    given = KeyedRows.of(times, (table.values[load.rows, column_of[slot]] for slot in slots))
    return find_shifts(given, keyed(probes), lambda wanted: keyed(reader.at(wanted)))


def remove_shifted_copy(
    connection: Connection, asset: Asset, import_id: int, load: FileData, shifts: Sequence[Shift]
) -> int:
    """Removes the stored copy of an imported file's readings from the old, shifted times.

    Returns how many readings it removed. A stored sample loses its readings only if all equal the
    file's. A cell that the file itself has filled stays. What is removed is kept for an undo.
    """
    tags, count = asset.layout.slots, 0
    times = load.table.times[load.rows]
    for shift in shifts:
        for chunk in sample_chunks(load, tags, ROWS_A_PIECE):
            old = merge(Readings(replace(chunk, times=chunk.times - shift.by)))
            first, last = int(old.times[0]), int(old.times[-1])
            rows = load.rows[times.searchsorted(first) : times.searchsorted(last, "right")]
            given = merge(Readings(samples_of(load, tags, rows))).values_at(old)
            present = asset.reader(connection).around(old.times).values_at(old)
            left = ~np.isnan(old.values + present) & np.isnan(given)
            copied = left.any(axis=1) & ~(left & (present != old.values)).any(axis=1)
            if not copied.any():
                continue
            taken = old.with_values(np.where(left, present, np.nan))[copied]
            rest = old.with_values(np.where(left, np.nan, present))[copied]
            block_store.put(connection, prior_blocks, import_id, taken)
            overwrite(connection, asset.id, rest, rest.has_reading(range(len(tags))), len(rest))
            keys = asset.layout.keys_at(slots_of(load, tags))
            history_changes.withdraw_from_asset(connection, asset.id, (first, last), keys)
            count += int(left[copied].sum())
    return count


def shifted_results(
    connection: Connection, sensor: Sensor, results: Sequence[FileResult], known: Sequence[Shift]
) -> tuple[dict[FileResult, StoredResult], list[Shift]]:
    """Finds the file's results that are stored at other times, as ({result: stored copy}, shifts).

    A shift counts if more results match with the shift than without. `known` are the shifts of the
    file's samples, which even a few results can confirm.
    """
    if not results:
        return {}, []
    store, times = sensor.results(connection), sorted(one.drawn for one in results)
    near = times[0] + int(ZONE_OFFSETS[0]), times[-1] + int(ZONE_OFFSETS[-1])
    stored = {
        *store.drawn_between(*near, LATEST, source=None),
        *store.drawn_between(EARLIEST, LATEST, PROBED_RESULTS, newest=True, source=None),
    }
    if not stored:
        return {}, []
    series = _hashed_results(list(stored))
    probes = KeyedRows(*(part[:: len(stored) // PROBED_RESULTS + 1] for part in series))

    def stored_at(wanted: Ints) -> KeyedRows:
        """Returns the times and hashes of the stored results drawn at the `wanted` times."""
        return KeyedRows(*(part[np.isin(series.times, wanted)] for part in series))

    at = {_result_lookup_key(one): one for one in stored}
    in_place = sum(_result_lookup_key(one) in at for one in results)
    copies: dict[FileResult, StoredResult] = {}
    shifts = []
    for shift in [*find_shifts(_hashed_results(results), probes, stored_at), *known]:
        found = [
            one for one in results if one not in copies and _result_lookup_key(one, shift.by) in at
        ]
        if len(found) > in_place:
            shifts.append(Shift(shift.by, found[0].drawn))
            for one in found:
                if copy := at.pop(_result_lookup_key(one, shift.by), None):
                    copies[one] = copy
    return copies, shifts


def _samples_to_compare(connection: Connection, reader: SampleReader, times: Ints) -> SampleSet:
    """Reads a few stored samples to compare with a file whose sample times are `times`.

    They come from all over the history, from near the file's times, and from recent imports.
    """
    near = int(times[0] + ZONE_OFFSETS[0]), int(times[-1] + ZONE_OFFSETS[-1])
    found = [
        reader.spread(PROBED_PLACES, PROBED_ROWS),
        reader.spread(PROBED_PLACES, PROBED_ROWS, near),
        reader.at(times[len(times) // 2] + ZONE_OFFSETS),
    ]
    for logged in islice(import_log.newest_first(connection, reader.asset_id), PROBED_PLACES):
        if start := ImportSummary.model_validate(logged.summary).first_time:
            found.append(reader.first(to_micros(start), LATEST, PROBED_ROWS))
    return concatenate(found)


def _count_distinct(readings: Floats) -> int:
    """Counts the distinct readings."""
    return len(np.unique(readings[~np.isnan(readings)]))


def _hashed_results(results: Sequence[FileResult | StoredResult]) -> KeyedRows:
    """Returns the results in time order, each with a hash in place of its value."""
    ordered = sorted((one.drawn, one.value) for one in results)
    times, values = zip(*ordered, strict=True)
    return KeyedRows.of(np.array(times, np.int64), [np.array(values, float)])


def _result_lookup_key(result: FileResult | StoredResult, earlier: int = 0) -> tuple[object, ...]:
    """Returns a lookup key of a result's time, value, qualifier, batch and kind of source.

    `earlier` microseconds are taken off the time, so that a time-shifted copy has the same key.
    """
    return result.drawn - earlier, result.value, result.qualifier, result.batch, bool(result.source)
