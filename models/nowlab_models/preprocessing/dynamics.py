"""The inputs that members work in: each tag now, at a bank of lags, and at its learned delay."""

from collections.abc import Mapping, Sequence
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
        """Builds one filter for each tag, from a mapping of tag index to (dead time, lag)."""
        return cls.listed(grid, list(delays.items()))

    @classmethod
    def listed(cls, grid: LagGrid, filters: Sequence[tuple[int, Delay]]) -> "DelayFilters":
        """Builds a filter for each (tag index, delay) pair. A tag may appear several times."""
        delays = tuple(delay for _, delay in filters)
        tags = np.array([tag for tag, _ in filters], np.int64)
        return cls(tags, delays, filter_weights(grid, delays))

    def apply(self, scores: Floats) -> Floats:
        """Returns each filter's output (..., filters), from z-scores (..., lags, all tags)."""
        return np.asarray(
            np.einsum("...lt,tl->...t", scores.take(self.tags, axis=-1), self.weights)
        )


@dataclass(frozen=True)
class InputMask:
    """What members may see of the inputs."""

    hidden: Bools  # (tags,) the governed ones, which read 0
    declared: DelayFilters  # these show only through one dead time and lag

    def apply(self, scores: Floats) -> Floats:
        """Returns z-scores (..., lags, tags) as the ensemble's members see them.

        A hidden tag reads 0. A tag with a declared delay has its delayed value at every lag.
        """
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
    fixed bank. Then come the responses that a greedy search found, those of `examined`, and last
    the inputs of the archive.
    """

    bank: Floats  # (blocks, lags)
    bank_delays: tuple[Delay, ...]
    responses: tuple[Response, ...]
    response_weights: Floats  # (responses, lags)
    examined: DelayFilters  # the gain model's inputs
    archived: DelayFilters
    mask: InputMask
    column_tags: Ints  # (features,)
    column_blocks: Ints  # (features,) `responses`, `examined` and `archived` have one block each

    @property
    def examined_columns(self) -> Ints:
        """Returns the indices of the features from which the inputs' gains are estimated."""
        return np.flatnonzero(self.column_blocks == len(self.bank) + 1)

    @property
    def archived_columns(self) -> Ints:
        """Returns the indices of the features that are kept in the archive of older lab results."""
        return np.flatnonzero(self.column_blocks == len(self.bank) + 2)

    def filter_at(self, column: int) -> tuple[int, Delay]:
        """Returns the tag index and (dead time, lag) behind one feature column.

        The column must belong to the filter bank or to the responses.
        """
        tag, block = int(self.column_tags[column]), int(self.column_blocks[column])
        if block < len(self.bank):
            return tag, self.bank_delays[block]
        response = self.responses[column - len(self.bank) * len(self.mask.hidden)]
        return tag, (response.dead_time, response.lag)

    def features(self, scores: Floats) -> Floats:
        """Filters one sample's z-scores (lags, tags) into the models' feature vector.

        In order, it has every tag through each fixed delay filter, the tags at the delays found for
        them, the features for estimating gains, and those for the archive of older lab results.
        """
        scores = self.mask.apply(scores)
        banked = (self.bank @ scores).ravel()
        followed = scores.T[self.column_tags[len(banked) : len(banked) + len(self.responses)]]
        found = (followed * self.response_weights).sum(axis=1)
        archived = [self.archived.apply(scores)] if len(self.archived.tags) else []
        return np.concatenate([banked, found, self.examined.apply(scores), *archived])


def build_dynamics(
    grid: LagGrid,
    banked: bool,
    responses: tuple[Response, ...],
    examined: DelayFilters,
    archived: DelayFilters,
    mask: InputMask,
) -> Dynamics:
    """Builds the linear filters that turn each tag's past into the models' features.

    Every tag gives its present reading and, if `banked`, BANK_LAGS delayed ones, spaced
    geometrically from one sampling period to 0.7 of the grid's horizon. `examined` gives the
    features for estimating gains, and `archived` those for the archive of older lab results.
    """
    shapes, tags = [(0.0, 0.0)], len(mask.hidden)
    if banked:
        lags = np.geomspace(grid.period, 0.7 * grid.horizon, BANK_LAGS).tolist()
        shapes += [(0.8 * lag, 0.4 * lag) for lag in lags]
    followed = np.array([response.tag for response in responses], dtype=np.int64)
    sizes = [*[tags] * len(shapes), len(followed), len(examined.tags), len(archived.tags)]
    return Dynamics(
        bank=filter_weights(grid, shapes),
        bank_delays=tuple(shapes),
        responses=responses,
        response_weights=filter_weights(grid, [(one.dead_time, one.lag) for one in responses]),
        examined=examined,
        archived=archived,
        mask=mask,
        column_tags=np.r_[
            np.tile(np.arange(tags), len(shapes)), followed, examined.tags, archived.tags
        ],
        column_blocks=np.repeat(np.arange(len(sizes)), sizes),
    )
