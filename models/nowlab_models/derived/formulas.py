"""Evaluates a formula on columns of readings. NaN is bad, 1 is true and 0 is false."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Expression
from nowlab_models.preprocessing.valid_range import LARGEST_READING

MANY = 100


class Operator(NamedTuple):
    apply: Callable[..., Floats]
    fewest: int  # operands
    most: int


def _strict(function: Callable[..., np.ndarray], count: int, most: int = 0) -> Operator:
    """Makes an operator of `function` that gives NaN wherever any operand is NaN."""

    def apply(*parts: Floats) -> Floats:
        bad = reduce(np.logical_or, map(np.isnan, parts))
        return np.where(bad, np.nan, function(*parts))

    return Operator(apply, count, most or count)


def _any(*parts: Floats) -> Floats:
    """Returns the logical or. One true operand makes it true, even if another is NaN."""
    true = reduce(np.logical_or, (np.abs(part) > 0 for part in parts))
    return np.where(true, 1.0, 0 * reduce(np.add, parts))


def _not(part: Floats) -> Floats:
    return 1 - _any(part)


def _choose(test: Floats, then: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, then, otherwise))


FUNCTIONS = {
    "abs": _strict(np.abs, 1),
    "sqrt": _strict(np.sqrt, 1),
    "exp": _strict(np.exp, 1),
    "log": _strict(np.log, 1),
    "ln": _strict(np.log, 1),
    "log10": _strict(np.log10, 1),
    "min": _strict(lambda *parts: reduce(np.minimum, parts), 2, MANY),
    "max": _strict(lambda *parts: reduce(np.maximum, parts), 2, MANY),
    "sum": _strict(lambda *parts: reduce(np.add, parts), 2, MANY),
    "mean": _strict(lambda *parts: reduce(np.add, parts) / len(parts), 2, MANY),
}
OPERATORS = FUNCTIONS | {
    "+": _strict(np.add, 2),
    "-": _strict(np.subtract, 2),
    "*": _strict(np.multiply, 2),
    "/": _strict(np.divide, 2),
    "**": _strict(np.power, 2),
    "<": _strict(np.less, 2),
    "<=": _strict(np.less_equal, 2),
    ">": _strict(np.greater, 2),
    ">=": _strict(np.greater_equal, 2),
    "==": _strict(np.equal, 2),
    "!=": _strict(np.not_equal, 2),
    "not": Operator(_not, 1, 1),
    "or": Operator(_any, 2, MANY),
    "and": Operator(lambda *parts: _not(_any(*map(_not, parts))), 2, MANY),
    "if": Operator(_choose, 3, 3),
}
EQUALITIES = "==", "!="  # the only operators that take a category's codes


def evaluate(formula: Expression, columns: Mapping[str, Floats]) -> Floats:
    """Evaluates a formula on columns (n,).

    It is NaN where an operand is bad or a step overflows.
    """
    with np.errstate(all="ignore"):
        return _number(formula, columns)


def numeric_operands(formula: Expression) -> list[str]:
    """Returns the tags that a formula reads as numbers, and not those only tested for equality."""
    if not isinstance(formula, tuple):
        return [formula] if isinstance(formula, str) else []
    parts = [one for one in formula[1:] if formula[0] not in EQUALITIES or isinstance(one, tuple)]
    return [name for part in parts for name in numeric_operands(part)]


def _number(formula: Expression, columns: Mapping[str, Floats]) -> Floats:
    """Evaluates a formula, with NaN for values too large to be readings, such as category codes."""
    found = _reading(formula, columns)
    return np.where(np.abs(found) <= LARGEST_READING, found, np.nan)


def _reading(formula: Expression, columns: Mapping[str, Floats]) -> Floats:
    """Evaluates a formula. A bare tag's readings pass unchecked, so that codes can be compared."""
    if isinstance(formula, str):
        return columns[formula]
    if not isinstance(formula, tuple):
        return np.array(formula, float)
    name, *parts = formula
    return OPERATORS[name].apply(
        *(
            _reading(part, columns)
            if name in EQUALITIES and not isinstance(part, tuple)
            else _number(part, columns)
            for part in parts
        )
    )
