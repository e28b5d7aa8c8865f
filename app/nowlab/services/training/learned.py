"""Puts on record what a training run learns from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from nowlab.services.provenance.earlier import WindowRecord, earlier_fingerprints
from nowlab.services.provenance.fingerprints import fingerprints
from nowlab.services.provenance.stretches import RecordedHistory, Stretches, unpack_stretches
from nowlab.services.sensor import Sensor
from nowlab.services.training.training_run import TrainingRun
from nowlab_models.contract import Model, Regressor
from nowlab_models.data import LabResult
from nowlab_models.preprocessing.alignment import PERIOD_ROWS
from nowlab_models.registry import METHODS
from nowlab_storage.clock import from_seconds
from nowlab_storage.registry.provenance import Provenance
from nowlab_storage.registry.versions import Version


class Inheritance(NamedTuple):
    """The records of the version that a run goes on from, which are not taken again."""

    version: Version
    stretches: bytes
    earlier: bytes


class RunRecord:
    """Notes which samples and earlier results a run reads. Training must read through `data`."""

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        run: TrainingRun,
        base: Inheritance | None = None,
    ) -> None:
        """Wraps the run's histories so that every read of samples leaves a checksum.

        `data` is the run's data with those wrappers, for the sensor and for a transfer's source.
        The sample of each lab result is recorded at once. `base` has the records of the version
        that is being updated: what they cover is not recorded again.
        """
        data, self._run, self._base = run.data, run, base
        self._has_read_earlier = False
        self._inherited = inherited = unpack_stretches(base.stretches if base else b"")
        by_batch = data.spec.batch is not None
        own_reads = RecordedHistory(data.history, _checksummed_until(run), inherited)
        new_results = data.results[base.version.result_count if base else 0 :]
        own_reads.take_results(new_results, sensor.reader(connection) if by_batch else None)
        self._histories = [own_reads]
        self.data = replace(data, history=own_reads, earlier=self._earlier_results)
        if data.source and (source := Sensor.find(connection, run.config.source or "")):
            results = data.source.results
            until = from_seconds(max((one.drawn for one in results), default=0.0))
            source_reads = RecordedHistory(data.source.history, until, inherited, of_source=True)
            if base is None:
                source_reads.take_results(results, source.reader(connection) if by_batch else None)
            self._histories.append(source_reads)
            self.data = replace(self.data, source=replace(data.source, history=source_reads))

    def window(self) -> WindowRecord:
        """Returns the record of the run's window of results. Call it after training."""
        run = self._run
        if self._has_read_earlier:
            return replace(run.window_record, digest=run.window.earlier_digest)
        digest = WindowRecord.of(self._base.version).digest if self._base else None
        return replace(run.window_record, digest=digest)

    def provenance(self, model: Model) -> Provenance:
        """Returns the records to store with the model that was trained."""
        parts = [self._inherited, *(history.stretches() for history in self._histories)]
        earlier = self._base.earlier if self._base else b""
        if self._has_read_earlier and not earlier:
            earlier = earlier_fingerprints(self._run.window.earlier)
        stretches = b"".join(part.tobytes() for part in parts)
        return Provenance(
            _label_fingerprints(self._run, model, unpack_stretches(stretches)), earlier, stretches
        )

    def _earlier_results(self) -> Sequence[LabResult]:
        """Returns the results from before the training window, and notes that they were read."""
        self._has_read_earlier = True
        return self._run.window.earlier


def _checksummed_until(run: TrainingRun) -> int:
    """Returns the time up to which the samples that a training run reads get checksums.

    An ensemble never reads past its last result. Other methods read up to the newest sample, but
    the last PERIOD_ROWS are left out, since gateways may still revise them. The time is never
    before the run's last label.
    """
    history = run.data.history
    if METHODS[run.data.spec.method].members or not (span := history.span()):
        start = run.window.start  # an earlier result was drawn by then
        return max(run.horizon, start.known) if start else run.horizon
    settled = history.before(span[1], PERIOD_ROWS).times[0]  # gateways revise the rest
    return max(run.horizon, from_seconds(settled))


def _label_fingerprints(run: TrainingRun, model: Model, samples: Stretches) -> bytes:
    """Returns fingerprints of a run's labels, without results that had no sample or are suspect."""
    data = run.data
    unlearned = set(samples["key"][~samples["joined"]].tolist())
    unlearned |= set(model.suspects if isinstance(model, Regressor) else ())
    results = [*data.results, *(data.source.results if data.source else ())]
    return fingerprints(data.fault_labels or [one for one in results if one.key not in unlearned])
