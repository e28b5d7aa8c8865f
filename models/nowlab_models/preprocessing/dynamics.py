"""The inputs that members work in: each tag now, at a bank of lags, and at its learned delay."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.responses import Response, filter_weights

BANK_LAGS = 7  # filters in the bank; chosen on the replay cases (docs/accuracy.md)


@dataclass(frozen=True)
class Dynamics:
    """Linear filters that turn each tag's recent past into features.

    Features come in blocks of one column a tag: the present, then one block for each filter of a
    fixed bank. The responses that were fitted to particular tags come last.
    """

    bank: Floats  # (blocks, lags)
    responses: tuple[Response, ...]
    response_weights: Floats  # (responses, lags)
    column_tags: Ints  # (features,)
    column_blocks: Ints  # (features,) responses share the last block

    def features(self, scores: Floats) -> Floats:
        """The features (features,) of one sample's z-scores (lags, tags)."""
        banked = (self.bank @ scores).ravel()
        followed = scores.T[self.column_tags[len(banked) :]]
        return np.concatenate([banked, (followed * self.response_weights).sum(axis=1)])


def build_dynamics(grid: LagGrid, tags: int, responses: tuple[Response, ...]) -> Dynamics:
    """The bank has delays spaced geometrically, from one period to 0.7 of the longest lag."""
    shapes = [(0.0, 0.0)]
    if len(grid.lags) > 1:
        lags = np.geomspace(grid.period, 0.7 * grid.lags[-1], BANK_LAGS)
        shapes += [(0.8 * lag, 0.4 * lag) for lag in lags]
    weights = [filter_weights(grid, response.dead_time, response.lag) for response in responses]
    followed = np.array([response.tag for response in responses], dtype=np.int64)
    return Dynamics(
        bank=np.array([filter_weights(grid, *shape) for shape in shapes]),
        responses=responses,
        response_weights=np.array(weights).reshape(len(responses), len(grid.lags)),
        column_tags=np.r_[np.tile(np.arange(tags), len(shapes)), followed],
        column_blocks=np.repeat(np.arange(len(shapes) + 1), [tags] * len(shapes) + [len(followed)]),
    )
