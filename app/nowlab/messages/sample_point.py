"""The settings that describe the way to the sample point: a throughput, and a tank."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, Discriminator, Field, StringConstraints, Tag

from nowlab.conversion.formulas import Formula, FormulaError, parse_formula
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.base import Message, Number
from nowlab.messages.tags import TagSettings
from nowlab_models import data

THROUGHPUT, INFLOW, VOLUME = "throughput", "tank.inflow", "tank.volume"


def _typed_number(given: object) -> object:
    """A form or a command sends a number as text."""
    with suppress(ValueError):
        return float(given) if isinstance(given, str) else given
    return given


TagOrFormula = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
NumberOrFormula = Annotated[
    Annotated[Number, Field(gt=0), Tag("number")] | Annotated[TagOrFormula, Tag("formula")],
    Discriminator(lambda given: "formula" if isinstance(given, str) else "number"),
    BeforeValidator(_typed_number),
]


class TankSettings(Message):
    """A mixed tank that the lab samples."""

    inflow: TagOrFormula = Field(description="A tag or formula, in volume an hour.")
    volume: NumberOrFormula = Field(description="What it holds: a tag, a formula or a number.")


def parse_flows(
    throughput: str | None, tank: TankSettings | None, inputs: Sequence[TagSettings]
) -> dict[str, Formula]:
    """Returns the formula of each such setting. An input's name needs no backticks."""
    given = {THROUGHPUT: throughput, INFLOW: tank and tank.inflow, VOLUME: tank and tank.volume}
    texts = {field: text for field, text in given.items() if isinstance(text, str)}
    named = {tag_key(tag.name): tag.formula or f"`{tag.name}`" for tag in inputs if texts}
    found = {}
    for field, text in texts.items():
        try:
            found[field] = parse_formula(named.get(tag_key(text), text))
        except FormulaError as error:
            raise ValueError(f"{field}: {error}") from None
    return found


def with_flows(
    inputs: Sequence[data.Tag],
    flows: Mapping[str, Formula],
    tank: TankSettings | None,
    spelling: Callable[[str], str],
) -> tuple[tuple[data.Tag, ...], str | None, data.Tank | None]:
    """Returns the inputs with any that these add, then the throughput's name and the tank."""
    every = list(inputs)

    def input_for(name: str, expression: data.Expression, own: bool = False) -> str:
        for tag in () if own else every:
            if expression == getattr(tag, "formula", tag.name):
                return tag.name
        while name in (tag.name for tag in every):
            name += "'"
        measured = name == expression
        every.append(data.Tag(name) if measured else data.CalculatedTag(name, formula=expression))
        return name

    names = {}
    for field, formula in flows.items():
        expression = formula.spelled(spelling)
        if field == THROUGHPUT and tank:  # every other input is mixed, and this must not be
            names[field] = input_for(THROUGHPUT, expression, own=True)
        else:
            name = expression if isinstance(expression, str) else formula.text
            names[field] = input_for(name, expression)
    if tank and not isinstance(tank.volume, str):
        names[VOLUME] = input_for("tank volume", tank.volume)
    mixed = data.Tank(names[INFLOW], names[VOLUME]) if tank else None
    return tuple(every), names.get(THROUGHPUT), mixed
