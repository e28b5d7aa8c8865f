"""An equation as a function block in IEC 61131-3 Structured Text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count
from math import copysign, inf

from nowlab.messages.gains import EquationView, TermView

STEM_LENGTH = 24  # with its prefix, a name stays within the 32 characters of strict systems
WIDTH = 100
NO_VALUE = -1e30  # the outputs while `valid` is false; the standard has no NaN
CHECK_TOLERANCE = 1e-6  # of the size of the sum's parts
_INDENT = "    "
_SPELLED = str.maketrans({"°": "deg", "μ": "u"})
_STAR_IN_MARK = re.compile(r"(?<=[(/])(?=\*)|(?<=\*)(?=[)/])")

_HOW_TO_CALL = (
    "value = constant + bias + the sum of gain x (reading after its dead time and lag - operating "
    "point). The weights are those dead times and lags.",
    "The first call, and a call with reset, take the present readings for all past ones.",
    "They also run a self-check: the same code on known readings, whose answer is known. If it "
    "fails, or the result is no number, valid is FALSE and the outputs are -1.0E30.",
    "It checks no reading. The bias stays as preset unless it is fed.",
)


def function_block(equation: EquationView) -> str:
    """Returns the equation as the ASCII source of a Structured Text function block.

    Each name from a user gets a prefix, so that it cannot be a keyword.
    """
    terms = dict(
        zip(_identifiers(term.tag for term in equation.terms), equation.terms, strict=True)
    )
    lines = [
        f"FUNCTION_BLOCK nowlab_{next(_identifiers([equation.sensor]))}",
        *_header_comments(equation),
        *_section("VAR_INPUT", _input_declarations(equation, terms)),
        *_section("VAR_OUTPUT", _output_declarations(equation)),
        *_section(
            "VAR CONSTANT", (line for pair in terms.items() for line in _weight_declarations(*pair))
        ),
        *_section("VAR", _variable_declarations(terms)),
        "",
        "fill := reset OR NOT started;",
        "started := TRUE;",
        "checking := FALSE;",
        "REPEAT",
        *(line and _INDENT + line for line in _loop_body(equation, terms)),
        "UNTIL NOT checking",
        "END_REPEAT;",
        "",
        "passed := passed AND NOT checking;",  # or the known readings would stay in the buffers
        f"valid := passed AND (ABS(total) < {_real_literal(-NO_VALUE)});",
        "IF valid THEN",
        "    unbiased := total;",
        "    value := corrected;",
        "ELSE",
        f"    unbiased := {_real_literal(NO_VALUE)};",
        f"    value := {_real_literal(NO_VALUE)};",
        "END_IF;",
        "END_FUNCTION_BLOCK",
    ]
    return "\n".join(lines) + "\n"


def _header_comments(equation: EquationView) -> Iterator[str]:
    """Yields the comment lines that open the function block."""
    model = equation.model
    for paragraph in (
        f"Estimates {equation.target}. From the nowlab sensor {equation.sensor}, "
        f"method {model.method}, version {model.version}.",
        f"Call it once every {equation.period:.10g} s.",
        *_HOW_TO_CALL,
        *(f"WARNING: {warning}" for warning in equation.warnings),
    ):
        yield from _comments(paragraph)


def _input_declarations(equation: EquationView, terms: dict[str, TermView]) -> Iterator[str]:
    """Yields the declarations of the block's inputs."""
    for stem, term in terms.items():
        yield f"in_{stem} : LREAL; {_comment(_with_unit(term.tag, term.unit))}"
    preset = _real_literal(equation.bias)
    yield f"bias : LREAL := {preset}; {_comment('the correction by the lab, preset as exported')}"
    yield "reset : BOOL := FALSE;"


def _output_declarations(equation: EquationView) -> Iterator[str]:
    """Yields the declarations of the block's outputs: `unbiased`, `value` and `valid`."""
    yield f"unbiased : LREAL; {_comment('before the bias and the limits')}"
    yield f"value : LREAL; {_comment(_with_unit(equation.target, equation.unit))}"
    yield f"valid : BOOL; {_comment('use the outputs only while this is TRUE')}"


