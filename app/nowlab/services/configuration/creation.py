"""Makes a sensor together with its history: all of it or, whatever fails, none.

The samples are staged where no reader looks. One transaction then makes the sensor, publishes them
and enters the lab results.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from nowlab.conversion.formulas import FormulaError
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.files.table import ReadOptions
from nowlab.messages.extras import SensorExtras
from nowlab.messages.files import ImportReport, NewSensorQuery, NewSensorReport
from nowlab.messages.sensors import SensorSettings
from nowlab.services.asset import UNSAVED, Asset
from nowlab.services.attempts import Attempt
from nowlab.services.configuration import placement, sensors, upstream_links
from nowlab.services.configuration.consequences import lost_access_warnings
from nowlab.services.configuration.extras import add_extras
from nowlab.services.configuration.grades import require_real_grades
from nowlab.services.context import ServiceContext
from nowlab.services.feed_access import OwnFeeds
from nowlab.services.ingest import imports
from nowlab.services.ingest.file_pairs import (
    about_lab_file,
    batch_ends,
    options_for_pair,
    require_overlap,
)
from nowlab.services.ingest.file_selection import BatchEnd, FileData
from nowlab.services.ingest.import_reports import import_report
from nowlab.services.ingest.pending_import import PendingImport, Progress
from nowlab.services.sensor import Sensor
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.historian import assets

Files = tuple[Path, Path | None]  # a history, and its lab file


@dataclass(frozen=True)
class NewSensor:
    """A request to make a sensor together with its history."""

    name: str
    settings: SensorSettings
    allowed: Collection[str] | None = None  # the sensors that the sender's key covers
    attempt: Attempt = field(default_factory=Attempt)
    extras: SensorExtras | None = None
    source_files: Files | None = None  # if the extras name a source

    @property
    def source(self) -> "NewSensor | None":
        """Returns the second sensor that this request makes, as a transfer source, or None."""
        if (source := self.extras.source if self.extras else None) is None:
            return None
        if source.name == self.name:
            raise InvalidError("The source needs a name of its own.", "transfer.source.name")
        return NewSensor(source.name, source.settings, self.allowed, extras=SensorExtras())

    def future_asset(self, connection: Connection) -> Asset:
        """Returns the asset as it would be with this sensor added, and stores nothing.

        Raises if the sensor cannot be made, as when its name is taken or its settings are invalid.
        """
        sensors.check_settings(self.settings)
        if Sensor.find(connection, self.name) is not None:
            raise ConflictError(
                f"The sensor {self.name!r} exists already. Take another name.", "sensor"
            )
        named = self.settings.asset
        if state := assets.find(connection, named) if named else None:
            asset = Asset.load(connection, state)
            asset.require_open_to(self.allowed)
        else:
            asset = Asset.unsaved(named)
        settings = placement.with_timezone(asset, self.name, self.settings)
        layout = placement.layout_with(asset, self.name, settings)
        upstream_links.require_sound_links(layout.sensors)
        OwnFeeds(connection, self.allowed).require_no_others(layout)
        return replace(asset, layout=layout)


def check_new_sensor(context: ServiceContext, new: NewSensor) -> None:
    """Raises if the sensor or its transfer source cannot be made. Call it before the upload.

    A retry of a request that has already made the sensor passes.
    """
    try:
        with context.database.read() as connection:
            new.attempt.outcome(connection)
            for one in filter(None, (new, new.source)):
                one.future_asset(connection)
    except ConflictError:
        if _report_of_earlier_try(context, new) is None:
            raise


def create_sensor(
    context: ServiceContext,
    actor: str,
    new: NewSensor,
    history: Path,
    lab: Path | None,
    reading: NewSensorQuery,
    progress: Progress = lambda done, total: None,
) -> NewSensorReport:
    """Makes a sensor and imports its files, all or nothing, and returns the report.

    A retry of the same request returns the import reports of the first attempt.
    """
    try:
        report = _create(context, actor, new, (history, lab), reading, progress)
    except ConflictError:
        if (earlier := _report_of_earlier_try(context, new)) is None:
            raise
        return earlier
    if new.attempt.key:  # without these reports, a retry still knows its sensor
        with suppress(StorageUnavailableError), context.database.write() as connection:
            reports = {"imports": [one.model_dump(mode="json") for one in report.imports]}
            new.attempt.record(connection, **(new.attempt.outcome(connection) or {}) | reports)
    return report


def _report_of_earlier_try(context: ServiceContext, new: NewSensor) -> NewSensorReport | None:
    """Returns the report of this same request, if it has already made the sensor. Else None."""
    with context.database.read() as connection:
        outcome, found = new.attempt.outcome(connection), Sensor.find(connection, new.name)
    if outcome is None or found is None or found.id != outcome["sensor"]:
        return None
    return NewSensorReport(sensor=sensors.get_sensor(context, new.name), imports=outcome["imports"])


def _create(
    context: ServiceContext,
    actor: str,
    new: NewSensor,
    files: Files,
    reading: NewSensorQuery,
    progress: Progress,
) -> NewSensorReport:
    """Writes the samples unseen by readers, then makes the sensor and shows them in one commit.

    If another import or change reaches the asset in between, it stages them again.
    """
    drafts = [_Draft(context, new, files, reading)]
    if new.source and new.source_files:
        drafts.append(_Draft(context, new.source, new.source_files, reading))
    for _ in range(imports.MAX_ATTEMPTS):
        with ExitStack() as stack:
            for draft in drafts:
                stack.enter_context(draft.staging(context.database, progress))
            connection = stack.enter_context(context.database.alone(patient=True))
            if stale := [draft for draft in drafts if draft.is_stale(connection)]:
                for draft in stale:
                    draft.asset = _require_compatible_asset(
                        draft.asset, draft.new.future_asset(connection)
                    )
                continue
            for draft in reversed(drafts):
                draft.publish(connection, actor)
        reports = drafts[0].reports()
        with context.database.read() as connection:
            shut_out = lost_access_warnings(connection, context.sensor(connection, new.name))
        reports[0].warnings = [*reports[0].warnings, *shut_out]
        return NewSensorReport(sensor=sensors.get_sensor(context, new.name), imports=reports)
    raise ConflictError("Other imports or changes keep overtaking this one. Try again.")


class _Draft:
    """A sensor that is yet to be made, with its files read."""

    def __init__(
        self, context: ServiceContext, new: NewSensor, files: Files, reading: NewSensorQuery
    ) -> None:
        """Reads and checks the sensor's files, and stores the category texts found in them."""
        self.new, self._reading = new, reading
        with context.database.read() as connection:
            self.asset = asset = new.future_asset(connection)
            state = assets.find(connection, asset.name) if asset.name else None
            kept = Asset.load(connection, state).layout.slots if state else []
        samples, results = _read_files(context, asset, new.name, *files, reading)
        self._files = [samples] if results is None else [samples, results]
        _require_formula_tags(new.settings, [*kept, *samples.columns])
        imports.remember_texts(context, samples)

    def staging(self, database: Database, progress: Progress) -> AbstractContextManager[None]:
        """Returns a context in which the samples are staged, unseen by readers."""
        results = {self.new.name: self._files[-1].results}
        self._pending = PendingImport(self.asset, self._files[0], results, self._reading)
        return self._pending.staging(database, progress)

    def is_stale(self, connection: Connection) -> bool:
        """Locks the asset, and says whether it has changed since the samples were prepared."""
        staged = self._pending.staged
        locked = assets.get(connection, staged.asset_id, lock=True)
        moved = self.new.future_asset(connection).layout.revision != self.asset.layout.revision
        return locked is None or staged.is_stale(connection, locked) or moved

    def publish(self, connection: Connection, actor: str) -> None:
        """Makes the sensor, and stores its staged samples, its lab results and its extras.

        The extras are exclusions, fault labels and a transfer. It also records the attempt, so that
        a retry is recognised.
        """
        new, pending = self.new, self._pending
        locked = assets.get(connection, pending.staged.asset_id)
        assert locked is not None
        if self.asset.id == UNSAVED:
            assets.change_setup(connection, locked.id, name=self.asset.name)
        home = Asset.load(connection, assets.get(connection, locked.id) or locked)
        sensors.add_sensor(connection, actor, new.name, new.settings, home)
        sensor = Sensor.find(connection, new.name)
        assert sensor is not None
        pending.publish(connection, actor, Asset.load(connection, locked), [sensor])
        require_real_grades(connection, new.name)
        if new.extras is not None:
            if rejected := pending.outcomes[new.name].rejected:
                raise ConflictError(f"A lab result of {new.name!r} is refused. {rejected[0]}")
            add_extras(connection, actor, new.name, new.extras)
        new.attempt.record(connection, sensor=sensor.id, imports=[])

    def reports(self) -> list[ImportReport]:
        """Returns an import report for each file: the history first, then any lab file."""
        return [import_report(self._pending, one) for one in self._files]


