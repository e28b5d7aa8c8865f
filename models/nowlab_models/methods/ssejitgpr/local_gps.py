"""The inner loop of SSEJITGPR: small GPs, their mixture, and rounds of pseudo-labels.

Everything is indexed in a working set of rows: the candidates, then the query, then the real
labels that some model uses. The candidates and the query are the "points". A "centre" owns one
neighbour list for each similarity. With one centre, its models predict every point; otherwise
each point is its own centre. The kernel and the noise are in units of the signal variance.
"""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.compiled import compiled

EMPTY = -1  # a place in a neighbour list that no row fills yet


def run_rounds(
    kernel: Floats,
    labels: Floats,
    neighbours: Ints,
    gaps: Floats,
    candidate_gaps: Floats,
    noise: float,
    signal: float,
    power: float,
    per_round: int,
    wanted: int,
) -> tuple[Floats, Ints]:
    """Pseudo-labels up to `wanted` candidates with the local GPs, and predicts the query.

    Returns the query's (mean, variance), and the indices of the candidates that were labeled.

    `kernel` is (rows, rows) and `labels` (rows,). `neighbours` and their distances, `gaps`, are
    (centres, similarities, size), nearest first. `candidate_gaps` (centres, similarities,
    candidates) are the candidates' distances. `labels`, `neighbours` and `gaps` are updated in
    place.
    """
    centres, similarities, size = neighbours.shape
    points = candidate_gaps.shape[2] + 1
    members, mixture = np.empty((2, similarities, points)), np.empty((2, points))
    scratch = np.empty((size, size + points + 1))
    stale, waiting = np.ones((centres, similarities), np.bool_), np.ones(points, np.bool_)
    chosen = np.empty(min(wanted, points - 1), np.int64)
    lists = neighbours, gaps, candidate_gaps, stale
    settings = float(noise), float(signal), float(power), int(per_round)
    _rounds(kernel, labels, lists, settings, members, mixture, scratch, waiting, chosen)
    return mixture[:, -1], chosen


@compiled
def _rounds(
    kernel: Floats,
    labels: Floats,
    lists: tuple[Ints, Floats, Floats, Bools],
    settings: tuple[float, float, float, int],
    members: Floats,
    mixture: Floats,
    scratch: Floats,
    waiting: Bools,
    chosen: Ints,
) -> None:
    """Pseudo-labels candidates in rounds, in place, until `chosen` is full of their indices.

    Each round refits the GPs whose neighbours changed, mixes them, and labels the candidates of
    least variance. `members` holds each GP's means and variances, and `mixture` their combination.
    `waiting` marks the points that have no label yet.
    """
    neighbours, gaps, candidate_gaps, stale = lists
    noise, signal, power, per_round = settings
    centres, similarities = stale.shape
    reach = len(waiting) if centres == 1 else 1
    done = 0
    while True:
        for centre in range(centres):
            changed = False
            for kind in range(similarities):
                if stale[centre, kind] and (centres == 1 or waiting[centre]):
                    rows, out = neighbours[centre, kind], (members[0, kind], members[1, kind])
                    _predict(kernel, labels, rows, noise, signal, centre, reach, scratch, out)
                    stale[centre, kind], changed = False, True
            if changed:
                _mix(members, power, centre, reach, waiting, mixture)
        if done == len(chosen):
            return
        for _ in range(min(per_round, len(chosen) - done)):
            best = _surest(mixture[1], waiting)
            chosen[done], labels[best], waiting[best] = best, mixture[0, best], False
            _offer(best, candidate_gaps, neighbours, gaps, stale)
            done += 1


