"""Loads a plant file into an asset and its sensors: all of it or, if anything fails, none."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError, NotFoundError
from nowlab.files.table import (
    EXPORTED_RESULTS,
    FileOrFrame,
    FileResult,
    ReadOptions,
    Table,
    WantedCategories,
)
from nowlab.messages.assets import AssetSettings
from nowlab.messages.base import parse_item
from nowlab.messages.files import ImportQuery, ImportReport, Only
from nowlab.messages.tags import AssetTag
from nowlab.services.asset import UNSAVED, Asset, just_deleted
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.category_logs import over_stored_samples
from nowlab.services.ingest.file_grades import on_lab_rows
from nowlab.services.ingest.file_selection import (
    BatchEnd,
    FileData,
    read_plant_file,
    select_data,
    select_for_targets,
    without_composites,
)
from nowlab.services.labels.importing import ImportedResults, import_results
from nowlab.services.sensor import Sensor
from nowlab.tag_names import tag_key
from nowlab_storage.admin import audit
from nowlab_storage.clock import to_datetime
from nowlab_storage.historian import assets, history_changes, texts
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.historian.staging import AssetDeletedError, StagedImport

COMPARED_RESULTS = 200
CHUNK_CELLS = 500_000
MAX_ATTEMPTS = 5

Results = Mapping[str, Sequence[FileResult]]  # by sensor


def import_file(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    """Into one sensor: the tags that its asset keeps, and its own lab results."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asset = context.asset(connection, sensor.state.asset)
    load = read_for_sensor(asset, name, path, query, query.only, partial(batch_end, context, asset))
    if len(load.rows):
        asset.require_open_to(allowed)
    load = over_stored_samples(context, asset, load)
    return _import(context, actor, asset, [sensor], load, {name: load.results}, query.dry_run)


def read_for_sensor(
    asset: Asset,
    name: str,
    path: FileOrFrame,
    options: ReadOptions,
    only: Only | None,
    ends: BatchEnd,
) -> FileData:
    targets = _targets(asset, [name], only)
    tags = [] if only == "labels" else [tag.name for tag in asset.layout.tags.values()]
    table = _read(asset, path, options, tags, targets)
    return select_data(table, tags, targets.get(name), ends)


