"""Warns when a category, such as a grade, is missing, new to the lab, or has just changed."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.derived.levels import CONFIRMING_RESULTS
from nowlab_models.ensemble.input_checks import STALE_PERIODS
from nowlab_models.preprocessing.input_reasons import bad_reading
from nowlab_models.reasons import Code, Reason, Status, duration

CHANGE_STD = 0.15  # of the step between two levels: what doubt about its timing adds


@dataclass(frozen=True)
class CategoryChecker:
    """Checks the readings of one category input, such as the grade, for each estimate."""

    name: str
    means: Mapping[float, float]  # of the lab results at each confirmed level, by its code
    spread: float  # the standard deviation of all results
    settling: float  # seconds for which a change of level is under way
    by_batch: bool  # one reading stands for the whole batch

    def check(self, times: Floats, codes: Floats, half_width: float) -> tuple[float, list[Reason]]:
        """Returns a standard deviation to add to an estimate, and reasons to doubt the category.

        `codes` (n,) are the category's readings at `times`, up to the estimate's sample. The
        category is doubted if it is not read, has a value that the lab has not confirmed, or has
        just changed.
        """
        name, read = self.name, np.flatnonzero(~np.isnan(codes))
        if not len(read):
            remedy = "it must come in the samples that have the other inputs"
            return self.spread * bool(self.means), [bad_reading(name, np.nan, remedy)]
        # The old level lasted until the sample at which another was first read.
        since = times[-1] - np.r_[times[read[1:]], times[-1]]
        std, found = self._level_doubts(
            float(codes[read[-1]]), codes[read][since < self.settling], half_width
        )
        if not self.by_batch and (silent := len(codes) - 1 - int(read[-1])):
            remedy = "its last reading is used"
            found.append(bad_reading(name, np.nan, remedy, matters=silent >= STALE_PERIODS))
        return std, found

    def _level_doubts(
        self, code: float, recent: Floats, half_width: float
    ) -> tuple[float, list[Reason]]:
        """Returns an extra standard deviation and reasons, for a new or just changed category.

        `code` is the category's present value, and `recent` has its values in the last `settling`
        seconds. A change is only a remark if the mean results at those values differ by no more
        than the estimate's `half_width`.
        """
        if code not in self.means:
            message = (
                f"{self.name} has a value that the lab has not confirmed yet. That takes "
                f"{CONFIRMING_RESULTS} results from after the change has settled."
            )
            return self.spread, [Code.NEW_CATEGORY.reason(message, tag=self.name)]
        if not (others := set(recent.tolist()) - {code}):
            return 0.0, []
        unknown = self.means[code] + self.spread / CHANGE_STD
        step = max(abs(self.means.get(one, unknown) - self.means[code]) for one in others)
        message = (
            f"{self.name} changed within the last {duration(self.settling)}, and the quality may "
            "still be on its way. A lab sample now shows how long that takes."
        )
        severity: Status = "uncertain" if step > half_width else "good"
        return CHANGE_STD * step, [Code.CATEGORY_CHANGING.reason(message, severity, self.name)]
