"""Statistics of each tag in normal running: range, step size, quiet spells and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import IndicatorTag, Rows, ScoreTag, SensorSpec
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.shutdowns import NEAR_ZERO, steady_levels, zero_levels
from nowlab_models.preprocessing.stillness import freeze_limit, quiet_limits, repeated_rows
from nowlab_models.preprocessing.valid_range import LARGEST_READING, fit_tag_range, mask_invalid

# Chosen on the replay cases (docs/accuracy.md).
VALID_MARGIN = 10.0  # this many usual ranges away, a number is an error code, not a reading
SCORE_LIMIT = 8.0  # z-scores are clipped here, which bounds extrapolation
SCAN_LIMIT = 25.0  # the same for a spectrum's scores, since absorbance stays linear far out
ESTIMATE_RANGE = -5.0, 5.0  # the z-scores that an input which is an estimate counts as having had
INDICATOR_SCALE = 0.5  # that of two equal shares, so a rare level is no further off than others


@dataclass(frozen=True)
class Profile:
    """Statistics of each tag in normal running: one entry a tag, in its unit unless noted."""

    centre: Floats
    scale: Floats
    seen_low: Floats
    seen_high: Floats
    valid_low: Floats  # readings beyond these are never used
    valid_high: Floats
    step: Floats  # a jump larger than this is unlike any that it makes
    spike: Floats  # a jump larger than this is a spike until it persists
    still: Floats  # seconds without change after which it is frozen; inf if it often sits still
    stops: Floats  # (2, tags) the low and high reading at which it may rest for ever, or NaN
    quiet: Floats  # (spans, tags) a standard deviation below this means that it is stuck
    steady: Floats  # the level from which a fall to near zero means a shutdown, or NaN
    zero: Floats  # a reading below this may show one by itself
    has_history: Bools  # it had a reading at enough lab results to be learned from
    hold: Floats  # seconds for which its last reading beats inferring it from the others
    packed_precision: np.ndarray  # its lower triangle, in single precision: a quarter of the size
    usual_t_squared: float  # a high quantile of `t_squared` in normal running
    usual_residuals: Floats  # a high quantile of the size of `residuals`

    @cached_property
    def precision(self) -> Floats:
        """Returns the inverse covariance (tags, tags) of the z-scores."""
        lower, full = np.tri(len(self.centre), dtype=bool), np.empty((len(self.centre),) * 2)
        full[lower] = full.T[lower] = self.packed_precision
        return full

    def z_scores(self, values: Floats) -> Floats:
        """Returns the z-scores of rows (n, tags), with NaN for absent or invalid readings."""
        return (mask_invalid(values, self.valid_low, self.valid_high) - self.centre) / self.scale

    def having_seen(self, ends: Floats) -> "Profile":
        """Returns a copy with each tag's seen range widened to the (low, high) readings `ends`.

        The range grows to at most SCORE_LIMIT standard deviations from the centre.
        """
        low, high = np.clip((ends - self.centre) / self.scale, -SCORE_LIMIT, SCORE_LIMIT)
        return replace(
            self,
            seen_low=np.fmin(self.seen_low, self.centre + low * self.scale),
            seen_high=np.fmax(self.seen_high, self.centre + high * self.scale),
        )

    def odd(self, values: Floats) -> Bools:
        """Marks the readings (n, tags) outside the valid range, or near 0 as in a shutdown."""
        refused = (values < self.valid_low) | (values > self.valid_high)
        return np.asarray(refused | (np.abs(values) < NEAR_ZERO * self.steady))

    def t_squared(self, scores: Floats) -> Floats:
        """Returns Hotelling's T², the squared Mahalanobis distance of z-scores (..., tags)."""
        return np.asarray(((scores @ self.precision) * scores).sum(axis=-1))

    def residuals(self, scores: Floats) -> Floats:
        """Returns how far each z-score (..., tags) is from what the other tags imply."""
        return np.asarray(scores @ self.precision / self.precision.diagonal())


def running_rows(spec: SensorSpec, values: Floats) -> Bools:
    """Marks the rows (n, tags) that meet the `running` condition and have a throughput above 0.

    A missing reading passes both tests.
    """
    stopped = np.zeros(len(values), dtype=bool)
    if spec.flow_column is not None:
        stopped |= values[:, spec.flow_column] <= 0
    if spec.running is not None:
        column = values[:, running_column(spec)]
        stopped |= (column < spec.running.low) | (column > spec.running.high)
    return ~stopped


def running_column(spec: SensorSpec) -> int:
    """Returns the index of the tag in the `running` condition, or -1."""
    return -1 if spec.running is None else spec.column(spec.running.name)


def indicators_of(spec: SensorSpec) -> Bools:
    """Marks the inputs that are a category's indicators."""
    return np.array([isinstance(tag, IndicatorTag) for tag in spec.inputs])


def scores_of(spec: SensorSpec) -> Bools:
    """Marks the inputs that are principal-component scores of a spectrum.

    Such inputs are checked as a whole scan, not one by one.
    """
    return np.array([isinstance(tag, ScoreTag) for tag in spec.inputs])


