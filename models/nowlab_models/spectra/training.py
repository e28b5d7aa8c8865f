"""Lets any method learn from spectra."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from nowlab_models.contract import MIN_RESULTS, Classifier, Model, Regressor, Source, TrainingData
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.ensemble.training import MAX_STRIDE, checkpoints
from nowlab_models.preprocessing.memory_history import join_rows
from nowlab_models.spectra.basis import fit_basis
from nowlab_models.spectra.model import ScanTuning, SpectralClassifier, SpectralRegressor
from nowlab_models.spectra.record import (
    EARLIER_SCANS,
    LABELED_SCANS,
    ScanRecord,
    frozen_after,
    rows_to_fit,
)
from nowlab_models.spectra.reduction import Reduction


def train_spectral_regressor(
    data: TrainingData, train_inner: Callable[[TrainingData], Regressor]
) -> Regressor:
    """Trains a regressor on the spectra's scores, and wraps it to answer for whole scans.

    The bases are refitted at checkpoints. New scores are new inputs, so the inner model is then
    trained from scratch.
    """
    spec, base = data.spec, data.base
    base = base if isinstance(base, SpectralRegressor) and base.spec == spec else None
    record = ScanRecord.of(spec, data.history, data.results, base.record if base else None)
    tuning = base.tuning if base and _still_fits(base, record, data) else _tune(data, record)
    reduction = tuning.reduction
    plain = replace(
        data,
        spec=reduction.plain_spec,
        history=reduction.history(data.history),
        base=base.inner if base and reduction.is_like(base.reduction) else None,
        source=data.source and Source(reduction.history(data.source.history), data.source.results),
    )
    return SpectralRegressor.of(train_inner(plain), tuning, record, data.history)


def train_spectral_classifier(
    data: TrainingData, train_inner: Callable[[TrainingData], Model]
) -> Classifier:
    """Trains a classifier on the spectra's scores, and wraps it to answer for whole scans.

    The bases are fitted to scans from across each fault label, so that they span every fault.
    """
    ends = [(one.start, one.end) for one in data.fault_labels]
    labeled = np.array([np.linspace(*pair, MIN_RESULTS) for pair in ends]).ravel()
    spread = labeled[np.linspace(0, len(labeled) - 1, min(len(labeled), LABELED_SCANS)).astype(int)]
    reduction = _fitted(data.spec, [(data.history, spread)], count=0).reduction
    history = reduction.history(data.history)
    inner = train_inner(replace(data, spec=reduction.plain_spec, history=history))
    if not isinstance(inner, Classifier):
        raise TypeError(f"{data.spec.method} did not train a Classifier.")
    return SpectralClassifier(data.spec, inner, reduction)


def fit_reduction(spec: SensorSpec, history: History, results: Sequence[LabResult]) -> Reduction:
    """Fits each spectrum's basis as training would, and returns the scans-to-scores reduction."""
    return _tune(TrainingData(spec, history), ScanRecord.of(spec, history, results)).reduction


def _checkpoint(record: ScanRecord) -> int:
    """Returns the last retuning checkpoint that the count of results with a scan has reached.

    The bases should be fitted on that many results. It is 0 with fewer than MIN_RESULTS.
    """
    count = int(record.scanned.sum())
    return checkpoints(count)[-1] if count >= MIN_RESULTS else 0


def _still_fits(base: SpectralRegressor, record: ScanRecord, data: TrainingData) -> bool:
    """Says whether the spectral bases of the earlier version `base` can be kept.

    The scans that the bases were fitted on must be the same, and no new checkpoint be reached. With
    `data.retune` false, the bases may lag the checkpoint by up to five times MAX_STRIDE results.
    """
    count, checkpoint = base.tuning.results, _checkpoint(record)
    then, now = (one.times[one.scanned][:count] for one in (base.record, record))
    kept = checkpoint == count or (
        not data.retune and count > 0 and checkpoint - count <= 5 * MAX_STRIDE
    )
    return kept and np.array_equal(then, now)


def _tune(data: TrainingData, record: ScanRecord) -> ScanTuning:
    """Fits each spectrum's principal axes to the scans up to the last retuning checkpoint.

    In transfer learning, the scans of `data.source` are used too.
    """
    count = _checkpoint(record)
    parts = [(data.history, record.times[record.scanned][:count][-LABELED_SCANS:])]
    if data.source is not None:
        theirs = ScanRecord.of(data.spec, data.source.history, data.source.results)
        parts.append((data.source.history, theirs.times[theirs.scanned][-LABELED_SCANS:]))
    return _fitted(data.spec, parts, count)


def _fitted(spec: SensorSpec, parts: list[tuple[History, Floats]], count: int) -> ScanTuning:
    """Fits each spectrum's basis, and the count of equal scans that means a freeze.

    `parts` pair each history with the times of its labeled scans, the sensor's own first. `count`
    is only recorded, as the number of results that the fit has seen.
    """
    blank, tags = Reduction(spec, {}), len(spec.measured)
    read = [(rows_to_fit(history, times, tags), times) for history, times in parts if len(times)]
    if not read:
        return ScanTuning(blank, {}, count, inf)
    rows = join_rows([one for one, _ in read])
    labeled = np.concatenate([_is_labeled(one.times, times) for one, times in read])
    history, times = next(part for part in parts if len(part[1]))
    latest = history.before(float(times.max()), EARLIER_SCANS)
    bases = {
        name: basis
        for name, own in blank.channels.items()
        if (basis := fit_basis(rows.values[:, own], labeled)) is not None
    }
    repeats = {name: frozen_after(blank.probes(name, latest)) for name in bases}
    first = float(read[0][0].times.min(initial=inf)) if len(parts[0][1]) else inf
    return ScanTuning(Reduction(spec, bases), repeats, count, first)


def _is_labeled(times: Floats, labeled: Floats) -> Bools:
    """Marks each of `times` that is the last at or before one of the `labeled` times."""
    return np.isin(np.arange(len(times)), times.searchsorted(labeled, "right") - 1)
