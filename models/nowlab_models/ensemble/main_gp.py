"""Tunes the main GP, with the preprocessing, library, delays and gains that it rests on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nowlab_models.contract import MIN_RESULTS, TrainingData, TransferRegressor
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import correlations
from nowlab_models.core.warp import Warp
from nowlab_models.data import SensorSpec, Tag
from nowlab_models.ensemble.archive.rows import Archive
from nowlab_models.ensemble.drift_gp.member import DriftGp, tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.judging import reviewed, sharpened, without_dominant
from nowlab_models.ensemble.library import RECENT_ROWS, Library, choose_rows
from nowlab_models.gains.model import GainFit, GainModel
from nowlab_models.gains.tuning import Survey, survey_inputs, tune_gain_model
from nowlab_models.lab_evidence.verdicts import impossible, impute_censored, plausible
from nowlab_models.preprocessing.dynamics import DelayFilters, Dynamics, InputMask, build_dynamics
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.look_back import find_far_delays, have_past
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import SCORE_LIMIT, Profile, indicators_of
from nowlab_models.preprocessing.responses import MIN_LOG_ODDS, Response, find_responses
from nowlab_models.preprocessing.training_inputs import (
    Stretches,
    fit_preprocessor,
    read_lagged_inputs,
)

LEVEL_WEIGHT = 10.0  # of an indicator when rare rows are chosen, so that every level keeps some
DISTINCT_VARIANCE = 0.25  # of a tag's z-score, that the other tags leave unexplained
DRIVING_CORRELATION = 0.45  # with the results
OUTAGES = 2  # of one tag; more are a habit
REVIEWS = 2  # at most: times that the main GP judges the library, and is tuned again
# Chosen on the replay cases (docs/accuracy.md).
VARIANCE_PRIOR = KernelPrior(delayed=True, tag_spread=1.3, shape_spread=0.7)
STATIC_PRIOR = KernelPrior(lagged=False, logarithmic=True, matern_variance=0.5, tag_spread=0.6)


@dataclass(frozen=True)
class MainGp:
    """The GP that judges the results, with all that was settled on the way to it."""

    preprocessor: Preprocessor
    stretches: Stretches  # from all over the results' time
    library: Library
    lagged_inputs: Floats  # of its rows
    dynamics: Dynamics
    gain_model: GainModel
    gain_fit: GainFit
    gp: DriftGp


def tune_main_gp(
    data: TrainingData,
    reader: HistoryReader,
    candidates: Labels,
    newest: Labels,
    archive: Archive | None = None,
) -> MainGp:
    """Tunes on a library from the `candidates`. `newest` are the last results, none left out."""
    spec = data.spec
    if archive is not None:  # so that ranges and rare rows come from the whole history
        spread = archive.settings.spread
        candidates = spread[~np.isin(spread.keys, candidates.keys)] + candidates
    preprocessor, stretches = _fit_preprocessor(spec, reader, candidates, newest, archive)
    candidates = candidates[have_past(reader, preprocessor.grid, candidates)]
    library, lagged_inputs = _read_library(spec, reader, preprocessor, candidates)
    recent = RECENT_ROWS if len(library) < len(candidates) else len(library)
    latest = library.trusted & (np.arange(len(library))[::-1] < recent)
    survey = survey_inputs(
        preprocessor,
        reader,
        library.labels[latest],
        _among(lagged_inputs, latest),
        candidates[:-recent],
    )
    own = archive.settings.inputs if archive else None
    filters = list(zip(own.tags.tolist(), own.delays, strict=True)) if own else []
    archived = DelayFilters.listed(preprocessor.grid, filters)
    with_features = partial(
        _with_features, preprocessor, survey, lagged_inputs, _borrowed(data), archived
    )
    library, dynamics, gain_model, gp = _reviewed_gp(spec.target, library, with_features)
    gain_fit = gain_model.fit(library.observations)
    library = library.with_gains(gain_fit.gains)
    return MainGp(
        preprocessor, stretches, library, lagged_inputs, dynamics, gain_model, gain_fit, gp
    )


def _fit_preprocessor(
    spec: SensorSpec,
    reader: HistoryReader,
    candidates: Labels,
    newest: Labels,
    archive: Archive | None,
) -> tuple[Preprocessor, Stretches]:
    """Fits one that knows the whole history's range, and looks back as far as the plant needs."""
    preprocessor, stretches = fit_preprocessor(spec, reader, candidates, newest)
    profile, searched = preprocessor.profile, candidates[-RECENT_ROWS:]
    searched = searched[plausible(spec.target, searched, searched.values)]
    delays = find_far_delays(preprocessor, reader.history, searched) if len(searched) else []
    if archive is not None:
        profile = profile.having_seen(archive.seen)
        delays += archive.settings.preprocessor.grid.far_delays
    grid = preprocessor.grid.reaching(delays)
    if delays:
        stretches = reader.stretches(candidates.drawn.min(), candidates.drawn.max(), grid.window)
    return Preprocessor(spec, grid, profile), stretches


