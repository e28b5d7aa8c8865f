"""Fits the bias GP to the target's own lab results, and says how far they verify a transfer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.ensemble.lab_checks import Suspect
from nowlab_models.ensemble.outliers import OutlierDetector, impute_censored
from nowlab_models.ensemble.status import LabRoutine, StatusChecker
from nowlab_models.methods.lle_gfk.bias import (
    BiasGp,
    ResidualKernel,
    TargetResults,
    trusted_results,
)
from nowlab_models.methods.lle_gfk.source_model import SourceModel
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.preprocessing.profile import Profile
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_models.preprocessing.training_inputs import read_window
from nowlab_models.reasons import Code, Reason

MAX_RESULTS = 48  # the newest; by then `auto` has long taken over
OUTLIER_STDS = 6.0  # more than the ensemble's 5, for the heavier tails of Student's t
AGREEING_RESULTS = 3  # with fewer, a typo cannot be told from the truth
DISAGREEMENT = 3.0  # times the expected standard deviation of the residuals

UNVERIFIED = Code.LEVEL_UNVERIFIED.reason(
    "No lab result from this mode has checked the level yet. One sample would correct it."
)
SPLIT = Code.GRAPH_SPLIT.reason(
    "No samples of this mode resemble the source's, so the source says little about its level."
)


@dataclass(frozen=True)
class Correction:
    """The part of a transfer that each target result changes."""

    labels: Labels  # the results that have a sample
    readings: Floats  # (n, tags) of those samples
    trusted: Bools
    suspects: Mapping[int, str]
    bias: BiasGp | None
    reasons: tuple[Reason, ...]
    status_checker: StatusChecker


def readings_of(lagged: LaggedInputs, profile: Profile) -> Floats:
    """The latest row, with its bad readings inferred."""
    return np.where(
        lagged.states == 0, lagged.raw, lagged.scores[0] * profile.scale + profile.centre
    )


def correct(
    spec: SensorSpec, source_model: SourceModel, history: History, results: Sequence[LabResult]
) -> Correction:
    """Check the newest results for outliers, and fit the bias GP to the rest."""
    labels, readings = _read(spec, source_model, history, results)
    observed = TargetResults(labels.drawn, *source_model.ensemble.prior(readings), labels.values)
    detector = OutlierDetector(
        spec.target, spread=2.6 * source_model.ensemble.source_spread, threshold=OUTLIER_STDS
    )
    possible = ~detector.impossible(labels) | labels.confirmed
    trusted = possible & (labels.sides == 0)
    trusted[trusted] = trusted_results(
        detector,
        source_model.kernel,
        observed[trusted],
        labels[trusted],
        source_model.ensemble.source_mean,
    )
    suspect = ~possible | (~trusted & (labels.sides == 0))
    bias = None
    if trusted.any():  # a result such as "< 0.1" can refine an offset, but not set one
        observed = _with_censored_imputed(source_model.kernel, observed, labels, trusted)
        trusted = ~suspect
        bias = BiasGp.fit(source_model.kernel, observed[trusted])
    suspects = {
        int(labels.keys[row]): detector.why(labels, row) for row in np.flatnonzero(suspect).tolist()
    }
    reasons = _reasons(source_model, bias)
    latest = Suspect(float(labels.values[-1]), 0.0) if suspect[-1:].any() else None
    status_checker = _status_checker(spec, source_model, labels, bias, latest)
    return Correction(labels, readings, trusted, suspects, bias, reasons, status_checker)


def _read(
    spec: SensorSpec, source_model: SourceModel, history: History, results: Sequence[LabResult]
) -> tuple[Labels, Floats]:
    reader, preprocessor = HistoryReader(history, spec), source_model.preprocessor
    labels = Labels.of(sorted(results, key=lambda result: result.drawn)[-MAX_RESULTS:])
    labels = labels[reader.usable(labels)]
    readings = np.empty((len(labels), len(spec.inputs)))
    for index, (end, span) in enumerate(zip(labels.drawn, labels.spans, strict=True)):
        inside, weights = read_window(preprocessor, reader, end, span)
        found = [readings_of(one, preprocessor.profile) for one in inside]
        readings[index] = np.average(found, 0, weights) if found else np.nan
    read = np.flatnonzero(np.isfinite(readings).all(axis=1))
    return labels[read], readings[read]


def _with_censored_imputed(
    kernel: ResidualKernel, observed: TargetResults, labels: Labels, exact: Bools
) -> TargetResults:
    bias = BiasGp.fit(kernel, observed[exact])
    predictions, stds = bias.predict(observed.times, observed.means, observed.basis)
    return replace(observed, values=impute_censored(labels, predictions, stds))


def _reasons(source_model: SourceModel, bias: BiasGp | None) -> tuple[Reason, ...]:
    graph = source_model.ensemble.embedded.graph
    found = [UNVERIFIED] if bias is None else []
    if graph is not None and graph.split:
        found.append(SPLIT if bias is None else replace(SPLIT, severity="good"))
    if bias is not None and (count := len(bias.results)) < AGREEING_RESULTS:
        message = (
            f"The level rests on {count} lab result{'s' * (count > 1)}; a typo would not show."
        )
        found.append(Code.FEW_RESULTS.reason(message))
    if bias is not None and bias.variance_ratio > DISAGREEMENT**2:
        message = "This mode's lab results scatter far more than the source's model expects."
        found.append(Code.LAB_DISAGREES.reason(message))
    return tuple(found)


def _status_checker(
    spec: SensorSpec,
    source_model: SourceModel,
    labels: Labels,
    bias: BiasGp | None,
    suspect: Suspect | None,
) -> StatusChecker:
    routine = LabRoutine(inf, inf, 0.0)  # with no results, none is overdue
    if bias is not None:
        # The first results often come in a burst, which says nothing of the lab's routine.
        interval = max(lab_interval(labels.drawn), lab_interval(source_model.source.drawn))
        delay = min(float(np.median(labels.known - labels.drawn)), 8 * interval)
        routine = LabRoutine(float(labels.drawn.max()), interval, delay, inf)
    unextended = np.zeros((2, len(spec.inputs)))
    inputs = InputChecker(
        spec, source_model.preprocessor, source_model.ranking, source_model.source_rows, unextended
    )
    return StatusChecker(inputs, routine, suspect)
