"""Weighs the stories that could explain a run of lab results, one result at a time.

A story gives each result a verdict: it is sound, it is wrong, or the level shifted with it. Beneath
that, the model's errors are 1, 2, 4 or 8 times their usual size, and tend to stay so. This is
Harrison and Stevens' multi-process model (1976). Of the stories that end in the same two verdicts,
only the likeliest is kept, with the probability of them all.

Everything here is in standard deviations of a result, given those before it.
"""

from math import gamma, pi, sqrt
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.compiled import compiled

SOUND, WRONG, SHIFT = range(3)
STORIES = 3**2
OPEN = 4  # the newest wrong results and shifts, whose sizes later results still refine

# Chosen on the replay cases and on `benchmarks.generated.status --tuning`.
SCALES = np.array([1.0, 2.0, 4.0, 8.0])
TRANSITIONS = np.array(  # from one scale to another, at each result
    [
        [0.991, 0.004, 0.003, 0.002],
        [0.05, 0.89, 0.03, 0.03],
        [0.03, 0.03, 0.91, 0.03],
        [0.03, 0.03, 0.03, 0.91],
    ]
)
TAILS = 8.0  # degrees of freedom of a sound result's Student's t
PEAK = gamma((TAILS + 1) / 2) / gamma(TAILS / 2) / sqrt(TAILS * pi)  # of its density
SURPRISE = 10.0  # the typical size of a wrong result's error, and of a shift
SHIFT_CHANCE = 0.006
FAR = 5.0  # a smaller miss is no shift and no slip, but noise or the drift that models follow
SLIPS = np.array([0.1, 10.0, 100.0])  # what a misplaced decimal point multiplies by
SLIP_SHARES = np.array([0.25, 0.65, 0.1])
# The chance of each way to be wrong: by anything, by a slip, by as much as the last result, and
# by repeating it. The rows are for after a sound result, a wrong one, a wrong repeat and a slip.
WRONG_CHANCES = np.array(
    [
        [0.014, 0.012, 0.0, 0.002],
        [0.1, 0.1, 0.02, 0.002],
        [0.05, 0.006, 0.0, 0.8],
        [0.03, 0.35, 0.3, 0.002],
    ]
)


class Misses(NamedTuple):
    """The filter's input: the standardised errors ("misses") of n lab results, and their flags."""

    misses: Floats  # (n,) if all earlier ones were sound
    effects: Floats  # (verdicts, n, n) on each miss, of a unit error or shift at an earlier result
    slipped: Floats  # (n, slips) how much the miss changes if that slip is undone
    repeats: Floats  # (n,) 0, or 1 over the lab's resolution where it equals the result before
    sides: Floats  # (n,) as in `Labels`
    confirmed: Bools
    sound: Bools  # known to be, however far off
    wrong: Bools
    far: float  # the least miss that may be a shift or a slip


class Stories(NamedTuple):
    """The hypotheses ("stories") that the filter keeps, indexed by their last two verdicts.

    A story gives each lab result a verdict: sound, wrong, or a level shift.
    """

    weights: Floats  # (stories, scales) probabilities
    verdicts: Ints  # (stories, n)
    sizes: Floats  # (stories, n) of each error or shift, in the target's unit
    unsettled: Ints  # (stories, OPEN) the results whose sizes are still refined, newest first
    covariance: Floats  # (stories, OPEN, OPEN) of those sizes


def weigh(given: Misses) -> tuple[Stories, Ints, Floats]:
    """Judges each lab result in turn as sound, wrong or a level shift, under several hypotheses.

    Returns the final hypotheses, then the likeliest one's verdicts and its sizes of errors and
    shifts. Those two are (n, n), with a row for the state after each result.
    """
    count = len(given.misses)
    even, odd = (
        Stories(
            np.zeros((STORIES, len(SCALES))),
            np.zeros((STORIES, count), np.int64),
            np.zeros((STORIES, count)),
            np.zeros((STORIES, OPEN), np.int64),
            np.zeros((STORIES, OPEN, OPEN)),
        )
        for _ in range(2)
    )
    even.weights[0, 0] = 1.0
    verdicts, sizes = np.zeros((count, count), np.int64), np.zeros((count, count))
    _run(given, even, odd, verdicts, sizes)
    return odd if count % 2 else even, verdicts, sizes


