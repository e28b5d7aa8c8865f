"""The inputs that members work in: each tag now, at a bank of lags, and at its learned delay."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.responses import Delay, Response, filter_weights

BANK_LAGS = 7  # filters in the bank; chosen on the replay cases (docs/accuracy.md)


@dataclass(frozen=True)
class DelayFilters:
    """Some tags, each through one dead time and lag."""

    tags: Ints
    delays: tuple[Delay, ...]
    weights: Floats  # (tags, lags)

    @classmethod
    def of(cls, grid: LagGrid, delays: Mapping[int, Delay]) -> "DelayFilters":
        weights = np.array([filter_weights(grid, *delay) for delay in delays.values()])
        shape = len(delays), len(grid.lags)
        return cls(np.array(list(delays), np.int64), tuple(delays.values()), weights.reshape(shape))

    def apply(self, scores: Floats) -> Floats:
        """The responses (..., these tags) to z-scores (..., lags, all tags)."""
        return np.asarray(
            np.einsum("...lt,tl->...t", scores.take(self.tags, axis=-1), self.weights)
        )


@dataclass(frozen=True)
class InputMask:
    """What members may see of the inputs."""

    hidden: Bools  # (tags,) the governed ones, which read 0
    declared: DelayFilters  # these show only through one dead time and lag

    def apply(self, scores: Floats) -> Floats:
        """On z-scores (..., lags, tags)."""
        if not (len(self.declared.tags) or self.hidden.any()):
            return scores
        shown = scores.copy()
        shown[..., self.declared.tags] = self.declared.apply(scores)[..., None, :]
        shown[..., self.hidden] = 0.0
        return shown


@dataclass(frozen=True)
class Dynamics:
    """Linear filters that turn each tag's recent past into features.

    Features come in blocks of one column a tag: the present, then one block for each filter of a
    fixed bank. Then come the responses that a greedy search found, and last those of `examined`.
    """

    bank: Floats  # (blocks, lags)
    responses: tuple[Response, ...]
    response_weights: Floats  # (responses, lags)
    examined: DelayFilters  # the gain model's inputs
    mask: InputMask
    column_tags: Ints  # (features,)
    column_blocks: Ints  # (features,) all `responses` share one block, and all `examined` the next

    @property
    def examined_columns(self) -> Ints:
        return np.flatnonzero(self.column_blocks > len(self.bank))

    def features(self, scores: Floats) -> Floats:
        """The features (features,) of one sample's z-scores (lags, tags)."""
        scores = self.mask.apply(scores)
        banked = (self.bank @ scores).ravel()
        followed = scores.T[self.column_tags[len(banked) : len(banked) + len(self.responses)]]
        found = (followed * self.response_weights).sum(axis=1)
        return np.concatenate([banked, found, self.examined.apply(scores)])


def build_dynamics(
    grid: LagGrid,
    banked: bool,
    responses: tuple[Response, ...],
    examined: DelayFilters,
    mask: InputMask,
) -> Dynamics:
    """The bank has delays spaced geometrically, from one period to 0.7 of the longest lag."""
    shapes, tags = [(0.0, 0.0)], len(mask.hidden)
    if banked:
        lags = np.geomspace(grid.period, 0.7 * grid.lags[-1], BANK_LAGS)
        shapes += [(0.8 * lag, 0.4 * lag) for lag in lags]
    weights = [filter_weights(grid, response.dead_time, response.lag) for response in responses]
    followed = np.array([response.tag for response in responses], dtype=np.int64)
    sizes = [*[tags] * len(shapes), len(followed), len(examined.tags)]
    return Dynamics(
        bank=np.array([filter_weights(grid, *shape) for shape in shapes]),
        responses=responses,
        response_weights=np.array(weights).reshape(len(responses), len(grid.lags)),
        examined=examined,
        mask=mask,
        column_tags=np.r_[np.tile(np.arange(tags), len(shapes)), followed, examined.tags],
        column_blocks=np.repeat(np.arange(len(sizes)), sizes),
    )
