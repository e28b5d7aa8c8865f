"""Neighbour-graph algebra shared by locally linear embedding and label propagation."""

import numpy as np
from scipy import sparse

from nowlab_models.core.arrays import Floats, Ints

CHUNK = 512


def link_matrix(links: Ints, weights: Floats) -> sparse.csr_array:
    """Returns the sparse (n, n) matrix that has weights[i, j] at row i and column links[i, j]."""
    count, neighbours = links.shape
    starts = np.arange(0, count * neighbours + 1, neighbours, dtype=np.int32)
    columns = links.ravel().astype(np.int32)
    return sparse.csr_array((weights.flatten(), columns, starts), shape=(count, count))


def local_grams(points: Floats, library: Floats, links: Ints) -> Floats:
    """Returns the Gram matrix of each point's offsets to its k neighbours, as (n, k, k).

    `links` (n, k) are the neighbours' rows in `library`. C[i, j, k] = (neighbour j - point
    i)·(neighbour k - point i).
    """
    grams = np.empty((*links.shape, links.shape[1]))
    for start in range(0, len(points), CHUNK):
        part = slice(start, start + CHUNK)
        offsets = library[links[part]] - points[part, None]
        grams[part] = offsets @ offsets.transpose(0, 2, 1)
    return grams
