"""Corrects the source ensemble with the first lab results of a new mode.

A Gaussian process on that ensemble's residuals has an unknown offset, the ensemble's basis, a
drift and noise. The results are judged, and the interval is sized, as any sensor's are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.conditioning import cholesky_factor, condition
from nowlab_models.core.metrics import NORMAL_Q90
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.ensemble.status import StatusChecker
from nowlab_models.lab_evidence.evidence import LabEvidence, weigh_errors
from nowlab_models.lab_evidence.intervals import ErrorRecord
from nowlab_models.lab_evidence.routine import LabRoutine
from nowlab_models.lab_evidence.verdicts import UNKNOWN_LEVEL, Judgement, impute_censored, review
from nowlab_models.methods.lle_gfk.source_model import SourceModel
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.responses import lab_interval

MAX_RESULTS = 48  # the newest; by then `auto` has long taken over
# Chosen on the cases of `benchmarks.transfer_accuracy`.
SEPARATE_MISS = (
    2.6  # standard deviations that are expected of a half-width, if the modes do not overlap
)
DRIFT_SHARE = 0.5  # of the unexplained variance; the rest is white noise


@dataclass(frozen=True)
class Points:
    """Samples of the new mode, each with the source ensemble's prior."""

    times: Floats  # (n,)
    means: Floats  # (n,)
    basis: Floats  # (n, b)

    def __getitem__(self, which: Ints | Bools) -> "Points":
        return Points(self.times[which], self.means[which], self.basis[which])


def covariance(source: SourceModel, points: Points, others: Points | None = None) -> Floats:
    """Returns the bias GP's covariance (n, k) between `points` and `others`.

    Without `others`, it is the covariance (n, n) of lab results at `points`, with their noise.

    k = basis.basis' + variance (UNKNOWN_LEVEL + DRIFT_SHARE exp(-|dt| / drift_time))
    """
    noise = (1 - DRIFT_SHARE) * np.eye(len(points.times)) if others is None else 0.0
    others = others or points
    drift = DRIFT_SHARE * np.exp(-np.abs(points.times[:, None] - others.times) / source.drift_time)
    return points.basis @ others.basis.T + source.variance * (UNKNOWN_LEVEL + drift + noise)


@dataclass(frozen=True)
class BiasGp:
    """A Gaussian process of the source models' error, fitted to the new mode's lab results."""

    source: SourceModel
    points: Points
    offset: float  # the median residual
    residuals: Floats  # (n,) about the offset
    factor: Floats  # (n, n) the Cholesky factor of their covariance

    @classmethod
    def fit(cls, source: SourceModel, points: Points, values: Floats) -> "BiasGp":
        """Fits the GP to the residuals of lab `values` from the source models' means."""
        offset = float(np.median(values - points.means))
        factor = cholesky_factor(covariance(source, points))
        return cls(source, points, offset, values - points.means - offset, factor)

    def predict(self, points: Points) -> tuple[Floats, Floats]:
        """Returns the means (k,) and standard deviations (k,) of results at these points."""
        cross, variance = covariance(self.source, self.points, points), self.source.variance
        shifts, whitened = condition(self.factor, self.residuals, cross)
        prior = (points.basis**2).sum(axis=1) + variance * (UNKNOWN_LEVEL + 1)
        variances = np.maximum(prior - (whitened**2).sum(axis=0), 0.1 * variance)
        return points.means + self.offset + shifts, np.sqrt(variances)


@dataclass(frozen=True)
class Correction:
    """The part of a transfer that each target result changes."""

    labels: Labels  # the results that have a sample
    readings: Floats  # (n, tags) of those samples, each through its delay
    trusted: Bools
    bias: BiasGp | None
    record: ErrorRecord  # its estimate is NaN where no earlier result could predict one
    checker: StatusChecker

    @property
    def predicted(self) -> ErrorRecord:
        """Returns the error record of only those results for which an estimate could be made."""
        return self.record[np.isfinite(self.record.values)]


