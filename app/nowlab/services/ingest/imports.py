"""Loads a plant file into an asset and its sensors: all of it or, if anything fails, none."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError, NotFoundError
from nowlab.files.table import FileOrFrame, ReadOptions, Table, WantedCategories
from nowlab.messages.assets import AssetSettings
from nowlab.messages.base import parse_item
from nowlab.messages.files import ImportQuery, ImportReport, Only
from nowlab.services.asset import UNSAVED, Asset, AssetLayout, just_deleted
from nowlab.services.context import ServiceContext
from nowlab.services.feed_access import OwnFeeds
from nowlab.services.ingest.added_tags import add_asset_tags
from nowlab.services.ingest.category_logs import over_stored_samples
from nowlab.services.ingest.file_grades import is_only_on_lab_rows
from nowlab.services.ingest.file_selection import (
    BatchEnd,
    FileData,
    read_plant_file,
    select_for_targets,
    without_composites,
)
from nowlab.services.ingest.import_reports import import_report
from nowlab.services.ingest.pending_import import PendingImport, Results
from nowlab.services.preconditions import require_owner_as_seen
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import MICROSECOND
from nowlab_storage.historian import assets, texts

COMPARED_RESULTS = 200
MAX_ATTEMPTS = 5

Alongside = Callable[[Connection, PendingImport], None]  # runs in the publishing transaction


def import_file(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    """Imports a file into one sensor: the tags that its asset keeps, and its own lab results."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asset = context.asset(connection, sensor.state.asset)
    ends = partial(batch_end, context, asset)
    load = read_for_sensor(asset, name, path, query, query.only, ends, column=query.target_column)
    if len(load.rows):
        asset.require_open_to(allowed)
    load = over_stored_samples(context, asset, load)
    return import_report(
        _stage_and_publish(context, actor, asset, [sensor], load, {name: load.results}, query)
    )


def read_for_sensor(
    asset: Asset,
    name: str,
    path: FileOrFrame,
    options: ReadOptions,
    only: Only | None,
    ends: BatchEnd,
    upstream: Sequence[str] = (),
    column: str | None = None,
) -> FileData:
    """Reads a file's samples and results for one sensor.

    Results of the `upstream` sensors come too, each with its sensor's name and arrival time.
    `column` has the sensor's own results, if they are not under its target's name.
    """
    targets = _target_names(asset, [name, *upstream], only)
    if column is not None and name in targets:
        if tag_key(column) in {tag_key(t.name) for t in asset.layout.sensors[name].measured_tags}:
            raise InvalidError(f"{column!r} is an input, so it has no results.", "target_column")
        targets[name] = column
    tags = [] if only == "labels" else [tag.name for tag in asset.layout.tags.values()]
    table = _read_table(asset, path, options, tags, targets)
    load, by_target = select_for_targets(table, tags, list(targets.values()), ends)
    if column is not None and name in targets and column not in by_target:
        raise InvalidError(f"The file has no numeric column {column!r}.", "target_column")
    results = list(by_target.get(targets.get(name, ""), []))
    for sensor in upstream:
        delay = asset.layout.sensors[sensor].lab_delay // MICROSECOND
        results += [
            replace(one, sensor=sensor, arrived=one.arrived or one.last + delay * (not one.source))
            for one in by_target.get(targets.get(sensor, ""), [])
        ]
    return replace(load, results=results)


