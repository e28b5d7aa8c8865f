"""Validates the tags that calculated inputs read, as if those were inputs themselves.

A ratio goes on moving while one of its tags is frozen or reads 9999, so its own checks miss that.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nowlab_models.core.arrays import Ints
from nowlab_models.data import CalculatedTag, History, Rows, SensorSpec, Tag
from nowlab_models.derived.derivation import Derivation
from nowlab_models.derived.formulas import numeric_operands
from nowlab_models.ensemble.tuning import CANDIDATES
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.memory_history import MappedHistory
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import Profile, running_rows
from nowlab_models.preprocessing.shutdowns import NEAR_ZERO
from nowlab_models.preprocessing.training_inputs import fit_reading_checks

ABSURD_LEVEL = 3.0  # times the level of a tag that stays well above zero


@dataclass(frozen=True)
class OperandChecker:
    """Checks the readings of operands, which are the tags that formulas read as numbers."""

    preprocessor: Preprocessor
    columns: Ints  # among the measured tags
    results: int  # that it was fitted on

    @property
    def names(self) -> list[str]:
        return [tag.name for tag in self.preprocessor.spec.inputs]

    @property
    def valid(self) -> tuple[Tag, ...]:
        """Returns each tag that formulas read, with its learned valid range as its limits."""
        profile = self.preprocessor.profile
        return tuple(map(Tag, self.names, profile.valid_low.tolist(), profile.valid_high.tolist()))

    def states(self, rows: Rows, index: int) -> dict[str, int]:
        """Returns what is wrong with each bad operand at row `index`, by the operand's name.

        Each value is a state from `reading_checks`, such as FROZEN. Good operands are left out.
        """
        window = self.preprocessor.grid.looked_back_on(rows, index)
        own = Rows(rows.times[window], rows.values[window][:, self.columns])
        states = self.preprocessor.apply(own, len(own) - 1).states.tolist()
        return {name: state for name, state in zip(self.names, states, strict=True) if state}


def fit_operand_checker(
    spec: SensorSpec, history: History, labels: Labels
) -> OperandChecker | None:
    """Fits checks for the tags that formulas read, or returns None if there is nothing to check.

    The checks are learned from the time range of the `labels`, or from all the history if there are
    no labels.
    """
    formulas = [tag.formula for tag in spec.inputs if isinstance(tag, CalculatedTag)]
    names = list(dict.fromkeys(numeric_operands(("", *formulas))))
    if not names:
        return None
    derivation, declared = Derivation(spec), {tag.name: tag for tag in spec.inputs}
    columns = np.array([derivation.columns[name] for name in names])
    inputs = tuple(declared.get(name, Tag(name)) for name in names)
    own = SensorSpec(inputs, spec.target, dynamics=spec.dynamics)
    history = MappedHistory(history, partial(_while_running, derivation, columns))
    if (checks := fit_reading_checks(own, history, labels[-CANDIDATES:])) is None:
        return None
    return OperandChecker(
        replace(checks, profile=_allowing_standby(checks.profile)), columns, len(labels)
    )


def _allowing_standby(profile: Profile) -> Profile:
    """Returns the profile with looser checks, so that a tag may start, stop and rest at 0.

    A standby pump does that. A jump that matters shows in the calculated input, which has checks of
    its own.
    """
    size = np.where(np.isnan(profile.steady), np.inf, profile.steady)
    return replace(
        profile,
        valid_low=np.minimum(profile.valid_low, -NEAR_ZERO * size),
        valid_high=np.maximum(profile.valid_high, ABSURD_LEVEL * size),
        spike=np.full(len(size), np.inf),
        stops=np.array([np.zeros(len(size)), profile.stops[1]]),
    )


def _while_running(derivation: Derivation, columns: Ints, rows: Rows) -> Rows:
    """Returns these columns of the rows, with NaN where the plant was stopped."""
    if not len(rows):
        return Rows(rows.times, np.empty((0, len(columns))))
    running = running_rows(derivation.plain_spec, derivation.rows(rows).values)
    return Rows(rows.times, np.where(running[:, None], rows.values[:, columns], np.nan))
