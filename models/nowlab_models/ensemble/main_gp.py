"""Tunes the main GP, with the preprocessing, library, delays and gains that it rests on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nowlab_models.contract import TrainingData
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.warp import Warp
from nowlab_models.data import SensorSpec, Tag
from nowlab_models.ensemble.archive.rows import Archive
from nowlab_models.ensemble.drift_gp.member import DriftGp, tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.judging import reviewed, sharpened, without_dominant
from nowlab_models.ensemble.library import RECENT_ROWS, Library
from nowlab_models.ensemble.library_rows import enough, read_library
from nowlab_models.ensemble.sister import Sister, on_own_level
from nowlab_models.ensemble.timing import Timing
from nowlab_models.gains.model import GainFit, GainModel
from nowlab_models.gains.tuning import Survey, survey_inputs, tune_gain_model
from nowlab_models.lab_evidence.filter import TAILS
from nowlab_models.lab_evidence.verdicts import impossible, plausible
from nowlab_models.preprocessing.dynamics import DelayFilters, Dynamics, InputMask, build_dynamics
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.look_back import find_far_delays, have_past
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import indicators_of, scores_of
from nowlab_models.preprocessing.responses import Response, find_responses
from nowlab_models.preprocessing.training_inputs import (
    Stretches,
    fit_preprocessor,
)

REVIEWS = 2  # at most: times that the main GP judges the library, and is tuned again
# The log odds that each must reach; chosen on `benchmarks.generated.sample_point --tuning`.
SISTER_ODDS = 1.0
LOOSE_ODDS = -3.0  # the engineer has said that times are loose, so the data must clearly disagree
# Chosen on the replay cases (docs/accuracy.md).
VARIANCE_PRIOR = KernelPrior(delayed=True, tag_spread=1.3, shape_spread=0.7)
STATIC_PRIOR = KernelPrior(lagged=False, logarithmic=True, matern_variance=0.5, tag_spread=0.6)


@dataclass(frozen=True)
class MainGp:
    """The GP that checks lab results, with the preprocessing, library and gains that it uses."""

    preprocessor: Preprocessor
    stretches: Stretches  # from all over the results' time
    library: Library
    lagged_inputs: Floats  # of its rows
    dynamics: Dynamics
    gain_model: GainModel
    gain_fit: GainFit
    gp: DriftGp
    timing: Timing


def tune_main_gp(
    data: TrainingData,
    reader: HistoryReader,
    candidates: Labels,
    newest: Labels,
    archive: Archive | None = None,
) -> MainGp:
    """Tunes the main GP on a library that is chosen from the `candidates`.

    `newest` are the last results, with none left out. The GP is tuned again with a sister unit's
    results, and again with uncertain sample times, if the sensor has those. Each variant is kept
    only if it predicts the sensor's own results well enough.
    """
    spec = data.spec
    if archive is not None:  # so that ranges and rare rows come from the whole history
        spread = archive.settings.spread
        candidates = spread[~np.isin(spread.keys, candidates.keys)] + candidates
    preprocessor, stretches = _fit_preprocessor(spec, reader, candidates, newest, archive)
    tune = partial(_tuned, data, reader, candidates, stretches, archive)
    best = tune(preprocessor, None)
    if sister := Sister.of(data, RECENT_ROWS - len(candidates)):
        pooled = tune(sister.widened(preprocessor), sister)
        best, sister = (pooled, sister) if _log_odds(pooled, best) > SISTER_ODDS else (best, None)
    if time_error := spec.sample_point.time_error:
        loose = tune(replace(best.preprocessor, time_error=time_error), sister)
        best = loose if _log_odds(loose, best) > LOOSE_ODDS else best
    return best


def errors_on_sister(data: TrainingData) -> Floats:
    """Returns the leave-one-out errors (n,) of a main GP that is tuned on a sister unit alone.

    There are none without a source. The sensor's own results have no part, as they may be faulty.
    """
    if (sister := Sister.of(data, RECENT_ROWS)) is None:
        return np.empty(0)
    main = _tuned(data, sister.reader, sister.labels, [], None, sister.preprocessor, None)
    rows = main.library[main.library.trusted]
    errors = main.gp.joint_prior(rows).left_out(rows)[0] - rows.targets
    return errors if np.ptp(rows.values) else np.empty(0)  # equal results show no size of error


def _log_odds(other: MainGp, plain: MainGp) -> float:
    """Returns how much better the `other` tuning predicts than the `plain` one, as log odds.

    The other tuning adds a sister unit's results or uncertain sample times. The odds come from
    leave-one-out errors on the sensor's own results that both libraries hold.
    """
    shared = np.intersect1d(other.library.labels.keys, plain.library.labels.keys[plain.library.own])

    def log_likelihood(main: MainGp) -> float:
        """Returns a tuning's leave-one-out Student t log likelihood on the shared results."""
        rows = main.library
        means, stds = main.gp.joint_prior(rows).left_out(rows)
        # It gets no credit for a result that it explains by a shift.
        misses = rows.targets + rows.offsets - np.median(rows.offsets[rows.own]) - means
        densities = -np.log(stds) - (TAILS + 1) / 2 * np.log1p((misses / stds) ** 2 / TAILS)
        return float(densities[np.isin(rows.labels.keys, shared)].sum())

    return log_likelihood(other) - log_likelihood(plain)


