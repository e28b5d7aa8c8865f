"""One tuning: everything that stays fixed until the next checkpoint, from results up to it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nowlab_models.contract import TrainingData
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.archive.rows import Archive
from nowlab_models.ensemble.composition import VARIANCE_MODEL, Blueprint, Composition, TuningContext
from nowlab_models.ensemble.library import RECENT_ROWS, Library, Step, visible_rows
from nowlab_models.ensemble.main_gp import tune_main_gp
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.neighbours import Neighbours
from nowlab_models.ensemble.projection import principal_space
from nowlab_models.ensemble.ranking import Ranking, rank_tags, with_governed
from nowlab_models.ensemble.timing import Timing
from nowlab_models.gains.model import GainFit, GainModel
from nowlab_models.preprocessing.dynamics import Dynamics
from nowlab_models.preprocessing.history_reader import STRETCH_ROWS, HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.throughput_search import MOST_RESULTS, find_throughput
from nowlab_models.preprocessing.training_inputs import Pool, Stretches, draw_pool

CANDIDATES = 3000  # rare operating points are looked for among this many of the newest results
VALIDATION_ROWS = 40  # the newest results, on which members choose their settings
FEWEST_POOL_ROWS = 20  # with fewer unlabeled rows, a semi-supervised method takes later ones


@dataclass(frozen=True)
class Tuning:
    count: int  # the results that it saw
    preprocessor: Preprocessor
    dynamics: Dynamics
    gain_model: GainModel
    ranking: Ranking
    first_time: float
    composition: Composition
    archive: Archive | None
    timing: Timing
    likely_throughput: int | None  # the input that would fit clearly better as one
    sister_errors: Floats  # the main GP's, on a sister unit's results; empty with no source


def tune(
    data: TrainingData,
    blueprint: Blueprint,
    reader: HistoryReader,
    usable: Labels,
    archive: Archive | None,
    sister_errors: Floats,
) -> tuple[Tuning, Library, GainFit, dict[str, Member]]:
    """Chooses the preprocessing, the library and every member's settings from these results.

    Returns the settings that stay until the next tuning, the library, the fitted gains, and the
    fitted members by name.
    """
    candidates = usable[-CANDIDATES:]
    reader = reader.at(float(usable.known.max()))
    main = tune_main_gp(data, reader, candidates, usable[-RECENT_ROWS:], archive)
    preprocessor, library, dynamics, gp = main.preprocessor, main.library, main.dynamics, main.gp
    space = local = principal_space(library.features, gp.kernel.weights)
    if archive is not None:
        columns = dynamics.archived_columns
        local = archive.settings.space_for(preprocessor.profile, columns, len(space.axes))
    labeled = reader.samples(candidates)[0]
    members: dict[str, Member] = {VARIANCE_MODEL: gp}
    context = TuningContext(
        data.spec,
        library,
        dynamics,
        main.gain_model,
        preprocessor.profile,
        space,
        Neighbours.of(library, local, archive),
        recent_steps(library, VALIDATION_ROWS),
        partial(_pool, blueprint, reader, preprocessor, dynamics, main.stretches, labeled),
        blueprint.stacked,
        members,
    )
    for wanted, params in blueprint.members:
        for one in filter(None, (wanted.fallback, wanted)):
            if (member := one.tune(context, params)) is not None:
                members[one.name] = member
    members = {name: member.fitted(library) for name, member in members.items()}
    ranking = rank_tags(gp.fitted(library), library, dynamics)
    ranking = with_governed(
        ranking, gp.warp.scale, dynamics, main.gain_fit.gains, main.lagged_inputs
    )
    rows = np.flatnonzero(library.trusted & library.own)[-MOST_RESULTS:]
    results = library.times[rows], library.targets[rows]
    flow = find_throughput(preprocessor, ranking.shares, main.lagged_inputs, rows, *results)
    first = min(candidates.drawn.min(), archive.labels.drawn.min() if archive else np.inf)
    first_time = float(first) - preprocessor.grid.window * preprocessor.grid.period
    settings = preprocessor, dynamics, main.gain_model, ranking, first_time, blueprint.composition
    tuning = Tuning(len(usable), *settings, archive, main.timing, flow, sister_errors)
    return tuning, library, main.gain_fit, members


def recent_steps(library: Library, count: int) -> list[Step]:
    """Returns a replay of the last `count` results' arrivals, one `Step` each, for validation.

    A step names a library row, and the rows known when it was drawn. There are fewer steps if that
    is needed to leave a few trusted rows to train on.
    """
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


def _pool(
    blueprint: Blueprint,
    reader: HistoryReader,
    preprocessor: Preprocessor,
    dynamics: Dynamics,
    stretches: Stretches,
    labeled: Floats,
) -> Pool:
    """Draws unlabeled rows from the `stretches`, which are runs of samples among the results.

    If a semi-supervised method would get too few rows, more are drawn from after the last `labeled`
    time.
    """
    pool = draw_pool(preprocessor, dynamics, stretches, labeled)
    if len(pool.times) >= FEWEST_POOL_ROWS or not blueprint.needs_unlabeled:
        return pool
    later = reader.history.between(float(labeled.max()), np.inf, STRETCH_ROWS)
    return draw_pool(preprocessor, dynamics, [*stretches, (later, 0)], labeled)
