"""Infers missing readings from the other tags, as the conditional mean of a normal distribution."""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats

EM_ROUNDS = 3


def conditional_mean(centred: Floats, missing: Bools, precision: Floats) -> Floats:
    """Returns the expected values (n, missing) of the `missing` columns (tags,) of rows (n, tags).

    With P the inverse covariance (tags, tags), they are -P_mm^-1 P_mo x_o, where m are the
    missing columns and o the observed. Leading axes of `centred` and `precision` broadcast.
    """
    own = precision[..., missing, :]
    gains = np.linalg.solve(own[..., missing], own[..., ~missing])
    return np.asarray(-centred[..., ~missing] @ gains.swapaxes(-1, -2))


def impute(centred: Floats, precision: Floats) -> Floats:
    """Returns a copy of rows (n, tags) in which each NaN is its conditional mean given its row."""
    filled, holes = centred.copy(), np.isnan(centred)
    alike: dict[bytes, list[int]] = {}  # rows that lack the same tags share one solve
    for row in np.flatnonzero(holes.any(axis=1)).tolist():
        alike.setdefault(holes[row].tobytes(), []).append(row)
    for rows in alike.values():
        missing = holes[rows[0]]
        filled[np.ix_(rows, missing)] = conditional_mean(centred[rows], missing, precision)
    return filled


def impute_iteratively(scores: Floats) -> Floats:
    """Returns z-scores (n, tags) with each NaN imputed, where the covariance is not yet known.

    It estimates the covariance and imputes in turn, for EM_ROUNDS rounds.
    """
    holes = np.isnan(scores)
    filled = np.where(holes, 0.0, scores)
    ridge = np.diag(1e-3 + 0.01 * holes.mean(axis=0))  # imputed values understate the variance
    for _ in range(EM_ROUNDS if holes.any() else 0):
        filled = impute(scores, np.linalg.inv(filled.T @ filled / len(filled) + ridge))
    return filled
