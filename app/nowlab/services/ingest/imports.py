"""Loads a plant file into a sensor: all of it or, if anything fails, none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError, NotFoundError, TooLargeError
from nowlab.files.reader import find_column, read_table
from nowlab.files.results import LabColumn, lab_results
from nowlab.files.table import FileError, FileResult, ReadOptions, Table
from nowlab.limits import MAX_IMPORTED_RESULTS
from nowlab.messages.files import ImportQuery, ImportReport
from nowlab.services.context import ServiceContext
from nowlab.services.labels.lab_results import Entry, ResultEditor, implied_id
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab.times import CLOCK_SLACK, OLDEST
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.admin import audit
from nowlab_storage.clock import LATEST, now, to_datetime
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.historian.staging import StagedImport

CHUNK_CELLS = 500_000
MAX_ATTEMPTS = 5
ABSURD_TIME = "time before 1971 or in the future"


@dataclass(frozen=True)
class Load:
    """What a file holds for one sensor."""

    table: Table
    columns: dict[str, int]  # input name -> its column
    rows: Ints  # those that are samples
    results: Sequence[FileResult]
    skipped: Counter[str]

    def values(self, rows: Ints) -> Floats:
        return self.table.values[rows[:, None], list(self.columns.values())]


def import_file(
    context: ServiceContext, actor: str, name: str, path: Path, query: ImportQuery
) -> ImportReport:
    with context.database.read() as connection:
        settings = context.sensor(connection, name).settings
    inputs = [] if query.only == "labels" else [tag.name for tag in settings.input_tags]
    target = settings.target_tag.name if settings.target_tag and query.only != "samples" else None
    options = query.model_copy(update={"timezone": query.timezone or settings.timezone})
    table = read_plant_file(path, options, [*inputs, *filter(None, [target])])
    return import_load(context, actor, name, select_load(table, inputs, target), query.dry_run)


def read_plant_file(path: Path, options: ReadOptions, expected: Sequence[str] = ()) -> Table:
    try:
        return read_table(path, options, expected)
    except FileError as error:
        raise InvalidError(str(error), error.option) from error


def select_load(table: Table, inputs: Sequence[str], target: str | None) -> Load:
    columns = {name: at for name in inputs if (at := find_column(table, name)) is not None}
    lab_column = find_column(table, target) if target else None
    if not columns and lab_column is None:
        expected = [*inputs, *filter(None, [target])]
        raise InvalidError(
            f"No column is named as an input or the target. The file has numbers in "
            f"{_some(table.columns)}; the sensor expects {_some(expected)}."
        )
    lab = LabColumn([]) if lab_column is None else lab_results(table, lab_column, bool(columns))
    latest = now() + CLOCK_SLACK
    results = [result for result in lab.results if OLDEST <= result.drawn <= latest]
    if len(results) > MAX_IMPORTED_RESULTS:
        raise TooLargeError(f"A file may hold {MAX_IMPORTED_RESULTS} lab results. Split it.")
    filled = np.zeros(len(table.times), bool)
    for at in columns.values():
        filled |= np.isfinite(table.values[:, at])
    timely = (table.times >= OLDEST) & (table.times <= latest)
    skipped = Counter(table.skipped)
    skipped[ABSURD_TIME] += int((filled & ~timely).sum()) + len(lab.results) - len(results)
    if columns:
        labeled = np.isin(table.times, [result.drawn for result in lab.results])
        skipped["every input blank"] += int((~filled & ~labeled).sum())
    skipped["held lab value"] += lab.held
    skipped["lab result that is not a number"] += lab.unreadable
    rows = np.flatnonzero(filled & timely)
    if skipped[ABSURD_TIME] and not len(rows) and not results:
        raise InvalidError("Every time is before 1971 or in the future.", "time_column")
    return Load(table, columns, rows, results, +skipped)


def import_load(
    context: ServiceContext, actor: str, name: str, load: Load, dry_run: bool = False
) -> ImportReport:
    for _ in range(MAX_ATTEMPTS):
        with context.database.read() as connection:
            sensor = context.sensor(connection, name)
        staged = StagedImport(context.database, sensor.state, dry_run)
        try:
            for chunk in _chunks(load, sensor.layout):
                staged.add(chunk)
            outcomes = _finish(context, actor, sensor, load, staged, dry_run)
            if outcomes is not None:
                return _report(sensor, load, staged, outcomes, dry_run)
        finally:
            staged.discard()
    raise ConflictError("Other imports into this sensor keep overtaking this one. Try again.")


def _finish(
    context: ServiceContext,
    actor: str,
    sensor: Sensor,
    load: Load,
    staged: StagedImport,
    dry_run: bool,
) -> Counter[str] | None:
    """What became of the lab results, or None when the import must be staged again."""
    with context.database.read() if dry_run else context.database.write() as connection:
        locked = context.sensor(connection, sensor.name, lock=not dry_run)
        if locked.id != sensor.id:
            raise NotFoundError(f"The sensor {sensor.name!r} was just deleted.", "sensor")
        if staged.overtaken(locked.state) or locked.layout.revision != sensor.layout.revision:
            return None
        ingest, outcomes = _enter_results(connection, locked, actor, load.results)
        if not dry_run:
            staged.publish(connection, locked.state)
            ingest.save()
            stored = {"samples": staged.added, "labels": outcomes["stored"] + outcomes["corrected"]}
            if staged.updated or any(stored.values()):
                audit.record(connection, actor, "file.imported", sensor.name, **stored)
    return outcomes


def _enter_results(
    connection: Connection, sensor: Sensor, actor: str, results: Sequence[FileResult]
) -> tuple[ResultEditor, Counter[str]]:
    ids = [result.id or implied_id(result.drawn, result.batch) for result in results]
    ids = _ids_of_posted(connection, sensor, results, ids)
    ingest = ResultEditor(connection, sensor, actor, ids, imported=True)
    outcomes: Counter[str] = Counter()
    for result_id, one in zip(ids, results, strict=True):
        entry = Entry(result_id, one.value, one.qualifier, one.drawn, one.arrived, one.batch)
        outcomes[ingest.enter(entry)] += 1
    return ingest, outcomes


def _ids_of_posted(
    connection: Connection, sensor: Sensor, results: Sequence[FileResult], ids: list[str]
) -> list[str]:
    """A historian's export repeats what the lab has posted, but without the sample ids."""
    unnamed = [result.drawn for result in results if result.id is None]
    if not unnamed:
        return ids
    book, named = sensor.results(connection), set(ids)
    posted = {
        (stored.drawn, stored.batch, qualifier, value): stored.id
        for stored in book.drawn_between(min(unnamed), max(unnamed), LATEST, retracted=True)
        if stored.id not in named
        for qualifier, value in [*(stored.superseded or []), [stored.qualifier, stored.value]]
    }
    return [
        own if one.id else posted.get((one.drawn, one.batch, one.qualifier, one.value), own)
        for own, one in zip(ids, results, strict=True)
    ]


