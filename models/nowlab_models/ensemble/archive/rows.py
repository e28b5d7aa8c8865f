"""The archive's arrays, and the index that finds a query's neighbours among them."""

from dataclasses import dataclass
from weakref import finalize

import numpy as np
from scipy.spatial import KDTree

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.kernels import Matern
from nowlab_models.ensemble.projection import Space
from nowlab_models.preprocessing.dynamics import DelayFilters, InputMask
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import Profile

SLACK = 1.0  # a neighbour may be this share further off than the true one, which bounds the search

_trees: dict[int, KDTree] = {}  # by the identity of their points, which versions share


@dataclass(frozen=True)
class ArchiveSettings:
    """How a result becomes a row. They are tuned on results from all over the history."""

    count: int  # of the results that those were picked from
    spread: Labels  # those results
    preprocessor: Preprocessor
    mask: InputMask
    inputs: DelayFilters  # the few that matter most
    governed: DelayFilters
    gains: Floats  # of those
    space: Space  # of the inputs' responses
    kernel: Matern  # in that space, as it suits a neighbourhood
    unlabeled: Floats  # (u, axes)

    def space_for(self, profile: Profile, columns: Ints, features: int) -> Space:
        """Returns the archive's projection, restated so that it applies to a model's features.

        `features` is the model's count of features, and `columns` are those that are the archive's
        inputs. The model z-scores them by its own `profile`, so the axes and the origin make up for
        the different scaling.
        """
        own, tags = self.preprocessor.profile, self.inputs.tags
        axes = np.zeros((features, self.space.axes.shape[1]), np.float32)
        axes[columns] = (profile.scale / own.scale)[tags, None] * self.space.axes
        shift = ((profile.centre - own.centre) / own.scale)[tags] @ self.space.axes
        return Space(axes, self.space.origin - shift)


@dataclass(frozen=True)
class Archive:
    """The rows of a sensor's first `count` results, but for those with no sound readings."""

    settings: ArchiveSettings
    count: int
    earlier: int  # of those, the results that came before the ones that the model was given
    labels: Labels
    points: np.ndarray  # (n, axes) in single precision
    values: Floats  # without the governed inputs' effect
    targets: Floats  # the same on one level, with a wrong result replaced by its neighbours'
    seen: Floats  # (2, tags) the lowest and the highest reading

    def nearest(self, point: Floats, count: int) -> Ints:
        """Returns the indices of the `count` rows nearest to `point`, by approximate search.

        The first call builds a k-d tree, which is cached for as long as the points exist.
        """
        if (tree := _trees.get(key := id(self.points))) is None:
            _trees[key] = tree = index_of(self.points)
            finalize(self.points, _trees.pop, key, None)
        return np.atleast_1d(tree.query(point, min(count, len(self.points)), eps=SLACK)[1])


def index_of(points: np.ndarray) -> KDTree:
    """Returns a k-d tree of a copy of the points (n, axes), with the options that build fastest."""
    return KDTree(points, leafsize=32, balanced_tree=False, copy_data=True)
