"""Four ways to rank rows against a query.

Each is a squared Euclidean distance after a transform: none (euclidean), x / |x| (cosine),
x'c with c along X'y (covariance), or x less its own mean, at unit length (pearson). A few
numbers stored for each row let one pass over the rows serve all four.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.checks import as_floats, rows_of_width
from nowlab_models.core.compiled import vectorised

Similarity = Literal["euclidean", "cosine", "covariance", "pearson"]
SIMILARITIES: tuple[Similarity, ...] = get_args(Similarity)

# With fewer inputs these transforms leave only a sign, which ranks nothing.
_FEWEST_INPUTS = {"cosine": 2, "pearson": 3}
_INVERSE_NORM, _PROJECTION, _MEAN, _INVERSE_SPREAD = range(4)


def usable(similarities: tuple[Similarity, ...], inputs: int) -> list[int]:
    """Returns the indices in SIMILARITIES of the `similarities` that work with so many inputs.

    If none works, it returns only the index of the Euclidean distance.
    """
    kept = [name for name in similarities if inputs >= _FEWEST_INPUTS.get(name, 1)]
    return [SIMILARITIES.index(name) for name in kept] or [0]


def covariance_direction(x: Floats, y: Floats) -> Floats:
    """Returns the unit vector along X'y, or zeros when no input covaries with y."""
    direction = x.T @ y
    norm = float(np.linalg.norm(direction))
    return direction / norm if norm > 0 else direction


@dataclass(frozen=True)
class Geometry:
    """Rows, each with the norm, projection, mean and spread that the four similarities need."""

    rows: Floats  # (n, m)
    direction: Floats  # (m,)
    traits: Floats  # (n, 4)

    @classmethod
    def of(cls, rows: Floats, direction: Floats) -> "Geometry":
        """Returns the rows with each one's inverse norm, projection, mean and inverse spread.

        The projection is on `direction`. Raises ValueError if the rows have another width.
        """
        rows, direction = rows_of_width(rows, len(direction)), as_floats(direction)
        traits = np.zeros((len(rows), 4))
        _describe(rows, direction, traits)
        return cls(rows, direction, traits)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Ints) -> "Geometry":
        """Returns a geometry of only the rows at these indices."""
        return Geometry(self.rows[indices], self.direction, self.traits[indices])

    def gaps_from(self, centres: "Geometry") -> Floats:
        """Returns each row's squared distance from each centre, by all four similarities.

        The shape is (centres, SIMILARITIES, rows).
        """
        points = rows_of_width(centres.rows, self.rows.shape[1])
        gaps = np.empty((len(centres), len(SIMILARITIES), len(self)))
        _measure(points, centres.traits, as_floats(self.rows), as_floats(self.traits), gaps)
        return gaps


@vectorised
def _describe(rows: Floats, direction: Floats, traits: Floats) -> None:
    """Fills `traits` with each row's inverse norm, projection, mean and inverse spread."""
    width = rows.shape[1]
    for i in range(len(rows)):
        total = square = projection = spread = 0.0
        for j in range(width):
            total += rows[i, j]
            square += rows[i, j] * rows[i, j]
            projection += rows[i, j] * direction[j]
        mean = total / width
        for j in range(width):
            spread += (rows[i, j] - mean) * (rows[i, j] - mean)
        traits[i, _PROJECTION] = projection
        traits[i, _MEAN] = mean
        # A row with no length, or no spread beyond rounding, transforms to the origin.
        if square > 1e-200:
            traits[i, _INVERSE_NORM] = 1.0 / np.sqrt(square)
        if spread > 1e-200 + 1e-20 * square:
            traits[i, _INVERSE_SPREAD] = 1.0 / np.sqrt(spread)


@vectorised
def _measure(
    points: Floats, point_traits: Floats, rows: Floats, traits: Floats, distances: Floats
) -> None:
    """Fills `distances` (points, 4, rows) with squared distances by all four similarities.

    `point_traits` and `traits` are what `_describe` gives for the points and for the rows.
    """
    for c in range(len(points)):
        norm, spread, mean = (
            point_traits[c, _INVERSE_NORM],
            point_traits[c, _INVERSE_SPREAD],
            point_traits[c, _MEAN],
        )
        for i in range(len(rows)):
            square = product = centred = 0.0
            row_mean = traits[i, _MEAN]
            for j in range(rows.shape[1]):
                a, b = points[c, j], rows[i, j]
                square += (a - b) * (a - b)
                product += a * b
                centred += (a - mean) * (b - row_mean)
            row_norm, row_spread = traits[i, _INVERSE_NORM], traits[i, _INVERSE_SPREAD]
            along = point_traits[c, _PROJECTION] - traits[i, _PROJECTION]
            distances[c, 0, i] = square
            distances[c, 1, i] = (norm > 0) + (row_norm > 0) - 2 * product * norm * row_norm
            distances[c, 2, i] = along * along
            distances[c, 3, i] = (spread > 0) + (row_spread > 0) - 2 * centred * spread * row_spread
