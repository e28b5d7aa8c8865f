"""Reads the target's own lab results, and says how far they verify a transfer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.ensemble.outliers import OutlierDetector, impute_censored
from nowlab_models.ensemble.status import LabRoutine, StatusChecker
from nowlab_models.methods.lle_gfk.bias import Evidence, Level, Noise, trust
from nowlab_models.methods.lle_gfk.source_model import SourceModel
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.preprocessing.profile import Profile
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_models.reasons import Code, Reason

MAX_RESULTS = 48  # the newest; by then `auto` has long taken over
AGREEING_RESULTS = 3  # with fewer, a typo cannot be told from the truth
DISAGREEMENT = 3.0  # times the expected scatter

UNVERIFIED = Code.LEVEL_UNVERIFIED.reason(
    "No lab result from this mode has checked the level yet. One sample would correct it."
)
SPLIT = Code.GRAPH_SPLIT.reason(
    "No samples of this mode resemble the source's, so the source says little about its level."
)


@dataclass(frozen=True)
class Correction:
    labels: Labels  # the results that have a sample
    readings: Floats  # (n, tags) of those samples
    trusted: Bools
    suspects: Mapping[int, str]
    level: Level | None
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
    labels, readings = _read(spec, source_model, history, results)
    evidence = Evidence(labels.drawn, *source_model.blend.prior(readings), labels.values)
    detector = OutlierDetector(spec.target)
    possible = ~detector.impossible(labels) | labels.confirmed
    trusted = possible & (labels.sides == 0)
    trusted[trusted] = trust(
        source_model.noise,
        evidence[trusted],
        labels.confirmed[trusted],
        source_model.blend.source_mean,
    )
    doubted = ~possible | (~trusted & (labels.sides == 0))
    level = None
    if trusted.any():  # a result such as "< 0.1" can refine a level, but not set one
        evidence = _with_censored_settled(source_model.noise, evidence, labels, trusted)
        trusted = ~doubted
        level = Level.fit(source_model.noise, evidence[trusted])
    suspects = {
        int(labels.keys[row]): detector.why(labels, row) for row in np.flatnonzero(doubted).tolist()
    }
    reasons = _reasons(source_model, level, bool(doubted[-1:].any()))
    status_checker = _inspector(spec, source_model, labels, level)
    return Correction(labels, readings, trusted, suspects, level, reasons, status_checker)


def _read(
    spec: SensorSpec, source_model: SourceModel, history: History, results: Sequence[LabResult]
) -> tuple[Labels, Floats]:
    reader, preprocessor = HistoryReader(history, spec, ()), source_model.preprocessor
    labels = Labels.of(sorted(results, key=lambda result: result.drawn)[-MAX_RESULTS:])
    labels = labels[reader.usable(labels)]
    readings = np.empty((len(labels), len(spec.inputs)))
    for index, rows in reader.windows(
        labels.drawn, preprocessor.grid.window, preprocessor.grid.period
    ):
        readings[index] = readings_of(preprocessor.apply(rows, len(rows) - 1), preprocessor.profile)
    return labels, readings


def _with_censored_settled(
    noise: Noise, evidence: Evidence, labels: Labels, exact: Bools
) -> Evidence:
    level = Level.fit(noise, evidence[exact])
    predictions, spreads = level.predict(evidence.times, evidence.means, evidence.basis)
    return replace(evidence, values=impute_censored(labels, predictions, spreads))


def _reasons(
    source_model: SourceModel, level: Level | None, latest_doubted: bool
) -> tuple[Reason, ...]:
    graph = source_model.blend.embedded.graph
    found = [UNVERIFIED] if level is None else []
    if graph is not None and graph.split:
        found.append(SPLIT if level is None else replace(SPLIT, severity="good"))
    if level is not None and (count := len(level.evidence)) < AGREEING_RESULTS:
        message = (
            f"The level rests on {count} lab result{'s' * (count > 1)}; a typo would not show."
        )
        found.append(Code.FEW_RESULTS.reason(message))
    if level is not None and level.size > DISAGREEMENT**2:
        message = "This mode's lab results scatter far more than the source's model expects."
        found.append(Code.LAB_DISAGREES.reason(message))
    if latest_doubted:
        message = "The latest lab result is held back as doubtful. Confirm or correct it."
        found.append(Code.SUSPECT_RESULT.reason(message))
    return tuple(found)


def _inspector(
    spec: SensorSpec, source_model: SourceModel, labels: Labels, level: Level | None
) -> StatusChecker:
    routine = LabRoutine(
        inf, inf, 0.0, inf
    )  # with no results, nothing is overdue or unusually wide
    if level is not None:
        # The first results often come in a burst, which says nothing of the lab's routine.
        interval = max(lab_interval(labels.drawn), lab_interval(source_model.source.drawn))
        delay = min(float(np.median(labels.known - labels.drawn)), 8 * interval)
        routine = LabRoutine(float(labels.drawn.max()), interval, delay, inf)
    return StatusChecker(spec, source_model.preprocessor, source_model.ranking, routine)