def import_into_asset(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    """A column that is a sensor's target gives its lab results. Every other becomes a tag."""
    with context.database.read() as connection:
        state = assets.find(connection, name)
        asset = context.asset(connection, state) if state else Asset.unsaved(name)
        sensors = context.sensors_of(connection, asset)
    asset.require_open_to(allowed)
    layout, targets = asset.layout, _targets(asset, asset.layout.sensors, query.only)
    table = _read(asset, path, query, layout.slots, targets, search=query.only != "labels")
    only_lab = {one.target_key for one in layout.sensors.values()} - {
        key for key, tag in layout.tags.items() if tag.sensors
    }
    tags = (
        [] if query.only == "labels" else [c for c in table.columns if tag_key(c) not in only_lab]
    )
    parse_item(AssetSettings, {"tags": tags})  # refuses a title that cannot be a tag's name
    select = partial(
        select_for_targets,
        table,
        targets=list(dict.fromkeys(targets.values())),
        batch_end=partial(batch_end, context, asset),
    )
    load, results = select(tags)
    lab = [result for own in results.values() for result in own]
    found = [name for name in table.categories if name in load.columns and not layout.tag(name)]
    if of_the_lab := {name for name in found if on_lab_rows(table, name, lab)}:
        load, results = select([name for name in tags if name not in of_the_lab])
    load = over_stored_samples(context, asset, load)
    by_sensor = {sensor: results.get(targets.get(sensor, ""), []) for sensor in layout.sensors}
    _require_one_quality(context, [sensor for sensor in sensors if by_sensor.get(sensor.name)])
    new_tags = layout.slots_with(load.columns)[layout.width :]
    if new_tags and not query.dry_run:
        asset = _keep_tags(context, actor, asset, new_tags, table.categories)
    report = _import(
        context, actor, asset, sensors, load, by_sensor, query.dry_run, per_sensor=True
    )
    return report.model_copy(update={"new_tags": new_tags})


def import_data(context: ServiceContext, actor: str, name: str, load: FileData) -> ImportReport:
    """As `import_file`, for a file that is already read."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asset = context.asset(connection, sensor.state.asset)
    return _import(context, actor, asset, [sensor], load, {name: load.results}, dry_run=False)


def _require_one_quality(context: ServiceContext, takers: Sequence[Sensor]) -> None:
    """Sensors with one target name share its column, unless their results show two qualities."""
    seen: dict[tuple[str, int], tuple[str, float]] = {}
    with context.database.read() as connection:
        for sensor in takers:
            for result in sensor.results(connection).newest_known(COMPARED_RESULTS):
                place = sensor.settings.target_key, result.drawn
                other, value = seen.setdefault(place, (sensor.name, result.value))
                if other != sensor.name and value != result.value:
                    raise InvalidError(
                        f"{other} and {sensor.name} have one target name but different results. "
                        "Import the file into the sensor that it is for, or use only=samples.",
                        "only",
                    )


def _targets(asset: Asset, sensors: Collection[str], only: Only | None) -> dict[str, str]:
    """The name of each sensor's target, if lab results are wanted."""
    return {
        name: settings.target_tag.name
        for name, settings in asset.layout.sensors.items()
        if name in sensors and settings.target_tag and only != "samples"
    }


def _read(
    asset: Asset,
    path: FileOrFrame,
    query: ReadOptions,
    tags: Sequence[str],
    targets: Mapping[str, str],
    search: bool = False,
) -> Table:
    """`targets` are by sensor. With `search`, new columns of a few words are categories."""
    layout, expected = asset.layout, [*tags, *targets.values()]
    options = query.model_copy(update={"timezone": query.timezone or layout.zone.key})
    if any(layout.sensors[name].batch is not None for name in targets):
        options = without_composites(options)
    named = {key for key, tag in layout.tags.items() if tags and tag.is_category}
    numeric = {*map(tag_key, tags), *(one.target_key for one in layout.sensors.values())}
    return read_plant_file(path, options, expected, WantedCategories(named, search, numeric))


def batch_end(context: ServiceContext, asset: Asset, batch: str) -> int | None:
    with context.database.read() as connection:
        span = asset.reader(connection).batch_span(batch)
    return span[1] if span else None


def _keep_tags(
    context: ServiceContext, actor: str, asset: Asset, tags: list[str], categories: Collection[str]
) -> Asset:
    """Staged samples are laid out by slot, so the asset gets its new slots first."""
    with context.database.alone() as connection:
        if asset.id != UNSAVED and assets.get(connection, asset.id) is None:
            raise just_deleted(asset.name)  # while its file was read; it must not come back
        name, asset = asset.name, Asset.find_or_make(connection, asset.name)
        layout = asset.layout
        new = [tag for tag in tags if tag in categories and not layout.tag(tag)]
        declared = [*layout.settings.tags, *(AssetTag(name=tag, kind="category") for tag in new)]
        settings = layout.settings.model_copy(update={"tags": declared}).model_dump(mode="json")
        assets.change_setup(connection, asset.id, slots=layout.slots_with(tags), settings=settings)
        audit.record(connection, actor, "asset.changed", None, asset=name, new_tags=len(tags))
    with context.database.read() as connection:
        return context.refreshed(connection, asset)


def _import(
    context: ServiceContext,
    actor: str,
    asset: Asset,
    sensors: Sequence[Sensor],
    load: FileData,
    results: Results,
    dry_run: bool,
    per_sensor: bool = False,
) -> ImportReport:
    """`sensors` are those that the file was read for, as they were then."""
    if not dry_run:
        remember_texts(context, load)
    for _ in range(MAX_ATTEMPTS):
        if asset.id != UNSAVED:
            with context.database.read() as connection:
                asset = context.refreshed(connection, asset)
                _require_same(sensors, context.sensors_of(connection, asset))
        staged = StagedImport(context.database, asset.state, dry_run)
        try:
            for chunk in sample_chunks(load, asset.layout.slots_with(load.columns)):
                staged.add(chunk)
            outcomes = (
                {}
                if asset.id == UNSAVED
                else _finish(context, actor, asset, results, staged, dry_run)
            )
            if outcomes is not None:
                return import_report(asset, load, results, staged, outcomes, dry_run, per_sensor)
        except AssetDeletedError:
            raise just_deleted(asset.name) from None
        finally:
            staged.discard()
    raise ConflictError("Other imports or changes keep overtaking this import. Try again.")


def remember_texts(context: ServiceContext, load: FileData) -> None:
    """Before the samples, so that no code is ever stored without its text."""
    if by_code := load.texts:
        with context.database.write() as connection:
            texts.remember(connection, by_code)


def _require_same(then: Sequence[Sensor], present: Sequence[Sensor]) -> None:
    """Another sensor of the same name, or another target, must not get the file's lab results."""
    targets = {sensor.id: sensor.settings.target_key for sensor in present}
    for sensor in then:
        if sensor.id not in targets:
            raise NotFoundError(f"The sensor {sensor.name!r} was just deleted or moved.", "sensor")
        if targets[sensor.id] != sensor.settings.target_key:
            message = f"The target of {sensor.name!r} was just changed. Import the file again."
            raise ConflictError(message, "sensor")


def _finish(
    context: ServiceContext,
    actor: str,
    asset: Asset,
    results: Results,
    staged: StagedImport,
    dry_run: bool,
) -> dict[str, ImportedResults] | None:
    """What became of each sensor's lab results, or None when the import must be staged again."""
    outcomes = {}
    database = context.database
    with database.read() if dry_run else database.write(patient=staged.has_begun) as connection:
        locked = context.refreshed(connection, asset, lock=not dry_run)
        if staged.overtaken(locked.state) or locked.layout.revision != asset.layout.revision:
            return None
        sensors = [one for one in context.sensors_of(connection, locked) if one.name in results]
        if gone := set(results) - {sensor.name for sensor in sensors}:
            raise NotFoundError(f"The sensor {min(gone)!r} was just deleted or moved.", "sensor")
        if not dry_run:
            publish_samples(connection, staged, locked)
        for sensor in sensors:
            outcomes[sensor.name] = enter_results(
                connection, actor, sensor, results[sensor.name], staged, dry_run
            )
        if not sensors and not dry_run and (staged.added or staged.updated):
            audit.record(
                connection,
                actor,
                "file.imported",
                None,
                asset=asset.name,
                samples=staged.added,
                **_updated(staged),
            )
    return outcomes


def enter_results(
    connection: Connection,
    actor: str,
    sensor: Sensor,
    results: Sequence[FileResult],
    staged: StagedImport,
    dry_run: bool,
) -> ImportedResults:
    """Once the samples are published. The audit log gets one entry for both."""
    outcome = import_results(connection, sensor, actor, results, dry_run)
    stored = {"samples": staged.added, "labels": outcome.stored} | _updated(staged)
    if not dry_run and any(stored.values()):
        audit.record(connection, actor, "file.imported", sensor.name, **stored)
    return outcome


def publish_samples(connection: Connection, staged: StagedImport, locked: Asset) -> None:
    """Make staged samples visible, and put the readings that they replace on record."""
    staged.publish(connection, locked.state)
    if staged.replaced is not None:
        span = staged.replaced[0], staged.last_replaced
        tags = locked.layout.keys_at(staged.replaced_slots)
        history_changes.withdraw_from_asset(connection, locked.id, span, tags)


def _updated(staged: StagedImport) -> dict[str, int]:
    return {"updated_samples": staged.updated} if staged.updated else {}


def sample_chunks(load: FileData, tags: Sequence[str]) -> Iterator[SampleSet]:
    """The file's samples, with one column for each of the asset's tags."""
    slot_of = {tag_key(tag): slot for slot, tag in enumerate(tags)}
    table, slots = load.table, [slot_of[tag_key(name)] for name in load.columns]
    times, start = table.times[load.rows], 0
    while start < len(times):
        last = times[min(start + CHUNK_CELLS // len(tags), len(times)) - 1]
        end = int(times.searchsorted(last, "right"))  # rows of one time stay together
        rows = load.rows[start:end]
        values = np.full((len(rows), len(tags)), np.nan)
        values[:, slots] = load.values(rows)
        values[np.isinf(values)] = np.nan
        batches = None if table.batches is None else table.batches[rows]
        yield SampleSet(times[start:end], values, batches)
        start = end


def import_report(
    asset: Asset,
    load: FileData,
    results: Results,
    staged: StagedImport,
    outcomes: Mapping[str, ImportedResults],
    dry_run: bool,
    per_sensor: bool,
) -> ImportReport:
    table, skipped = (
        load.table,
        sum((one.skipped for one in outcomes.values()), load.skipped.copy()),
    )
    skipped["sample already stored or repeated"] += len(load.rows) - staged.added - staged.updated
    sensors = [asset.layout.sensors[name] for name in results]
    used = {*map(tag_key, load.columns), *(one.target_key for one in sensors)}
    used |= {EXPORTED_RESULTS} if any(results.values()) else set()
    inputs = {tag_key(tag.name): tag.name for one in sensors for tag in one.measured_tags}
    times = [*table.times[load.rows[[0, -1]] if len(load.rows) else load.rows].tolist()]
    times += [result.drawn for own in results.values() for result in own]
    return ImportReport(
        samples=staged.added,
        labels=sum(one.stored for one in outcomes.values()),
        rejected=[why for one in outcomes.values() for why in one.rejected],
        labels_by_sensor={name: one.stored for name, one in outcomes.items()}
        if per_sensor
        else None,
        skipped=skipped.total(),
        skipped_why=dict(+skipped),
        updated_samples=staged.updated,
        bad_readings=dict(table.bad_readings),
        missing_inputs=[name for key, name in inputs.items() if key not in used],
        ignored_columns=[*(c for c in table.columns if tag_key(c) not in used), *table.left_out],
        first_time=to_datetime(min(times)) if times else None,
        last_time=to_datetime(max(times)) if times else None,
        understood=list(table.understood),
        warnings=list(table.warnings),
        dry_run=dry_run,
    )
