"""Measures a model's steady-state gains by stepping its inputs, whatever kind of model it is."""

from collections.abc import Callable

import numpy as np

from nowlab_models.answers import Gain
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.preprocessing.preprocessor import Preprocessor

OPERATING_POINTS = 9  # each costs two estimates for every input


def probe_gains(
    preprocessor: Preprocessor, settled: Callable[[Floats], float], seen: Floats, spread: Ints
) -> list[Gain]:
    """Returns each input's gain, measured by stepping it one standard deviation around its mean.

    `settled` gives the model's steady-state output for constant z-scores (tags,). For the inputs in
    `spread`, the gain is also measured around some of the `seen` z-scores (n, tags), which gives
    its range. An input with no history gets a gain of 0.
    """
    profile, steps = preprocessor.profile, np.eye(len(preprocessor.spec.inputs))
    points = seen[
        np.unique(np.linspace(0, len(seen) - 1, OPERATING_POINTS).astype(int))[: len(seen)]
    ]

    def gain_at(point: Floats, tag: int) -> float:
        """Returns one input's gain around `point` by central difference, in plant units."""
        rise = settled(point + steps[tag]) - settled(point - steps[tag])
        # The clip only removes rounding: a bounded input's effect is linear.
        return float(
            np.clip(rise / 2 / profile.scale[tag], *preprocessor.spec.declarations[tag].gain)
        )

    found = []
    for tag, one in enumerate(preprocessor.spec.inputs):
        if not profile.has_history[tag]:
            found.append(Gain(one.name, 0.0, 0.0, 0.0, None))
            continue
        gain = gain_at(0 * steps[0], tag)
        others = [gain, *(gain_at(point, tag) for point in points if tag in spread)]
        extremes = (min(others), max(others)) if len(others) > 1 else None
        found.append(Gain(one.name, gain, profile.centre[tag], profile.scale[tag], extremes))
    return found
