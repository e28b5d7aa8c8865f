"""Compares what a version learned from with what is stored now.

Anything that differs calls for a new version. What was withdrawn also calls for a warning, for as
long as the version serves. Late data and retention do not: the version has learned nothing false.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from nowlab.messages.sensors import SensorSettings
from nowlab.services.ingest.retention_needs import KEPT_RESULTS
from nowlab.services.labels import training_labels
from nowlab.services.provenance import stretches
from nowlab.services.provenance.fingerprints import PresentResults, withdrawn_fault_labels
from nowlab.services.provenance.stretches import Stretch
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


class Comparison:
    """Compares a sensor's versions with its present labels, samples and asset."""

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        results: list[LabResult] | None = None,
        thorough: bool = False,
    ) -> None:
        """`results` are the usable ones. Only a `thorough` one tells more than `withdrawn`."""
        self.connection = connection
        self.sensor = sensor
        self.thorough = thorough
        self.results = (
            training_labels.usable_results(connection, sensor) if results is None else results
        )
        self.checked: dict[int, SampleCheck] = {}  # by version id: findings for a job to store
        self._changes: dict[int, Changes] = {}
        # Versions share most of their stretches and results, which are read once.
        self.intact: dict[tuple[str, Stretch], bool] = {}
        self.stored_results: dict[str | None, PresentResults] = {}

    def of(self, version: Version) -> "Changes":
        return self._changes.setdefault(version.version, Changes(self, version))

    @cached_property
    def withdrawals(self) -> list[history_changes.Withdrawal]:
        return history_changes.withdrawals(self.connection, self.sensor.id)


@dataclass(frozen=True)
class Changes:
    """Tells how the present differs from what a version learned from, reading on demand."""

    comparison: Comparison
    version: Version

    @property
    def any(self) -> bool:
        """Tell whether no later version may be built on it. Later results do not count."""
        return self.labels or self.samples

    @cached_property
    def labels(self) -> bool:
        """Tell whether its labels are no longer the start of the present ones."""
        labels: Sequence[LabResult] | Sequence[FaultLabel]
        if METHODS[self.version.method].classifies:
            labels = training_labels.usable_fault_labels(self._connection, self._sensor)
        else:
            labels = self._config.own_results(self.comparison.results)
        start = labels[: self.version.result_count]
        return training_labels.digest(start) != self.version.result_digest

    @property
    def samples(self) -> bool:
        return self._other_asset is not None or self._sample_check.outdated

    def check_samples(self) -> SampleCheck:
        """Compare its samples, if any may have changed since that was last done."""
        return self._sample_check

    @property
    def history_touched(self) -> bool:
        """Tell whether any sample before its last label was written since the last job."""
        since = self._unchecked_from
        return since is not None and since <= self.version.horizon

    @cached_property
    def withdrawn(self) -> str | None:
        """Names what it learned from that no longer holds, if anything."""
        if self._other_asset is not None:
            return f"the samples of the asset {self._other_asset!r}"
        found = list(self._withdrawn_labels())
        if (time := self._sample_check.withdrawn_at) is not None:
            found.insert(0, f"readings up to {to_iso(time)}, since replaced, removed or excluded")
        more = f", and {len(found) - NAMED} more" if found[NAMED:] else ""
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
    def _source(self) -> Sensor | None:
        name = self._config.source
        return Sensor.find(self._connection, name) if name else None

    @property
    def _other_asset(self) -> str | None:
        then: str | None = self.version.settings.get("asset")
        return None if then == self._sensor.settings.asset else then

    def _withdrawn_labels(self) -> Iterator[str]:
        if not (self.labels or self._source):
            return
        learned = provenance.fingerprints(self._connection, self.version.id)
        if METHODS[self.version.method].classifies:
            yield from withdrawn_fault_labels(self._connection, self._sensor, learned)
            return
        known, source = self.comparison.stored_results, self._config.source
        if source not in known:
            owners = [self._sensor, *filter(None, [self._source])]
            known[source] = PresentResults(self._connection, owners)
        yield from known[source].withdrawn(learned)

    @cached_property
    def _last_check(self) -> SampleCheck:
        return provenance.last_check(self._connection, self.version.id)

    @property
    def _unchecked_from(self) -> int | None:
        times = self._last_check.unchecked_from, self._sensor.state.changed_from
        return min((time for time in times if time is not None), default=None)

    @cached_property
    def _sample_check(self) -> SampleCheck:
        last, since = self._last_check, self._unchecked_from
        if since is None:
            return last
        stored = provenance.stretches(self._connection, self.version.id)
        if stored is None:  # it is older than their record
            found = SampleCheck(last.outdated or self.history_touched)
        elif last.withdrawn_at is None:
            found = self._compare([one for one in stretches.unpacked(stored) if one.end >= since])
            found = found._replace(outdated=found.outdated or last.outdated)
        elif self.comparison.thorough:
            found = self._compare(stretches.unpacked(stored))  # the change may have been undone
        else:
            return last
        self.comparison.checked[self.version.id] = found
        return found

    def _compare(self, learned: list[Stretch]) -> SampleCheck:
        """A stretch that differs is withdrawn only if a later withdrawal touches it."""
        since = self.version.summary.get(TRAINING_REVISION, 0)
        later = [one for one in self.comparison.withdrawals if one.revision > since]
        touched = [
            stretch
            for stretch in sorted(learned, key=lambda one: one.end)
            if any(one.start <= stretch.end and stretch.start <= one.end for one in later)
        ]
        if not self.comparison.thorough and len(touched) > KEPT_RESULTS:
            del touched[KEPT_RESULTS // 2 : -KEPT_RESULTS // 2]  # a change shows where it starts
        for stretch in touched:
            if not self._is_intact(stretch):
                return SampleCheck(True, stretch.end)
        return SampleCheck(self.comparison.thorough and not all(map(self._is_intact, learned)))

    def _is_intact(self, stretch: Stretch) -> bool:
        known, key = self.comparison.intact, (self.version.setup_digest, stretch)
        if key not in known:
            history = self._source_history if stretch.of_source else self._history
            known[key] = history is not None and stretches.is_intact(history, stretch)
        return known[key]

    @cached_property
    def _history(self) -> History | None:
        results = self._config.own_results(self.comparison.results)
        return self._history_of(self._sensor, results, self._config.target_range)

    @cached_property
    def _source_history(self) -> History | None:
        if (source := self._source) is None:
            return None
        span = self._config.source_range
        results = training_labels.source_results(self._connection, source, *span)
        return self._history_of(source, results, span)

    def _history_of(
        self, sensor: Sensor, results: list[LabResult], span: tuple[int, int]
    ) -> History | None:
        """Open the tags that the version read, whatever the settings. None if one is gone."""
        spec = self._config.spec(SensorSettings(**self.version.settings), self.version.method)
        layout = sensor.layout
        if any(layout.present_key(name) not in layout.slots for name in spec.measured):
            return None
        return training_labels.training_history(self._connection, sensor, spec, results, *span)