@compiled
def _run(given: Misses, old: Stories, new: Stories, verdicts: Ints, sizes: Floats) -> None:
    """Runs the filter over all lab results, swapping the hypothesis buffers `old` and `new`.

    After each result it writes the likeliest hypothesis into a row of `verdicts` and `sizes`.
    """
    for row in range(len(given.misses)):
        likeliest = _advance(given, row, old, new)
        for earlier in range(row + 1):
            verdicts[row, earlier] = new.verdicts[likeliest, earlier]
            sizes[row, earlier] = new.sizes[likeliest, earlier]
        old, new = new, old


@compiled
def _advance(given: Misses, row: int, old: Stories, new: Stories) -> int:
    """Fills `new` with the `old` hypotheses, extended by each verdict on the result at `row`.

    Hypotheses that end in the same two verdicts are merged, and the weights are normalised. Returns
    the index of the likeliest new hypothesis.
    """
    best, pulls, joint = np.zeros(STORIES), np.zeros(OPEN), np.zeros((3, len(SCALES)))
    new.weights.fill(0.0)
    for story in range(STORIES):
        if not old.weights[story].sum():
            continue
        miss, doubt = _miss(given, row, old, story, pulls)
        _fill_joint(given, row, old, story, miss, doubt, joint)
        for verdict in range(3):
            child, total, variance = story % 3 * 3 + verdict, 0.0, 0.0
            for scale in range(len(SCALES)):
                new.weights[child, scale] += joint[verdict, scale]
                total += joint[verdict, scale]
                variance += joint[verdict, scale] * (SCALES[scale] ** 2 + doubt)
            if total > best[child]:
                best[child] = total
                _copy(old, story, new, child, row)
                _learn(given, row, new, child, verdict, miss, variance / total, pulls)
    total, likeliest = new.weights.sum(), 0
    for story in range(STORIES):
        for scale in range(len(SCALES)):
            new.weights[story, scale] /= total
        if new.weights[story].sum() > new.weights[likeliest].sum():
            likeliest = story
    return likeliest


@compiled
def _miss(given: Misses, row: int, old: Stories, story: int, pulls: Floats) -> tuple[float, float]:
    """Returns a result's residual under the hypothesis `story`, and its added variance.

    The residual is the result's error less the effects of the earlier wrong results and shifts. The
    variance comes from the newest of their sizes, which are still uncertain. It also fills `pulls`
    with the residual's covariance with each of those sizes.
    """
    miss, doubt, verdicts = given.misses[row], 0.0, old.verdicts[story]
    for earlier in range(row):
        if old.sizes[story, earlier]:
            miss -= old.sizes[story, earlier] * given.effects[verdicts[earlier], row, earlier]
    for one in range(OPEN):
        pulls[one] = 0.0
        for other, at in enumerate(old.unsettled[story]):
            pulls[one] += old.covariance[story, one, other] * given.effects[verdicts[at], row, at]
        at = old.unsettled[story, one]
        doubt += pulls[one] * given.effects[verdicts[at], row, at]
    return miss, max(doubt, 0.0)


