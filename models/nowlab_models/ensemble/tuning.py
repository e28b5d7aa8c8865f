"""One tuning: everything that stays fixed until the next checkpoint, from results up to it."""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import Transferred
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.drift_gp.member import DriftGp, tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.library import Library, Step, choose_rows, visible_rows
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.outliers import OutlierDetector, gross_outliers, impute_censored, review
from nowlab_models.ensemble.projection import principal_space
from nowlab_models.ensemble.ranking import Ranking, rank_tags
from nowlab_models.ensemble.warp import Warp
from nowlab_models.methods.auto.members import MeanMember, TransferredMember
from nowlab_models.methods.lwpls.member import tune_lwpls, tune_ssejitgpr
from nowlab_models.methods.tsvr.member import start_helping, tune_twin
from nowlab_models.params import fixed_params
from nowlab_models.preprocessing.dynamics import Dynamics, build_dynamics
from nowlab_models.preprocessing.history_reader import STRETCH_ROWS, HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import SCORE_LIMIT, Preprocessor
from nowlab_models.preprocessing.responses import Response, find_responses
from nowlab_models.preprocessing.training_inputs import (
    Pool,
    Stretches,
    draw_pool,
    learn_preprocessor,
    read_lagged_inputs,
)

CANDIDATES = 3000  # rare operating points are looked for among this many of the newest results
VALIDATION_ROWS = 40
FEWEST_POOL_ROWS = 20
REVIEWS = 5
VARIANCE_MODEL = KernelPrior(delayed=True, tag_spread=1.3, shape_spread=0.7)
FURTHER_GPS = {
    "log_gp": KernelPrior(logarithmic=True, ageing=0.0, log_weight=-0.35, tag_spread=1.15),
    "static_gp": KernelPrior(lagged=False, logarithmic=True, matern_variance=0.5, tag_spread=0.6),
    "linear_gp": KernelPrior(
        delayed=True,
        matern_variance=0.0,
        linear_variance=1.5,
        log_weight=-0.7,
        tag_spread=1.5,
        shape_spread=0.5,
    ),
}


@dataclass(frozen=True)
class Tuning:
    count: int  # the results that it saw
    preprocessor: Preprocessor
    dynamics: Dynamics
    detector: OutlierDetector
    ranking: Ranking
    first_time: float


def tune(
    spec: SensorSpec, reader: HistoryReader, usable: Labels, transferred: Transferred | None
) -> tuple[Tuning, Library, dict[str, Member]]:
    candidates = usable[-CANDIDATES:]
    preprocessor, stretches = learn_preprocessor(spec, reader, candidates)
    library, dynamics = _read_library(spec, reader, preprocessor, candidates)
    library, variance_model, detector = _tune_variance_model(spec, library, dynamics)
    pool = _pool(spec, reader, preprocessor, dynamics, stretches, reader.samples(candidates)[0])
    members: dict[str, Member] = {"drift_gp": variance_model}
    members |= _named_members(spec, library, variance_model, pool)
    if spec.method == "auto":
        members |= {name: tune_gp(prior, library, dynamics) for name, prior in FURTHER_GPS.items()}
        members["lab_level"] = MeanMember()
        if transferred is not None:
            members["transferred"] = TransferredMember(transferred, preprocessor.profile)
    members = {name: member.fitted(library) for name, member in members.items()}
    ranking = rank_tags(variance_model.fitted(library), library, dynamics)
    first_time = float(candidates.drawn.min()) - preprocessor.grid.window * preprocessor.grid.period
    return (
        Tuning(len(usable), preprocessor, dynamics, detector, ranking, first_time),
        library,
        members,
    )


def recent_steps(library: Library, count: int) -> list[Step]:
    """The arrival of the last results over again, leaving a few to start from."""
    trusted = np.flatnonzero(library.trusted)
    first = max(len(library) - count, trusted[min(4, len(trusted) - 2)])
    return [
        Step(row, visible_rows(library.labels, library.trusted, row), trusted[trusted <= row])
        for row in range(first, len(library))
    ]


