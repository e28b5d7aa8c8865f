"""Parses a formula into an `Expression`. It is Python's syntax, but nothing of it is ever run."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import isnan
from typing import NamedTuple, NoReturn

from nowlab.conversion.readings import category_reading
from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_FORMULA, MAX_FORMULA_DEPTH
from nowlab_models.data import Expression
from nowlab_models.derived.formulas import EQUALITIES, FUNCTIONS
from nowlab_models.preprocessing.valid_range import LARGEST_READING

SHOWN = 40  # characters on each side of a mistake
_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
}
_TOKEN = re.compile(
    r"""(?P<name>`[^`]*`|[^\W\d]\w*)|(?P<text>"[^"]*"|'[^']*')"""
    r"|(?P<number>(?a:\d+\.?\d*|\.\d+)(?a:[eE][-+]?\d+)?)(?![\w.])"
    r"|(?P<space>\s)|(?P<sign>[-+*/<>(),]|[=!]=|(?<=[<>])=)|(?P<other>.)"
)
_KEYWORDS = "and", "or", "not", "if", "else"
_QUOTING = "put a name with signs, spaces or a leading digit in backticks, as in `FIC101.PV`"
_ADVICE = {
    "^": "write a power as **",
    "=": "write == to compare",
    "&": "write and",
    "|": "write or",
    "!": "write not",
    **dict.fromkeys("`\"'", "this quote is not closed"),
}


class FormulaError(ValueError):
    """A mistake in a formula, whose message marks the place."""

    def __init__(self, text: str, place: int, why: str) -> None:
        before, after = text[max(place - SHOWN, 0) : place], text[place : place + SHOWN]
        super().__init__(f"at character {place + 1} ({before}▸{after}): {why}")


class Mention(NamedTuple):
    """A tag's name in a formula's text."""

    name: str
    start: int
    end: int
    compared: bool  # by == or !=
    as_text: bool  # and with a text


@dataclass(frozen=True)
class Formula:
    """A parsed formula: its text, its expression tree, and each place where it names a tag."""

    text: str
    expression: Expression
    mentions: tuple[Mention, ...]  # from left to right

    def spelled(self, spelling: Callable[[str], str]) -> Expression:
        """Returns the expression with each tag's name passed through `spelling`."""

        def replaced(part: Expression) -> Expression:
            """Returns a subtree of the expression with `spelling` applied to each tag's name."""
            if isinstance(part, tuple):
                return (part[0], *map(replaced, part[1:]))
            return spelling(part) if isinstance(part, str) else part

        return replaced(self.expression)

    def renamed(self, old: str, new: str) -> str:
        """Returns the formula's text with the tag `old` renamed to `new`."""
        text = self.text
        for one in reversed(self.mentions):
            if tag_key(one.name) == tag_key(old):
                text = text[: one.start] + quoted(new) + text[one.end :]
        return text


def quoted(name: str) -> str:
    """Returns a tag's name for a formula: in backticks if it is a keyword or no identifier."""
    return name if name.isidentifier() and name.lower() not in _KEYWORDS else f"`{name}`"


@lru_cache(maxsize=4096)
def parse_formula(text: str) -> Formula:
    """Parses a formula's text. Raises FormulaError, which marks the place of the mistake."""
    if len(text) > MAX_FORMULA:
        raise FormulaError(text, MAX_FORMULA, f"a formula may have {MAX_FORMULA} characters")
    parser = _Parser(text)
    try:
        tree = ast.parse(parser.masked, mode="eval")
    except SyntaxError as error:
        place = min((error.offset or len(text) + 1) - 1, len(text))
        why = "a value, a sign or a bracket is missing or too many here"
        raise FormulaError(text, place, why) from None
    except (RecursionError, MemoryError):
        raise FormulaError(text, 0, "it is nested too deeply") from None
    expression = parser.convert(tree.body, 0)
    if not parser.mentions:
        raise FormulaError(text, 0, "it reads no tag")
    return Formula(text, expression, tuple(sorted(parser.mentions, key=lambda one: one.start)))


