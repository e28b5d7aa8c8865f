"""Semi-supervised ensemble just-in-time Gaussian process regression.

`rounds=0` gives EJITGPR, and one similarity as well gives JITGPR. Inputs are already scaled,
and targets are centred: the GPs have mean zero.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.checks import (
    finite_labeled_rows,
    query_of_width,
    require_choice,
    require_count,
    require_finite,
    require_not_negative,
    rows_of_width,
)
from nowlab_models.core.kernels import Matern, matern, squared_distances
from nowlab_models.core.neighbours import nearest
from nowlab_models.core.similarity import (
    SIMILARITIES,
    Geometry,
    Similarity,
    covariance_direction,
    usable,
)
from nowlab_models.methods.ssejitgpr.local_gps import EMPTY, run_rounds
from nowlab_models.params import Count

# Whose neighbours score a candidate: the query's, or the candidate's own.
Scoring = Literal["query", "candidate"]
SCORINGS: tuple[Scoring, ...] = get_args(Scoring)


@dataclass(frozen=True)
class SsejitgprSettings:
    neighbours: Count = 10  # rows in each local GP
    similarities: tuple[Similarity, ...] = SIMILARITIES
    power: float = 2.0  # mixture weights are variance^-power
    rounds: Count = 30
    per_round: Count = 2
    candidates: Count = 100
    candidate_similarity: Similarity = "euclidean"
    scoring: Scoring = "query"

    def __post_init__(self) -> None:
        """Raises ValueError for a number out of range, an unknown choice or no similarity."""
        require_count(1, neighbours=self.neighbours, per_round=self.per_round)
        require_count(0, rounds=self.rounds, candidates=self.candidates)
        require_not_negative(power=self.power)
        require_choice("scoring", self.scoring, SCORINGS)
        if not self.similarities:
            raise ValueError("similarities must name at least one")
        for name in (*self.similarities, self.candidate_similarity):
            require_choice("a similarity", name, SIMILARITIES)


@dataclass(frozen=True)
class GpLibrary:
    """The labeled rows, unlabeled rows and kernel that all queries share.

    Building one is a single pass over the rows.
    """

    labeled: Geometry
    targets: Floats
    unlabeled: Geometry
    kernel: Matern


@dataclass(frozen=True)
class GpEstimate:
    mean: float
    variance: float  # of a new lab result; pseudo-labels make it too small, so calibrate it
    pseudo_rows: Ints  # indices of unlabeled rows, in the order they were labeled
    pseudo_values: Floats


def build_library(x: Floats, y: Floats, unlabeled: Floats | None, kernel: Matern) -> GpLibrary:
    """Validates and copies rows (n, m), targets (n,) and unlabeled rows (u, m) into a library.

    It precomputes what the similarity measures need for every query.
    """
    x, y = finite_labeled_rows(x, y)
    pool = x[:0] if unlabeled is None else rows_of_width(unlabeled, x.shape[1])
    require_finite(pool, "unlabeled rows")
    direction = covariance_direction(x, y)
    return GpLibrary(
        Geometry.of(x.copy(), direction), y.copy(), Geometry.of(pool.copy(), direction), kernel
    )


def estimate_ssejitgpr(
    library: GpLibrary, query: Floats, settings: SsejitgprSettings
) -> GpEstimate:
    """Returns the mean and variance at one query (m,), with the pseudo-labels that it used."""
    direction, kernel = library.labeled.direction, library.kernel
    query = query_of_width(query, len(direction))
    kinds = usable(settings.similarities, len(query))
    centres = Geometry.of(query[None], direction)
    pool, pool_gaps = _candidates(library, centres, settings)
    points = np.concatenate([library.unlabeled.rows[pool], query[None]])
    if settings.scoring == "candidate":
        centres = Geometry.of(points, direction)
        pool_gaps = library.unlabeled.take(pool).gaps_from(centres)
    wanted = min(settings.rounds * settings.per_round, len(pool))
    size = min(settings.neighbours, len(library.targets) + wanted)
    real_gaps = library.labeled.gaps_from(centres).take(kinds, axis=1)
    used, neighbours, gaps = _neighbour_lists(real_gaps, size, len(points))
    rows = np.concatenate([points, library.labeled.rows[used]])
    labels = np.concatenate([np.zeros(len(points)), library.targets[used]])
    (mean, variance), chosen = run_rounds(
        matern(squared_distances(rows, rows), kernel.length),
        labels,
        neighbours,
        gaps,
        pool_gaps.take(kinds, axis=1),
        kernel.noise_ratio,
        kernel.signal,
        settings.power,
        settings.per_round,
        wanted,
    )
    return GpEstimate(float(mean), float(variance), pool[chosen], labels[chosen])


def predict_ssejitgpr(
    library: GpLibrary, queries: Floats, settings: SsejitgprSettings
) -> tuple[Floats, Floats]:
    """Returns the means (k,) and variances (k,) at queries (k, m)."""
    queries = rows_of_width(queries, len(library.labeled.direction))
    estimates = [estimate_ssejitgpr(library, query, settings) for query in queries]
    return np.array([e.mean for e in estimates]), np.array([e.variance for e in estimates])


def _candidates(
    library: GpLibrary, query: Geometry, settings: SsejitgprSettings
) -> tuple[Ints, Floats]:
    """Returns the indices of the unlabeled rows nearest the query, and their distances from it.

    The indices are sorted. There are none if `settings.rounds` is 0.
    """
    if settings.rounds == 0:
        return np.empty(0, np.int64), np.empty((1, len(SIMILARITIES), 0))
    gaps = library.unlabeled.gaps_from(query)
    (kind,) = usable((settings.candidate_similarity,), len(query.direction))
    pool = np.sort(nearest(gaps[0, kind], settings.candidates))
    return pool, gaps.take(pool, axis=2)


def _neighbour_lists(real_gaps: Floats, size: int, offset: int) -> tuple[Ints, Ints, Floats]:
    """Builds lists of the `size` nearest labeled rows, from distances (centres, similarities, n).

    Returns the indices of the rows that are in any list, the lists, and the lists' distances. An
    entry is `offset` plus the row's position in those indices, or EMPTY if there are too few rows.
    """
    found = nearest(real_gaps, size)
    used = np.flatnonzero(np.bincount(found.ravel()))
    shape, filled = (*found.shape[:2], size), found.shape[2]
    neighbours, gaps = np.full(shape, EMPTY, np.int64), np.full(shape, np.inf)
    neighbours[..., :filled] = used.searchsorted(found) + offset
    gaps[..., :filled] = np.take_along_axis(real_gaps, found, axis=2)
    return used, neighbours, gaps
