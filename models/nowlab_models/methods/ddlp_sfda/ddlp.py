"""Dot-density label propagation (Xie, Hu and Liu) on a sparse neighbour graph.

Classes are the integers 0..c-1. The first `len(classes)` rows are the labeled ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import cg
from scipy.spatial.distance import cdist

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.graph import link_matrix, local_grams

# One shortest-path search runs from each seed, and a labeled range holds thousands of rows.
MAX_SEEDS_PER_CLASS = 32
MAX_ROUNDS = 30
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Graph:
    links: Ints  # (n, k) each row's nearest others
    lengths: Floats  # (n, k)

    @property
    def softening(self) -> float:
        """Returns a thousandth of the median link length, to add to lengths before dividing.

        It keeps duplicate rows from causing a division by zero.
        """
        positive = self.lengths[self.lengths > 0]
        return 1e-3 * float(np.median(positive)) if len(positive) else 1.0


@dataclass(frozen=True)
class Propagation:
    scores: Floats  # F, (n, c)
    initial: Floats  # G, (n, c)
    weights: Floats  # W on the graph's links, (n, k)
    objective: tuple[float, ...]  # J after each round


def neighbour_graph(rows: Floats, neighbours: int) -> Graph:
    """Returns the graph that links each row to its nearest other rows, by Euclidean distance."""
    from sklearn.neighbors import NearestNeighbors  # late, since it takes seconds to import

    search = NearestNeighbors(n_neighbors=min(neighbours, len(rows) - 1)).fit(rows)
    lengths, links = search.kneighbors()
    return Graph(links, lengths)


def gaussian_weights(graph: Graph, width: float | None = None) -> Floats:
    """Returns link weights (n, k) ∝ exp(-length² / 2 width), summing to 1 in each row.

    These are the paper's W0. The default width is the median squared length.
    """
    squared = graph.lengths**2
    width = width or float(np.median(squared)) or 1.0
    weights: Floats = np.exp(-(squared - squared.min(axis=1, keepdims=True)) / (2 * width))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def seeds_of(classes: Ints, label: int) -> Ints:
    """Returns the indices of up to MAX_SEEDS_PER_CLASS rows of class `label`, evenly spread."""
    members = np.flatnonzero(classes == label)
    return members[:: -(-len(members) // MAX_SEEDS_PER_CLASS)]


def initial_labels(rows: Floats, classes: Ints, graph: Graph) -> Floats:
    """Returns each row's starting class shares (n, c), from votes of the labeled rows.

    This is the paper's G. A vote is the labeled row's local density / (path length on the graph)⁴.
    A row that no path reaches uses straight distances, and labeled rows keep their own class.
    """
    paths = link_matrix(graph.links, np.maximum(graph.lengths, 1e-12))  # zero would mean no link
    softening = graph.softening
    density = (1 / (graph.lengths + softening)).sum(axis=1)
    geodesic, direct = np.zeros((2, len(rows), classes.max() + 1))
    for label in range(geodesic.shape[1]):
        seeds = seeds_of(classes, label)
        share = density[seeds] / density[seeds].sum()
        geodesic[:, label] = share @ (dijkstra(paths, False, seeds) + softening) ** -4.0
        direct[:, label] = share @ (cdist(rows[seeds], rows) + softening) ** -4.0
    votes: Floats = np.where(geodesic.any(axis=1, keepdims=True), geodesic, direct)
    votes /= votes.sum(axis=1, keepdims=True)
    return pin_labeled(votes, classes)


def pin_labeled(memberships: Floats, classes: Ints) -> Floats:
    """Returns a copy of `memberships` with its first, labeled rows set to one-hot `classes`."""
    pinned = memberships.copy()
    pinned[: len(classes)] = np.eye(pinned.shape[1])[classes]
    return pinned


def reconstruction_weights(points: Floats, links: Ints, prior: Floats) -> Floats:
    """Returns the weights (n, k) that best rebuild each point from its linked neighbours.

    Each row's w minimises |point - w·neighbours|² + |w - prior|², and sums to 1.
    """
    grams = local_grams(points, points, links) + np.eye(links.shape[1])
    solved = np.linalg.solve(grams, np.stack([prior, np.ones_like(prior)], axis=2))
    free, correction = solved[..., 0], solved[..., 1]
    weights: Floats = free + correction * ((1 - free.sum(1)) / correction.sum(1))[:, None]
    return weights


def propagate(
    rows: Floats,
    classes: Ints,
    neighbours: int = 7,
    alpha: float = 0.5,
    beta: float = 0.5,
    dimension: int = 4,
    width: float | None = None,
) -> Propagation:
    """Spreads the labeled rows' classes over the neighbour graph, to score all rows.

    It minimises J = |MXP|² + alpha |MF|² + beta |F - G|² + |W - W0|², with M = I - W, block by
    block.
    """
    graph = neighbour_graph(rows, neighbours)
    weights = prior = gaussian_weights(graph, width)
    scores = initial = initial_labels(rows, classes, graph)
    identity = sparse.eye_array(len(rows), format="csr")
    residual = identity - link_matrix(graph.links, weights)
    objective = []
    for _ in range(MAX_ROUNDS):
        misfit = residual @ rows
        projected = rows @ np.linalg.eigh(misfit.T @ misfit)[1][:, :dimension]
        points = np.hstack([projected, np.sqrt(alpha) * scores])
        weights = reconstruction_weights(points, graph.links, prior)
        residual = identity - link_matrix(graph.links, weights)
        system = (alpha * residual.T @ residual + beta * identity).tocsr()
        previous, scores = scores, _solve_columns(system, beta * initial, scores)
        terms = (residual @ projected, residual @ scores, scores - initial, weights - prior)
        objective.append(float(np.dot([1, alpha, beta, 1], [np.sum(t**2) for t in terms])))
        if np.sum((scores - previous) ** 2) / len(rows) <= TOLERANCE:
            break
    return Propagation(scores, initial, weights, tuple(objective))


def memberships_of(scores: Floats, classes: Ints) -> Floats:
    """Turns scores into class shares that sum to 1 in each row, with labeled rows pinned."""
    clipped = np.maximum(scores, 0)
    return pin_labeled(clipped / clipped.sum(axis=1, keepdims=True), classes)


def _solve_columns(system: sparse.csr_array, targets: Floats, guesses: Floats) -> Floats:
    """Solves `system` x = each column of `targets` by conjugate gradients, from `guesses`."""
    columns = zip(targets.T, guesses.T, strict=True)
    return np.column_stack([cg(system, target, guess, rtol=1e-9)[0] for target, guess in columns])