def correct(
    spec: SensorSpec, source: SourceModel, history: History, results: Sequence[LabResult]
) -> Correction:
    """Returns the correction that the new mode's newest lab results make to the source models.

    It checks the results for outliers and level shifts, fits the bias GP to the trusted ones,
    records the prediction errors, and builds the status checker.
    """
    reader, labels = HistoryReader(history, spec), Labels.of(results[-MAX_RESULTS:])
    labels = labels[reader.usable(labels)]
    readings = source.inputs.at_results(reader, labels)
    points = Points(labels.drawn, *source.ensemble.prior(readings))
    trusted, bias = np.zeros(0, bool), None
    record = ErrorRecord(labels, trusted, *np.empty((5, 0)))
    if len(labels):
        level = np.median(labels.values - points.means)
        judgement = review(spec.target, labels, points.means + level, covariance(source, points))
        trusted, record = judgement.trusted(), _record(source, labels, points, judgement)
        offsets = judgement.offsets()
        values = record.targets - offsets + offsets[labels.drawn.argmax()]
        bias = _fitted(source, labels, points, values, trusted & np.isfinite(values))
    # The first results often come in a burst, which says nothing of the lab's routine.
    routine = LabRoutine.of(labels, lab_interval(source.source.drawn)) if bias else LabRoutine()
    preprocessor = source.inputs.preprocessor
    scores = np.nan_to_num(preprocessor.profile.z_scores(readings[trusted]))
    odd = preprocessor.profile.odd(reader.samples(labels[trusted])[1])
    inputs = InputChecker.of(preprocessor, source.ranking, source.rows, scores, odd)
    checker = StatusChecker.of(inputs, routine, labels, trusted)
    return Correction(labels, readings, trusted, bias, record, checker)


def _fitted(
    source: SourceModel, labels: Labels, points: Points, values: Floats, rows: Bools
) -> BiasGp | None:
    """Fits the bias GP to the lab results that `rows` marks, or returns None if none is exact.

    A censored result such as "< 0.1" can refine an offset, but not set one.
    """
    exact = rows & (labels.sides == 0)
    return BiasGp.fit(source, points[rows], values[rows]) if exact.any() else None


def _record(
    source: SourceModel, labels: Labels, points: Points, judgement: Judgement
) -> ErrorRecord:
    """Returns the error record from predicting each lab result with a GP on the earlier ones.

    The GP uses the trusted results that were known when the sample was drawn or, if none of those
    is exact, all earlier trusted ones. With no exact result to use, the estimate is NaN.
    """
    values, (estimates, stds, last_lab) = labels.values.copy(), np.full((3, len(labels)), np.nan)
    values[labels.sides != 0] = np.nan  # until an earlier exact result says what a bound means
    scored, levels = judgement.on_arrival()
    for row in range(1, len(labels)):
        known = judgement.trusted(row - 1) & (np.arange(len(labels)) < row) & np.isfinite(values)
        in_time = known & (labels.known <= labels.drawn[row])
        shifted = values - judgement.offsets(row - 1) + levels[row]
        if gp := _fitted(
            source,
            labels,
            points,
            shifted,
            in_time if (in_time & (labels.sides == 0)).any() else known,
        ):
            mean, std = gp.predict(points[np.r_[row]])
            estimates[row], stds[row], last_lab[row] = mean[0], std[0], values[known][-1]
            values[row] = impute_censored(labels[row : row + 1], mean, std)[0]
    scored &= judgement.trusted()
    return ErrorRecord(labels, scored, estimates, values, stds, 0 * stds, last_lab)


def evidence_of(spec: SensorSpec, source: SourceModel, correction: Correction) -> LabEvidence:
    """Returns the lab evidence that sizes the interval, from the errors on the new mode's results.

    A made-up first result, which misses by the half-width expected from the source, acts as a
    prior.
    """
    mean, record = np.r_[source.ensemble.source_mean], correction.predicted
    std = np.sqrt([2 * source.variance]) if correction.bias else np.r_[source.ensemble.blind_std]
    miss = NORMAL_Q90 if source.ensemble.weights[-1] else SEPARATE_MISS
    drawn = float(record.labels.drawn.min(initial=source.target_span[0]))
    labels, value = Labels.of([LabResult(-1, drawn, drawn, mean[0])]), mean + miss * std
    expected = ErrorRecord(labels, np.ones(1, bool), value, mean, std, 0 * std, value)
    return weigh_errors(spec, expected + record)