def _read_library(
    spec: SensorSpec, reader: HistoryReader, preprocessor: Preprocessor, candidates: Labels
) -> tuple[Library, Dynamics]:
    profile = preprocessor.profile
    readings = reader.samples(candidates)[1]
    valid = (readings >= profile.valid_low) & (readings <= profile.valid_high)
    scores = (np.where(valid, readings, profile.centre) - profile.centre) / profile.scale
    labels = candidates[choose_rows(np.clip(scores, -SCORE_LIMIT, SCORE_LIMIT))]
    times, lagged_inputs = read_lagged_inputs(preprocessor, reader, labels)
    doubted = gross_outliers(labels.values) | OutlierDetector(spec.target).impossible(labels)
    trusted = _enough(~doubted | labels.confirmed)
    responses: tuple[Response, ...] = ()
    if spec.dynamics:
        responses = find_responses(
            preprocessor.grid,
            lagged_inputs[trusted],
            labels.drawn[trusted],
            _scored(labels.values[trusted]),
        )
    dynamics = build_dynamics(preprocessor.grid, len(spec.inputs), responses)
    features = np.array([dynamics.features(lagged) for lagged in lagged_inputs], dtype=np.float32)
    return Library(labels, times, features, labels.values.copy(), trusted), dynamics


def _scored(values: Floats) -> Floats:
    return Warp.plain(values).apply(values)


def _enough(trusted: np.ndarray) -> np.ndarray:
    """When most results are doubted, it is the doubt that is wrong."""
    return trusted if trusted.mean() > 0.5 else np.ones_like(trusted)


def _tune_variance_model(
    spec: SensorSpec, library: Library, dynamics: Dynamics
) -> tuple[Library, DriftGp, OutlierDetector]:
    """The main GP judges the results, and is tuned again if that changes whom it trusts."""
    variance_model = tune_gp(VARIANCE_MODEL, library, dynamics)
    belief, judged = variance_model.belief(library), library
    for _ in range(REVIEWS):
        means, spreads = belief.left_out(judged)
        detector, trusted = review(spec.target, library.labels, judged.trusted, means, spreads)
        unchanged = (trusted == judged.trusted).all()
        judged = library.judged(impute_censored(library.labels, means, spreads), _enough(trusted))
        if unchanged:
            break
    if (judged.trusted != library.trusted).any() or library.labels.sides.any():
        variance_model = tune_gp(VARIANCE_MODEL, judged, dynamics)
    return judged, replace(variance_model, has_variance=True), detector


def _pool(
    spec: SensorSpec,
    reader: HistoryReader,
    preprocessor: Preprocessor,
    dynamics: Dynamics,
    stretches: Stretches,
    labeled: Floats,
) -> Pool:
    pool = draw_pool(preprocessor, dynamics, reader, stretches, labeled)
    if len(pool.times) >= FEWEST_POOL_ROWS or spec.method not in ("htsvr", "ssejitgpr"):
        return pool
    later = reader.history.between(float(labeled.max()), np.inf, STRETCH_ROWS)
    return draw_pool(preprocessor, dynamics, reader, [*stretches, (later, 0)], labeled)


def _named_members(
    spec: SensorSpec, library: Library, variance_model: DriftGp, pool: Pool
) -> dict[str, Member]:
    space = principal_space(library.features, variance_model.kernel.weights)
    steps = recent_steps(library, VALIDATION_ROWS)
    members: dict[str, Member] = {
        "lwpls": tune_lwpls(space, library, steps, fixed_params(spec, "lwpls")),
        "ssejitgpr": tune_ssejitgpr(
            space, library, steps, pool.features, fixed_params(spec, "ssejitgpr")
        ),
    }
    if spec.method in ("auto", "tsvr", "htsvr"):
        fixed = fixed_params(spec, "tsvr" if spec.method == "tsvr" else "htsvr")
        twin = tune_twin(space, library, 140 if spec.method == "auto" else 300, fixed)
        members["tsvr"] = twin
        if spec.method != "tsvr":
            members["htsvr"] = start_helping(twin, library, pool.features, pool.times, fixed)
    return members
