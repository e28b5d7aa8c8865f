"""LLE-GFK (Du, Yan, Li and Wang): regression carried from a labeled mode to an unlabeled one.

Both modes are embedded together, mapped by the root of the geodesic flow kernel, and PLS is
fitted on the source. Without the embedding it is GFK + PLS, without the kernel LLE + PLS.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.pls import LinearModel, fit_pls
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.lle_gfk.gfk import (
    geodesic_flow_kernel,
    principal_subspace,
    symmetric_root,
)
from nowlab_models.methods.lle_gfk.lle import Embedding, embed

FOLDS = 5
MAX_COMPONENTS = 10


@dataclass(frozen=True)
class LleGfkSettings:
    lle: bool = True
    gfk: bool = True
    neighbours: Annotated[int, Field(ge=2, le=200)] = 40
    # Of the subspaces. None is 0.8 of the tags.
    dimension: Annotated[int, Field(ge=1, le=1000)] | None = None
    components: Annotated[int, Field(ge=1, le=100)] | None = None  # None: cross-validated


@dataclass(frozen=True)
class GraphReport:
    """How well the neighbour graph joins the target mode's rows to the source mode's."""

    components: int
    reached: float  # the share of target rows that have a source row among their neighbours
    connected: float  # the share of target rows in a part of the graph that holds source rows

    @property
    def split(self) -> bool:
        """Says whether most target rows have no path in the graph to any source row."""
        return self.connected < 0.5


@dataclass(frozen=True)
class LleGfk:
    scaler: Scaler
    varying: Bools
    embedding: Embedding | None
    root: Floats
    regression: LinearModel
    source_error: float  # cross-validated RMSE
    graph: GraphReport | None

    def predict(self, rows: Floats) -> Floats:
        """Returns estimates (n,): rows are scaled, embedded, mapped by the kernel and regressed."""
        scores = self.scaler.apply(rows)[:, self.varying]
        if self.embedding is not None:
            scores = self.embedding.place(scores)
        return self.regression.predict(scores @ self.root)


def fit_lle_gfk(source: Floats, y: Floats, target: Floats, settings: LleGfkSettings) -> LleGfk:
    """Fits LLE-GFK to source rows (n, m) in time order, their values, and target rows (u, m)."""
    pooled, count = np.vstack([source, target]), len(source)
    # Pooled, because the source's scales alone make PLS extrapolate wildly in a new mode.
    scaler, varying = Scaler.fit(pooled), np.ptp(pooled, axis=0) > 0
    varying |= not varying.any()
    scores, embedding, graph = scaler.apply(pooled)[:, varying], None, None
    if settings.lle:
        embedding = embed(scores, settings.neighbours, scores.shape[1])
        scores, graph = embedding.coordinates, _inspect(embedding, count)
    root = np.eye(scores.shape[1])
    if settings.gfk and len(target):
        dimension = settings.dimension or max(round(0.8 * scores.shape[1]), 1)
        bases = (principal_subspace(part, dimension) for part in np.split(scores, [count]))
        root = symmetric_root(geodesic_flow_kernel(*bases))
    regression, error = cross_validated_pls(scores[:count] @ root, y, settings.components)
    return LleGfk(scaler, varying, embedding, root, regression, error, graph)


def cross_validated_pls(
    x: Floats, y: Floats, components: int | None = None
) -> tuple[LinearModel, float]:
    """Fits PLS with the best rank, and returns it with its cross-validated RMSE.

    The folds are contiguous, since neighbours in time are near copies.
    """
    ranks = [components] if components else range(1, min(MAX_COMPONENTS, x.shape[1]) + 1)
    squares = np.zeros(len(ranks))
    for fold in np.array_split(np.arange(len(y)), min(FOLDS, len(y))):
        rest = np.delete(x, fold, axis=0), np.delete(y, fold)
        squares += [np.sum((fit_pls(*rest, k).predict(x[fold]) - y[fold]) ** 2) for k in ranks]
    best = int(squares.argmin())
    return fit_pls(x, y, ranks[best]), float(np.sqrt(squares[best] / len(y)))


def _inspect(embedding: Embedding, sources: int) -> GraphReport:
    """Returns a report on how well the neighbour graph links target rows to source rows.

    The first `sources` rows of the embedding are the source's.
    """
    parts = embedding.components
    reached = embedding.links[sources:].min(axis=1) < sources
    connected = np.isin(parts[sources:], parts[:sources])
    shares = (float(found.mean()) if len(found) else 1.0 for found in (reached, connected))
    return GraphReport(int(parts.max()) + 1, *shares)