def _read_library(
    spec: SensorSpec, reader: HistoryReader, preprocessor: Preprocessor, candidates: Labels
) -> tuple[Library, Floats]:
    """Choose the library's rows. It has no features yet, but comes with their lagged inputs."""
    scores = preprocessor.profile.z_scores(reader.samples(candidates)[1])
    informed = _informed(preprocessor.profile, scores, candidates.values)
    candidates, scores = candidates[informed], np.nan_to_num(scores[informed])
    indicators = indicators_of(spec)
    scores = np.clip(scores, -SCORE_LIMIT, SCORE_LIMIT) * np.where(indicators, LEVEL_WEIGHT, 1)
    labels = candidates[choose_rows(scores)]
    times, lagged_inputs = read_lagged_inputs(preprocessor, reader, labels)
    values = labels.values
    exact = values[(labels.sides == 0) & plausible(spec.target, labels, values)]
    if labels.sides.any() and len(exact) > 2 and exact.std():  # a loose bound is no value
        values = impute_censored(labels, np.median(exact) + 0 * values, exact.std() + 0 * values)
    levelled = _within_levels(values, lagged_inputs[:, :, indicators])
    trusted = _enough(plausible(spec.target, labels, levelled), ~impossible(spec.target, labels))
    odd = preprocessor.profile.odd(reader.samples(labels)[1])
    return replace(Library.of(labels, times, trusted, odd), targets=values.copy()), lagged_inputs


def _informed(profile: Profile, scores: Floats, values: Floats) -> Bools:
    """Which results have every input that matters and that the other tags cannot stand in for.

    A guess in its place would be learned as the truth. If most lack one, all are kept. So are they
    for a tag that is missing again and again, since estimates will have to do without it too.
    """
    missing, found = np.isnan(scores), np.ones(len(values), bool)
    distinct = 1 / np.diag(profile.precision) > DISTINCT_VARIANCE
    for tag in np.flatnonzero(distinct & (missing.sum(axis=0) > 1) & (missing.mean(axis=0) < 0.5)):
        read = ~missing[:, tag]
        if np.sum(np.r_[True, read[:-1]] & ~read) > OUTAGES:
            continue
        strength = abs(correlations(np.column_stack([scores[read, tag], values[read]]))[0, 1])
        if strength > max(DRIVING_CORRELATION, 2.5 / np.sqrt(read.sum())):
            found &= read
    return found if found.sum() >= max(MIN_RESULTS, len(found) / 2) else np.ones_like(found)


def _within_levels(values: Floats, indicators: Floats) -> Floats:
    """Values (n,) less the median of those at the same levels, or at the same change of level."""
    if not indicators.size:
        return values
    groups = np.unique(indicators[:, [0, -1]].round(1), axis=0, return_inverse=True)[1].ravel()
    medians: Floats = np.array([np.median(values[groups == group]) for group in groups])
    return values - medians


