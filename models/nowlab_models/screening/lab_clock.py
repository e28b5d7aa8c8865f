"""Finds that the lab's stated times are early: its results follow what the tags do afterwards.

Times that are late cannot be told from a dead time, and a model learns them as one.
"""

from math import ceil

import numpy as np

from nowlab_models.core.arrays import Bools
from nowlab_models.reasons import duration
from nowlab_models.screening.delay_scan import DelayFit, DelayScan
from nowlab_models.screening.findings import Flaw
from nowlab_models.screening.runs import FALSE_CHANCE
from nowlab_models.screening.survey import DataSurvey

LEFT_OVER = 0.8  # of the error with the tags' past alone; the future must take off more
FAR = 4.0  # times the usual miss: such a result is doubtful, and says nothing of the clock
ROUND_SHIFTS = 3600.0, 1800.0, 900.0, 300.0, 60.0  # seconds


def find_lab_clock(survey: DataSurvey, scan: DelayScan) -> Flaw | None:
    """Returns a finding with the shift needed if the lab's stated times are early, or else None.

    It fits the results twice: on the tags before each sample, and on the tags after it too. The
    times are early if the second fit is clearly better, unless its main later tag only follows
    other tags, as an analyser does.
    """
    # A set point may well be moved in answer to a result.
    steps = np.diff(survey.thinned()[:, scan.tags], axis=0)
    measured = (np.mean(steps == 0, axis=0) < 0.9) & ~np.isin(scan.tags, list(survey.handles))
    past = scan.since(survey.spec.sample_point.time_error)
    either = past | measured
    misses = np.abs([scan.fit(allowed).misses for allowed in (past, either)])
    sound = (misses <= FAR * np.quantile(misses, 0.68, axis=1, keepdims=True)).any(axis=0)
    causal, free = scan.fit(past, sound), scan.fit(either, sound)
    ahead = np.flatnonzero(scan.delays[free.delays] < -survey.spec.sample_point.time_error)
    if not (len(ahead) and _beats(free, causal)):
        return None
    lead = int(free.tags[ahead[0]])
    if _is_downstream(scan, free, lead, either, sound):
        return None
    shifts = np.unique(-scan.delays[free.delays[ahead]])
    enough = (one for one in shifts if not _beats(free, scan.fit(either & scan.since(one), sound)))
    shift = _rounded(float(next(enough, shifts[-1])))
    names = survey.names(list(dict.fromkeys(free.tags[ahead].tolist())))
    message = (
        f"The results follow what {names[0]} does {duration(shift)} after their stated times, with "
        f"{1 - free.misses.std() / causal.misses.std():.0%} less error than any tag's past gives. "
        "So the lab's clock or time zone is at least that far behind the historian's. "
        "Put it right at the source too, or new results will be as early."
    )
    tags = (survey.spec.target.name, *names)
    return Flaw("lab_clock", message, tags, result_shift=shift)


def _beats(one: DelayFit, other: DelayFit) -> bool:
    """Says whether the fit `one` is clearly better than `other`, in both log odds and error."""
    odds = one.log_odds.sum() - other.log_odds.sum()
    return bool(odds > -np.log(FALSE_CHANCE) and one.misses.std() < LEFT_OVER * other.misses.std())


def _is_downstream(scan: DelayScan, free: DelayFit, lead: int, either: Bools, sound: Bools) -> bool:
    """Says whether the tag `lead` is only a late effect of other tags, as an analyser is.

    That holds if a fit without `lead` explains over half the variance, and its strongest term is an
    earlier reading of a tag unused by `free`, the fit that may use readings after the lab sample.
    `either` marks the allowed columns, and `sound` the results to use.
    """
    others = scan.fit(either & (scan.tags != lead), sound)
    if not len(others.tags) or scan.delays[others.delays[0]] < 0:
        return False
    return bool(others.tags[0] not in free.tags and others.misses.var() < scan.y[sound].var() / 2)


def _rounded(shift: float) -> float:
    """Rounds a shift in seconds up to whole hours, half or quarter hours, or minutes, by its size.

    It rounds up because a real dead time hides a part of the shift.
    """
    step = next((one for one in ROUND_SHIFTS if one <= 0.75 * shift), 1.0)
    return step * ceil(shift / step - 0.1)
