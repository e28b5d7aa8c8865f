"""What a scan as a whole says against an estimate. It gives one reason at most."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.reasons import Code, Reason, status_of

CONFIRMING_SCANS = 3  # of the last results', that were as odd and did no harm
CONFIRMED_MARGIN = 1.5
WIDEST = 10.0  # half-widths: the standard deviation that an odd scan adds, at most


@dataclass(frozen=True)
class ScanChecker:
    """Checks one spectrum's newest scan for being unusable, frozen or unusual."""

    name: str
    frozen_after: int  # equal scans in a row
    allowances: Floats  # (2,) the multiples of their limits that T² and Q may reach

    @classmethod
    def of(cls, name: str, frozen_after: int, oddities: Floats) -> "ScanChecker":
        """Builds a checker, with limits raised if recent trusted lab results had unusual scans.

        `oddities` (n, 2) are T² and Q of those scans, as multiples of their limits. Each limit
        rises to CONFIRMED_MARGIN times the level that CONFIRMING_SCANS of the scans reached.
        """
        ranked = np.sort(np.vstack([np.zeros((CONFIRMING_SCANS, 2)), np.nan_to_num(oddities)]), 0)
        return cls(name, frozen_after, np.maximum(CONFIRMED_MARGIN * ranked[-CONFIRMING_SCANS], 1))

    def check(self, probes: Floats, oddity: Floats) -> tuple[float, Reason | None]:
        """Checks whether the newest scan is unusable, frozen or unlike the usual ones.

        Returns a standard deviation to add, in half-widths of the estimate's interval, and a reason
        or None. `probes` (n, channels) are a few channels of the rows up to the sample. `oddity`
        (2,) is the scan's T² and Q, as multiples of their limits.
        """
        name, scanned = self.name, np.asarray(np.isfinite(probes).any(axis=1))
        if not scanned[-1]:
            return 0.0, None
        if np.isnan(oddity[0]):
            message = f"The scan of {name} is flat, or lacks too many channels, so it is not used."
            return 0.0, Code.BAD_SCAN.reason(message, tag=name)
        recent = np.nan_to_num(probes[scanned][-self.frozen_after :])
        if len(recent) == self.frozen_after and (recent == recent[0]).all():
            message = f"{name} has sent the same scan {self.frozen_after} times or more."
            return 0.0, Code.FROZEN.reason(message, tag=name)
        t_squared, q = (oddity / self.allowances).tolist()
        if max(t_squared, q) <= 1:
            return 0.0, None
        what = (
            f"has features that earlier ones lack: Q is {q:.3g} times its limit. Look for a "
            "bubble, fouling, a weak lamp or a new substance"
            if q > t_squared
            else f"lies far outside the usual ones: T² is {t_squared:.3g} times its limit"
        )
        message = f"The scan of {name} {what}. Lab results will show whether that does harm."
        added = min(sqrt(max(t_squared, q)) / 2, WIDEST)
        return added, Code.UNUSUAL_SCAN.reason(message, tag=name)


def lost_scan(name: str, of_scores: Sequence[Reason]) -> Reason | None:
    """Returns one reason for a spectrum with no scan, or None if `of_scores` is empty.

    `of_scores` are the reasons that the inner model gave for the spectrum's absent scores.
    """
    codes = {one.code for one in of_scores}
    severity = status_of(of_scores)
    if Code.NO_HISTORY in codes:
        message = f"{name} has no scans at enough lab results, so it has no effect yet."
        return Code.NO_HISTORY.reason(message, tag=name)
    if Code.STALE in codes:
        return Code.STALE.reason(f"{name} has sent no good scan for some time.", severity, name)
    return Code.MISSING.reason(f"{name} has no scan.", severity, name) if codes else None