def _borrowed(data: TrainingData) -> tuple[Response, ...]:
    """Returns the delays that a transfer has found in its source."""
    delays = data.transferred.delays if isinstance(data.transferred, TransferRegressor) else {}
    return tuple(Response(tag, *delay, MIN_LOG_ODDS) for tag, delay in delays.items())


def _with_features(
    preprocessor: Preprocessor,
    survey: Survey,
    lagged_inputs: Floats,
    borrowed: tuple[Response, ...],
    archived: DelayFilters,
    library: Library,
) -> tuple[Library, Dynamics, GainModel]:
    """Identify gains and dead times on the trusted rows, and compute every row's features."""
    spec, grid, trusted = preprocessor.spec, preprocessor.grid, library.trusted
    times, y = library.times[trusted], (library.values - library.offsets)[trusted]
    trusted_inputs = _among(lagged_inputs, trusted)
    earlier_offset = library.offset_at(float(survey.earlier.drawn.max(initial=-np.inf)))
    gain_model, delays = tune_gain_model(
        preprocessor, survey, times, trusted_inputs, y, earlier_offset
    )
    by_tag = dict(zip(survey.tags.tolist(), delays, strict=True))
    examined = DelayFilters.of(grid, by_tag)
    library = replace(library, responses=examined.apply(lagged_inputs))
    library = library.with_gains(gain_model.fit(library.observations).gains)
    known = indicators_of(spec) | [one.has_dynamics for one in spec.declarations]
    known |= survey.averaged  # composites leave free lags open to any quick response
    declared = {tag: delay for tag, delay in by_tag.items() if known[tag]}
    hidden = np.isin(np.arange(len(spec.inputs)), survey.tags[gain_model.hidden])
    mask = InputMask(hidden, DelayFilters.of(grid, declared))
    responses: tuple[Response, ...] = ()
    if spec.dynamics:
        targets = _standardised(library.targets[trusted])
        responses = find_responses(grid, mask.apply(trusted_inputs), times, targets) + borrowed
    dynamics = build_dynamics(grid, spec.dynamics, responses, examined, archived, mask)
    return library.with_inputs(dynamics, lagged_inputs), dynamics, gain_model


def _among(lagged_inputs: Floats, rows: Bools) -> Floats:
    """With no copy where that can be, since a wide sensor's are half a megabyte a row."""
    return lagged_inputs if rows.all() else lagged_inputs[rows]


def _standardised(values: Floats) -> Floats:
    return Warp.plain(values).apply(values)


def _enough(trusted: Bools, possible: Bools) -> Bools:
    """Trust all possible results if most were flagged, since then the check itself is at fault."""
    if trusted.mean() > 0.5:
        return trusted
    return possible | trusted if possible.sum() >= MIN_RESULTS / 2 else np.ones_like(trusted)


def _reviewed_gp(
    target: Tag,
    library: Library,
    with_features: Callable[[Library], tuple[Library, Dynamics, GainModel]],
) -> tuple[Library, Dynamics, GainModel, DriftGp]:
    """Tunes the main GP, which finds shifts and wrong results. Whatever they spoiled is redone."""
    labels = library.labels
    for review in range(REVIEWS + 1):
        library, dynamics, gain_model = with_features(library)
        gp = tune_gp(VARIANCE_PRIOR, library, dynamics)
        if review == REVIEWS:
            break
        prior = gp.joint_prior(library) if review else sharpened(gp.joint_prior(library), library)
        rivals = partial(_rivals, library, dynamics)
        judged = reviewed(target, library, prior, gain_model.spot_allowance, rivals)
        judged = replace(judged, trusted=_enough(judged.trusted, ~impossible(target, labels)))
        judged = judged if review else without_dominant(gp.joint_prior(judged), judged)
        settled, library = judged.has_verdicts_of(library), judged
        if settled and (review or not labels.sides.any()):
            break
    return library, dynamics, gain_model, replace(gp, has_variance=True)


def _rivals(library: Library, dynamics: Dynamics) -> list[DriftGp]:
    return [tune_gp(STATIC_PRIOR, library, dynamics)]