def _chunks(load: Load, layout: SensorLayout) -> Iterator[SampleSet]:
    table, slots = load.table, layout.slots_of(load.columns)
    times, start = table.times[load.rows], 0
    while start < len(times):
        last = times[min(start + CHUNK_CELLS // layout.width, len(times)) - 1]
        end = int(times.searchsorted(last, "right"))  # rows of one time stay together
        rows = load.rows[start:end]
        values = np.full((len(rows), layout.width), np.nan)
        values[:, slots] = load.values(rows)
        values[np.isinf(values)] = np.nan
        batches = None if table.batches is None else table.batches[rows]
        yield SampleSet(times[start:end], values, batches)
        start = end


def _report(
    sensor: Sensor, load: Load, staged: StagedImport, outcomes: Counter[str], dry_run: bool
) -> ImportReport:
    table, skipped = load.table, load.skipped.copy()
    skipped["sample already stored or repeated"] += len(load.rows) - staged.added - staged.updated
    skipped["lab result already stored"] += outcomes["unchanged"]
    target = sensor.settings.target_tag
    used = {*load.columns.values(), find_column(table, target.name) if target else None}
    unused = [name for at, name in enumerate(table.columns) if at not in used]
    times = [*table.times[load.rows[[0, -1]] if len(load.rows) else load.rows].tolist()]
    times += [result.drawn for result in load.results]
    return ImportReport(
        samples=staged.added,
        labels=outcomes["stored"] + outcomes["corrected"],
        skipped=skipped.total(),
        skipped_why=dict(+skipped),
        updated_samples=staged.updated,
        bad_readings=dict(table.bad_readings),
        missing_inputs=[name for name in sensor.layout.inputs if name not in load.columns],
        ignored_columns=[*unused, *table.left_out],
        first_time=to_datetime(min(times)) if times else None,
        last_time=to_datetime(max(times)) if times else None,
        understood=list(table.understood),
        dry_run=dry_run,
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (" and more" if len(names) > 12 else "") or "no column"
