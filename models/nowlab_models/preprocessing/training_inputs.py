"""Fits a sensor's preprocessor, and reads labeled and unlabeled samples through it."""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import History, LabResult, Rows, SensorSpec
from nowlab_models.preprocessing.alignment import composite_moments, rows_around, usual_period
from nowlab_models.preprocessing.dynamics import Dynamics
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import FASTER, LagGrid, lag_grid_for
from nowlab_models.preprocessing.loose_times import possible_inputs
from nowlab_models.preprocessing.memory_history import take_rows
from nowlab_models.preprocessing.preprocessor import LaggedInputs, Preprocessor
from nowlab_models.preprocessing.profile import Profile, fit_profile
from nowlab_models.preprocessing.reading_checks import MISSING, STOPPED
from nowlab_models.preprocessing.shutdowns import stopped_tags

INTACT_RESULTS = 280  # the newest, whose past no retention thins
POOL_ROWS = 200  # bounds the work of the semi-supervised members
Stretches = list[tuple[Rows, int]]


@dataclass(frozen=True)
class Pool:
    """Healthy rows that have no lab result."""

    times: Floats
    features: np.ndarray  # in single precision, as the library's


def fit_preprocessor(
    spec: SensorSpec, reader: HistoryReader, labels: Labels, newest: Labels | None = None
) -> tuple[Preprocessor, Stretches]:
    """Fits a preprocessor to the history that `labels` span. Returns it and the runs of rows read.

    The runs come from `HistoryReader.stretches`. The sampling period and the tags' steps come from
    the time of the `newest` results, since retention thins older samples.
    """
    newest = labels[-INTACT_RESULTS:] if newest is None else newest
    start, end = float(labels.drawn.min()), float(labels.drawn.max())
    paced = spec.flow_column is not None
    grid = lag_grid_for(reader.period(newest.drawn), spec.dynamics, spec.declared_reach, paced)
    stretches = recent = reader.stretches(start, end, grid.window)
    if newest.drawn.min() > start:
        recent = reader.stretches(float(newest.drawn.min()), end, grid.window)
    runs = [_at_period(take_rows(rows, slice(first, None)), grid) for rows, first in recent]
    older = [rows.values[first:] for rows, first in stretches if recent is not stretches]
    profile = fit_profile(spec, grid, runs, reader.samples(labels)[1], older)
    return Preprocessor(spec, grid, profile, usual_flow(spec, profile)), stretches


def fit_reading_checks(spec: SensorSpec, history: History, labels: Labels) -> Preprocessor | None:
    """Returns a preprocessor that checks only current readings, or None for an empty history.

    It is fitted to the time range of the lab results `labels`, or with none to the whole history.
    """
    if (span := history.span()) is None:
        return None
    ends = Labels.of([LabResult(0, time, time, 0.0) for time in span])
    found, _ = fit_preprocessor(spec, HistoryReader(history, spec), labels if len(labels) else ends)
    return replace(found, grid=replace(found.grid, lags=np.zeros(1), paced=False))


def usual_flow(spec: SensorSpec, profile: Profile) -> float:
    """Returns the throughput tag's mean, or 1 if there is no such tag or the mean is not above 0.

    Dead times and lags are stated at this throughput.
    """
    centre = 0.0 if spec.flow_column is None else float(profile.centre[spec.flow_column])
    return centre if centre > 0 else 1.0


def _at_period(rows: Rows, grid: LagGrid) -> Rows:
    """Thins the rows to the grid's period, if they were sampled much faster."""
    faster = usual_period(rows.times) < FASTER * grid.period
    return take_rows(rows, grid.thinned(rows.times)) if faster and len(rows) else rows


def read_lagged_inputs(
    preprocessor: Preprocessor, reader: HistoryReader, labels: Labels, tags: Ints | None = None
) -> tuple[Floats, np.ndarray]:
    """Returns the time (n,) of each lab result's sample, and the lagged z-scores (n, lags, tags).

    For a composite, or a sample whose time may be off, the z-scores are a mean over its window
    while the plant ran. `tags` picks some of the inputs. The z-scores are in single precision, as
    the library's features are.
    """
    tags = np.arange(len(preprocessor.spec.inputs)) if tags is None else tags
    grid = preprocessor.grid
    times = labels.drawn.copy()
    lagged_inputs = np.zeros((len(labels), len(grid.lags), len(tags)), np.float32)
    spots = np.flatnonzero(labels.spans == 0)
    spots = spots[np.argsort(times[spots], kind="stable")]
    pieces = rows_around(reader.history, times[spots], grid.window, grid.reach)
    every = (preprocessor.apply(rows, index) for rows, found in pieces for index in found.tolist())
    for row, lagged in zip(spots.tolist(), every, strict=True):
        times[row], lagged_inputs[row] = lagged.time, lagged.scores[:, tags]
    if preprocessor.time_error:
        every_moment = possible_inputs(preprocessor, reader, labels[spots])
        for row, possible in zip(spots.tolist(), every_moment, strict=True):
            if len(possible):
                lagged_inputs[row] = possible.mean(axis=0)[:, tags]
    for index in np.flatnonzero(labels.spans).tolist():
        end, span = labels.drawn[index], labels.spans[index]
        inside, weights = read_window(preprocessor, reader, end, span)
        if inside:
            lagged_inputs[index] = np.average([one.scores[:, tags] for one in inside], 0, weights)
    return times, lagged_inputs


def read_window(
    preprocessor: Preprocessor, reader: HistoryReader, end: float, span: float
) -> tuple[list[LaggedInputs], list[float]]:
    """Returns the lagged inputs at times across a composite's window, and their averaging weights.

    Times with no sample of a running plant are left out.
    """
    grid = preprocessor.grid
    moments, weights = composite_moments(end, span, grid.period)
    every = (
        preprocessor.apply(rows, index) if index >= 0 else None
        for rows, indices in rows_around(reader.history, moments, grid.window, grid.reach)
        for index in indices.tolist()
    )
    ran = [
        (one, weight)
        for one, weight in zip(every, weights.tolist(), strict=True)
        if one is not None and one.states[0] != STOPPED and np.isfinite(one.raw).any()
    ]
    return [one for one, _ in ran], [weight for _, weight in ran]


def draw_pool(
    preprocessor: Preprocessor,
    dynamics: Dynamics,
    stretches: Stretches,
    labeled: Floats,
) -> Pool:
    """Returns the times and features of up to POOL_ROWS evenly spaced rows with no lab result.

    Rows at the `labeled` times are left out, as are shutdowns and rows with an impossible, spiking
    or frozen reading.
    """
    free = [
        (rows, first + int(index))
        for rows, first in stretches
        for index in np.flatnonzero(~np.isin(rows.times[first:], labeled))
    ]
    picks = np.linspace(0, len(free) - 1, min(POOL_ROWS, len(free))).astype(int)
    healthy = [
        (lagged.time, dynamics.features(lagged.scores).astype(np.float32))
        for lagged in (preprocessor.apply(*free[pick]) for pick in picks)
        if lagged.states.max() <= MISSING
        and np.isfinite(lagged.raw).any()
        and not stopped_tags(
            lagged.raw, preprocessor.profile.steady, preprocessor.profile.zero
        ).any()
    ]
    features = np.reshape([one for _, one in healthy], (len(healthy), len(dynamics.column_tags)))
    return Pool(np.array([time for time, _ in healthy]), features)
