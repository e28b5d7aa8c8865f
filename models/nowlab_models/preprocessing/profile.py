"""Statistics of each tag in normal running: range, step size, quiet spells and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.valid_range import fit_tag_range, mask_invalid

# Chosen on the replay cases (docs/accuracy.md).
VALID_MARGIN = 10.0  # this many usual ranges away, a number is an error code, not a reading
SCORE_LIMIT = 8.0  # z-scores are clipped here, which bounds extrapolation
SETPOINT_ROWS = 200  # nearly a whole stretch, so the run may really be far longer


@dataclass(frozen=True)
class Profile:
    """One entry a tag, in engineering units unless noted."""

    centre: Floats
    scale: Floats
    seen_low: Floats
    seen_high: Floats
    valid_low: Floats  # readings beyond these are never used
    valid_high: Floats
    spike: Floats  # a jump larger than this is a spike until it persists
    still: Floats  # seconds without change after which it is frozen; inf if it often sits still
    hold: Floats  # seconds for which its last reading beats inferring it from the others
    precision: Floats  # (tags, tags) inverse covariance of the z-scores
    usual_t_squared: float  # a high quantile of `t_squared` in normal running

    def z_scores(self, values: Floats) -> Floats:
        """Of rows (n, tags), with NaN for readings that are absent or invalid."""
        return (mask_invalid(values, self.valid_low, self.valid_high) - self.centre) / self.scale

    def t_squared(self, scores: Floats) -> Floats:
        """Hotelling's T²: the squared Mahalanobis distance of z-scored rows (..., tags)."""
        return np.asarray(((scores @ self.precision) * scores).sum(axis=-1))


def running_rows(spec: SensorSpec, values: Floats) -> Bools:
    """Which rows (n, tags) meet the `running` condition. A missing reading does not break it."""
    if spec.running is None:
        return np.ones(len(values), dtype=bool)
    column = values[:, running_column(spec)]
    return ~((column < spec.running.low) | (column > spec.running.high))


def running_column(spec: SensorSpec) -> int:
    """The index of the tag in the `running` condition, or -1."""
    names = [tag.name for tag in spec.inputs]
    return -1 if spec.running is None else names.index(spec.running.name)


def fit_profile(
    spec: SensorSpec, grid: LagGrid, stretches: Sequence[Rows], labeled: Floats
) -> Profile:
    """From stretches of consecutive rows, and from the labeled rows (n, tags)."""
    gap = np.full((2, len(spec.inputs)), np.nan)  # keeps steps and runs inside their stretch
    values = np.vstack([*(part for rows in stretches for part in (rows.values, gap)), labeled])
    values[~running_rows(spec, values)] = np.nan
    ranges = np.array(
        [fit_tag_range(tag, values[:, j], VALID_MARGIN) for j, tag in enumerate(spec.inputs)]
    )
    centre, scale, seen_low, seen_high, valid_low, valid_high = np.ascontiguousarray(ranges.T)
    values = mask_invalid(values, valid_low, valid_high)
    scores = np.clip((values - centre) / scale, -SCORE_LIMIT, SCORE_LIMIT)
    filled = np.nan_to_num(scores[np.isfinite(scores).any(axis=1)])
    precision = _precision(filled)
    consecutive = values[: len(values) - len(labeled)]
    jump, wander = np.array([_steps(column) for column in (consecutive / scale).T]).T
    return Profile(
        centre,
        scale,
        seen_low,
        seen_high,
        valid_low,
        valid_high,
        spike=scale * np.maximum(4 * jump, 3.0),
        still=np.array([_still_limit(column, grid) for column in consecutive.T]),
        hold=grid.period * np.minimum(1 / (np.diag(precision) * wander), grid.window),
        precision=precision,
        usual_t_squared=_usual_t_squared(filled, precision),
    )


def _steps(scores: Floats) -> tuple[float, float]:
    """A large normal jump, and the variance that a reading gains in one period."""
    jumps = np.abs(scores[2:] - scores[:-2])
    jumps = jumps[np.isfinite(jumps)]
    if len(jumps) < 8:
        return np.inf, 1e-3
    large = float(np.quantile(jumps, 0.995, method="lower"))
    return large, max(float(np.mean(np.minimum(jumps, large) ** 2)) / 2, 1e-6)


def _still_limit(column: Floats, grid: LagGrid) -> float:
    """Seconds without change after which a tag counts as frozen, from its runs of equal readings.

    Each run counts once, however long, so that one freeze in the history sets no precedent.
    """
    starts = np.flatnonzero(np.r_[True, column[1:] != column[:-1]])
    runs = np.diff(np.r_[starts, len(column)])[np.isfinite(column[starts])]
    if len(runs) < 8 or np.sum(runs >= SETPOINT_ROWS) >= 3:
        return np.inf
    margin = 4 if len(runs) >= 200 else 8  # a short history may just not have shown a repeat yet
    periods = margin * float(np.quantile(runs, 0.98, method="lower"))
    long_runs = runs[runs >= periods / 2]
    if len(long_runs) >= 4:  # it has the habit, as a valve at its stop does
        periods = max(periods, 2 * float(np.sort(long_runs)[-2]))
    return periods * grid.period if periods < 0.9 * grid.window else np.inf


def _precision(scores: Floats) -> Floats:
    """The inverse covariance of z-scores (n, tags), with more ridge the fewer rows there are."""
    count, tags = scores.shape
    covariance = scores.T @ scores / max(count, 1)
    ridge = 0.01 + tags / max(count, 1)
    return np.linalg.inv(covariance + ridge * np.eye(tags))


def _usual_t_squared(scores: Floats, precision: Floats) -> float:
    t_squares = ((scores @ precision) * scores).sum(axis=1)
    return float(np.quantile(np.r_[t_squares, len(precision)], 0.99)) + 1.0
