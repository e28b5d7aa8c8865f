"""The product limits that apply at a sample, for the grade that is running then."""

from collections.abc import Collection, Mapping

import numpy as np

from nowlab.conversion.readings import category_reading
from nowlab.errors import InvalidError
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.tags import open_ended
from nowlab_models.core.arrays import Floats

Limits = tuple[float, float]
HELD_ROWS = 96  # for which a grade stands if it has no reading; no model's window is shorter


class Specs:
    """A sensor's spec: one pair of limits, or a pair for each grade."""

    def __init__(self, settings: SensorSettings) -> None:
        spec = settings.target_tag.spec if settings.target_tag else None
        self.declared = spec is not None
        self.grade_tag = settings.grade_tag
        self._common = open_ended(spec) if isinstance(spec, tuple) else None
        grades = spec if isinstance(spec, dict) else {}
        self.grades = {category_reading(name): name for name in grades}
        self._by_code = {category_reading(name): open_ended(ends) for name, ends in grades.items()}

    def limits(self, grades: Floats) -> Limits | None:
        """Returns the spec's (low, high) at a sample, or None if no spec applies.

        `grades` (n,) are the grade tag's readings up to that sample. The running grade is the last
        reading among the newest HELD_ROWS. A spec that is not by grade ignores them.
        """
        if self.grade_tag is None:
            return self._common
        read = grades[-HELD_ROWS:][~np.isnan(grades[-HELD_ROWS:])]
        return self._by_code.get(float(read[-1])) if len(read) else None

    def require_real_grades(self, read: Mapping[float, str], known: Collection[float] = ()) -> None:
        """Refuses a spec that seems to misspell a grade.

        That is when it names a grade that was never read, while a grade that was read has no spec.
        `read` has the grade tag's values by code. The `known` codes count as real without being
        read.
        """
        unknown = [name for code, name in self.grades.items() if code not in {*read, *known}]
        lacking = sorted(name for code, name in read.items() if code not in self.grades)
        if unknown and lacking:
            raise InvalidError(
                f"{self.grade_tag} has never read {unknown[0]!r}, and these of its grades have no "
                f"spec: {', '.join(lacking[:10])}. Check the spelling. If it is a new grade, name "
                "those too, with both ends open.",
                "target.spec",
            )
