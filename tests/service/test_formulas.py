"""The formula language: its meaning against Python's own, its errors, and a fuzzer."""

import math
import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nowlab.conversion.formulas import FormulaError, parse_formula
from nowlab.conversion.readings import category_reading
from nowlab.limits import MAX_FORMULA
from nowlab_models.derived.formulas import OPERATORS, evaluate

NAN = math.nan
PYTHON = {"log": math.log, "sqrt": math.sqrt, "exp": math.exp, "log10": math.log10}
PYTHON |= {"sum": lambda *v: sum(v), "mean": lambda *v: sum(v) / len(v)}


def value(text, **readings):
    columns = {name: np.array([float(one)]) for name, one in readings.items()}
    return float(evaluate(parse_formula(text).expression, columns)[0])


def grown(inner):
    three = st.tuples(inner, inner, inner)
    shapes = ["{} + {} * {}", "({} - {}) / {}", "-{} ** 2 - {} / {}", "max({}, {}, {})"]
    shapes += ["min({}, {}) + abs({})", "sum({}, {}) * log({})", "mean({}, sqrt({}), exp({}))"]
    shapes += ["({} if {} > {} else 1e-1)", "({} < {} <= {})", "(not {} > 0 or {} > {} and b > 0)"]
    return st.builds(lambda shape, parts: shape.format(*parts), st.sampled_from(shapes), three)


@settings(max_examples=300)
@given(
    st.recursive(st.sampled_from(["a", "b", "2.", "0.5"]), grown, max_leaves=9),
    st.sampled_from([-2.5, 0.0, 0.3, 4.0]),
    st.sampled_from([-1.0, 0.7, 3.0]),
)
def test_a_formula_means_what_python_means(text, a, b):
    text = f"b + {text}"
    try:
        expected = eval(text, dict(PYTHON), {"a": a, "b": b})
    except (ArithmeticError, ValueError):
        if " or " not in text and " <= " not in text:  # where a later part can settle it
            assert math.isnan(value(text, a=a, b=b))
    else:
        assert value(text, a=a, b=b) == pytest.approx(expected, nan_ok=abs(expected) > 1e29)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max(good, bad)", NAN),
        ("0 * bad", NAN),
        ("bad ** 0", NAN),
        ("1 / (1 / (good - 2))", NAN),
        ("good ** 9 ** 9 ** 9", NAN),
        ("good if good > 1 else bad", 2.0),
        ("good if bad > 1 else good", NAN),
        ("good > 1 or bad > 1", 1.0),
        ("good > 5 or bad > 1", NAN),
        ("good > 5 AND bad > 1", 0.0),
        ("not bad", NAN),
        ("grade == ' summer'", 1.0),
        ('"WINTER" == grade', 0.0),
        ("grade / grade", NAN),
        ("bad != 'SUMMER'", NAN),
    ],
)
def test_it_is_bad_exactly_when_it_needs_a_bad_reading(text, expected):
    found = value(text, good=2, bad=NAN, grade=category_reading("SUMMER"))
    assert found == pytest.approx(expected, nan_ok=True)


def test_any_tag_can_be_named_and_renamed():
    formula = parse_formula("`FIC-101.PV` / Rücklauf² + yield * ` 2nd stage `\n+ `fic-101.pv`")
    names = ["FIC-101.PV", "Rücklauf²", "yield", "2nd stage", "fic-101.pv"]
    assert [one.name for one in formula.mentions] == names
    assert formula.renamed("FIC-101.PV", "F1").startswith("F1 / Rücklauf² + yield * ` 2nd stage `")
    assert formula.renamed("YIELD", "or").count("`or` *") == 1


@pytest.mark.parametrize(
    ("marked", "advice"),
    [
        ("reflux / ▸/ feed", "missing"),
        ("reflux ▸feed", "missing"),
        ("reflux /▸", "missing"),
        ("2 * ▸(reflux / feed", "bracket"),
        ("größe ▸^ 2", r"\*\*"),
        ("FIC101▸.PV / 2", "backticks"),
        ("größe + ▸logg(feed)", "no such function"),
        ("▸max(feed)", "2 to 100"),
        ("feed ▸= 2", "=="),
        ("feed + ▸'FI 101'", "backticks"),
        ("feed ▸# comment", "no meaning"),
        ("feed * ▸1e999", "too large"),
        ("grade == ▸'I/O Timeout'", "bad reading"),
        ("▸1 + 2", "no tag"),
        ("▸__import__('os')", "no such function"),
        ("a▸.__class__", "no meaning"),
        ("▸[a for a in b]", "no meaning"),
        ("(lambda▸: a)()", "no meaning"),
        ("1 < (▸1 < a < 2) < 2", "another comparison"),
    ],
)
def test_a_mistake_is_pointed_at(marked, advice):
    with pytest.raises(FormulaError, match=f"{re.escape(f'({marked})')}.*{advice}"):
        parse_formula(marked.replace("▸", ""))


PIECES = [*"ab1.e_ ()+-*/<>=!,'\"`[]{}:;@#\\\n\0\ud800é²٣", "**", "==", " if ", " else ", " and "]
PIECES += [
    " not ",
    " in ",
    "lambda ",
    "max(",
    "log(",
    "__import__",
    "f'",
    "9" * 40,
    "1e308",
    "None",
]


def size_of(part):
    """Fails on anything but a number, a name or a known operator."""
    if isinstance(part, tuple):
        operator = OPERATORS[part[0]]
        assert len(part) > operator.fewest
        return 1 + sum(map(size_of, part[1:]))
    assert type(part) in (float, str)
    return 1


@settings(max_examples=1000)
@given(st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example("(" * 499 + "a" + ")" * 499)
@example("-" * 999 + "a")
@example("not " * 249 + "a")
@example("a" + "+a" * 499)
@example("a" + "**a" * 333)
@example("a" + "<a" * 499)
@example("max(" * 25 + "a" + ",a<a<a)" * 25)
@example("1<(" * 25 + "a" + ")<1" * 25)
@example("a+" * MAX_FORMULA + "a")
def test_any_text_is_refused_or_is_a_bounded_calculation(text):
    try:
        formula = parse_formula(text)
    except FormulaError as error:
        assert "▸" in str(error)
        return
    assert size_of(formula.expression) <= 2 * len(text)
    columns = {one.name: np.array([0.0, -1.0, 1e30, NAN]) for one in formula.mentions}
    assert not np.isinf(evaluate(formula.expression, columns)).any()
