"""Finds level shifts in a whole library, so that a tuning never explains one by the tags.

With P the inverse of the GP's covariance, a step s in the targets y has the generalised
least-squares size s'Py / s'Ps, and the score s'Py / sqrt(s'Ps). Cumulative sums of P give both for
a step at every position at once.
"""

from itertools import pairwise

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import NORMAL_Q90
from nowlab_models.ensemble.arrivals import AGREEING_RESULTS, AGREEING_TYPOS, FEW_RESULTS, FORESEEN
from nowlab_models.ensemble.drift_gp.member import DriftGp, JointPrior
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.outliers import OUTLIER_STDS, OutlierDetector, corroborating_pairs

# Chosen on the replay cases and the fault benchmark (docs/accuracy.md).
SHIFT_SCORE = 6.0  # in standard deviations of the scores of steps elsewhere
MAX_SHIFTS = 6


def find_shifts(
    prior: JointPrior, library: Library, detector: OutlierDetector
) -> tuple[Library, Bools]:
    """The library with offsets that end at 0, and which results later ones have contradicted.

    Those are a few in a row that are off alike, after which the old level returns. The same at the
    library's end are too few to prove a shift as yet.
    """
    means, stds = prior.left_out(library)
    impossible = detector.impossible(library.labels) & ~library.labels.confirmed
    by_next, by_previous = corroborating_pairs(
        np.where(impossible, 0.0, library.values - library.governed - means)
    )
    agree = by_next & by_previous
    tried = library.trusted | np.r_[agree, False] | np.r_[False, agree]
    rejected = np.zeros(len(library), bool)
    while True:
        rows = np.flatnonzero(tried & ~rejected)
        rows = rows[np.argsort(library.times[rows], kind="stable")]
        offsets = _fit_steps(
            prior.covariance[np.ix_(rows, rows)],
            prior.gp.warp.apply((library.values - library.governed)[rows]),
        )
        offsets *= prior.gp.warp.scale
        unproven = _unproven(library[rows], offsets, stds[rows], detector)
        if not unproven.any() or (rejected.sum() + unproven.sum()) > len(library) / 3:
            break
        rejected[rows[unproven]] = True
    if not offsets.any():
        trusted = library.trusted & ~rejected
        return library.with_checks(library.values, trusted, library.offsets), rejected
    before = np.maximum(library.times[rows].searchsorted(library.times, "right") - 1, 0)
    every = (offsets - offsets[-1])[before]
    every[rows] = offsets - offsets[-1]
    return library.with_checks(library.values, tried & ~rejected, every), rejected


def are_foreseen(library: Library, shifted: Library, prior: JointPrior, other: DriftGp) -> bool:
    """Whether another GP predicts the most surprising of the steps that `find_shifts` saw.

    Then the tags show it, as at a change of mode, and the smaller steps only made up for it.
    """
    order = np.argsort(library.times, kind="stable")
    stepped = order[1:][np.diff(shifted.offsets[order]) != 0]
    rows = np.union1d(stepped, np.flatnonzero(shifted.trusted != library.trusted))
    steps = [Step.after_all(library, row) for row in rows.tolist()]
    ours, theirs = (
        np.abs(one.predict_steps(library, steps) - library.targets[rows]) for one in (prior, other)
    )
    return bool(theirs[ours.argmax()] < FORESEEN * ours.max())


def _fit_steps(covariance: Floats, y: Floats) -> Floats:
    """The offset (n,) of each row, in time order, by forward selection of steps."""
    precision, offsets = np.asarray(np.linalg.inv(covariance), float), np.zeros(len(y))
    starts: list[int] = []
    projection = _without_steps(precision, starts)
    for _ in range(MAX_SHIFTS):
        pulls = projection @ y
        weights = np.diag(projection[::-1, ::-1].cumsum(axis=0).cumsum(axis=1))[::-1]
        scores = np.abs(pulls[::-1].cumsum()[::-1]) / np.sqrt(np.maximum(weights, 1e-9))
        scores[[0, *starts]] = 0.0
        best = int(scores.argmax())
        if not scores[best] > 0:  # all targets are equal
            break
        remaining = _without_steps(precision, [*starts, best])
        if not _is_step(projection, y, best, scores[best], remaining):
            break
        starts.append(best)
        projection = remaining
    if starts:
        steps = _steps(len(y), [0, *starts])
        sizes = np.linalg.solve(steps.T @ precision @ steps, steps.T @ precision @ y)
        offsets = steps[:, 1:] @ sizes[1:]
    return offsets


def _is_step(before: Floats, y: Floats, start: int, score: float, after: Floats) -> bool:
    """Whether the step stands out from all that is left, and beats one outlier beside it.

    A GP that was tuned with the step in its data expects too much noise, so the yardstick is the
    residuals that remain once the step is allowed for.
    """
    alone = np.abs(before @ y) / np.sqrt(np.maximum(np.diag(before), 1e-9))
    if score < 0.999 * alone[start - 1 : start + 1].max():
        return False
    left = np.abs(after @ y) / np.sqrt(np.maximum(np.diag(after), 1e-9))
    scale = max(float(np.quantile(left, 0.9)) / NORMAL_Q90, 0.3)
    size = abs((before @ y)[start:].sum()) / before[start:, start:].sum()
    residual_std = scale / np.sqrt(np.median(np.diag(after)))
    return bool(score > SHIFT_SCORE * scale and size > OUTLIER_STDS * residual_std)


def _without_steps(precision: Floats, starts: list[int]) -> Floats:
    """The precision when a constant and these steps may have any size."""
    pulls = precision @ (steps := _steps(len(precision), [0, *starts]))
    return np.asarray(precision - pulls @ np.linalg.solve(steps.T @ pulls, pulls.T))


def _steps(count: int, starts: list[int]) -> Floats:
    return (np.arange(count)[:, None] >= np.array(starts)).astype(float)


def _unproven(rows: Library, offsets: Floats, stds: Floats, detector: OutlierDetector) -> Bools:
    """Which rows lie in a stretch between steps that is too short to be a shift."""
    edges = [0, *(np.flatnonzero(np.diff(offsets)) + 1).tolist(), len(rows)]
    unproven = np.zeros(len(rows), bool)
    for start, end in pairwise(edges) if len(edges) > 2 else ():
        own = slice(start, end)
        other = offsets[start - 1] if start else offsets[end]
        step = offsets[start] - other
        if end == len(rows):
            typo = detector.like_typo(rows.values[own], rows.values[own] - step, stds[own]).any()
            short = end - start < (AGREEING_TYPOS if typo else AGREEING_RESULTS)
        else:
            short = end - start <= FEW_RESULTS and abs(offsets[end] - other) < 0.6 * abs(step)
        unproven[own] = short and not rows.labels.confirmed[own].any()
    return unproven
