"""Runs formulas' instructions on a stack of columns. NaN is bad, 1 is true and 0 is false."""

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.compiled import compiled
from nowlab_models.preprocessing.valid_range import LARGEST_READING

# These take an argument: the tag, the constant or the formula, by its number.
READING, CONSTANT, RESULT = range(3)
# CHECK makes NaN of what is too large to be a reading, such as a category's code or an overflow.
CHECK, ABS, SQRT, EXP, LOG, LOG10, NOT = range(3, 10)
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MIN, MAX, OR, AND = range(10, 19)
LESS, AT_MOST, GREATER, AT_LEAST, EQUAL, UNEQUAL = range(19, 25)
IF = 25

_BLOCK = 256  # rows at a time, so that the stack stays in the processor's cache


@compiled
def run(steps: Ints, constants: Floats, depth: int, columns: Floats, results: Floats) -> None:
    """Runs compiled formulas on the tags' `columns` (tags, n), into `results` (formulas, n).

    `steps` are instructions of (code, argument), for a stack of at most `depth` columns.
    """
    stack = np.empty((depth, _BLOCK))
    for start in range(0, results.shape[1], _BLOCK):
        count, top = min(_BLOCK, results.shape[1] - start), -1
        for step in range(len(steps)):
            code, argument = steps[step, 0], steps[step, 1]
            if code == READING:
                top += 1
                for row in range(count):
                    stack[top, row] = columns[argument, np.uint64(start + row)]
            elif code == CONSTANT:
                top += 1
                constant = constants[argument]
                for row in range(count):
                    stack[top, row] = constant
            elif code == RESULT:
                for row in range(count):
                    results[argument, start + row] = stack[top, row]
                top -= 1
            elif code == CHECK:
                for row in range(count):
                    value = stack[top, row]
                    stack[top, row] = value if abs(value) <= LARGEST_READING else np.nan
            elif code < ADD:
                for row in range(count):
                    stack[top, row] = _of_one(code, stack[top, row])
            elif code < IF:
                top -= 1
                _combine(code, stack[top], stack[top + 1], count)
            else:
                top -= 2
                for row in range(count):
                    test = stack[top, row]
                    chosen = stack[top + 1, row] if test != 0 else stack[top + 2, row]
                    stack[top, row] = np.nan if np.isnan(test) else chosen


@compiled
def _of_one(code: int, value: float) -> float:
    """Returns the abs, sqrt, exp, log, log10 or logical `not` of a value, as `code` selects."""
    if code == ABS:
        return abs(value)
    if code == SQRT:
        return float(np.sqrt(value))
    if code == EXP:
        return float(np.exp(value))
    if code == LOG:
        return float(np.log(value))
    if code == LOG10:
        return float(np.log10(value))
    return np.nan if np.isnan(value) else 1.0 if value == 0 else 0.0


@compiled
def _combine(code: int, left: Floats, right: Floats, count: int) -> None:
    """Applies the two-operand operator `code` to `count` rows, and leaves the outcome in `left`.

    The usual operators have loops of their own, for SIMD.
    """
    if code == ADD:
        for row in range(count):
            left[row] += right[row]
    elif code == SUBTRACT:
        for row in range(count):
            left[row] -= right[row]
    elif code == MULTIPLY:
        for row in range(count):
            left[row] *= right[row]
    elif code == DIVIDE:
        for row in range(count):
            left[row] = np.divide(left[row], right[row])  # `/` would raise at 0
    else:
        for row in range(count):
            left[row] = _of_two(code, left[row], right[row])


@compiled
def _of_two(code: int, left: float, right: float) -> float:
    """Applies a power, min, max, comparison, `or` or `and` to two values.

    One true operand settles an `or`, and one false operand an `and`. Otherwise NaN gives NaN.
    """
    if code == OR and (abs(left) > 0 or abs(right) > 0):
        return 1.0
    if code == AND and (left == 0 or right == 0):
        return 0.0
    if np.isnan(left) or np.isnan(right):
        return np.nan
    if code == POWER:
        return float(np.power(left, right))
    if code in (MIN, MAX):
        return min(left, right) if code == MIN else max(left, right)
    if left < right:
        holds = code in (LESS, AT_MOST, UNEQUAL)
    elif left > right:
        holds = code in (GREATER, AT_LEAST, UNEQUAL)
    else:
        holds = code in (AT_MOST, AT_LEAST, EQUAL)
    return 1.0 if holds or code == AND else 0.0
