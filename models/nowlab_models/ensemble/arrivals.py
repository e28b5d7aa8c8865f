"""Checks each new lab result: in line, suspect, or proof that the level has shifted.

A far result is held back. If the next ones agree with it, or a person confirms it, the level has
shifted. The shift becomes an offset that members never see, so it cannot leak into their gains.
A shift that only a few results support is undone when one returns to the old level.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import hypot, sqrt

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.drift_gp.member import RecentPosterior
from nowlab_models.ensemble.library import MAX_WITHHELD, Library, Step, visible_rows
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.outliers import OutlierDetector, corroborates, impute_censored
from nowlab_models.gains.risk import GainRisk

AGREEING_RESULTS = 2  # in a row, that prove a shift
AGREEING_TYPOS = 4  # the same, if they look like typing errors
FEW_RESULTS = 3  # a shift with no more than these behind it can be undone
SHIFT_STDS = 3.5  # a smaller agreeing miss only frees the suspect; the drift term follows both
FORESEEN = 0.35  # of a far miss: a member that came so close has foreseen the result


def check_arrivals(
    detector: OutlierDetector,
    library: Library,
    posterior: RecentPosterior,
    first: int,
    risk: GainRisk | None,
    spot_allowance: float,
    others: Sequence[Member],
) -> tuple[Library, list[Step]]:
    """Check the rows from `first` on, in turn. Each may change the verdict on the last few.

    `risk` is that of governed gains. With it, a step test's result is not taken for an outlier.
    Nor is a spot result among composites, within its `spot_allowance`, or one that any of the
    `others` foresaw from the tags.
    """
    copies = library.targets.copy(), library.trusted.copy(), library.offsets.copy()
    library = replace(library, targets=copies[0], trusted=copies[1], offsets=copies[2])
    checker, steps = _Checker(detector, library, posterior, risk, spot_allowance, others), []
    for row in range(first, len(library)):
        visible = visible_rows(library.labels, library.trusted, row)
        offset = checker.check(row)
        steps.append(Step(row, visible, np.flatnonzero(library.trusted[: row + 1]), offset))
    return library, steps


def without_unproven_shift(library: Library) -> Library:
    """After a retraction: the newest shift is a suspect again if one unconfirmed result is left."""
    trusted = np.flatnonzero(library.trusted)
    last, before = trusted[-1], library.offsets[trusted[-2]]
    if library.offsets[last] == before or library.labels.confirmed[last]:
        return library
    others = np.arange(len(library)) != last
    offsets = np.where(others, library.offsets, before)
    return library.with_checks(library.values, library.trusted & others, offsets)


class _Checker:
    """Writes its verdicts into the library's arrays."""

    def __init__(
        self,
        detector: OutlierDetector,
        library: Library,
        posterior: RecentPosterior,
        risk: GainRisk | None,
        spot_allowance: float,
        others: Sequence[Member],
    ) -> None:
        self._others = others
        self._allowances = spot_allowance * (library.labels.spans == 0)
        self._risk = risk
        self._detector = detector
        self._library = library
        self._posterior = posterior
        self._impossible = detector.impossible(library.labels) & ~library.labels.confirmed

    def check(self, row: int) -> float:
        """Returns the offset that the result's error is measured from."""
        library, label = self._library, self._library.labels[row : row + 1]
        offset = library[:row].offset_at(library.times[row]) if library.offsets.any() else 0.0
        mean, std = self._predict(row, row)
        value = impute_censored(label, mean + offset, std)
        library.targets[row], library.offsets[row] = (
            value[0] - offset - library.governed[row],
            offset,
        )
        if self._impossible[row]:
            return offset

        far, miss = self._is_far(value, mean, std, offset), float(value[0] - mean[0] - offset)
        if far and self._foreseen(row, miss):
            self._admit([row], offset)
            return offset
        if far and (earlier := self._undo_shift(row, value, mean, std)) is not None:
            self._admit([row], earlier)
            return earlier
        suspects, misses = self._agreeing_suspects(row, offset, miss)
        typo = self._detector.like_typo(value, mean + offset, std)[0]
        needed = 1 if label.confirmed[0] else AGREEING_TYPOS if typo else AGREEING_RESULTS
        shifted = far or (bool(suspects) and abs(miss) > SHIFT_STDS * std[0])
        if shifted and len(suspects) + 1 >= needed:
            # Agreeing misses are averaged. Growing ones are a ramp, of which the newest tells most.
            expected = float(np.mean(misses)) if suspects else miss
            step = miss + float(np.clip((expected - miss) / 2, -std[0], std[0]))
            self._admit([*suspects, row], offset + step)
            return offset + expected
        if not far:
            self._admit([*suspects[:1], row], offset)
        return offset

    def _predict(self, row: int, before: int) -> tuple[Floats, Floats]:
        """Mean and standard deviation, each (1,), from the trusted rows before another."""
        given = np.flatnonzero(self._library.trusted[:before])
        mean, std = self._posterior.predict(row, given, self._library.targets)
        std = hypot(std, self._allowances[row])
        if self._risk is not None:
            std = sqrt(std**2 + self._risk.excess(self._library.responses[row]))
        return np.array([mean + self._library.governed[row]]), np.array([std])

    def _is_far(self, value: Floats, mean: Floats, std: Floats, offset: float) -> bool:
        detector = replace(self._detector, usual=self._detector.usual + offset)
        return bool(detector.far(value, mean + offset, std)[0])

    def _foreseen(self, row: int, miss: float) -> bool:
        library, steps = self._library[: row + 1], [Step.after_all(self._library, row)]
        return any(
            abs(one.predict_steps(library, steps)[0] - library.targets[row]) < FORESEEN * abs(miss)
            for one in self._others
        )

    def _agreeing_suspects(
        self, row: int, offset: float, miss: float
    ) -> tuple[list[int], list[float]]:
        """The suspects just before a row that are off as it is, newest first, with their misses."""
        library, rows, misses = self._library, [], []
        for earlier in range(row - 1, max(row - AGREEING_TYPOS, 0), -1):
            if library.trusted[earlier] or self._impossible[earlier]:
                break
            own = library.values[earlier] - offset - self._predict(earlier, row)[0]
            if not corroborates(own, np.array([miss]))[0] or abs(miss) > 4 * abs(own[0]):
                break
            rows.append(earlier)
            misses.append(float(own[0]))
        return rows, misses

    def _undo_shift(self, row: int, value: Floats, mean: Floats, std: Floats) -> float | None:
        """If the value is back at the level before a young shift, returns that level's offset."""
        library = self._library
        trusted = np.flatnonzero(library.trusted[:row])
        changes = np.flatnonzero(np.diff(library.offsets[trusted]))
        if not len(changes):
            return None
        shifted, earlier = trusted[changes[-1] + 1 :], float(library.offsets[trusted[changes[-1]]])
        young = len(shifted) <= FEW_RESULTS and shifted[0] >= row - MAX_WITHHELD
        if not young or self._is_far(value, mean, std, earlier):
            return None
        library.trusted[shifted] = library.labels.confirmed[shifted]
        return earlier

    def _admit(self, rows: list[int], offset: float) -> None:
        library = self._library
        library.targets[rows] = library.values[rows] - offset - library.governed[rows]
        library.offsets[rows], library.trusted[rows] = offset, True
