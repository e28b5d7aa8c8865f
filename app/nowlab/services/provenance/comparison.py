"""Compares what a version learned from with what is stored now.

Anything that differs calls for a new version. What was withdrawn also calls for a warning, for as
long as the version serves. Late data and retention do not: the version has learned nothing false.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sqlalchemy import Connection

from nowlab.messages.sensors import SensorSettings
from nowlab.services.labels import training_labels
from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.provenance import stretches
from nowlab.services.provenance.earlier import WindowRecord, possibly_withdrawn
from nowlab.services.provenance.fingerprints import (
    listed_fingerprints,
    withdrawn_fault_labels,
    withdrawn_results,
)
from nowlab.services.provenance.stretches import Stretch, Stretches
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig
from nowlab_models.data import FaultLabel, History, LabResult
from nowlab_models.registry import METHODS
from nowlab_storage.clock import to_iso
from nowlab_storage.historian import history_changes
from nowlab_storage.registry import provenance
from nowlab_storage.registry.provenance import SampleCheck
from nowlab_storage.registry.versions import TRAINING_REVISION, Version

NAMED = 3  # of the things that were withdrawn
QUICK_STRETCHES = 300  # at most so many are compared, unless it is done thoroughly


class Comparison:
    """Compares a sensor's versions with its present labels, samples and asset."""

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        results: TrainingResults | None = None,
        thorough: bool = False,
    ) -> None:
        """Sets up a comparison, which reads the database only when it is asked something.

        A `thorough` comparison, as in jobs, finds any change to a version's samples. Otherwise it
        looks only for what was withdrawn, which is quick enough for a request.
        """
        self.connection = connection
        self.sensor = sensor
        self.thorough = thorough
        self.results = results or TrainingResults(connection, sensor)
        self.checked: dict[int, SampleCheck] = {}  # by version id: findings for a job to store
        self._changes: dict[int, Changes] = {}
        # Versions share most of their stretches, which are read once.
        self.intact: dict[tuple[str, Stretch], bool] = {}

    def of(self, version: Version) -> "Changes":
        """Returns how the data that are stored now differ from what a version learned."""
        return self._changes.setdefault(version.version, Changes(self, version))

    @cached_property
    def withdrawals(self) -> list[history_changes.Withdrawal]:
        """Lists the periods in which the sensor's readings were replaced, removed or excluded."""
        return history_changes.withdrawals(self.connection, self.sensor.id)


