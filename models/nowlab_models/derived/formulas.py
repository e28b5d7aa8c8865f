"""Evaluates formulas on columns of readings. NaN is bad, 1 is true and 0 is false."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Expression
from nowlab_models.derived import stack_machine as machine

MANY = 100


class Operator(NamedTuple):
    code: int  # the machine's
    fewest: int = 2  # operands
    most: int = 2


FUNCTIONS = {
    "abs": Operator(machine.ABS, 1, 1),
    "sqrt": Operator(machine.SQRT, 1, 1),
    "exp": Operator(machine.EXP, 1, 1),
    "log": Operator(machine.LOG, 1, 1),
    "ln": Operator(machine.LOG, 1, 1),
    "log10": Operator(machine.LOG10, 1, 1),
    "min": Operator(machine.MIN, most=MANY),
    "max": Operator(machine.MAX, most=MANY),
    "sum": Operator(machine.ADD, most=MANY),
    "mean": Operator(machine.ADD, most=MANY),  # which is then divided
}
OPERATORS = FUNCTIONS | {
    "+": Operator(machine.ADD),
    "-": Operator(machine.SUBTRACT),
    "*": Operator(machine.MULTIPLY),
    "/": Operator(machine.DIVIDE),
    "**": Operator(machine.POWER),
    "<": Operator(machine.LESS),
    "<=": Operator(machine.AT_MOST),
    ">": Operator(machine.GREATER),
    ">=": Operator(machine.AT_LEAST),
    "==": Operator(machine.EQUAL),
    "!=": Operator(machine.UNEQUAL),
    "not": Operator(machine.NOT, 1, 1),
    "or": Operator(machine.OR, most=MANY),
    "and": Operator(machine.AND, most=MANY),
    "if": Operator(machine.IF, 3, 3),
}
EQUALITIES = "==", "!="  # the only operators that take a category's codes


class FormulaProgram:
    """Formulas that are compiled once into the stack machine's instructions, to run many times."""

    def __init__(self, formulas: Sequence[Expression]) -> None:
        """Compiles the formulas into steps of (code, argument) for the stack machine."""
        self._tags: dict[str, int] = {}
        self._listed: list[tuple[int, int]] = []
        self._numbers: list[float] = []
        self._count, self._depth = len(formulas), 1
        for number, formula in enumerate(formulas):
            self._add(formula, 1)
            self._listed.append((machine.RESULT, number))
        self._steps = np.array(self._listed, np.int64).reshape(-1, 2)
        self._constants = np.array(self._numbers, float)

    def __len__(self) -> int:
        """Returns the number of instructions, each of which is run on every row."""
        return len(self._steps)

    def run(self, columns: Mapping[str, Floats]) -> Floats:
        """Evaluates every formula on the tags' columns (n,), and returns (formulas, n).

        A value is NaN where an operand is bad or a step overflows. If no formula reads a tag, n is
        1.
        """
        read = np.array([columns[name] for name in self._tags] or [np.zeros(1)], float)
        results = np.empty((self._count, read.shape[1]))
        machine.run(self._steps, self._constants, self._depth, read, results)
        return results

    def _add(self, formula: Expression, depth: int, checked: bool = True) -> None:
        """Appends the instructions that compute a formula and leave it at this stack `depth`.

        A CHECK step follows, which makes NaN of a value too large to be a reading. With `checked`
        false, a bare tag or constant gets none.
        """
        self._depth = max(self._depth, depth)
        if isinstance(formula, str):
            self._listed.append((machine.READING, self._tags.setdefault(formula, len(self._tags))))
        elif isinstance(formula, tuple):
            self._add_operation(formula[0], formula[1:], depth)
        else:
            self._listed.append((machine.CONSTANT, len(self._numbers)))
            self._numbers.append(formula)
        if checked or isinstance(formula, tuple):
            self._listed.append((machine.CHECK, 0))

    def _add_operation(self, name: str, parts: Sequence[Expression], depth: int) -> None:
        """Appends the instructions that apply the operator `name` to the operands `parts`.

        Many operands are folded two at a time, so sum(a, b, c) becomes a b ADD c ADD. Bare operands
        of an equality get no CHECK, so that a category's codes can be compared.
        """
        operator = OPERATORS[name]
        for place, part in enumerate(parts):
            self._add(part, depth + min(place, operator.fewest - 1), checked=name not in EQUALITIES)
            if place >= operator.fewest - 1:
                self._listed.append((operator.code, 0))
        if name == "mean":
            self._add(float(len(parts)), depth + 1)
            self._listed.append((machine.DIVIDE, 0))


def evaluate(formula: Expression, columns: Mapping[str, Floats]) -> Floats:
    """Returns one formula's values (n,) on the tags' columns, with NaN where it has none."""
    return np.asarray(FormulaProgram([formula]).run(columns)[0])


def numeric_operands(formula: Expression) -> list[str]:
    """Returns the names of the tags that a formula reads as numbers, with any repeats.

    A tag that is only compared by == or != is left out, since it may be a category.
    """
    if not isinstance(formula, tuple):
        return [formula] if isinstance(formula, str) else []
    parts = [one for one in formula[1:] if formula[0] not in EQUALITIES or isinstance(one, tuple)]
    return [name for part in parts for name in numeric_operands(part)]
