"""What a method's misses say of its next error, and so of its interval and its status."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import NORMAL_Q90, median, rms
from nowlab_models.data import SensorSpec, Tag
from nowlab_models.lab_evidence.filter import SCALES, SHIFT, TAILS, TRANSITIONS
from nowlab_models.lab_evidence.intervals import FORGETTING, ErrorRecord, Interval, calibrate
from nowlab_models.lab_evidence.routine import timely
from nowlab_models.lab_evidence.verdicts import judge
from nowlab_models.reasons import Code, Reason

LARGE_ERROR = 3.0  # half-widths
TOLERATED_CHANCE = 0.035  # of a large error, in an estimate that is `good`
# Chosen on the replay cases and on `benchmarks.generated.status --tuning`.
WATCHED_RESULTS = 32  # the newest, which are judged by what was usual before them
LATEST_RESULTS = 3  # which are also judged by the interval from before them
FEWEST_USUAL = 6  # results that say what is usual, even if they are among the newest
SISTER_RESULTS = 16  # errors of a sister unit; some 50 own results outweigh them
SPELL = 10  # results in a row, over which a median is taken
FAULTY_SPELL = 4.0  # times a calm spell's median miss; while that lasts, it never becomes usual
WIDE = 4.0  # times the usual width; a wider interval is not `good`, and excuses no larger miss
T_Q90 = stdtrit(TAILS, 0.95)  # a 90% half-width, in scales of the filter's Student's t

BEHIND_LAST_LAB = Code.BEHIND_LAST_LAB.reason(
    "Repeating the last lab value has done better lately."
)


class Usual(NamedTuple):
    """What a sensor's errors are like when nothing is wrong."""

    half_width: float  # at 90% coverage, whatever the sensor's own
    std: float  # the usual uncalibrated one, which an `Interval`'s factor multiplies


@dataclass(frozen=True)
class LabEvidence:
    """What the lab has shown of one method's estimates."""

    record: ErrorRecord
    interval: Interval
    usual: Usual
    chance: float  # that the next error is large
    behind_last_lab: bool

    @property
    def side(self) -> float:
        """Returns 1 if the last estimate was above its result, and -1 if below."""
        return float(np.sign(self.record.errors[-1]))

    @property
    def disagrees(self) -> bool:
        """Returns whether a large error is too probable for an estimate to be `good`."""
        return self.chance > TOLERATED_CHANCE

    def reasons(self, std: float, culprit: str | None) -> list[Reason]:
        """Returns an estimate's reasons for doubt, from the method's recent errors.

        The last lab value may have done better, a large error may be likely, or the interval for
        this uncalibrated `std` may be unusually wide. `culprit` is a tag to name as the cause.
        """
        found = [BEHIND_LAST_LAB] * self.behind_last_lab
        if self.disagrees:
            message = (
                "Recent lab results were far from their estimates, so the chance of an error of "
                f"over {LARGE_ERROR:g} half-widths is {self.chance:.0%}.{blame(culprit)}"
            )
            found.append(Code.LAB_DISAGREES.reason(message, tag=culprit))
        ratio = self.interval.factor_90 * std / self.usual.half_width
        if ratio > WIDE:
            message = f"The interval is {ratio:.1f} times its usual width."
            found.append(Code.WIDE_INTERVAL.reason(message))
        return found


def weigh_errors(
    spec: SensorSpec,
    record: ErrorRecord,
    before: LabEvidence | None = None,
    sister_errors: ArrayLike = (),
) -> LabEvidence:
    """Returns the calibrated interval, the usual error, and the chance of a large next error.

    The chance is the higher of two. Errors measured against the sensor's usual error show a fault
    for as long as it lasts. The latest errors, measured against the interval that was served, show
    a drift sooner. A version that does not learn passes its evidence from `before` these results,
    and keeps the usual error of that time. `sister_errors` are those made on a sister unit.
    """
    record = (before.record + record) if before else record
    scored, recent = record[record.scored], record[timely(record.labels)][-WATCHED_RESULTS:]
    interval, earlier_factor = calibrate(record, spec.coverage, LATEST_RESULTS + 1)
    usual = before.usual if before else _usual(scored.errors, interval.stds(scored), sister_errors)
    stds = interval.stds(recent)
    widths = np.clip(stds / usual.std, 1, WIDE)
    # A young model's stds fall fast, so the small factor that suited its first ones is no guide.
    earlier_factor = max(earlier_factor, NORMAL_Q90 / 2)
    # A drift that the model has begun to learn raises its stds, which must not hide the drift.
    served = earlier_factor * stds[-LATEST_RESULTS:].clip(max=1.25 * median(interval.stds(record)))
    chance = max(
        _chance(spec.target, recent, usual.half_width * widths, usual.half_width),
        _chance(spec.target, recent[-LATEST_RESULTS:], served, served[-1]),
    )
    return LabEvidence(record, interval, usual, chance, _is_behind_last_lab(scored))


