"""The settings of one tag: of an asset, an input, an analyser or the target."""

from math import inf, isnan
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    model_validator,
)

from nowlab.conversion.formulas import parse_formula
from nowlab.conversion.readings import category_reading
from nowlab.conversion.tag_names import numbered_channels
from nowlab.limits import MAX_CHANNELS, MAX_TAGS, MIN_CHANNELS
from nowlab.messages.base import Duration, Message, Name, Number, ShortText, Word, omitted_if_empty
from nowlab_models import data

_OF_ESTIMATES = {"name", "unit", "sensor", "gain", "limits", "critical"}


def ordered(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    """Returns the (low, high) limits unchanged, or raises if low is not below high."""
    low, high = limits
    if low is not None and high is not None and low >= high:
        raise ValueError("the low limit must be below the high one")
    return limits


def _check_bounds(gain: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    """Refuses a low bound above the high one. Equal bounds are allowed, and fix the gain."""
    if gain[0] is not None and gain[1] is not None and gain[0] > gain[1]:
        raise ValueError("the low bound must not be above the high one, as in [-20, -15]")
    return gain


def open_ended(ends: tuple[float | None, float | None]) -> tuple[float, float]:
    """Returns (low, high) with a missing end replaced by minus or plus infinity."""
    low, high = ends
    return -inf if low is None else low, inf if high is None else high


def _check_formula(text: str) -> str:
    """Returns a formula's text after checking that it parses."""
    return parse_formula(text).text


Range = Annotated[tuple[Number | None, Number | None], AfterValidator(ordered)]
FormulaText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_check_formula)
]
Spec = Annotated[
    Annotated[Range, Tag("range")]
    | Annotated[dict[Word, Range], Field(min_length=1, max_length=MAX_TAGS), Tag("grades")],
    Discriminator(lambda spec: "grades" if isinstance(spec, dict) else "range"),
]

# A wavelength may be written as a number.
ChannelName = Annotated[
    Word, BeforeValidator(lambda one: str(one) if type(one) in (int, float) else one)
]
Channels = Annotated[
    Annotated[int, Field(ge=MIN_CHANNELS, le=MAX_CHANNELS), Tag("count")]
    | Annotated[
        list[ChannelName], Field(min_length=MIN_CHANNELS, max_length=MAX_CHANNELS), Tag("names")
    ],
    Discriminator(lambda channels: "names" if isinstance(channels, list | tuple) else "count"),
]


class AssetTag(Message):
    name: Word = Field(description="The tag's name. Letter case and outer spaces do not count.")
    unit: ShortText = Field("", description="The unit that is shown. Nothing is converted.")
    address: Word | None = omitted_if_empty(
        description="Its id at the gateway, or its OPC UA node, where that is not its name."
    )
    hold: Duration | None = omitted_if_empty(
        description="How long its value stands without a new report, in place of the general "
        "`hold`."
    )
    kind: Literal["number", "category"] = Field(
        "number",
        exclude_if=lambda kind: kind == "number",
        description="A category is text, such as a grade.",
    )

    @property
    def is_category(self) -> bool:
        return self.kind == "category"


class AnalyserSettings(AssetTag):
    """A tag that holds an analyser's last reading of the target."""

    kind: Literal["number"] = Field("number", exclude=True)
    delay: Duration | None = omitted_if_empty(
        description="The time from its sample to its reading. Without it, that is learned."
    )


class LimitedTag(AssetTag):
    limits: Range = Field(
        (None, None),
        description="What is physically possible, as [low, high], where either may be null. A "
        "value outside is not used, and estimates stay within the target's.",
    )

    def for_models(self) -> data.Tag:
        """Returns the tag as models take it: its name and limits, with open ends infinite."""
        return data.Tag(self.name, *open_ended(self.limits))


class TargetSettings(LimitedTag):
    kind: Literal["number"] = Field("number", exclude=True)
    spec: Spec | None = omitted_if_empty(
        description="The product's limits as [low, high], or such a pair for each grade. They "
        "give `off_spec`, and clip nothing."
    )
    grade: Word | None = omitted_if_empty(
        description="The tag that tells which grade's spec holds. Without it, that is the one "
        "category input."
    )

    @model_validator(mode="after")
    def _check_grades(self) -> Self:
        """Refuses a repeated or invalid grade in `spec`, and `grade` without a spec by grade."""
        codes = list(map(category_reading, self.spec)) if isinstance(self.spec, dict) else []
        if len(set(codes)) < len(codes) or any(map(isnan, codes)):
            raise ValueError("spec names a grade twice, or one that is taken as a bad reading")
        if self.grade and not codes:
            raise ValueError('grade goes with a spec for each grade, as in {"SUMMER": [null, 60]}')
        return self


