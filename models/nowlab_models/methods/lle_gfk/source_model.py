"""The part of a transfer that needs no target results: rows, embedding and source models."""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import NotEnoughDataError, Source
from nowlab_models.core.arrays import Floats
from nowlab_models.data import History, Rows, SensorSpec, settling_time
from nowlab_models.ensemble.ranking import Ranking
from nowlab_models.lab_evidence.verdicts import impossible, plausible
from nowlab_models.methods.lle_gfk.delayed_inputs import DelayedInputs, find_delays
from nowlab_models.methods.lle_gfk.maths import LleGfkSettings, fit_lle_gfk
from nowlab_models.methods.lle_gfk.source_ensemble import SourceEnsemble, fit_source_ensemble
from nowlab_models.preprocessing.alignment import usual_period
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import MAX_PERIODS, lag_grid_for
from nowlab_models.preprocessing.profile import Profile, fit_profile, running_rows
from nowlab_models.preprocessing.responses import Response, lab_interval
from nowlab_models.preprocessing.subsampling import merge_rows, read_spread
from nowlab_models.preprocessing.training_inputs import fit_preprocessor

MIN_SOURCE_RESULTS = 10
MIN_TARGET_ROWS = 10
MAX_SOURCE_ROWS = 1000
MAX_TARGET_ROWS = 400
READ_TARGET_ROWS = 4000
RUNS = 20
CHANGE_OF_MODE = 0.05  # of the source's variance: error that the source cannot show


@dataclass(frozen=True)
class SourceModel:
    ensemble: SourceEnsemble
    variance: float  # of what no source model explains
    drift_time: float  # seconds
    inputs: DelayedInputs  # of the target
    ranking: Ranking
    source: Labels  # all the results that the source had
    rows: int  # of the source, that it learned from
    target_rows: int
    target_span: tuple[float, float]