@compiled
def _predict(
    kernel: Floats,
    labels: Floats,
    rows: Ints,
    noise: float,
    signal: float,
    first: int,
    count: int,
    solved: Floats,
    out: tuple[Floats, Floats],
) -> None:
    """Fits a GP to the labeled `rows`, and writes its means and variances to `out`.

    It predicts the `count` points from index `first` on. With K = L L', it conditions on one row at
    a time, which turns the rows of [K | k* | y] into those of [L' | L^-1 k* | L^-1 y] in `solved`.
    """
    mean, variance = out[0][first:], out[1][first:]
    size = 0
    while size < len(rows) and rows[size] != EMPTY:
        size += 1
    last = size + count  # the column of y
    for p in range(count):
        mean[p], variance[p] = 0.0, 1.0 + noise
    for i in range(size):
        row, across = rows[i], solved[i, size:]
        to_points = kernel[row, first:]
        solved[i, i], solved[i, last] = 1.0 + noise, labels[row]
        for j in range(i + 1, size):
            solved[i, j] = kernel[row, rows[j]]
        for p in range(count):
            across[p] = to_points[p]
        _eliminate(solved, i, last + 1)
        # In exact arithmetic the pivot is at least the noise. Below that, the row adds nothing.
        inverse = 1.0 / np.sqrt(solved[i, i]) if solved[i, i] > 0.5 * noise else 0.0
        for j in range(np.uintp(i), np.uintp(last + 1)):
            solved[i, j] *= inverse
        label = solved[i, last]
        for p in range(count):
            mean[p] += across[p] * label
            variance[p] -= across[p] * across[p]
    for p in range(count):
        variance[p] = signal * max(variance[p], noise)


@compiled
def _eliminate(solved: Floats, i: int, end: int) -> None:
    """Subtracts solved[k, i] times each earlier row k from row `i`, in the columns `i` to `end`."""
    # Unsigned indices need no test for negative ones, which would keep the loops from using SIMD.
    columns, fours = range(np.uintp(i), np.uintp(end)), i - i % 4
    for k in range(0, fours, 4):  # four at a time, since storing the row is what costs
        a, b, c, d = solved[k, i], solved[k + 1, i], solved[k + 2, i], solved[k + 3, i]
        for j in columns:
            half = solved[i, j] - a * solved[k, j] - b * solved[k + 1, j]
            solved[i, j] = half - c * solved[k + 2, j] - d * solved[k + 3, j]
    for k in range(fours, i):
        a = solved[k, i]
        for j in columns:
            solved[i, j] -= a * solved[k, j]


@compiled
def _mix(
    members: Floats, power: float, first: int, count: int, waiting: Bools, mixture: Floats
) -> None:
    """Writes the GPs' combined mean and variance to `mixture`, with weights of variance^-power.

    It covers those of the `count` points from index `first` on that are still `waiting` for a
    label.
    """
    for p in range(first, first + count):
        if not waiting[p]:
            continue
        least, origin = members[1, 0, p], members[0, 0, p]
        for kind in range(1, members.shape[1]):
            least = min(least, members[1, kind, p])
        total = shift = square = 0.0
        for kind in range(members.shape[1]):
            offset, variance = members[0, kind, p] - origin, members[1, kind, p]
            ratio = least / variance  # at most 1, so that no power overflows
            weight = ratio * ratio if power == 2.0 else ratio**power
            total += weight
            shift += weight * offset
            square += weight * (variance + offset * offset)
        shift /= total
        mixture[0, p], mixture[1, p] = origin + shift, max(square / total - shift * shift, least)


@compiled
def _surest(variances: Floats, waiting: Bools) -> int:
    """Returns the index of the unlabeled candidate with the least variance, or -1 if none."""
    best = -1
    for p in range(len(waiting) - 1):  # the last point is the query
        if waiting[p] and (best < 0 or variances[p] < variances[best]):
            best = p
    return best


@compiled
def _offer(row: int, candidate_gaps: Floats, neighbours: Ints, gaps: Floats, stale: Bools) -> None:
    """Inserts the newly labeled `row` in each neighbour list where it displaces a farther row.

    Lists stay sorted by their distances, `gaps`. A changed list is marked `stale`, for a refit.
    """
    for centre in range(len(neighbours)):
        for kind in range(neighbours.shape[1]):
            gap, slot = candidate_gaps[centre, kind, row], neighbours.shape[2] - 1
            if not gap < gaps[centre, kind, slot]:
                continue
            while slot > 0 and gap < gaps[centre, kind, slot - 1]:
                gaps[centre, kind, slot] = gaps[centre, kind, slot - 1]
                neighbours[centre, kind, slot] = neighbours[centre, kind, slot - 1]
                slot -= 1
            gaps[centre, kind, slot], neighbours[centre, kind, slot] = gap, row
            stale[centre, kind] = True