def _weight_declarations(stem: str, term: TermView) -> Iterator[str]:
    """Yields the declarations of an input's arrays of delays (in calls) and of their weights.

    `stem` is the input's identifier. It yields nothing for an input with a single weight.
    """
    if len(term.weights) == 1:
        return
    for name, kind, items in (
        ("ago", "DINT", map(str, term.weights)),
        ("weight", "LREAL", map(_real_literal, term.weights.values())),
    ):
        yield f"{name}_{stem} : ARRAY[0..{len(term.weights) - 1}] OF {kind} := ["
        for line in textwrap.wrap(", ".join(items), WIDTH - 2 * len(_INDENT)):
            yield _INDENT + line
        yield "];"


def _variable_declarations(terms: dict[str, TermView]) -> Iterator[str]:
    """Yields the declarations of the block's own variables."""
    yield "started : BOOL := FALSE;"
    yield from (f"{name} : BOOL;" for name in ("fill", "checking", "passed"))
    yield "i : DINT;"
    for name in ("reading", "slope", "drift", "response", "total", "correction", "corrected"):
        yield f"{name} : LREAL;"
    for stem, term in terms.items():
        if oldest := max(term.weights):
            yield f"past_{stem} : ARRAY[0..{oldest}] OF LREAL;"
            yield f"head_{stem} : DINT := 0;"


def _loop_body(equation: EquationView, terms: dict[str, TermView]) -> Iterator[str]:
    """Yields the body of the block's loop, which calculates the estimate once.

    On the first call or a reset the loop runs twice: first on known readings, whose answer is
    worked out here as a self-check, and then on the real ones.
    """
    effects = [
        term.gain * (_self_check_response(term) - term.operating_point) for term in terms.values()
    ]
    total = equation.constant + sum(effects)
    sizes = (abs(term.gain * _self_check_response(term)) for term in terms.values())
    size = abs(equation.constant) + sum(sizes) + sum(map(abs, effects))
    bias, tolerance = size / 1000, _real_literal(CHECK_TOLERANCE * size)
    corrected = _clipped(total + bias, *equation.limits)
    yield "checking := fill AND NOT checking;"
    yield f"total := {_real_literal(equation.constant)};"
    yield from (line for pair in terms.items() for line in _input_term_code(*pair))
    yield ""
    yield "correction := bias;"
    yield "IF checking THEN"
    yield f"    correction := {_real_literal(bias)};"
    yield "END_IF;"
    yield f"corrected := {_limit_call('total + correction', *equation.limits)};"
    yield "IF checking THEN"
    yield f"    passed := (ABS(total {_plus_code(-total)}) <= {tolerance})"
    yield f"        AND (ABS(corrected {_plus_code(-corrected)}) <= {tolerance});"
    yield "END_IF;"


def _input_term_code(stem: str, term: TermView) -> Iterator[str]:
    """Yields the code that adds one input's effect to the total.

    The code has no loop from 0 to 0, which is legal, but which matiec has been seen to skip.
    """
    reading, slope = _self_check_readings(term)
    yield ""
    yield from _comments(
        f"{_with_unit(term.tag, term.unit)}: gain {term.gain:.6g}"
        f"{'' if term.identified else ' (NOT IDENTIFIED)'}, dead time {term.dead_time:.6g} s, "
        f"lag {term.lag:.6g} s"
    )
    yield f"reading := in_{stem};"
    yield "IF checking THEN"
    yield f"    reading := {_real_literal(reading)};"
    yield "END_IF;"
    if (limited := _limit_call("reading", term.low, term.high)) != "reading":
        yield f"reading := {limited};"
    if max(term.weights):
        yield from _ring_buffer_code(stem, term, slope)
    else:
        yield f"response := {_real_literal(term.weights[0])} * reading;"
    gain, offset = _plus_code(term.gain), _plus_code(-term.operating_point)
    yield f"total := total {gain} * (response {offset});"


def _ring_buffer_code(stem: str, term: TermView, slope: float) -> Iterator[str]:
    """Yields the code that puts a reading in its ring buffer, and sums the weighted readings."""
    past, head, size = f"past_{stem}", f"head_{stem}", max(term.weights) + 1
    yield "IF fill THEN"
    yield "    slope := 0.0;"
    yield "    IF checking THEN"
    yield f"        slope := {_real_literal(slope)};"
    yield "    END_IF;"
    yield "    drift := 0.0;"
    yield f"    FOR i := 0 TO {size - 1} DO"
    yield f"        {past}[i] := reading + drift;"
    yield "        drift := drift + slope;"
    yield "    END_FOR;"
    yield f"    {head} := {size - 1};"
    yield "END_IF;"
    yield f"{head} := ({head} + 1) MOD {size};"
    yield f"{past}[{head}] := reading;"
    if len(term.weights) == 1:
        weight = _real_literal(term.weights[size - 1])
        yield f"response := {weight} * {past}[({head} + 1) MOD {size}];"
        return
    yield "response := 0.0;"
    yield f"FOR i := 0 TO {len(term.weights) - 1} DO"
    yield f"    response := response + weight_{stem}[i]"
    yield f"        * {past}[({head} + {size} - ago_{stem}[i]) MOD {size}];"
    yield "END_FOR;"


