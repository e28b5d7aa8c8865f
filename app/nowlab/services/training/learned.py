"""Puts on record what a training run learns from."""

from collections.abc import Sequence

from sqlalchemy import Connection

from nowlab.services.provenance.fingerprints import fingerprints
from nowlab.services.provenance.stretches import Stretch, StretchReader
from nowlab.services.sensor import Sensor
from nowlab.services.training.training_run import TrainingRun
from nowlab_models.contract import Model, Regressor
from nowlab_models.registry import METHODS


def learned_samples(
    connection: Connection,
    sensor: Sensor,
    run: TrainingRun,
    inherited: Sequence[Stretch] | None = None,
    done: int = 0,
) -> list[Stretch]:
    """Take them before training, so that a sample that changes meanwhile shows as a change.

    `inherited` are those of the version that it goes on from, which learned `done` results.
    """
    data = run.data
    own = StretchReader(data.history, sensor.reader(connection), data.spec.declared_reach)
    if inherited is not None:
        return [*inherited, *own.of_results(data.results, done)]
    found = [*own.of_results(data.results), *own.of_fault_labels(data.fault_labels)]
    if not METHODS[data.spec.method].members:  # an ensemble never reads past its last result
        found += own.unlabeled()
    if data.source and (source := Sensor.find(connection, run.config.source or "")):
        theirs = StretchReader(data.source.history, source.reader(connection), own.declared, True)
        found += theirs.of_results(data.source.results)
    return found


def learned_labels(run: TrainingRun, model: Model, samples: Sequence[Stretch]) -> bytes:
    """Their fingerprints. It has not learned a result that had no sample, or that it held back."""
    data = run.data
    unlearned = {one.key for one in samples if not one.joined}
    unlearned |= set(model.suspects if isinstance(model, Regressor) else ())
    results = [*data.results, *(data.source.results if data.source else ())]
    return fingerprints(data.fault_labels or [one for one in results if one.key not in unlearned])
