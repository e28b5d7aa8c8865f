"""Checks a method's params against a table of what each may be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rule:
    allowed: str  # completes "must be ..."
    accepts: Callable[[Any], bool]


def whole(low: int, high: int) -> Rule:
    return Rule(
        f"a whole number from {low} to {high}",
        lambda value: type(value) is int and low <= value <= high,
    )


def number(low: float, high: float) -> Rule:
    return Rule(
        f"a number from {low:g} to {high:g}",
        lambda value: type(value) in (int, float) and low <= value <= high,
    )


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def flag() -> Rule:
    return Rule("true or false", lambda value: isinstance(value, bool))


def check_rules(method: str, params: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for key, value in params.items():
        if key not in rules:
            raise ValueError(f"{method} has no param {key!r}; it takes {', '.join(rules)}")
        if not rules[key].accepts(value):
            raise ValueError(f"{key} must be {rules[key].allowed}, not {value!r}")
