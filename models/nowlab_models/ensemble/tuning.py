"""One tuning: everything that stays fixed until the next checkpoint, from results up to it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nowlab_models.contract import MIN_RESULTS, TrainingData, TransferRegressor
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import correlations
from nowlab_models.core.warp import Warp
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.composition import VARIANCE_MODEL, Blueprint, Composition, TuningContext
from nowlab_models.ensemble.drift_gp.member import DriftGp, tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.judging import reviewed, sharpened, without_dominant
from nowlab_models.ensemble.library import RECENT_ROWS, Library, Step, choose_rows, visible_rows
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.projection import principal_space
from nowlab_models.ensemble.ranking import Ranking, rank_tags, with_governed
from nowlab_models.gains.model import GainFit, GainModel
from nowlab_models.gains.tuning import Survey, survey_inputs, tune_gain_model
from nowlab_models.lab_evidence.verdicts import impossible, impute_censored, plausible
from nowlab_models.preprocessing.dynamics import DelayFilters, Dynamics, InputMask, build_dynamics
from nowlab_models.preprocessing.history_reader import STRETCH_ROWS, HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import SCORE_LIMIT, Profile, indicators_of
from nowlab_models.preprocessing.responses import MIN_LOG_ODDS, Response, find_responses
from nowlab_models.preprocessing.training_inputs import (
    Pool,
    Stretches,
    draw_pool,
    fit_preprocessor,
    read_lagged_inputs,
)

CANDIDATES = 3000  # rare operating points are looked for among this many of the newest results
VALIDATION_ROWS = 40  # the newest results, on which members choose their settings
FEWEST_POOL_ROWS = 20  # with fewer unlabeled rows, a semi-supervised method takes later ones
LEVEL_WEIGHT = 10.0  # of an indicator when rare rows are chosen, so that every level keeps some
DISTINCT_VARIANCE = 0.25  # of a tag's z-score, that the other tags leave unexplained
DRIVING_CORRELATION = 0.45  # with the results
OUTAGES = 2  # of one tag; more are a habit
REVIEWS = 2  # at most: times that the main GP judges the library, and is tuned again
# Chosen on the replay cases (docs/accuracy.md).
VARIANCE_PRIOR = KernelPrior(delayed=True, tag_spread=1.3, shape_spread=0.7)
STATIC_PRIOR = KernelPrior(lagged=False, logarithmic=True, matern_variance=0.5, tag_spread=0.6)


@dataclass(frozen=True)
class Tuning:
    count: int  # the results that it saw
    preprocessor: Preprocessor
    dynamics: Dynamics
    gain_model: GainModel
    ranking: Ranking
    first_time: float
    composition: Composition


def tune(
    data: TrainingData, blueprint: Blueprint, reader: HistoryReader, usable: Labels
) -> tuple[Tuning, Library, GainFit, dict[str, Member]]:
    """Choose the preprocessing, the library and every member's settings from these results."""
    spec = data.spec
    candidates = usable[-CANDIDATES:]
    preprocessor, stretches = fit_preprocessor(spec, reader, candidates)
    library, lagged_inputs = _read_library(spec, reader, preprocessor, candidates)
    recent = RECENT_ROWS if len(library) < len(candidates) else len(library)
    newest = library.trusted & (np.arange(len(library))[::-1] < recent)
    survey = survey_inputs(
        preprocessor,
        reader,
        library.labels[newest],
        _among(lagged_inputs, newest),
        candidates[:-recent],
    )
    library, dynamics, gain_model, variance_model = _tune_variance_model(
        preprocessor, survey, library, lagged_inputs, _borrowed(data)
    )
    gain_fit = gain_model.fit(library.observations)
    library = library.with_gains(gain_fit.gains)
    labeled = reader.samples(candidates)[0]
    members: dict[str, Member] = {VARIANCE_MODEL: variance_model}
    context = TuningContext(
        library,
        dynamics,
        gain_model,
        preprocessor.profile,
        principal_space(library.features, variance_model.kernel.weights),
        recent_steps(library, VALIDATION_ROWS),
        partial(_pool, blueprint, reader, preprocessor, dynamics, stretches, labeled),
        data.transferred,
        blueprint.stacked,
        members,
    )
    for wanted, params in blueprint.members:
        for one in filter(None, (wanted.fallback, wanted)):
            if (member := one.tune(context, params)) is not None:
                members[one.name] = member
    members = {name: member.fitted(library) for name, member in members.items()}
    ranking = rank_tags(variance_model.fitted(library), library, dynamics)
    ranking = with_governed(
        ranking, variance_model.warp.scale, dynamics, gain_fit.gains, lagged_inputs
    )
    first_time = float(candidates.drawn.min()) - preprocessor.grid.window * preprocessor.grid.period
    tuning = Tuning(
        len(usable),
        preprocessor,
        dynamics,
        gain_model,
        ranking,
        first_time,
        blueprint.composition,
    )
    return tuning, library, gain_fit, members


def recent_steps(library: Library, count: int) -> list[Step]:
    """The last `count` results as steps to predict, leaving a few rows to train on."""
    trusted = np.flatnonzero(library.trusted)
    first = max(len(library) - count, trusted[min(4, len(trusted) - 2)])
    return [
        Step(
            row,
            visible_rows(library.labels, library.trusted, row),
            trusted[trusted <= row],
            library.offsets[row],
            bool(library.trusted[row]),
        )
        for row in range(first, len(library))
    ]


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
    library: Library,
    lagged_inputs: Floats,
    borrowed: tuple[Response, ...],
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
    dynamics = build_dynamics(grid, spec.dynamics, responses, examined, mask)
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


def _tune_variance_model(
    preprocessor: Preprocessor,
    survey: Survey,
    library: Library,
    lagged_inputs: Floats,
    borrowed: tuple[Response, ...],
) -> tuple[Library, Dynamics, GainModel, DriftGp]:
    """Tunes the main GP, which finds shifts and wrong results. Whatever they spoiled is redone."""
    target, labels = preprocessor.spec.target, library.labels
    for review in range(REVIEWS + 1):
        library, dynamics, gain_model = _with_features(
            preprocessor, survey, library, lagged_inputs, borrowed
        )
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


def _pool(
    blueprint: Blueprint,
    reader: HistoryReader,
    preprocessor: Preprocessor,
    dynamics: Dynamics,
    stretches: Stretches,
    labeled: Floats,
) -> Pool:
    pool = draw_pool(preprocessor, dynamics, stretches, labeled)
    if len(pool.times) >= FEWEST_POOL_ROWS or not blueprint.needs_unlabeled:
        return pool
    later = reader.history.between(float(labeled.max()), np.inf, STRETCH_ROWS)
    return draw_pool(preprocessor, dynamics, [*stretches, (later, 0)], labeled)