def _tuned(
    data: TrainingData,
    reader: HistoryReader,
    candidates: Labels,
    stretches: Stretches,
    archive: Archive | None,
    preprocessor: Preprocessor,
    sister: Sister | None,
) -> MainGp:
    """Tunes the main GP once, with this preprocessor and any `sister` unit's results.

    It reads the library, looks for feedback, adds the noise of uncertain sample times, tunes the GP
    while it checks the results, and fits the gains.
    """
    candidates = candidates[have_past(reader, preprocessor.grid, candidates)]
    library, lagged_inputs = read_library(reader, preprocessor, candidates)
    recent = RECENT_ROWS if len(library) < len(candidates) else len(library)
    latest = library.trusted & (np.arange(len(library))[::-1] < recent)
    surveyed = library.labels[latest], _among(lagged_inputs, latest), candidates[:-recent]
    survey = survey_inputs(preprocessor, reader, *surveyed)
    if sister is not None:
        library, lagged_inputs, survey = sister.pooled(preprocessor, library, lagged_inputs, survey)
    own = archive.settings.inputs if archive else None
    filters = list(zip(own.tags.tolist(), own.delays, strict=True)) if own else []
    archived = DelayFilters.listed(preprocessor.grid, filters)
    with_features = partial(_with_features, preprocessor, survey, lagged_inputs, archived)
    timing = Timing(DelayFilters.listed(preprocessor.grid, []), np.empty(0))
    if sister is not None or preprocessor.time_error:
        library, dynamics, gain_model = with_features(library)
        library, gains = on_own_level(library, gain_model.disturbances)
        timing, ours = Timing(dynamics.examined, gains), library.own
        variances = timing.variances(preprocessor, reader, library.labels[ours])
        library = replace(library, timing=np.r_[np.zeros(len(ours) - len(variances)), variances])
    library, dynamics, gain_model, gp = _reviewed_gp(data.spec.target, library, with_features)
    gain_fit = gain_model.fit(library.observations)
    library = library.with_gains(gain_fit.gains)
    return MainGp(
        preprocessor, stretches, library, lagged_inputs, dynamics, gain_model, gain_fit, gp, timing
    )