class TagSettings(LimitedTag):
    """An input, with what an engineer knows of it."""

    kind: Literal["number", "category", "spectrum"] = Field(  # type: ignore[assignment]
        "number",
        exclude_if=lambda kind: kind == "number",
        description="A category is text, such as a grade. A spectrum is one instrument's scan.",
    )
    channels: Channels | None = omitted_if_empty(
        description="A spectrum's number of channels, or the names of their columns in order."
    )
    formula: FormulaText | None = omitted_if_empty(
        description="Calculates the input from other tags, as in `reflux / feed`."
    )
    sensor: Name | None = omitted_if_empty(
        description="Takes the input from the estimate of this sensor, which is on the same asset."
    )
    gain: Annotated[tuple[Number | None, Number | None], AfterValidator(_check_bounds)] | None = (
        omitted_if_empty(
            description="Bounds on its steady-state gain, in the target's unit for each of its "
            "own. Null leaves a side open."
        )
    )
    dead_time: Duration | None = omitted_if_empty(
        description="How long a change takes to begin to act. Without it, that is learned."
    )
    lag: Duration | None = omitted_if_empty(
        description="The time constant with which a change then acts. Without it, that is learned."
    )
    handle: bool = Field(
        False,
        exclude_if=not_,
        description="Whether it is a setpoint that is moved to hold the target, and so may jump "
        "and stand still.",
    )
    critical: bool = Field(
        False,
        exclude_if=not_,
        description="Whether an estimate needs a sound reading of it to be good.",
    )

    @property
    def channel_names(self) -> tuple[str, ...]:
        """Returns the names of a spectrum's channel tags, or () if the input is no spectrum."""
        if isinstance(self.channels, int):
            return numbered_channels(self.name, self.channels)
        return tuple(self.channels or ())

    @property
    def declaration(self) -> data.Declaration:
        """Returns the input's declared gain bounds, dead time, lag and handle flag, for models.

        An input that is another sensor's estimate declares only gain bounds.
        """
        if self.sensor:
            return data.EstimatedInput(open_ended(self.gain or (None, None)))
        dead_time, lag = (
            None if one is None else one.total_seconds() for one in (self.dead_time, self.lag)
        )
        return data.Declaration(open_ended(self.gain or (None, None)), dead_time, lag, self.handle)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        """Refuses settings that a formula, estimate, category or spectrum input cannot have."""
        if self.formula and (self.address or self.hold is not None or self.is_category):
            raise ValueError("a calculated input is a number, and has no address or hold")
        if self.sensor and (given := self.model_dump(exclude_defaults=True).keys() - _OF_ESTIMATES):
            raise ValueError(f"another sensor's estimate takes no {', '.join(sorted(given))}")
        if self.is_category and (self.gain or self.handle or self.limits != (None, None)):
            raise ValueError("a category has no gain or limits, and cannot be a handle")
        if (self.kind == "spectrum") != (self.channels is not None):
            raise ValueError('"kind": "spectrum" goes with channels: their names, or their number')
        of_a_number = self.formula or self.gain or self.handle or self.limits != (None, None)
        if self.channels and (of_a_number or self.address):
            raise ValueError("a spectrum has no formula, gain, limits or address, and is no handle")
        return self


NAME_OR_OBJECT = Discriminator(lambda tag: "object" if isinstance(tag, dict | AssetTag) else "name")
TagOrName = Annotated[
    Annotated[Word, Tag("name")] | Annotated[TagSettings, Tag("object")], NAME_OR_OBJECT
]
TargetOrName = Annotated[
    Annotated[Word, Tag("name")] | Annotated[TargetSettings, Tag("object")], NAME_OR_OBJECT
]
AnalyserOrName = Annotated[
    Annotated[Word, Tag("name")] | Annotated[AnalyserSettings, Tag("object")], NAME_OR_OBJECT
]
