"""What the data say of each gain, and the step test that would settle one that they leave open."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from nowlab_models.answers import StepTest, Unidentified
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import NORMAL_Q90, correlations
from nowlab_models.gains.feedback import Feedback, independent_movement
from nowlab_models.gains.posterior import Observations, Posterior
from nowlab_models.gains.priors import WIDE, wide_stds
from nowlab_models.preprocessing.responses import lab_interval

# The posterior takes the delays as known. With this factor, 90% intervals cover on simulations.
DELAY_ALLOWANCE = 1.15
PRECISE = 0.35  # of a gain; a narrower half-width identifies it
NEGLIGIBLE = 0.2  # of the target's standard deviation; so does one that is narrower than this
SETTLED = 0.25  # of a handle's gain: the half-width that its independent moves must achieve
TIED = 0.5  # the correlation of two gains' errors from which neither is known without the other
STILL = 0.02  # standard deviations; an input that moved less at the lab samples did not move
CONTRADICTING_STDS = 3.0
TEST_PRECISION = 0.2  # of the gain, as the half-width that a step test aims for
TEST_EFFECT = 2.0  # the step should move the quality by so many of its usual errors
LARGEST_STEP = 2.0  # standard deviations, so that the test stays near what the plant has seen
FEWEST_MOVES, MOST_MOVES = 4, 20
LONGEST_TEST = 14 * 86400.0  # seconds


@dataclass(frozen=True)
class Finding:
    """One gain as the data alone show it, per standard deviation of its input."""

    gain: float
    half_width: float  # of its 90% interval
    enough: float  # the widest half-width that identifies it
    unidentified: Unidentified | None
    partner: int | None  # the input that it is confounded with most
    contradicts_bound: bool
    step_test: StepTest | None


def examine(
    rows: Observations,
    posterior: Posterior,
    feedback: Feedback,
    bounds: Floats,
    settling_times: Floats,
) -> tuple[Finding, ...]:
    """Returns a finding for each input: its gain, and the reason if that is not identified.

    The first reason that applies is given: the input is a handle with too few independent moves,
    its gain is confounded with such a handle's, it never moved, or the gain's interval is too wide.
    An unidentified gain gets a step test, if one is feasible. `posterior` must come from a wide
    prior.
    """
    stds, interval = DELAY_ALLOWANCE * posterior.stds, lab_interval(rows.times)
    ties = np.abs(posterior.covariance / np.outer(posterior.stds, posterior.stds))
    np.fill_diagonal(ties, 0.0)
    unsettled = _unsettled(rows, posterior, feedback.handles)
    tied = (ties[unsettled] > TIED).any(axis=0) | feedback.reacting & unsettled.any()
    enough = np.maximum(PRECISE * np.abs(posterior.gains), NEGLIGIBLE * wide_stds(rows) / WIDE)
    outside = np.abs(posterior.gains - np.clip(posterior.gains, *bounds))
    found = []
    for tag, gain in enumerate(posterior.gains.tolist()):
        why: Unidentified | None = None
        partner = int(np.argmax(ties[tag] + (unsettled if tied[tag] else 0)))
        if unsettled[tag]:
            why = "feedback"
        elif tied[tag]:
            why = "tied_to_feedback"
        elif rows.x[:, tag].std() < STILL:
            why = "constant"
        elif NORMAL_Q90 * stds[tag] > enough[tag]:
            # With few results for each input, any two gains' errors are tied by chance.
            together = abs(correlations(rows.x)[tag, partner]) > TIED or len(rows.y) > 3 * len(stds)
            why = "collinear" if together and ties[tag, partner] > TIED else "few_results"
        controlled = unsettled[tag] or tied[tag]
        found.append(
            Finding(
                gain,
                float(NORMAL_Q90 * stds[tag]),
                float(enough[tag]),
                why,
                partner if why in ("tied_to_feedback", "collinear") else None,
                bool(outside[tag] > CONTRADICTING_STDS * stds[tag] and not controlled),
                _step_test(posterior, tag, interval, float(settling_times[tag])) if why else None,
            )
        )
    return tuple(found)


def _unsettled(rows: Observations, posterior: Posterior, handles: Bools) -> Bools:
    """Marks the manipulated inputs (`handles`) with too few independent moves to show a gain.

    Moves in answer to lab results do not count. The other moves must narrow the half-width of the
    gain's 90% interval to SETTLED times the gain.
    """
    found, error = handles.copy(), posterior.innovations(lab_interval(rows.times))[0]
    for tag in np.flatnonzero(handles).tolist():
        std = max(error / independent_movement(rows, tag), posterior.stds[tag])
        found[tag] = NORMAL_Q90 * std > SETTLED * abs(posterior.gains[tag])
    return found


def _step_test(posterior: Posterior, tag: int, interval: float, settling: float) -> StepTest | None:
    """Returns a step test that would identify one input's gain, or None if it would be too long.

    The input is held in turn `step` above and below its usual value, each time for its `settling`
    time, rounded up to whole lab `interval`s. The step is sized to move the target by TEST_EFFECT
    usual errors. Each move measures the gain to error / (2 step), which sets the number of moves
    that reach TEST_PRECISION.
    """
    stay = interval * max(ceil(settling / interval), 1)
    error = posterior.innovations(stay)[0]
    gain = max(abs(posterior.gains[tag]), min(posterior.stds[tag], TEST_EFFECT * error))
    step = min(TEST_EFFECT * error / gain, LARGEST_STEP)
    moves = 1 + (DELAY_ALLOWANCE * NORMAL_Q90 * error / (TEST_PRECISION * gain * 2 * step)) ** 2
    test = StepTest(float(step), stay, max(ceil(moves), FEWEST_MOVES))
    return test if test.moves <= MOST_MOVES and test.moves * stay <= LONGEST_TEST else None
