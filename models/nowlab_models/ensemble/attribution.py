"""The parts of an explanation that do not depend on the kind of regressor."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import Tag
from nowlab_models.preprocessing.labels import Labels

SIMILAR_ROWS = 5


class Attribution(NamedTuple):
    baseline: float  # the prediction at the reference
    contributions: dict[str, float]  # by tag; they sum to `prediction - baseline`
    prediction: float


def attribute(
    predict: Callable[[Floats], Floats],
    point: Floats,
    reference: Floats,
    tags: Sequence[Tag],
    column_tags: Ints,
) -> Attribution:
    """Splits predict(point) - predict(reference) among the tags, as a cheap Shapley value.

    A tag gets the mean of its effect when it moves first and when it moves last. What is left
    over is shared in proportion to size. `predict` maps rows (k, columns) to (k,), and
    `column_tags` (columns,) gives the index of the tag that each column comes from.
    """
    alone = column_tags == np.arange(len(tags))[:, None]
    probes = [reference, point, *np.where(np.vstack([alone, ~alone]), point, reference)]
    predictions = predict(np.array(probes))
    baseline, whole = predictions[:2].tolist()
    moved_first, not_moved = predictions[2:].reshape(2, -1)
    effects = (moved_first - baseline + whole - not_moved) / 2
    magnitudes = np.abs(effects) + 1e-300
    effects += (whole - baseline - effects.sum()) * magnitudes / magnitudes.sum()
    by_tag = dict(zip((tag.name for tag in tags), effects.tolist(), strict=True))
    return Attribution(baseline, by_tag, whole)


def most_similar(labels: Labels, offsets: Floats) -> tuple[tuple[float, float], ...]:
    """Returns (drawn time, value) of the few results whose inputs are nearest to the query's.

    `offsets` (n, columns) are each result's scaled inputs less the query's.
    """
    similar = labels[np.argsort(np.square(offsets).sum(axis=1), kind="stable")[:SIMILAR_ROWS]]
    return tuple(zip(similar.drawn.tolist(), similar.values.tolist(), strict=True))
