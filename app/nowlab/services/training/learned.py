"""Puts on record what a training run learns from."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from nowlab.services.provenance.fingerprints import fingerprints
from nowlab.services.provenance.stretches import Stretch, StretchReader
from nowlab.services.sensor import Sensor
from nowlab.services.training.training_run import TrainingRun
from nowlab_models.contract import Model, Regressor
from nowlab_models.data import Rows
from nowlab_models.preprocessing.memory_history import MappedHistory
from nowlab_models.registry import METHODS
from nowlab_storage.clock import from_seconds


class SampleRecord:
    """Takes the stretches of a run. Training must read its samples through `data`.

    Those of the labels are taken first, so that one that changes during training shows as changed.
    """

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        run: TrainingRun,
        inherited: Sequence[Stretch] | None = None,
        done: int = 0,
    ) -> None:
        """`inherited` are those of the version that it goes on from, which had `done` results."""
        data, self._horizon = run.data, run.horizon
        self._read: set[tuple[int, int]] = set()
        self.data = replace(data, history=MappedHistory(data.history, self._noted))
        self._own = own = StretchReader(data.history, sensor.reader(connection), data.spec)
        self._taken = [*(inherited or ()), *own.of_results(data.results, done)]
        if inherited is not None:
            return
        self._taken += own.of_fault_labels(data.fault_labels)
        if not METHODS[data.spec.method].members:  # an ensemble never reads past its last result
            self._taken += own.unlabeled()
        if data.source and (source := Sensor.find(connection, run.config.source or "")):
            theirs = StretchReader(data.source.history, source.reader(connection), data.spec, True)
            self._taken += theirs.of_results(data.source.results)

    def stretches(self) -> list[Stretch]:
        """List them after training, with whatever else it has read, as for the usual ranges."""
        read = [(start, min(end, self._horizon)) for start, end in self._read]
        self._taken += self._own.beside(self._taken, read)
        return list(self._taken)

    def _noted(self, rows: Rows) -> Rows:
        if len(rows):
            self._read.add((from_seconds(rows.times[0]), from_seconds(rows.times[-1])))
        return rows


def learned_labels(run: TrainingRun, model: Model, samples: Sequence[Stretch]) -> bytes:
    """Fingerprint a run's labels, but for results that had no sample or were held back."""
    data = run.data
    unlearned = {one.key for one in samples if not one.joined}
    unlearned |= set(model.suspects if isinstance(model, Regressor) else ())
    results = [*data.results, *(data.source.results if data.source else ())]
    return fingerprints(data.fault_labels or [one for one in results if one.key not in unlearned])
