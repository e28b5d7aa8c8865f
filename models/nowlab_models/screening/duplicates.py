"""Finds the inputs that repeat another."""

from collections.abc import Iterator

import numpy as np

from nowlab_models.core.duplicates import duplicate_groups
from nowlab_models.screening.findings import Flaw, listed
from nowlab_models.screening.survey import DataSurvey


def find_duplicates(survey: DataSurvey) -> Iterator[Flaw]:
    """Yields a finding for each group of near-identical inputs, proposing to drop all but one.

    The one kept is a declared input, or else the one with the most readings.
    """
    rows = survey.thinned()[:, survey.inputs]
    declared = {survey.spec.inputs[at].name for at in survey.spec.declared}
    for group in duplicate_groups(rows):
        names, columns = survey.names([survey.inputs[at] for at in group]), rows[:, group]
        shared = columns[np.isfinite(columns).all(axis=1)]
        identical = len(shared) and (shared == shared[:, :1]).all()
        worth = np.isfinite(columns).mean(axis=0).round(2) + [name in declared for name in names]
        kept = names[int(worth.argmax())]
        message = (
            f"{listed(names)} {'are identical' if identical else 'move as one'}, so no history "
            f"can tell their effects apart. {kept} is enough."
        )
        yield Flaw("duplicate", message, names, dropped=tuple(one for one in names if one != kept))
