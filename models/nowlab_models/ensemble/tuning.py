"""One tuning: everything that stays fixed until the next checkpoint, from results up to it."""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import TrainingData
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.composition import VARIANCE_MODEL, Blueprint, Composition, TuningContext
from nowlab_models.ensemble.drift_gp.member import DriftGp, tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.library import Library, Step, choose_rows, visible_rows
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.outliers import OutlierDetector, gross_outliers, impute_censored, review
from nowlab_models.ensemble.projection import principal_space
from nowlab_models.ensemble.ranking import Ranking, rank_tags
from nowlab_models.ensemble.warp import Warp
from nowlab_models.preprocessing.dynamics import Dynamics, build_dynamics
from nowlab_models.preprocessing.history_reader import STRETCH_ROWS, HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import SCORE_LIMIT
from nowlab_models.preprocessing.responses import Response, find_responses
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
REVIEWS = 5  # passes of the outlier check, each of which flags at most one more result
# Chosen on the replay cases (docs/accuracy.md).
VARIANCE_PRIOR = KernelPrior(delayed=True, tag_spread=1.3, shape_spread=0.7)


@dataclass(frozen=True)
class Tuning:
    count: int  # the results that it saw
    preprocessor: Preprocessor
    dynamics: Dynamics
    detector: OutlierDetector
    ranking: Ranking
    first_time: float
    composition: Composition


def tune(
    data: TrainingData, blueprint: Blueprint, reader: HistoryReader, usable: Labels
) -> tuple[Tuning, Library, dict[str, Member]]:
    """Choose the preprocessing, the library and every member's settings from these results."""
    spec = data.spec
    candidates = usable[-CANDIDATES:]
    preprocessor, stretches = fit_preprocessor(spec, reader, candidates)
    library, dynamics = _read_library(spec, reader, preprocessor, candidates)
    library, variance_model, detector = _tune_variance_model(spec, library, dynamics)
    labeled = reader.samples(candidates)[0]
    members: dict[str, Member] = {VARIANCE_MODEL: variance_model}
    context = TuningContext(
        library,
        dynamics,
        preprocessor.profile,
        principal_space(library.features, variance_model.kernel.weights),
        recent_steps(library, VALIDATION_ROWS),
        _pool(blueprint, reader, preprocessor, dynamics, stretches, labeled),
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
    first_time = float(candidates.drawn.min()) - preprocessor.grid.window * preprocessor.grid.period
    tuning = Tuning(
        len(usable), preprocessor, dynamics, detector, ranking, first_time, blueprint.composition
    )
    return tuning, library, members


def recent_steps(library: Library, count: int) -> list[Step]:
    """The last `count` results as steps to predict, leaving a few rows to train on."""
    trusted = np.flatnonzero(library.trusted)
    first = max(len(library) - count, trusted[min(4, len(trusted) - 2)])
    return [
        Step(row, visible_rows(library.labels, library.trusted, row), trusted[trusted <= row])
        for row in range(first, len(library))
    ]


def _read_library(
    spec: SensorSpec, reader: HistoryReader, preprocessor: Preprocessor, candidates: Labels
) -> tuple[Library, Dynamics]:
    """Choose the library's rows, search for dead times on them, and compute their features."""
    scores = np.nan_to_num(preprocessor.profile.z_scores(reader.samples(candidates)[1]))
    labels = candidates[choose_rows(np.clip(scores, -SCORE_LIMIT, SCORE_LIMIT))]
    times, lagged_inputs = read_lagged_inputs(preprocessor, reader, labels)
    flagged = gross_outliers(labels.values) | OutlierDetector(spec.target).impossible(labels)
    trusted = _enough(~flagged | labels.confirmed)
    responses: tuple[Response, ...] = ()
    if spec.dynamics:
        responses = find_responses(
            preprocessor.grid,
            lagged_inputs[trusted],
            labels.drawn[trusted],
            _standardised(labels.values[trusted]),
        )
    dynamics = build_dynamics(preprocessor.grid, len(spec.inputs), responses)
    features = np.array([dynamics.features(lagged) for lagged in lagged_inputs], dtype=np.float32)
    return Library(labels, times, features, labels.values.copy(), trusted), dynamics


def _standardised(values: Floats) -> Floats:
    return Warp.plain(values).apply(values)


def _enough(trusted: np.ndarray) -> np.ndarray:
    """Trust all results if most were flagged, since then the check itself is at fault."""
    return trusted if trusted.mean() > 0.5 else np.ones_like(trusted)


def _tune_variance_model(
    spec: SensorSpec, library: Library, dynamics: Dynamics
) -> tuple[Library, DriftGp, OutlierDetector]:
    """Tune the main GP, check the results with it, and retune if that changes the rows."""
    variance_model = tune_gp(VARIANCE_PRIOR, library, dynamics)
    joint_prior, checked = variance_model.joint_prior(library), library
    for _ in range(REVIEWS):
        means, stds = joint_prior.left_out(checked)
        detector, trusted = review(spec.target, library.labels, checked.trusted, means, stds)
        unchanged = (trusted == checked.trusted).all()
        checked = library.with_checks(
            impute_censored(library.labels, means, stds), _enough(trusted)
        )
        if unchanged:
            break
    if (checked.trusted != library.trusted).any() or library.labels.sides.any():
        variance_model = tune_gp(VARIANCE_PRIOR, checked, dynamics)
    return checked, replace(variance_model, has_variance=True), detector


def _pool(
    blueprint: Blueprint,
    reader: HistoryReader,
    preprocessor: Preprocessor,
    dynamics: Dynamics,
    stretches: Stretches,
    labeled: Floats,
) -> Pool:
    pool = draw_pool(preprocessor, dynamics, reader, stretches, labeled)
    if len(pool.times) >= FEWEST_POOL_ROWS or not blueprint.needs_unlabeled:
        return pool
    later = reader.history.between(float(labeled.max()), np.inf, STRETCH_ROWS)
    return draw_pool(preprocessor, dynamics, reader, [*stretches, (later, 0)], labeled)