def _self_check_readings(term: TermView) -> tuple[float, float]:
    """Returns (test reading, slope of its made-up past) for one input in the block's self-check.

    The reading lies on the side of the operating point that raises the sum, so that faults in two
    inputs do not cancel.
    """
    if term.low is None or term.high is None:
        change = max(abs(term.operating_point), 1.0) / 16
    else:
        change = (term.high - term.low) / 4
    change = copysign(change, term.gain)
    return term.operating_point + change, change / (max(term.weights) + 1)


def _self_check_response(term: TermView) -> float:
    """Returns an input's weighted sum of past readings, as the self-check should find it."""
    (reading, slope), size = _self_check_readings(term), max(term.weights) + 1
    reading = _clipped(reading, term.low, term.high)
    return sum(weight * (reading + slope * (-ago % size)) for ago, weight in term.weights.items())


def _clipped(number: float, low: float | None, high: float | None) -> float:
    """Returns the number clamped between `low` and `high`, where None means no limit."""
    return min(max(number, -inf if low is None else low), inf if high is None else high)


def _section(keyword: str, lines: Iterable[str]) -> list[str]:
    """Returns the lines of a variable section from `keyword` to END_VAR, or [] if `lines` is empty.

    The standard allows no empty section.
    """
    indented = [_INDENT + line for line in lines]
    return [keyword, *indented, "END_VAR"] if indented else []


def _limit_call(expression: str, low: float | None, high: float | None) -> str:
    """Wraps an expression in the call that keeps it within these limits."""
    if low is not None and high is not None:
        return f"LIMIT({_real_literal(low)}, {expression}, {_real_literal(high)})"
    if low is not None:
        return f"MAX({expression}, {_real_literal(low)})"
    return expression if high is None else f"MIN({expression}, {_real_literal(high)})"


def _plus_code(number: float) -> str:
    """Returns the code that adds a number, such as "+ 1.5" or "- 1.5"."""
    return f"{'-' if number < 0 else '+'} {_real_literal(abs(number))}"


def _real_literal(number: float) -> str:
    """Formats a number as a Structured Text real literal, with every digit and a decimal point."""
    digits, mark, exponent = repr(float(number)).upper().partition("E")
    return f"{digits if '.' in digits else digits + '.0'}{mark}{exponent}"


def _identifiers(names: Iterable[str]) -> Iterator[str]:
    """Turns names into identifiers of letters, digits and single underscores.

    Each is cut to STEM_LENGTH, and numbered if it would equal an earlier one in any letter case.
    """
    taken: set[str] = set()
    for name in names:
        whole = "_".join(re.findall("[A-Za-z0-9]+", _unaccented(name))) or "tag"
        endings = (f"_{number}" if number > 1 else "" for number in count(1))
        stems = (whole[: STEM_LENGTH - len(end)].rstrip("_") + end for end in endings)
        stem = next(one for one in stems if one.upper() not in taken)
        taken.add(stem.upper())
        yield stem


def _unaccented(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text)
    return "".join(one for one in letters if not unicodedata.combining(one))


def _with_unit(name: str, unit: str) -> str:
    """Returns "name [unit]", or just the name if there is no unit."""
    return f"{name} [{unit}]" if unit else name


def _comments(text: str) -> list[str]:
    """Wraps text into lines that fit WIDTH, each a Structured Text comment."""
    return [_comment(line) for line in textwrap.wrap(text, WIDTH - 6, break_on_hyphens=False)]


def _comment(text: str) -> str:
    """Returns the text as an ASCII comment, with any comment marks inside it broken up."""
    plain = _unaccented(text).translate(_SPELLED)
    return f"(* {_STAR_IN_MARK.sub(' ', plain.encode('ascii', 'backslashreplace').decode())} *)"