def fit_profile(
    spec: SensorSpec,
    grid: LagGrid,
    stretches: Sequence[Rows],
    labeled: Floats,
    others: Sequence[Floats] = (),
) -> Profile:
    """Learns each tag's range, usual steps, freeze limits and covariance in normal running.

    `stretches` are runs of consecutive rows, and alone show how a tag moves. `labeled` (n, tags)
    are the readings at lab results, which show the levels of a running plant. They and the rows in
    `others` also add to the ranges and the covariance.
    """
    separator = np.full((2, len(spec.inputs)), np.nan)  # keeps steps and runs inside their stretch
    parts = [part for rows in stretches for part in (rows.values, separator)]
    values, in_stretches = np.vstack([*parts, *others, labeled]), sum(map(len, parts))
    values[~running_rows(spec, values)] = np.nan
    values[:in_stretches][repeated_rows(values[:in_stretches])] = np.nan
    sampled = labeled if len(labeled) else values
    steady = steady_levels(sampled) if spec.running is None else np.full(len(spec.inputs), np.nan)
    ranges = np.array(
        [fit_tag_range(tag, values[:, j], VALID_MARGIN) for j, tag in enumerate(spec.inputs)]
    )
    indicators, scores = indicators_of(spec), scores_of(spec)
    ranges[scores, 4:] = -LARGEST_READING, LARGEST_READING
    ranges[indicators, 1:] = INDICATOR_SCALE, 0.0, 1.0, 0.0, 1.0
    # An estimate is known only at the lab's samples, which show neither its range nor its ties.
    estimated = np.isin(np.arange(len(spec.inputs)), spec.estimated)
    ranges[estimated, 2:4] = ranges[estimated, :1] + ranges[estimated, 1:2] * ESTIMATE_RANGE
    untied = indicators | estimated
    steady[untied | scores] = np.nan
    centre, scale, seen_low, seen_high, valid_low, valid_high = np.ascontiguousarray(ranges.T)
    values = mask_invalid(values, valid_low, valid_high)
    precision, usual_t_squared, usual_residuals = _joint(values, centre, scale, untied)
    consecutive = values[:in_stretches]
    jump, wander = np.array(
        [_steps(one / unit) for one, unit in zip(consecutive.T, scale, strict=True)]
    ).T
    still, *stops = np.array([freeze_limit(column) for column in consecutive.T]).T
    # A handle jumps and stands still at someone's will, above all when its controller falls back.
    handles = np.array([one.handle for one in spec.declarations]) | indicators | scores
    if spec.sample_point.mixed:  # such faults are looked for before the tank
        handles[:] = True
    jump[handles] = still[handles] = np.inf
    wander[indicators] = 1e-9  # a category's last reading stands
    return Profile(
        centre,
        scale,
        seen_low,
        seen_high,
        valid_low,
        valid_high,
        step=scale * 2 * jump,
        spike=scale * np.maximum(4 * jump, 3.0),
        still=np.where(still < 0.9 * grid.window, still * grid.period, np.inf),
        stops=np.array(stops),
        quiet=np.where(handles, 0.0, quiet_limits(consecutive)),
        steady=steady,
        zero=zero_levels(sampled, steady),
        has_history=(np.isfinite(sampled).sum(axis=0) >= min(MIN_RESULTS, len(sampled) / 2))
        | indicators,
        hold=grid.period * np.minimum(1 / (np.diag(precision) * wander), grid.window),
        packed_precision=precision[np.tri(len(precision), dtype=bool)].astype(np.float32),
        usual_t_squared=usual_t_squared,
        usual_residuals=np.where(untied | scores, np.inf, usual_residuals),
    )


def _steps(scores: Floats) -> tuple[float, float]:
    """Returns the size of a tag's large but normal jump, and the variance it gains in one period.

    Both come from the changes of its z-scores (n,) over two rows. The jump is the 99.5% quantile of
    those changes, or infinity with too few.
    """
    jumps = np.abs(scores[2:] - scores[:-2])
    jumps = jumps[np.isfinite(jumps)]
    if len(jumps) < 8:
        return np.inf, 1e-3
    large = float(np.quantile(jumps, 0.995, method="lower"))
    return large, max(float(np.mean(np.minimum(jumps, large) ** 2)) / 2, 1e-6)


def _joint(
    values: Floats, centre: Floats, scale: Floats, indicators: Bools
) -> tuple[Floats, float, Floats]:
    """Returns the z-scores' inverse covariance, a high quantile of T², and of each tag's residual.

    `values` are rows (n, tags). The fewer rows there are, the more ridge is added. An indicator
    gets more still, since a level is no odder for being rare. The work is in single precision,
    since a wide sensor has 40 MB of rows.
    """
    scores = np.empty(values.shape, np.float32)
    for tag, column in enumerate(values.T):
        scores[:, tag] = (column - centre[tag]) / scale[tag]
    scores = scores[np.isfinite(scores).any(axis=1)]
    np.clip(scores, -SCORE_LIMIT, SCORE_LIMIT, out=scores)
    scores[np.isnan(scores)] = 0.0
    count, tags = max(len(scores), 1), len(centre)
    precision = np.linalg.inv(scores.T @ scores / count + np.diag(0.01 + tags / count + indicators))
    pulls = np.zeros((len(scores) + 1, tags), np.float32)  # one more row, in case there is no other
    np.matmul(scores, precision.astype(np.float32), out=pulls[:-1])
    t_squares = np.r_[np.einsum("ij,ij->i", pulls[:-1], scores), tags]
    largest = np.quantile(np.abs(pulls, out=pulls), 0.998, axis=0, overwrite_input=True)
    return precision, float(np.quantile(t_squares, 0.99)) + 1.0, largest / np.diag(precision)