@dataclass(frozen=True)
class Changes:
    """Tells how the present differs from what a version learned from, reading on demand."""

    comparison: Comparison
    version: Version

    @property
    def any(self) -> bool:
        """Says whether the labels or samples that the version learned from have changed.

        If so, no new version may be built on this one.
        """
        return self.labels or self.samples

    @cached_property
    def labels(self) -> bool:
        """Says whether the labels that the version learned have changed. New ones do not count."""
        if METHODS[self.version.method].classifies:
            return self._labels_differ(
                training_labels.usable_fault_labels(self._connection, self._sensor)
            )
        window = self.comparison.results.window(self._config.target_range)
        return self._labels_differ(window.results) or self._window_record.differs_from(window)

    @cached_property
    def results(self) -> list[LabResult]:
        """Lists all lab results that are usable now, from the version's first one onward."""
        return self.comparison.results.newest(self._config.target_range, self._window_record.place)

    @property
    def window_moved_on(self) -> bool:
        """Says whether the training window has moved past some of the version's results."""
        return (
            self.comparison.results.window(self._config.target_range).before
            > self._window_record.before
        )

    @property
    def samples(self) -> bool:
        """Says whether the samples that the version learned from have changed."""
        return self._other_asset is not None or self._sample_check.outdated

    def check_samples(self) -> SampleCheck:
        """Checks whether the version's training samples have since been added to, or corrected.

        A new finding also goes into `comparison.checked`, for a job to store.
        """
        return self._sample_check

    @property
    def history_touched(self) -> bool:
        """Says whether samples up to the version's last label were written since the last check."""
        since = self._unchecked_from
        return since is not None and since <= self.version.horizon

    @cached_property
    def withdrawn(self) -> str | None:
        """Describes the version's training data since corrected, removed or excluded, or None.

        The phrase names retracted or corrected labels, and replaced, removed or excluded readings.
        """
        if self._other_asset is not None:
            return f"the samples of the asset {self._other_asset!r}"
        found = list(self._withdrawn_labels())
        if (time := self._sample_check.withdrawn_at) is not None:
            found.insert(0, f"readings up to {to_iso(time)}, since replaced, removed or excluded")
        least = "at least " * bool(
            self._window_record.before
        )  # not all the earlier ones are examined
        more = f", and {least}{len(found) - NAMED} more" if found[NAMED:] else ""
        return ", and ".join(found[:NAMED]) + more or None

    @property
    def _connection(self) -> Connection:
        return self.comparison.connection

    @property
    def _sensor(self) -> Sensor:
        return self.comparison.sensor

    @cached_property
    def _config(self) -> TrainingConfig:
        return TrainingConfig(**self.version.config)

    @cached_property
    def _window_record(self) -> WindowRecord:
        """Returns the record of where the version's training window of lab results lay."""
        return WindowRecord.of(self.version)

    @cached_property
    def _source_sensor(self) -> Sensor | None:
        """Returns the sensor that the version transferred from, or None if there is none now."""
        name = self._config.source
        return Sensor.find(self._connection, name) if name else None

    @property
    def _other_asset(self) -> str | None:
        """Returns the asset that the version was trained on, if the sensor now reads another."""
        then: str | None = self.version.settings.get("asset")
        return None if then == self._sensor.settings.asset else then

    def _labels_differ(self, labels: Sequence[LabResult] | Sequence[FaultLabel]) -> bool:
        """Says whether the first `result_count` labels differ from those the version learned."""
        start = labels[: self.version.result_count]
        return training_labels.digest(start) != self.version.result_digest

    def _withdrawn_labels(self) -> Iterator[str]:
        """Yields a phrase for each learned label since retracted, corrected or left out."""
        connection, sensor, version = self._connection, self._sensor, self.version
        if METHODS[version.method].classifies:
            if self.labels:
                stored = provenance.fingerprints(connection, version.id)
                yield from withdrawn_fault_labels(connection, sensor, stored)
            return
        learned = possibly_withdrawn(connection, sensor, version, self.comparison.results)
        if self._source_sensor or self._labels_differ(self.results):
            learned += listed_fingerprints(provenance.fingerprints(connection, version.id))
        yield from withdrawn_results(
            connection, [sensor, *filter(None, [self._source_sensor])], learned
        )

    @cached_property
    def _last_check(self) -> SampleCheck:
        """Returns the stored outcome of the last check of this version's samples."""
        return provenance.last_check(self._connection, self.version.id)

    @property
    def _unchecked_from(self) -> int | None:
        """Returns the time from which samples may have changed since the last check, or None."""
        times = self._last_check.unchecked_from, self._sensor.state.changed_from
        return min((time for time in times if time is not None), default=None)

    @cached_property
    def _sample_check(self) -> SampleCheck:
        """Returns a check of the version's samples, redone only where they may have changed.

        A new finding goes into `comparison.checked`, for a job to store.
        """
        last, since = self._last_check, self._unchecked_from
        if since is None:
            return last
        stored = provenance.stretches(self._connection, self.version.id)
        if stored is None:  # it is older than their record
            found = SampleCheck(last.outdated or self.history_touched)
        elif last.withdrawn_at is None:
            learned = stretches.unpack_stretches(stored)
            found = self._compare_checksums(learned[learned["end"] >= since])
            found = found._replace(outdated=found.outdated or last.outdated)
        elif self.comparison.thorough:
            found = self._compare_checksums(
                stretches.unpack_stretches(stored)
            )  # the change may have been undone
        else:
            return last
        self.comparison.checked[self.version.id] = found
        return found

    def _compare_checksums(self, learned: Stretches) -> SampleCheck:
        """Compares the `learned` checksums with the stored samples, to find what has changed.

        A difference counts as withdrawn only in a time range where readings were replaced, removed
        or excluded after training. Any other, such as late data, only makes the version outdated,
        and only a thorough comparison looks for it.
        """
        since, thorough = self.version.summary.get(TRAINING_REVISION, 0), self.comparison.thorough
        later = [one for one in self.comparison.withdrawals if one.revision > since]
        touched = np.zeros(len(learned), bool)
        for one in later:
            touched |= (one.start <= learned["end"]) & (learned["start"] <= one.end)
        doubted, half = np.sort(learned[touched], order="end"), QUICK_STRETCHES // 2
        if not thorough and len(doubted) > QUICK_STRETCHES:
            doubted = np.delete(doubted, slice(half, -half))  # a change shows where it starts
        for stretch in stretches.list_stretches(doubted):
            if not self._is_intact(stretch):
                last = max(one.end for one in later if one.start <= stretch.end)
                return SampleCheck(True, min(stretch.end, last))
        return SampleCheck(
            thorough and not all(map(self._is_intact, stretches.list_stretches(learned)))
        )

    def _is_intact(self, stretch: Stretch) -> bool:
        """Says whether a time range's samples still match their checksum, and caches the answer."""
        known, key = self.comparison.intact, (self.version.setup_digest, stretch)
        if key not in known:
            history = self._source_history if stretch.of_source else self._history
            known[key] = history is not None and stretches.is_intact(history, stretch)
        return known[key]

    @cached_property
    def _history(self) -> History | None:
        """Opens the stored samples of the version's tags and range, or None if a tag is gone."""
        return self._history_of(self._sensor, self._config.target_range)

    @cached_property
    def _source_history(self) -> History | None:
        """Opens the samples of the transfer's source, or returns None if it or a tag is gone."""
        source = self._source_sensor
        return None if source is None else self._history_of(source, self._config.source_range)

    def _history_of(self, sensor: Sensor, span: tuple[int, int]) -> History | None:
        """Opens a sensor's history over `span`, with the tags that the version was trained on.

        The present settings do not matter. Returns None if the sensor no longer has one of the
        tags.
        """
        spec = self._config.spec(SensorSettings(**self.version.settings), self.version.method)
        layout = sensor.layout
        tags = set(spec.measured) - {spec.inputs[tag].name for tag in spec.estimated}
        if any(layout.present_key(name) not in layout.slots for name in tags):
            return None
        return training_labels.training_history(self._connection, sensor, spec, *span)
