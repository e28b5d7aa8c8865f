"""One attempt to import a file: staged where no reader looks, then published in one transaction."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.files.table import FileResult
from nowlab.messages.files import ImportOptions, Replacements
from nowlab.messages.imports import ImportSummary
from nowlab.services.asset import UNSAVED, Asset, just_deleted
from nowlab.services.ingest import misfits, replacements, shifted_history
from nowlab.services.ingest.file_samples import sample_chunks
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.ingest.series_shifts import Shift
from nowlab.services.labels.import_marks import stored_form
from nowlab.services.labels.importing import ImportedResults, import_results
from nowlab.services.sensor import Sensor
from nowlab_storage.admin import audit
from nowlab_storage.clock import to_datetime
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.historian import assets, history_changes, import_log
from nowlab_storage.historian.staging import AssetDeletedError, StagedImport
from nowlab_storage.labels.results import StoredResult

DIGESTED_ROWS = 1000

Results = Mapping[str, Sequence[FileResult]]  # by sensor
# Samples stored and samples in all. If it raises, nothing is imported.
Progress = Callable[[int, int], None]


class PendingImport:
    """Compares a file with an asset and its sensors, and stores it only as its options allow."""

    def __init__(
        self,
        asset: Asset,
        load: FileData,
        results: Results,
        options: ImportOptions,
        dry_run: bool = False,
    ) -> None:
        self.asset = asset
        self.load = load
        self.results = results
        self.dry_run = dry_run
        self.new_tags = asset.layout.slots_with(load.columns)[asset.layout.width :]
        self.outcomes: dict[str, ImportedResults] = {}
        self.replaces: Replacements | None = None
        self.refusal: str | None = None  # of a dry run
        self.import_id: int | None = None
        self._options = options
        self._shifts: list[Shift] = []
        self._misfit: str | None = None

    @contextmanager
    def staging(self, database: Database, progress: Progress = lambda *_: None) -> Iterator[None]:
        """Writes the file's samples where no reader sees them, for the `with` block to publish.

        It first checks whether the file is shifted in time or unlike the stored history. Samples
        not published are discarded at the end. A new asset has no name until publishing, so nobody
        finds the asset and its name stays free.
        """
        state, options = self.asset.state, self._options
        if not options.keep_shifted:
            with database.read() as connection:
                self._shifts = shifted_history.sample_shifts(connection, self.asset, self.load)
                if not self._shifts:
                    self._misfit = misfits.unlike_readings_warning(
                        connection, self.asset, self.load
                    )
        only_counts = self.dry_run or (bool(self._shifts or self._misfit) and not options.replace)
        self.staged = StagedImport(database, state, only_counts, options.replace)
        if makes_asset := state.id == UNSAVED and not self.dry_run:
            with database.write() as connection:
                self.staged = StagedImport(database, assets.create(connection, None))
                self.staged.begin(connection)
        try:
            done = 0
            for chunk in sample_chunks(self.load, [*self.asset.layout.slots, *self.new_tags]):
                progress(done, len(self.load.rows))
                self.staged.add(chunk)
                done += len(chunk)
            progress(done, len(self.load.rows))
            yield
        except AssetDeletedError:
            raise just_deleted(self.asset.name) from None
        finally:
            self.staged.discard()
            if makes_asset:
                with suppress(StorageUnavailableError), database.write() as connection:
                    assets.remove_unused(connection)

    def publish(
        self, connection: Connection, actor: str, locked: Asset, sensors: Sequence[Sensor]
    ) -> None:
        """Makes the staged samples visible, stores the lab results, and logs the import.

        The `locked` asset must already have the file's tags. Without `replace`, it refuses a file
        that would replace stored data, or seems shifted in time or of other equipment. A dry run
        stores nothing, and keeps the message in `refusal`.
        """
        staged, shifts = self.staged, list(self._shifts)
        for sensor in sensors:
            results = self.results[sensor.name]
            copies: dict[FileResult, StoredResult] = {}
            if not self._options.keep_shifted:
                copies, result_shifts = shifted_history.shifted_results(
                    connection, sensor, results, self._shifts
                )
                shifts += result_shifts
            self.outcomes[sensor.name] = import_results(
                connection, sensor, actor, results, self.dry_run, copies
            )
        outcomes = list(self.outcomes.values())
        self.replaces = replacements.replacements_of(
            connection, locked, staged, outcomes, shifts, self._misfit
        )
        if self.replaces and not self._options.replace:
            self.refusal = replacements.refusal_message(self.replaces, locked, staged)
            if not self.dry_run:
                raise ConflictError(self.refusal, "replace")
        if self.dry_run:
            return
        if staged.changes_samples or self.new_tags or any(one.stored for one in outcomes):
            self.import_id = self._publish_samples(connection, locked)
            self._write_logs(connection, actor, self.import_id, sensors)
        elif earlier := import_log.with_digest(connection, locked.id, self._content_hash):
            self.import_id = earlier.id

    @cached_property
    def span(self) -> tuple[int, int] | None:
        """Returns the first and last time of the file's samples and results, or None if empty."""
        rows = self.load.rows
        times = self.load.table.times[rows[[0, -1]] if len(rows) else rows].tolist()
        times += [result.drawn for own in self.results.values() for result in own]
        return (min(times), max(times)) if times else None

    def _publish_samples(self, connection: Connection, locked: Asset) -> int:
        """Makes the staged samples visible, and returns the import's id.

        If the same history was stored at shifted times, that copy is removed.
        """
        staged = self.staged
        staged.publish(connection, locked.state, even_empty=True)
        import_id = staged.begin(connection)
        if staged.replaced:
            span = staged.examples[0].time, staged.last_replaced
            tags = locked.layout.keys_at(staged.replaced_slots)
            history_changes.withdraw_from_asset(connection, locked.id, span, tags)
        if self.replaces:
            self.replaces.readings += shifted_history.remove_shifted_copy(
                connection, locked, import_id, self.load, self._shifts
            )
        return import_id

    def _write_logs(
        self, connection: Connection, actor: str, import_id: int, sensors: Sequence[Sensor]
    ) -> None:
        """Writes the import's summary to the import log and the audit log."""
        staged, outcomes = self.staged, self.outcomes
        first, last = map(to_datetime, self.span) if self.span else (None, None)
        summary = ImportSummary(
            kind="import",
            actor=actor,
            file_name=self._options.file_name,
            samples=staged.added,
            updated_samples=staged.updated,
            labels=sum(one.stored for one in outcomes.values()),
            replaced_readings=self.replaces.readings if self.replaces else 0,
            replaced_labels=self.replaces.labels if self.replaces else 0,
            new_tags=self.new_tags,
            first_time=first,
            last_time=last,
        )
        takers = [one.id for one in sensors if outcomes[one.name].stored]
        concerns = {"sensor_ids": takers, "only_labels": not (len(self.load.rows) or self.new_tags)}
        width = self.asset.layout.width
        import_log.change(
            connection,
            import_id,
            state="done",
            digest=self._content_hash,
            summary=summary.model_dump(mode="json") | concerns,
            new_slots=list(range(width, width + len(self.new_tags))),
            labels=stored_form({k: m for one in outcomes.values() for k, m in one.marks.items()}),
        )
        updated = {"updated_samples": staged.updated} if staged.updated else {}
        for name, outcome in outcomes.items():
            stored = {"samples": staged.added, "labels": outcome.stored} | updated
            if any(stored.values()):
                audit.record(connection, actor, "file.imported", name, **stored)
        if not sensors and staged.changes_samples:
            detail = {"asset": self.asset.name, "samples": staged.added} | updated
            audit.record(connection, actor, "file.imported", None, **detail)

    @cached_property
    def _content_hash(self) -> str:
        """Returns a hash of a selection of the file's content, so that a retry finds its import."""
        load = self.load
        rows = load.rows[:: len(load.rows) // DIGESTED_ROWS + 1]
        parts = [np.array([len(load.rows)]), load.table.times[rows], load.values(rows)]
        parts += [np.array([(r.drawn, r.value) for r in own]) for own in self.results.values()]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