@compiled
def _fill_joint(
    given: Misses, row: int, old: Stories, story: int, miss: float, doubt: float, joint: Floats
) -> None:
    """Fills `joint` (verdicts, scales) with the probability of each way to extend a hypothesis.

    Each is the weight of the hypothesis `story` at that error scale, times the chance of the
    verdict, times the density of the residual `miss` under that verdict. `doubt` is the variance
    that uncertain earlier sizes add to the residual.
    """
    chances = WRONG_CHANCES[_last_fault(given, row - 1, old, story)]
    usual, far = 1 - SHIFT_CHANCE - chances.sum(), abs(miss) > given.far
    surprise, last_error = miss / SURPRISE, old.sizes[story, row - 1]
    last_error *= given.effects[WRONG, row, row]
    # Student's t with 1 and 2 degrees of freedom: an absurd value is likelier wrong than a shift.
    anything = chances[0] / (pi * SURPRISE * (1 + surprise**2)) + 1e-290
    shift = SHIFT_CHANCE / (SURPRISE * (2 + surprise**2) ** 1.5)
    for scale in range(len(SCALES)):
        std, prior = sqrt(SCALES[scale] ** 2 + doubt), 0.0
        for before in range(len(SCALES)):
            prior += old.weights[story, before] * TRANSITIONS[before, scale]
        sound, shifted = usual * _student(miss, std), shift * far
        wrong = anything + chances[2] * _student(miss - last_error, sqrt(2) * std)
        wrong += chances[3] * given.repeats[row]
        for slip, factor in enumerate(SLIPS):
            mended = _student(miss + given.slipped[row, slip], std) / factor
            wrong += far * chances[1] * SLIP_SHARES[slip] * mended
        if given.wrong[row]:
            sound, wrong, shifted = 0.0, 1.0, 0.0
        elif given.sides[row] * miss < 0:  # a bound that the estimate keeps to says nothing
            sound, wrong, shifted = 1.0, 0.0, 0.0
        elif given.sound[row] and far:
            wrong, shifted = 0.0, 0.0
        elif given.confirmed[row]:  # what would be wrong, had nobody vouched for it, is a shift
            wrong, shifted = 0.0, shifted + far * anything
        joint[SOUND, scale], joint[WRONG, scale] = prior * sound, prior * wrong
        joint[SHIFT, scale] = prior * shifted


@compiled
def _last_fault(given: Misses, last: int, old: Stories, story: int) -> int:
    """Returns a code for how the result at index `last` was wrong, under the hypothesis `story`.

    The code is a row of WRONG_CHANCES: 0 for not wrong, 2 for a repeat of the result before, 3 for
    a misplaced decimal point, or else 1.
    """
    if story % 3 != WRONG:
        return 0
    if given.repeats[last]:
        return 2
    miss = old.sizes[story, last] * given.effects[WRONG, last, last]
    return 3 if 2 * np.abs(miss + given.slipped[last]).min() < FAR < abs(miss) else 1


@compiled
def _learn(
    given: Misses,
    row: int,
    new: Stories,
    story: int,
    verdict: int,
    miss: float,
    variance: float,
    pulls: Floats,
) -> None:
    """Records a verdict in the hypothesis `story`, and updates its sizes of errors and shifts.

    A sound result refines the OPEN newest sizes, by a Kalman step. A wrong result, a shift, or a
    censored result that agrees with the estimate adds its residual `miss` as a new size instead.
    """
    sizes, unsettled, covariance = new.sizes[story], new.unsettled[story], new.covariance[story]
    unit = 1 / given.effects[verdict, row, row]
    new.verdicts[story, row], sizes[row] = verdict, 0.0
    if verdict == SOUND and given.sides[row] * miss >= 0:
        for one in range(OPEN):
            sizes[unsettled[one]] += pulls[one] * miss / variance
            for other in range(OPEN):
                covariance[one, other] -= pulls[one] * pulls[other] / variance
        return
    for one in range(OPEN - 1, 0, -1):
        unsettled[one] = unsettled[one - 1]
        for other in range(OPEN - 1, 0, -1):
            covariance[one, other] = covariance[one - 1, other - 1]
    for one in range(1, OPEN):
        covariance[0, one] = covariance[one, 0] = -pulls[one - 1] * unit
    unsettled[0], sizes[row], covariance[0, 0] = row, miss * unit, variance * unit**2


@compiled
def _copy(old: Stories, story: int, new: Stories, child: int, rows: int) -> None:
    """Copies the hypothesis `story` of `old` to `child` of `new`, up to the result `rows`.

    Its weights are not copied.
    """
    for row in range(rows):
        new.verdicts[child, row] = old.verdicts[story, row]
        new.sizes[child, row] = old.sizes[story, row]
    for one in range(OPEN):
        new.unsettled[child, one] = old.unsettled[story, one]
        for other in range(OPEN):
            new.covariance[child, one, other] = old.covariance[story, one, other]


@compiled
def _student(x: float, scale: float) -> float:
    """Returns Student's t density at `x` for this scale, plus 1e-290 so no weight reaches 0."""
    return float(PEAK / scale * (1 + (x / scale) ** 2 / TAILS) ** (-(TAILS + 1) / 2) + 1e-290)
