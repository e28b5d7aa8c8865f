"""Keeps unlabeled rows that fit no class out of the training.

Fitting everything and then dropping outliers fails: a new fault with many rows widens the
nearest class until it fits. So the classes grow outward from their labels instead.
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.methods.ddlp_sfda.ddlp import neighbour_graph, pin_labeled
from nowlab_models.methods.ddlp_sfda.maths import FaultSettings, Views, fit_memberships, pinned

ROUNDS = 8
ROUGH_ROUNDS = 4  # until then the bounds come from too few rows to presume any row healthy
VOTERS = 15  # nearest neighbours of a row
CONSENSUS = 0.8  # the share of them that must fit a class too
STARTING_ROWS = 5


@dataclass(frozen=True)
class Screening:
    admitted: Bools  # (n,)
    nearest: Ints  # (n,) each row's likeliest class


def screen(
    rows: Views, classes: Ints, settings: FaultSettings, quiet: Bools | None = None
) -> Screening:
    """Returns which rows fit a class well enough to train on, and each row's likeliest class.

    The first `len(classes)` rows are labeled, and always admitted. Each round fits the classes to
    the admitted rows, and then admits the rows that fit one, if most of their neighbours do too.

    `quiet` rows have no fault labeled near their time. Those that fit class 0, healthy running,
    teach no other class: else a fault would claim the operating point at which it was labeled.
    """
    steady = rows.scores[:, 1:] if len(rows.floors) > 1 else rows.scores
    voters = neighbour_graph(steady.reshape(len(rows), -1), VOTERS).links
    quiet = np.zeros(len(rows), dtype=bool) if quiet is None else quiet
    memberships = _starting_memberships(voters, classes)
    admitted = memberships.sum(axis=1) > 0
    for finished in range(ROUNDS):
        model = fit_memberships(rows[admitted], memberships[admitted], settings)
        fits_healthy = model.novelty_score(rows, np.zeros(len(rows), dtype=np.int64)) <= 1
        healthy = quiet & _backed_by_neighbours(fits_healthy, voters) & (finished >= ROUGH_ROUNDS)
        memberships = pinned(model.probabilities(rows), classes, healthy)
        nearest = memberships.argmax(axis=1)
        fits = model.novelty_score(rows, nearest) <= 1
        fits[: len(classes)] = True
        admitted = _backed_by_neighbours(fits, voters) & ~(quiet & fits_healthy & (nearest != 0))
        admitted[: len(classes)] = True
    return Screening(admitted, nearest)


def _backed_by_neighbours(fits: Bools, voters: Ints) -> Bools:
    """Marks the rows that are true in `fits`, as are at least CONSENSUS of their neighbours.

    `voters` (n, k) lists each row's neighbours. Without their vote, a class creeps into a new fault
    by way of that fault's mildest rows.
    """
    return np.asarray(fits & (fits[voters].mean(axis=1) >= CONSENSUS))


def _starting_memberships(voters: Ints, classes: Ints) -> Floats:
    """Returns class memberships (n, classes): one-hot for labeled rows, and 0 for the others.

    A class with fewer than STARTING_ROWS labeled rows also gets their nearest neighbours.
    """
    memberships = np.zeros((len(voters), classes.max() + 1))
    for label, count in enumerate(np.bincount(classes)):
        borrowed = (STARTING_ROWS - 1) // count
        memberships[voters[: len(classes)][classes == label, :borrowed], label] = 1
    return pin_labeled(memberships, classes)
