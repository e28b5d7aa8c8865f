"""Help-training's auxiliary learner: nearest neighbours in the Mahalanobis distance."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.kernels import squared_distances
from nowlab_models.core.neighbours import nearest
from nowlab_models.core.scaling import Scaler


@dataclass(frozen=True)
class AuxiliaryLabels:
    """The auxiliary learner's label and score for each row of a pool."""

    labels: Floats
    gains: Floats  # its RMSE on the row's neighbours before, less after, adding the row


def whitener(x: Floats) -> Floats:
    """Returns the matrix W that whitens `x`, so that |(a - b) W| is the Mahalanobis distance.

    Directions in which `x` does not vary are dropped.
    """
    scaler = Scaler.fit(x)
    scaled = scaler.apply(x)
    values, vectors = np.linalg.eigh(scaled.T @ scaled / max(len(x) - 1, 1))
    kept = values > 1e-10 * max(values[-1], 1.0)
    matrix: Floats = vectors[:, kept] / np.sqrt(values[kept]) / scaler.scale[:, None]
    return matrix


def label_by_neighbours(
    x: Floats, y: Floats, pool: Floats, neighbours: int, labels: Floats | None = None
) -> AuxiliaryLabels:
    """Labels each pool row with its neighbours' mean, and scores how much adding it would help.

    If `labels` are given, they replace those means. The score is the fall in the
    k-nearest-neighbour RMSE on the row's labeled neighbours. That needs no refit: the new row
    changes a neighbour's prediction only by displacing the farthest of that neighbour's own
    neighbours.
    """
    matrix = whitener(x)
    x, pool = x @ matrix, pool @ matrix
    to_labeled = squared_distances(pool, x)
    near = nearest(to_labeled, neighbours)  # (pool, k)
    labels = y[near].mean(axis=1) if labels is None else labels

    involved = np.unique(near)
    among = squared_distances(x[involved], x)
    among[np.arange(len(involved)), involved] = -1.0  # a row is its own first neighbour
    theirs = nearest(among, neighbours)  # (involved, k)
    place = involved.searchsorted(near)
    farthest = theirs[place, -1]

    before = y[near] - y[theirs].mean(axis=1)[place]
    displaces = np.take_along_axis(to_labeled, near, axis=1) < among[place, farthest]
    after = before - displaces * (labels[:, None] - y[farthest]) / near.shape[1]
    return AuxiliaryLabels(
        labels, np.sqrt((before**2).mean(axis=1)) - np.sqrt((after**2).mean(axis=1))
    )
