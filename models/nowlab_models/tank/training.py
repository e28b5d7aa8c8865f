"""Trains a method on the tank's contents."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nowlab_models.contract import NotEnoughDataError, Regressor, Source, TrainingData
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.ensemble.training import checkpoints
from nowlab_models.ensemble.tuning import CANDIDATES
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.training_inputs import fit_reading_checks
from nowlab_models.tank.history import TankHistory
from nowlab_models.tank.mixing import Mixer
from nowlab_models.tank.model import TankRegressor


def train_behind_tank(
    data: TrainingData, train_inner: Callable[[TrainingData], Regressor]
) -> Regressor:
    """Trains a regressor on the tank's contents, and wraps it to answer for measured rows.

    The mixer's reading checks are refitted at each checkpoint. The inner model is updated from the
    one in `data.base`, unless the new checks change the contents at some lab result.
    """
    spec, base, source = data.spec, data.base, data.source
    base = base if isinstance(base, TankRegressor) and base.spec == spec else None
    fitted_on = min(checkpoints(len(data.results))[-1], len(data.results))
    if base and base.fitted_on == fitted_on > 0:
        mixer, history = base.mixer, base.history(data.history)
    else:
        mixer = fit_mixer(spec, data.history, data.results[:fitted_on])
        history = TankHistory(data.history, mixer)
        if base and not _mix_alike(mixer.mixed_spec, history, base.history(data.history), data):
            base = None
    if source is not None:
        theirs = fit_mixer(spec, source.history, source.results)
        source = Source(TankHistory(source.history, theirs), source.results)
    inner = train_inner(
        replace(
            data,
            spec=mixer.mixed_spec,
            history=history,
            base=base and base.inner,
            source=source,
        )
    )
    labels, start, spread = Labels.of(data.results), None, 0.0
    if len(labels):  # the next result's window begins after this, unless that is a late one
        start = history.contents_before(labels.drawn.max() - 2 * inner.window * inner.period)
        spread = float(np.ptp(np.quantile(labels.values, [0.16, 0.84]))) / 2
    return TankRegressor(spec, inner, mixer, fitted_on, spread, start)


def fit_mixer(spec: SensorSpec, history: History, results: Sequence[LabResult]) -> Mixer:
    """Returns a mixer whose reading checks are fitted to the history around the newest results.

    Raises NotEnoughDataError if there are no samples.
    """
    labels = Labels.of(results[-CANDIDATES:])
    if (preprocessor := fit_reading_checks(spec, history, labels)) is None:
        raise NotEnoughDataError("Warming up: there are no samples yet.")
    return Mixer(preprocessor)


def _mix_alike(spec: SensorSpec, one: History, other: History, data: TrainingData) -> bool:
    """Says whether two histories of the tank's contents have the same values at each lab result."""
    times = np.array([result.drawn for result in data.results])
    ours, theirs = (HistoryReader(history, spec).readings(times) for history in (one, other))
    return np.allclose(ours, theirs, 1e-8, 0, equal_nan=True)