class _Parser:
    """Converts one formula to an `Expression`, and collects the tags that the formula names.

    Python parses `masked`, a copy in which names and literals are blanked, so any tag name will do.
    """

    def __init__(self, text: str) -> None:
        """Makes `masked`: the formula with names and literals blanked, for Python to parse."""
        self._text = text
        self.masked = _TOKEN.sub(self._blanked, text)
        self.mentions: list[Mention] = []

    def convert(self, node: ast.expr, depth: int) -> Expression:
        """Turns a syntax node into a tag's name, a number, or a tuple (operator, *operands)."""
        if depth > MAX_FORMULA_DEPTH:
            self._refuse(node, f"it is nested more than {MAX_FORMULA_DEPTH} deep; use sum(a, b, c)")

        def each(*parts: ast.expr) -> tuple[Expression, ...]:
            """Converts each of these child nodes, one level deeper."""
            return tuple(self.convert(part, depth + 1) for part in parts)

        match node:
            case ast.Name():
                return self._tag(node)
            case ast.Constant(value=str()):
                self._refuse(node, f"text can only be compared with a tag by == or !=; {_QUOTING}")
            case ast.Constant():
                if (number := float(self._source(node))) > LARGEST_READING:
                    self._refuse(node, "this number is too large")
                return number
            case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
                return ("-" if isinstance(node.op, ast.USub) else "+", 0.0, *each(node.operand))
            case ast.UnaryOp(op=ast.Not()):
                return ("not", *each(node.operand))
            case ast.BinOp() if type(node.op) in _SYMBOLS:
                return (_SYMBOLS[type(node.op)], *each(node.left, node.right))
            case ast.BoolOp():
                return (_SYMBOLS[type(node.op)], *each(*node.values))
            case ast.IfExp():
                return ("if", *each(node.test, node.body, node.orelse))
            case ast.Compare():
                return self._comparison(node, depth)
            case ast.Call(func=ast.Name(), keywords=[]):
                return (self._function(node), *each(*node.args))
        why = "this is not a number, a tag, a function or a calculation"
        raise FormulaError(self._text, node.col_offset, why)

    def _comparison(self, node: ast.Compare, depth: int) -> Expression:
        """Converts a comparison node to an expression. `a < b < c` becomes `a < b and b < c`.

        A tag may be compared with text by == or !=. The text then becomes its category code.
        """
        sides, names = [node.left, *node.comparators], [_SYMBOLS[type(op)] for op in node.ops]
        if len(names) == 1 and names[0] in EQUALITIES:
            for tag, text in (sides, sides[::-1]):
                if isinstance(tag, ast.Name) and self._source(text)[0] in "\"'":
                    return (names[0], self._tag(tag, compared=True, as_text=True), self._code(text))
        # The middle of a range is worked out twice, which nesting would make exponential.
        for side in sides[1:-1]:
            if any(isinstance(part, ast.Compare) for part in ast.walk(side)):
                self._refuse(side, "the middle of a range cannot hold another comparison")
        equalities = all(name in EQUALITIES for name in names)
        parts = [
            self._tag(side, compared=equalities)
            if isinstance(side, ast.Name)
            else self.convert(side, depth + 1)
            for side in sides
        ]
        tests = [(name, *pair) for name, pair in zip(names, pairwise(parts), strict=True)]
        return tests[0] if len(tests) == 1 else ("and", *tests)

    def _function(self, node: ast.Call) -> str:
        """Returns the called function's name, after checking the name and the argument count."""
        name = self._source(node.func).lower()
        if name not in FUNCTIONS:
            self._refuse(node, f"there is no such function; use {', '.join(FUNCTIONS)}")
        function = FUNCTIONS[name]
        if not function.fewest <= len(node.args) <= function.most:
            many = f"{function.fewest} to {function.most} values"
            self._refuse(node, f"{name} takes {'one value' if function.most == 1 else many}")
        return name

    def _tag(self, node: ast.Name, compared: bool = False, as_text: bool = False) -> str:
        """Returns a tag's name without backticks, and adds this use of the tag to `mentions`."""
        source = self._source(node)
        name = source.strip("`").strip()
        if not name or not name.isprintable() or len(name) > 256:
            self._refuse(node, "this cannot be a tag's name")
        start = node.col_offset
        self.mentions.append(Mention(name, start, start + len(source), compared, as_text))
        return name

    def _code(self, node: ast.expr) -> float:
        """Returns the category code of a quoted text."""
        if not isinstance(node, ast.Constant):
            self._refuse(node, "a tag can be compared with one text, and nothing added to it")
        if isnan(code := category_reading(self._source(node)[1:-1])):
            self._refuse(node, "this text is taken as a bad reading, so no tag can equal it")
        return code

    def _blanked(self, token: re.Match[str]) -> str:
        """Returns filler of the token's length that Python can parse, such as `___` for a tag.

        Raises FormulaError for a stray character, or for two values with no sign between them.
        """
        source, kind, place = token[0], token.lastgroup, token.start()
        if kind == "other" or (kind == "space" and not place):
            advice = _ADVICE.get(source, f"{source!r} has no meaning here; {_QUOTING}")
            raise FormulaError(self._text, place, advice)
        before = self._text[place - 1 : place] if kind in ("name", "number", "text") else ""
        spaced = self._text[:place].rstrip()[-1:] if kind == "text" else ""
        if re.match(r"[\w`\"']", before) or re.match(r"[\"']", spaced):
            raise FormulaError(self._text, place, "a sign or a space is missing here")
        if kind == "name":
            return source.lower() if source.lower() in _KEYWORDS else "_" * len(source)
        if kind == "text":
            return f"'{'_' * (len(source) - 2)}'"
        return {"number": "1" * len(source), "space": " "}.get(kind or "", source)

    def _source(self, node: ast.expr) -> str:
        """Returns the part of the formula's original text that a syntax node covers."""
        return self._text[node.col_offset : node.end_col_offset]

    def _refuse(self, node: ast.expr, why: str) -> NoReturn:
        """Raises a FormulaError that marks the node's place in the formula."""
        raise FormulaError(self._text, node.col_offset, why)