def fit_source_model(
    spec: SensorSpec, history: History, source: Source, settings: LleGfkSettings
) -> SourceModel:
    """Fits the source's models to its results, and to the new mode's unlabeled `history`.

    The delays are found on the source, and applied to both modes. Raises NotEnoughDataError if
    either mode has too few rows, or lacks a tag.
    """
    every, reader = Labels.of(source.results), HistoryReader(source.history, spec)
    labels, rows = _sound_results(spec, reader, every), _target_rows(spec, history)
    _require_shared_tags(spec, reader.samples(labels)[1], rows.values)
    theirs = fit_preprocessor(spec, reader, labels)[0]
    responses = find_delays(theirs, reader, labels)
    x, y = DelayedInputs.of(theirs, responses).at_results(reader, labels), labels.values
    reach = max((settling_time(one.dead_time, one.lag) for one in responses), default=0.0)
    period = usual_period(rows.times)
    reach = min(reach, MAX_PERIODS * period)
    grid = lag_grid_for(period, bool(responses), reach, theirs.grid.paced)
    preprocessor = replace(theirs, grid=grid, profile=fit_profile(spec, grid, [rows], x[:0]))
    inputs, picked = DelayedInputs.of(preprocessor, responses), _evenly(len(rows), MAX_TARGET_ROWS)
    pool = np.array([inputs.readings(preprocessor.apply(rows, at).scores) for at in picked])
    # With more neighbours than a mode has rows, the graph would join any two modes.
    settings = replace(settings, neighbours=min(settings.neighbours, len(x) // 2, len(pool) // 2))
    ensemble = fit_source_ensemble(x, y, pool, fit_lle_gfk(x, y, pool, settings))
    if ensemble.weights[-1]:  # the modes overlap, so the source's readings are possible here too
        preprocessor = replace(preprocessor, profile=fit_profile(spec, grid, [rows], x))
    return SourceModel(
        ensemble,
        ensemble.source_error**2 + CHANGE_OF_MODE * ensemble.source_spread**2,
        _drift_time(labels.drawn, x, y),
        replace(inputs, preprocessor=preprocessor),
        _ranking(ensemble, preprocessor.profile, responses),
        every,
        len(y),
        len(pool),
        (float(rows.times[0]), float(rows.times[-1])),
    )


def _evenly(count: int, limit: int) -> list[int]:
    """Returns up to `limit` evenly spaced indices from 0 to `count` - 1."""
    return [int(index) for index in np.linspace(0, count - 1, min(count, limit)).round()]


def _sound_results(spec: SensorSpec, reader: HistoryReader, labels: Labels) -> Labels:
    """Returns up to MAX_SOURCE_ROWS exact, plausible results that have a sample, in time order.

    Raises NotEnoughDataError if fewer than MIN_SOURCE_RESULTS have a sample.
    """
    labels = labels[(labels.sides == 0) & ~impossible(spec.target, labels)]
    labels = labels[np.argsort(labels.drawn, kind="stable")[_evenly(len(labels), MAX_SOURCE_ROWS)]]
    labels = labels[reader.usable(labels)]
    if len(labels) < MIN_SOURCE_RESULTS:
        raise NotEnoughDataError(
            f"The source has {len(labels)} lab results with a sample, and lle-gfk needs "
            f"{MIN_SOURCE_RESULTS}. Give it more, or widen its time range."
        )
    return labels[plausible(spec.target, labels, labels.values)]


def _target_rows(spec: SensorSpec, history: History) -> Rows:
    """Reads samples of the running plant, spread over the new mode's history.

    Raises NotEnoughDataError with fewer than MIN_TARGET_ROWS.
    """
    span = history.span()
    pieces = read_spread(history, *span, READ_TARGET_ROWS, RUNS) if span else []
    rows = merge_rows(pieces, len(spec.inputs))
    keep = running_rows(spec, rows.values) & np.isfinite(rows.values).any(axis=1)
    if keep.sum() < MIN_TARGET_ROWS:
        raise NotEnoughDataError(
            f"The target has {keep.sum()} samples of the running plant, and lle-gfk needs "
            f"{MIN_TARGET_ROWS}. Send or import more; they need no lab results."
        )
    return Rows(rows.times[keep], rows.values[keep])


def _require_shared_tags(spec: SensorSpec, source: Floats, target: Floats) -> None:
    """Raises NotEnoughDataError if an input has no reading in the source or in the target."""
    for side, values in (("source", source), ("target", target)):
        dead = np.flatnonzero(~np.isfinite(values).any(axis=0))
        if len(dead):
            names = ", ".join(spec.inputs[tag].name for tag in dead)
            raise NotEnoughDataError(
                f"The {side} has no readings of {names}. Supply them, or take them out of "
                "the inputs: both modes need the same tags."
            )


def _drift_time(times: Floats, x: Floats, y: Floats) -> float:
    """Returns the time constant of the source's residuals, from their autocorrelation at lag 1."""
    design = np.column_stack([x - x.mean(axis=0), np.ones(len(y))])
    errors = y - design @ np.linalg.lstsq(design, y)[0]
    correlation = float(errors[1:] @ errors[:-1]) / (float(errors @ errors) or 1.0)
    return lab_interval(times) / -float(np.log(np.clip(2 * correlation, 0.3, 0.97)))


def _ranking(
    ensemble: SourceEnsemble, profile: Profile, responses: tuple[Response, ...]
) -> Ranking:
    """Returns each input's effect, sign, importance and delay in the source's linear models."""
    slopes = ensemble.slopes.mean(axis=1) / ensemble.scaler.scale
    effects = np.abs(slopes * profile.scale)
    powers = (effects / ensemble.source_spread) ** 2 + 1e-12
    delays = {one.tag: (one.dead_time, one.lag) for one in responses}
    return Ranking(effects, np.where(slopes < 0, -1.0, 1.0), powers / powers.sum(), delays)