def _read_files(
    context: ServiceContext,
    asset: Asset,
    name: str,
    history: Path,
    lab: Path | None,
    reading: NewSensorQuery,
) -> tuple[FileData, FileData | None]:
    """Reads the history file and any lab file, and returns their data in that order.

    With no lab file, or an empty history file, the one file's data comes first, and then None.
    """
    read = partial(imports.read_for_sensor, asset, name, column=reading.target_column)
    stored_end = partial(imports.batch_end, context, asset)
    if lab is None:
        return read(history, reading, None, stored_end), None
    if not history.stat().st_size:
        if not asset.state.sample_count:
            raise InvalidError("Without a history file, name an asset that has samples.", "asset")
        own = reading.lab_reading.model_dump(exclude_unset=True) if reading.lab_reading else {}
        return _read_results(read, lab, reading.model_copy(update=own), stored_end), None
    options, lab_options = options_for_pair(history, lab, reading, reading.lab_reading)
    samples = read(history, options, "samples", stored_end)
    ends = batch_ends(samples)
    results = _read_results(read, lab, lab_options, lambda one: ends.get(one) or stored_end(one))
    if not asset.state.sample_count:
        require_overlap(samples, results.results, asset.layout.zone.key)
    return samples, results


def _read_results(
    read: Callable[..., FileData], lab: Path, options: ReadOptions, ends: BatchEnd
) -> FileData:
    """Reads the lab results in a lab file, and refuses a file that has none of the target."""
    with about_lab_file():
        results = read(lab, options, "labels", ends)
        if not results.results:
            raise InvalidError("It has no result of the target.")
    return results


def _require_formula_tags(settings: SensorSettings, tags: Collection[str]) -> None:
    """Refuses a formula that names a tag which neither the file nor the asset has."""
    known = set(map(tag_key, tags))
    for formula in settings.all_formulas:
        for mention in (one for one in formula.mentions if tag_key(one.name) not in known):
            why = f"the file has no column {mention.name!r}"
            raise InvalidError(str(FormulaError(formula.text, mention.start, why)), "inputs")


def _require_compatible_asset(then: Asset, present: Asset) -> Asset:
    """Returns `present`, or raises if that asset has changed its zone or lost a tag since `then`.

    `then` is the asset for which the files were read.
    """
    if (
        present.layout.zone != then.layout.zone
        or then.layout.tags.keys() - present.layout.tags.keys()
    ):
        raise ConflictError(f"The asset {then.name!r} was just changed. Try again.", "asset")
    return present