def import_into_asset(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    """Imports a file into an asset, which is created if it is new.

    A column named after a sensor's target gives lab results, and any other column is a tag.
    """
    if query.target_column is not None:
        message = "An asset may have several targets. Import the file into the sensor it is for."
        raise InvalidError(message, "target_column")
    with context.database.read() as connection:
        state = assets.find(connection, name)
        asset = context.asset(connection, state) if state else Asset.unsaved(name)
        sensors = context.sensors_of(connection, asset)
    asset.require_open_to(allowed)
    layout, targets = asset.layout, _target_names(asset, asset.layout.sensors, query.only)
    table = _read_table(asset, path, query, layout.slots, targets, search=query.only != "labels")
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
    if of_the_lab := {name for name in found if is_only_on_lab_rows(table, name, lab)}:
        load, results = select([name for name in tags if name not in of_the_lab])
    load = over_stored_samples(context, asset, load)
    by_sensor = {sensor: results.get(targets.get(sensor, ""), []) for sensor in layout.sensors}
    _require_agreeing_results(context, [sensor for sensor in sensors if by_sensor.get(sensor.name)])
    slots = layout.slots_with(load.columns)
    planned = AssetLayout(asset.state, layout.settings, slots, layout.sensors)
    with context.database.read() as connection:
        OwnFeeds(connection, allowed).require_no_others(planned)
    done = _stage_and_publish(context, actor, asset, sensors, load, by_sensor, query)
    return import_report(done, per_sensor=True)


def import_data(context: ServiceContext, actor: str, name: str, load: FileData) -> ImportReport:
    """Imports data that is already read into a scratch service's sensor, replacing conflicts."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asset = context.asset(connection, sensor.state.asset)
    query = ImportQuery(replace=True, keep_shifted=True)
    return import_report(
        _stage_and_publish(context, actor, asset, [sensor], load, {name: load.results}, query)
    )


def import_samples(
    context: ServiceContext,
    actor: str,
    asset: Asset,
    load: FileData,
    query: ImportQuery,
    alongside: Alongside,
) -> None:
    """Imports samples that came from no file, such as a fetch's, into an asset.

    `alongside` runs in the publishing transaction. If it raises, nothing is imported.
    """
    _stage_and_publish(context, actor, asset, [], load, {}, query, alongside)


def _require_agreeing_results(context: ServiceContext, takers: Sequence[Sensor]) -> None:
    """Raises if two sensors share a target's name but have different results for the same time.

    Such sensors measure different things, so one column of a file must not go to both.
    """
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


def _target_names(asset: Asset, sensors: Collection[str], only: Only | None) -> dict[str, str]:
    """Returns the target's name for each of these sensors, or {} if `only` is "samples"."""
    return {
        name: settings.target_tag.name
        for name, settings in asset.layout.sensors.items()
        if name in sensors and settings.target_tag and only != "samples"
    }


def _read_table(
    asset: Asset,
    path: FileOrFrame,
    query: ReadOptions,
    tags: Sequence[str],
    targets: Mapping[str, str],
    search: bool = False,
) -> Table:
    """Reads a file with the asset's zone, categories and spectra.

    `targets` are by sensor. With `search`, new columns of a few words are categories.
    """
    layout, expected = asset.layout, [*tags, *targets.values()]
    options = query.model_copy(update={"timezone": query.timezone or layout.zone.key})
    if any(layout.sensors[name].batch is not None for name in targets):
        options = without_composites(options)
    named = {key for key, tag in layout.tags.items() if tags and tag.is_category}
    numeric = {*map(tag_key, tags), *(one.target_key for one in layout.sensors.values())}
    spectra = {one.name: one.channels for one in layout.spectra.values() if tags}
    return read_plant_file(
        path, options, expected, WantedCategories(named, search, numeric), spectra
    )


def batch_end(context: ServiceContext, asset: Asset, batch: str) -> int | None:
    """Returns the time of a stored batch's last sample, or None."""
    with context.database.read() as connection:
        span = asset.reader(connection).batch_span(batch)
    return span[1] if span else None


def _stage_and_publish(
    context: ServiceContext,
    actor: str,
    asset: Asset,
    sensors: Sequence[Sensor],
    load: FileData,
    results: Results,
    query: ImportQuery,
    alongside: Alongside = lambda *_: None,
) -> PendingImport:
    """Stages and publishes an import, retrying up to MAX_ATTEMPTS if the asset changes meanwhile.

    `sensors` are the sensors as they were when the file was read. `alongside` is called in the
    publishing transaction.
    """
    if not query.dry_run:
        remember_texts(context, load)
    for _ in range(MAX_ATTEMPTS):
        with context.database.read() as connection:
            if asset.id != UNSAVED:
                asset = context.refreshed(connection, asset)
                _require_same_sensors(sensors, context.sensors_of(connection, asset))
            elif state := assets.find(connection, asset.name or ""):
                asset = context.asset(connection, state)
        pending = PendingImport(asset, load, results, query, query.dry_run)
        with pending.staging(context.database):
            unsaved = asset.id == UNSAVED and query.dry_run
            if unsaved or _finish(context, actor, pending, query.based_on, alongside):
                return pending
    raise ConflictError("Other imports or changes keep overtaking this import. Try again.")


def remember_texts(context: ServiceContext, load: FileData) -> None:
    """Stores the text of each category code in the file.

    Call it before storing the samples, so that no code is stored without its text.
    """
    if by_code := load.texts:
        with context.database.write() as connection:
            texts.remember(connection, by_code)


def _require_same_sensors(then: Sequence[Sensor], present: Sequence[Sensor]) -> None:
    """Refuses if a sensor has been replaced, or has another target, since the file was read."""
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
    pending: PendingImport,
    based_on: str | None,
    alongside: Alongside,
) -> bool:
    """Commits an import's prepared samples, results and new tags at once, and returns True.

    Returns False, with nothing changed, if the asset has changed and the import must be staged
    again.
    """
    database, dry_run = context.database, pending.dry_run
    changing = database.alone if pending.new_tags else database.write
    with database.read() if dry_run else changing(pending.staged.has_begun) as connection:
        if (locked := _lock_if_unchanged(connection, pending)) is None:
            return False
        sensors = [
            one for one in context.sensors_of(connection, locked) if one.name in pending.results
        ]
        if gone := set(pending.results) - {sensor.name for sensor in sensors}:
            raise NotFoundError(f"The sensor {min(gone)!r} was just deleted or moved.", "sensor")
        require_owner_as_seen(connection, pending.asset, pending.results, based_on)
        if pending.new_tags and not dry_run:
            categories = pending.load.table.categories
            locked = add_asset_tags(connection, actor, locked, pending.new_tags, categories)
        pending.publish(connection, actor, locked, sensors)
        alongside(connection, pending)
    return True


def _lock_if_unchanged(connection: Connection, pending: PendingImport) -> Asset | None:
    """Locks and returns an import's asset, or None if it has changed since the import began.

    A new asset is given its name here, unless the name was taken meanwhile. A dry run takes no
    lock.
    """
    then, staged = pending.asset, pending.staged
    state = assets.get(connection, staged.asset_id, lock=not pending.dry_run)
    if state is None:
        raise just_deleted(then.name)
    if then.id == UNSAVED:
        if assets.find(connection, then.name or ""):
            return None
        assets.change_setup(connection, state.id, name=then.name)
        return Asset(state._replace(name=then.name), then.layout)
    unchanged = (state.id, state.settings_revision) == then.layout.revision
    return (
        Asset(state, then.layout) if unchanged and not staged.is_stale(connection, state) else None
    )
