"""Locally linear embedding (Roweis and Saul, 2000) that copes with a split neighbour graph."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.graph import CHUNK, link_matrix, local_grams

RIDGE = 1e-3


@dataclass(frozen=True)
class Embedding:
    library: Floats  # (n, tags) the embedded rows
    coordinates: Floats  # (n, dimension), each column with a mean square of 1
    links: Ints  # (n, neighbours)
    components: Ints  # (n,) which connected part of the graph each row is in

    def place(self, rows: Floats) -> Floats:
        """Returns the embedding coordinates of new rows, as weighted means of their neighbours'.

        The weights are those that best rebuild each row from its nearest library rows.
        """
        placed = np.empty((len(rows), self.coordinates.shape[1]))
        for start in range(0, len(rows), CHUNK):
            part = rows[start : start + CHUNK]
            links = _nearest(cdist(part, self.library, "sqeuclidean"), self.links.shape[1])
            weights = barycentric_weights(part, self.library, links)
            placed[start : start + CHUNK] = (weights[:, None] @ self.coordinates[links])[:, 0]
        return placed


def barycentric_weights(rows: Floats, library: Floats, links: Ints) -> Floats:
    """Returns the weights (n, k) that best rebuild each row from its `links` in the library.

    It solves (C + ridge·trace(C)·I) w = 1 for the local Gram matrix C, and scales w to sum to 1.
    """
    grams = local_grams(rows, library, links)
    diagonal_sums = np.trace(grams, axis1=1, axis2=2)
    grams += (
        RIDGE
        * np.where(diagonal_sums > 0, diagonal_sums, 1)[:, None, None]
        * np.eye(links.shape[1])
    )
    weights = np.asarray(np.linalg.solve(grams, np.ones((*links.shape, 1)))[..., 0], float)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def embed(rows: Floats, neighbours: int, dimension: int) -> Embedding:
    """Returns the locally linear embedding of the rows, in up to `dimension` coordinates.

    The coordinates are the smallest eigenvectors of (I - W)ᵀ(I - W), for neighbour weights W. One
    null vector is skipped for each connected component of the graph.
    """
    distances = cdist(rows, rows, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    links = _nearest(distances, min(neighbours, len(rows) - 1))
    weights = link_matrix(links, barycentric_weights(rows, rows, links))
    count, components = connected_components(weights, directed=False)
    residual = sparse.eye_array(len(rows)) - weights
    wanted = (count, min(count + dimension, len(rows)) - 1)
    vectors = eigh((residual.T @ residual).toarray(), subset_by_index=wanted)[1]
    return Embedding(rows, vectors * np.sqrt(len(rows)), links.astype(np.int32), components)


def _nearest(distances: Floats, count: int) -> Ints:
    """Returns the column indices of the `count` smallest distances in each row, in index order."""
    return np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