def _fit_preprocessor(
    spec: SensorSpec,
    reader: HistoryReader,
    candidates: Labels,
    newest: Labels,
    archive: Archive | None,
) -> tuple[Preprocessor, Stretches]:
    """Fits a preprocessor, and returns it with blocks of consecutive samples from the history.

    The blocks are spread over the time of the `candidates` lab results. The preprocessor looks back
    far enough for any long delay that is found. It also takes over an archive's ranges, long delays
    and usual throughput.
    """
    preprocessor, stretches = fit_preprocessor(spec, reader, candidates, newest)
    profile, searched = preprocessor.profile, candidates[-RECENT_ROWS:]
    searched = searched[plausible(spec.target, searched, searched.values)]
    delays = find_far_delays(preprocessor, reader.history, searched) if len(searched) else []
    if archive is not None:
        profile = profile.having_seen(archive.seen)
        delays += archive.settings.preprocessor.grid.far_delays
        preprocessor = replace(preprocessor, usual_flow=archive.settings.preprocessor.usual_flow)
    grid = preprocessor.grid.reaching(delays)
    if delays:
        stretches = reader.stretches(candidates.drawn.min(), candidates.drawn.max(), grid.window)
    return replace(preprocessor, grid=grid, profile=profile), stretches


def _with_features(
    preprocessor: Preprocessor,
    survey: Survey,
    lagged_inputs: Floats,
    archived: DelayFilters,
    library: Library,
) -> tuple[Library, Dynamics, GainModel]:
    """Finds gains and delays on the trusted rows, and then computes every row's features.

    Returns the library with those features, the filters that make them, and the gain model. The
    features leave out the inputs that act only through their gain. An input with a known delay
    shows only at that delay.
    """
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
    # Means over a window leave free lags open to any quick response.
    known |= survey.averaged or preprocessor.time_error > 0
    declared = dict.fromkeys(np.flatnonzero(scores_of(spec)).tolist(), (0.0, 0.0))
    declared |= {tag: delay for tag, delay in by_tag.items() if known[tag]}
    hidden = np.isin(np.arange(len(spec.inputs)), survey.tags[gain_model.hidden])
    mask = InputMask(hidden, DelayFilters.of(grid, declared))
    responses: tuple[Response, ...] = ()
    if spec.dynamics:
        targets = _standardised(library.targets[trusted])
        responses = find_responses(grid, mask.apply(trusted_inputs), times, targets)
    dynamics = build_dynamics(grid, spec.dynamics, responses, examined, archived, mask)
    return library.with_inputs(dynamics, lagged_inputs), dynamics, gain_model


def _among(lagged_inputs: Floats, rows: Bools) -> Floats:
    """Returns the inputs of the rows that the mask `rows` marks.

    No copy is made if all are marked, since a row can be 0.5 MB.
    """
    return lagged_inputs if rows.all() else lagged_inputs[rows]


def _standardised(values: Floats) -> Floats:
    return Warp.plain(values).apply(values)


def _reviewed_gp(
    target: Tag,
    library: Library,
    with_features: Callable[[Library], tuple[Library, Dynamics, GainModel]],
) -> tuple[Library, Dynamics, GainModel, DriftGp]:
    """Alternates tuning the main GP and checking the results with it, until the verdicts settle.

    Returns the checked library, the filters that make its features, the gain model and the GP.
    Shifts and wrong results spoil the gains and delays too, so each round finds those anew. The
    results are checked REVIEWS times at most.
    """
    labels = library.labels
    for review in range(REVIEWS + 1):
        library, dynamics, gain_model = with_features(library)
        gp = tune_gp(VARIANCE_PRIOR, library, dynamics)
        if review == REVIEWS:
            break
        prior = gp.joint_prior(library) if review else sharpened(gp.joint_prior(library), library)
        rivals = partial(_rivals, library, dynamics)
        judged = reviewed(target, library, prior, gain_model.spot_allowance, rivals)
        judged = replace(judged, trusted=enough(judged.trusted, ~impossible(target, labels)))
        judged = judged if review else without_dominant(gp.joint_prior(judged), judged)
        settled, library = judged.has_verdicts_of(library), judged
        if settled and (review or not labels.sides.any()):
            break
    return library, dynamics, gain_model, replace(gp, has_variance=True)


def _rivals(library: Library, dynamics: Dynamics) -> list[DriftGp]:
    """Returns a list of one GP, tuned with no lags, as a second opinion on doubtful results."""
    return [tune_gp(STATIC_PRIOR, library, dynamics)]
