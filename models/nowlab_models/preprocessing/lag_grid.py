"""The lags at which a model reads each tag's past."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats

HORIZON = 4 * 3600.0  # seconds of memory that a plant may have, however fast it is sampled
MIN_PERIODS = 32
MAX_PERIODS = 4096
MAX_LAGS = 128  # bounds the work of one estimate
MIN_WINDOW = 96  # rows; telling a frozen tag from a quiet one needs them even without lags


@dataclass(frozen=True)
class LagGrid:
    period: float
    lags: Floats  # (lags,) seconds, ascending from 0
    window: int  # rows that reach the longest lag, with room for uneven sampling


def lag_grid_for(period: float, dynamics: bool) -> LagGrid:
    """Lags one period apart at first, then ever further, so the cost is the same at any rate."""
    if not dynamics:
        return LagGrid(period, np.zeros(1), MIN_WINDOW)
    horizon = int(np.clip(HORIZON / period, MIN_PERIODS, MAX_PERIODS))
    count = min(horizon + 1, MAX_LAGS)
    steps = np.arange(count) + np.round((horizon + 1 - count) * np.linspace(0, 1, count) ** 2.5)
    return LagGrid(period, steps * period, max(MIN_WINDOW, int(1.1 * horizon) + 8))
