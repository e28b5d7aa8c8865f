"""The settings that describe the way to the sample point: a throughput, and a tank."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, Discriminator, Field, StringConstraints, Tag

from nowlab.conversion.formulas import Formula, FormulaError, parse_formula
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.base import Message, Number

THROUGHPUT, INFLOW, VOLUME = "throughput", "tank.inflow", "tank.volume"


def _typed_number(given: object) -> object:
    """Turns text that is a number into a float, since forms and commands send only text."""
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


@lru_cache(maxsize=64)  # checking one sensor's settings asks for them many times
def parse_flows(
    throughput: str | None,
    inflow: str | None,
    volume: str | float | None,
    inputs: tuple[tuple[str, str | None], ...],
) -> Mapping[str, Formula]:
    """Parses the throughput and the tank's inflow and volume into formulas, by setting name.

    Only settings given as text are included. `inputs` has each input's name and formula, since a
    setting may be an input's name, with no backticks.
    """
    named = {tag_key(name): formula or f"`{name}`" for name, formula in inputs}
    found = {}
    for setting, text in {THROUGHPUT: throughput, INFLOW: inflow, VOLUME: volume}.items():
        if isinstance(text, str):
            try:
                found[setting] = parse_formula(named.get(tag_key(text), text))
            except FormulaError as error:
                raise ValueError(f"{setting}: {error}") from None
    return found


def needs_unmixed_copy(setting: str, tank: TankSettings | None) -> bool:
    """Returns whether the setting is the throughput of a sensor that has a tank.

    The throughput then needs a model input of its own, since the tank mixes all other inputs.
    """
    return setting == THROUGHPUT and tank is not None
