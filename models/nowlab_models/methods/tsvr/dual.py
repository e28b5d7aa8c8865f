"""Coordinate descent for the dual of one bound of a twin SVR.

    min 1/2 a'ZZ'a + (f - ZZ'f)'a,  0 <= a <= C

The gradient is the residual f - Zc with c = Z'(f - a), so keeping c makes a step O(rank).
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.checks import labeled_rows
from nowlab_models.core.compiled import compiled, vectorised

TOLERANCE = 1e-6
_MAX_CYCLES = 1000
_FREE_SWEEPS = 10  # over the rows still in play, for each sweep over all rows


@dataclass(frozen=True)
class DualSolution:
    multipliers: Floats  # a, (n,)
    coordinates: Floats  # c, (rank,)
    converged: bool


def solve_dual(
    z: Floats, f: Floats, penalty: float, start: Floats | None = None, tolerance: float = TOLERANCE
) -> DualSolution:
    """Solves the dual problem of one twin-SVR bound by coordinate descent.

    It minimises 1/2 a'ZZ'a + (f - ZZ'f)'a for 0 <= a <= `penalty`, from the multipliers `start` if
    given, until no projected gradient exceeds `tolerance`.
    """
    z, f = labeled_rows(z, f)
    multipliers = np.zeros(len(f)) if start is None else np.clip(start, 0.0, penalty)
    coordinates = (f - multipliers) @ z
    curvatures = np.maximum(np.einsum("ij,ij->i", z, z), 1e-300)
    problem = z, f, curvatures, float(penalty)
    converged = _descend(problem, multipliers, coordinates, np.arange(len(f)), float(tolerance))
    return DualSolution(multipliers, coordinates, converged)


@compiled
def _descend(
    problem: tuple[Floats, Floats, Floats, float],
    multipliers: Floats,
    coordinates: Floats,
    order: Ints,
    tolerance: float,
) -> bool:
    """Runs coordinate descent on the dual in shuffled sweeps, and returns whether it converged.

    `problem` is (z, f, curvatures, penalty). `multipliers`, `coordinates` and `order` are updated
    in place.
    """
    state = 1  # a fixed seed: the order changes the speed, and the optimum only within tolerance
    for _ in range(_MAX_CYCLES):
        count = len(order)
        for sweep in range(1 + _FREE_SWEEPS):
            for i in range(count - 1, 0, -1):
                state = state * 48271 % 2147483647  # Park and Miller's generator
                other = state % (i + 1)
                order[i], order[other] = order[other], order[i]
            worst, count = _sweep(problem, multipliers, coordinates, order, count)
            if worst <= tolerance:
                if sweep == 0:
                    return True
                break
    return False


@vectorised
def _sweep(
    problem: tuple[Floats, Floats, Floats, float],
    multipliers: Floats,
    coordinates: Floats,
    order: Ints,
    count: int,
) -> tuple[float, int]:
    """Takes one coordinate-descent step, in place, for each of the first `count` rows of `order`.

    Rows that are held at a bound are skipped, and the others move to the front of `order`. Returns
    the largest projected gradient, and the number of rows that were not skipped.
    """
    z, f, curvatures, penalty = problem
    worst, free = 0.0, 0
    for position in range(count):
        i = order[position]
        fitted = 0.0
        for j in range(len(coordinates)):
            fitted += z[i, j] * coordinates[j]
        residual, old = f[i] - fitted, multipliers[i]
        if (old == 0.0 and residual >= 0.0) or (old == penalty and residual <= 0.0):
            continue
        worst = max(worst, abs(residual))
        multipliers[i] = min(max(old - residual / curvatures[i], 0.0), penalty)
        step = multipliers[i] - old
        for j in range(len(coordinates)):
            coordinates[j] -= step * z[i, j]
        order[position], order[free] = order[free], i
        free += 1
    return worst, free
