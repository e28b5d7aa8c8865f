"""A new version serves only if it is no worse than the current one on recent lab results."""

from collections.abc import Mapping

import numpy as np

MIN_COMPARED = 5
# Lab noise alone makes either model look a little worse half of the time.
STANDARD_ERRORS = 2.0
ALWAYS_WORSE_RATIO = 1.25
NEVER_WORSE_RATIO = 1.02


def objection(candidate: Mapping[int, float], current: Mapping[int, float]) -> str | None:
    """Returns why a candidate model is too much worse than the current one to serve, or None.

    Both arguments map result keys to errors. On the results that they share, the candidate's RMSE
    may be ALWAYS_WORSE_RATIO times the current model's, or only NEVER_WORSE_RATIO times if the
    difference is beyond chance. With too few shared results, the candidate passes.
    """
    shared = [key for key in candidate if key in current]
    if len(shared) < MIN_COMPARED:
        return None
    new, old = (np.array([errors[key] for key in shared]) ** 2 for errors in (candidate, current))
    new_rmse, old_rmse = np.sqrt(new.mean()), np.sqrt(old.mean())
    excess = new - old
    beyond_chance = excess.mean() > STANDARD_ERRORS * excess.std(ddof=1) / np.sqrt(len(shared))
    if new_rmse <= old_rmse * (NEVER_WORSE_RATIO if beyond_chance else ALWAYS_WORSE_RATIO):
        return None
    return (
        f"Its RMSE on {len(shared)} recent lab results is {new_rmse:.4g}, "
        f"against {old_rmse:.4g} for the current version."
    )


def unmatched_rmse(
    candidate: Mapping[int, float], before_change: Mapping[int, float], standing: float | None
) -> float | None:
    """Returns the RMSE from before a change of settings if the candidate is clearly worse, or None.

    A version for new settings serves even if worse, so the old RMSE is kept to show that. Both
    mappings give errors by result key. `standing` is the old RMSE if the previous version kept it,
    and holds until the candidate is within ALWAYS_WORSE_RATIO of it. Without it, `objection`
    decides.
    """
    shared = {key: error for key, error in before_change.items() if key in candidate}
    if standing is None and objection(candidate, shared):
        standing = _rmse(shared)
    elif standing is None or _rmse(candidate) <= ALWAYS_WORSE_RATIO * standing:
        return None
    return standing


def _rmse(errors: Mapping[int, float]) -> float:
    """Returns the root mean square of the errors, or infinity if there are none."""
    return float(np.sqrt(np.mean(np.square(list(errors.values()))))) if errors else np.inf