def _usual(errors: Floats, stds: Floats, sister_errors: ArrayLike) -> Usual:
    """Returns the usual 90% half-width and std, from errors (n,) and their stds, oldest first.

    It leaves out the newest results, and a closing run of large errors, which may be a fault. A
    sister unit's errors come first, so that a fault in a young sensor does not pass for usual.
    """
    theirs = np.asarray(sister_errors)[-SISTER_RESULTS:]
    misses = np.abs(np.concatenate([theirs, errors]))
    stds = np.concatenate([np.full(len(theirs), rms(sister_errors)), stds])
    spell = min(SPELL, len(misses))
    sizes = np.median(sliding_window_view(misses, spell), axis=1)
    signs = np.sign(sizes[::-1] - FAULTY_SPELL * np.quantile(sizes, 0.2))
    faulty = int(np.cumsum(np.r_[0, signs]).argmax())  # spells, back to where most were calm
    calm = len(misses) - faulty - bool(faulty) * (spell - 1) or len(misses)
    older = slice(min(calm, max(len(misses) - WATCHED_RESULTS, FEWEST_USUAL)))
    recent = stds[:calm][-WATCHED_RESULTS:]
    std = float(np.median(sliding_window_view(recent, min(spell, calm)), axis=1).min())
    # The sixth moment gives room to a plant whose large misses come and go. It is 15 for a normal
    # error, and so many of those steady a short record.
    moments = np.minimum(misses / stds, SCALES[-1])[older] ** 6 / 15
    memory = FORGETTING ** np.arange(len(moments))[::-1]  # a young model's misses are no precedent
    moments = np.r_[moments * memory / memory.mean(), np.ones(WATCHED_RESULTS)]
    scale = float(moments.mean()) ** (1 / 6)
    return Usual(NORMAL_Q90 * scale * std, std)


def _chance(target: Tag, record: ErrorRecord, half_widths: Floats, half_width: float) -> float:
    """Returns the probability that the next error exceeds LARGE_ERROR times `half_width`.

    It runs the lab-result filter over the record's errors, which with no fault would lie within
    `half_widths` (n,).
    """
    covariance = np.diag((half_widths / T_Q90) ** 2)
    stories = judge(target, record.labels, record.values, covariance).stories
    levels = (stories.sizes * (stories.verdicts == SHIFT)).sum(axis=1)[:, None] / half_width
    beyond = [stdtr(TAILS, (side * levels - LARGE_ERROR) * T_Q90 / SCALES) for side in (1, -1)]
    return float(np.sum(stories.weights @ TRANSITIONS * beyond))


def blame(tag: str | None) -> str:
    """Returns a sentence that tells the user to check this tag, or "" if `tag` is None."""
    return f" Check {tag}: the other tags do not bear it out." if tag else ""


def _is_behind_last_lab(record: ErrorRecord) -> bool:
    """Says whether the recent estimates were worse than repeating the last lab value.

    The excess must be both significant (1.3 standard errors) and large enough to matter.
    """
    ours = np.abs(record.errors[-WATCHED_RESULTS:])
    excess = ours - np.abs(record.last_lab_errors[-WATCHED_RESULTS:])
    chance = 1.3 * excess.std() / np.sqrt(len(excess))
    negligible = max(0.25 * np.abs(record.errors).mean(), 0.05 * record.gp_stds.min())
    return bool(excess.mean() > max(chance, negligible))
