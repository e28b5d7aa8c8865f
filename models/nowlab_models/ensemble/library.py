"""The bounded set of labeled rows that members learn from."""

from dataclasses import dataclass, fields, replace

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.gains.posterior import Observations
from nowlab_models.preprocessing.dynamics import Dynamics
from nowlab_models.preprocessing.labels import Labels

RECENT_ROWS = 280  # the newest results, all kept
RARE_ROWS = 120  # older ones, kept for being unlike the rest
MAX_WITHHELD = 8  # from a prediction; results loaded in bulk would otherwise leave no rows


@dataclass(frozen=True)
class Library:
    """The lab results that an ensemble's members learn from, each with its inputs.

    Rows are in the order in which their results became known.
    """

    labels: Labels
    sample_times: Floats
    features: np.ndarray  # (n, features) in single precision, which halves the model's size
    targets: Floats  # the reported values (a censored one's likeliest), less the two below
    trusted: Bools  # False while a result is suspect
    offsets: Floats  # the sum of the level shifts that apply to each, which members never see
    governed: Floats  # the effect of the governed inputs, which members never see either
    responses: Floats  # (n, tags of the gain model) each after its dead time and lag
    odd: Bools  # (n, tags) its sample's readings that were out of range, or near zero
    timing: Floats  # the variance that a loose sample time adds to the lab's noise

    @classmethod
    def of(cls, labels: Labels, times: Floats, trusted: Bools, odd: Bools) -> "Library":
        """Returns a library of the results as reported, with no features or level shifts yet."""
        none, zeros = np.empty((len(labels), 0)), np.zeros(len(labels))
        values = labels.values.copy()
        return cls(labels, times, none, values, trusted, zeros, zeros, none, odd, zeros)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, which: slice | Ints | Bools) -> "Library":
        return Library(*(getattr(self, field.name)[which] for field in fields(self)))

    def __add__(self, later: "Library") -> "Library":
        pairs = ((getattr(self, f.name), getattr(later, f.name)) for f in fields(self)[1:])
        return Library(self.labels + later.labels, *map(np.concatenate, pairs))

    @property
    def times(self) -> Floats:
        """Returns the time at which each result's sample was drawn."""
        return self.labels.drawn

    @property
    def own(self) -> Bools:
        """Marks the sensor's own rows. Those borrowed from a sister unit have negative keys."""
        return self.labels.keys >= 0

    @property
    def values(self) -> Floats:
        """Returns the lab values: `targets` plus the level shifts and the linear gains' effect."""
        return self.targets + self.offsets + self.governed

    @property
    def observations(self) -> Observations:
        """Returns the trusted rows as data for the gain model.

        These are the times, the delayed inputs, and the lab values less level shifts.
        """
        rows = self.trusted
        y = self.targets + self.governed
        return Observations.of(self.times[rows], self.responses[rows], y[rows])

    def offset_at(self, time: float = np.inf) -> float:
        """Returns the sum of the level shifts in force at `time`, by default the latest.

        That is the offset of the last trusted result drawn by then, or else of the first trusted
        result.
        """
        times, offsets = self.times[self.trusted], self.offsets[self.trusted]
        order = np.argsort(times, kind="stable")
        return float(offsets[order[max(int(times[order].searchsorted(time, "right")) - 1, 0)]])

    def with_checks(self, values: Floats, trusted: Bools, offsets: Floats) -> "Library":
        """Returns a copy with new `trusted` flags and level `offsets`, and new targets.

        The targets are the lab `values` less the offsets and the governed inputs' effect.
        """
        targets = values - offsets - self.governed
        return replace(self, targets=targets, trusted=trusted, offsets=offsets)

    def has_verdicts_of(self, other: "Library") -> bool:
        """Says whether both libraries have the same trusted rows, and shifts at the same rows."""
        ours, theirs = (np.diff(one.offsets) != 0 for one in (self, other))
        return np.array_equal(self.trusted, other.trusted) and np.array_equal(ours, theirs)

    def with_inputs(self, dynamics: Dynamics, lagged_inputs: Floats) -> "Library":
        """Returns a copy with `features` and `responses` computed from z-scores (n, lags, tags).

        The members learn from the features. The responses are the gain model's inputs, each passed
        through its dead time and lag.
        """
        features = np.array([dynamics.features(lagged) for lagged in lagged_inputs], np.float32)
        features = features.reshape(len(self), len(dynamics.column_tags))
        return replace(self, features=features, responses=dynamics.examined.apply(lagged_inputs))

    def with_gains(self, gains: Floats) -> "Library":
        """Returns a copy whose targets have the linear effect `responses @ gains` taken out.

        The effect under the earlier gains is put back first, so `values` do not change.
        """
        governed = self.responses @ gains
        return replace(self, targets=self.targets + (self.governed - governed), governed=governed)


@dataclass(frozen=True)
class Step:
    """The arrival of one result, as indices into a library."""

    row: int
    visible: Ints  # the trusted rows that were known when it was drawn
    trusted_after: Ints  # the trusted rows once it has been judged
    offset: float  # the level that was expected of it
    scored: bool  # False if it is wrong or shows a shift: its miss then says nothing of the noise


def visible_rows(labels: Labels, trusted: Bools, row: int) -> Ints:
    """Returns the indices of the trusted earlier rows that were known when `row` was drawn.

    Only the MAX_WITHHELD rows just before `row` can count as still in the lab.
    """
    earlier = np.flatnonzero(trusted[:row])
    in_lab = (earlier >= row - MAX_WITHHELD) & (labels.known[earlier] >= labels.drawn[row])
    in_lab[:3] = False  # something must be left to learn from
    return np.asarray(earlier[~in_lab])


def choose_rows(scores: Floats, recent: int = RECENT_ROWS, rare: int = RARE_ROWS) -> Ints:
    """Returns the indices of the rows to keep: the `recent` newest, and `rare` unusual older ones.

    Each older row that is picked is the farthest, in `scores` (n, tags), from all rows kept so far.
    """
    older = len(scores) - recent
    if older <= rare:
        return np.arange(len(scores))
    squares = np.einsum("ij,ij->i", scores, scores)
    across = squares[:older, None] + squares[older:] - 2 * scores[:older] @ scores[older:].T
    gaps = across.min(axis=1)
    kept = []
    for _ in range(rare):
        kept.append(row := int(gaps.argmax()))
        gaps = np.minimum(gaps, squares[:older] + squares[row] - 2 * scores[:older] @ scores[row])
        gaps[row] = -np.inf
    return np.concatenate([np.sort(kept), np.arange(older, len(scores))])
