"""A sensor's settings and state."""

from collections import Counter
from datetime import datetime, timedelta
from math import inf
from operator import not_
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from nowlab.limits import MAX_TAGS
from nowlab.messages.base import Duration, Message, Name, Number, ShortText, Word, omitted_if_empty
from nowlab.tag_names import tag_key
from nowlab_models import data

LONGEST_LEARNED_HOLD = timedelta(hours=1)
DEFAULT_SCAN = timedelta(seconds=0.5)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use one like Europe/Berlin") from None
    return name


def _ordered(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = limits
    if low is not None and high is not None and low >= high:
        raise ValueError("the low limit must be below the high one")
    return limits


def _bounds(gain: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    """Equal bounds fix a gain."""
    if gain[0] is not None and gain[1] is not None and gain[0] > gain[1]:
        raise ValueError("the low bound must not be above the high one, as in [-20, -15]")
    return gain


Zone = Annotated[ShortText, AfterValidator(_known_zone)]


class AssetTag(Message):
    name: Word
    unit: ShortText = ""
    address: Word | None = omitted_if_empty(
        description="Its id at the gateway, or its OPC UA node, where that is not its name."
    )
    hold: Duration | None = omitted_if_empty(description="In place of the general `hold`.")


class TargetSettings(AssetTag):
    limits: Annotated[tuple[Number | None, Number | None], AfterValidator(_ordered)] = Field(
        (None, None), description="Physical limits, [low, high]. Either may be null."
    )

    def for_models(self) -> data.Tag:
        low, high = self.limits
        return data.Tag(self.name, -inf if low is None else low, inf if high is None else high)


class TagSettings(TargetSettings):
    """An input, with what an engineer knows of it."""

    gain: Annotated[tuple[Number | None, Number | None], AfterValidator(_bounds)] | None = (
        omitted_if_empty(
            description="Bounds on its steady-state gain, in the target's unit for each of its "
            "own. Null leaves a side open."
        )
    )
    dead_time: Duration | None = omitted_if_empty()
    lag: Duration | None = omitted_if_empty(description="The time constant of its response.")
    handle: bool = Field(
        False, exclude_if=not_, description="A setpoint that is moved to hold the target."
    )
    critical: bool = Field(
        False, exclude_if=not_, description="No estimate is good without a sound reading of it."
    )

    @property
    def declaration(self) -> data.Declaration:
        low, high = self.gain or (None, None)
        dead_time, lag = (
            None if one is None else one.total_seconds() for one in (self.dead_time, self.lag)
        )
        bounds = -inf if low is None else low, inf if high is None else high
        return data.Declaration(bounds, dead_time, lag, self.handle)


NAME_OR_OBJECT = Discriminator(lambda tag: "object" if isinstance(tag, dict | AssetTag) else "name")
TagOrName = Annotated[
    Annotated[Word, Tag("name")] | Annotated[TagSettings, Tag("object")], NAME_OR_OBJECT
]
TargetOrName = Annotated[
    Annotated[Word, Tag("name")] | Annotated[TargetSettings, Tag("object")], NAME_OR_OBJECT
]


class Running(Message):
    """The plant runs while this input is above and below these values."""

    tag: Word
    above: Number | None = None
    below: Number | None = None

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        if _ordered((self.above, self.below)) == (None, None):
            raise ValueError("give above, below or both")
        return self


class BatchSettings(Message):
    offsets: list[Duration] = Field(
        [], max_length=50, description="Take values at these times from the start; else summaries."
    )


class BiasSettings(Message):
    max_step: Annotated[Number, Field(gt=0)] | None = Field(
        None, description="The most that one lab result may move the bias."
    )
    ramp: Duration = Field(timedelta(0), description="The time that each such move is spread over.")


class SensorSettings(Message):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "inputs": ["TI101", {"name": "FI102", "unit": "t/h", "limits": [0, 400]}],
                    "target": {"name": "butane", "unit": "%", "limits": [0, 100]},
                    "lab_delay": "1h",
                }
            ]
        }
    )

    inputs: list[TagOrName] = Field(min_length=1, max_length=MAX_TAGS)
    target: TargetOrName | None = None
    asset: Name | None = Field(
        None, description="The equipment whose samples it reads. Else it has samples of its own."
    )
    method: Word = data.DEFAULT_METHOD
    params: dict[Word, Any] = Field({}, max_length=50, description="Overrides of what is tuned.")
    timezone: Zone = Field("UTC", description="The zone of times that carry no offset.")
    lab_delay: Duration = Field(timedelta(0), description="How late imported results arrived.")
    dynamics: bool = Field(True, description="Learn dead times and lags.")
    coverage: float = Field(0.9, ge=0.5, le=0.99, description="Coverage of the interval.")
    running: Running | None = None
    batch: BatchSettings | None = Field(None, description="Estimate end-of-batch quality.")
    hold: Duration | None = Field(
        None, description="How long a gateway's report stands. Else a few of its tag's intervals."
    )
    scan: Duration = Field(
        DEFAULT_SCAN, description="Gateway events this close together are one sample."
    )
    heading: bool = Field(
        False,
        exclude_if=not_,
        description="Also serve where the quality settles, for a controller.",
    )
    adapt: Literal["all", "bias"] = Field("all", description="What a lab result may change.")
    bias: BiasSettings | None = omitted_if_empty(description="Limits, with `adapt: bias`.")

    @property
    def input_tags(self) -> list[TagSettings]:
        return [_as_tag(tag) for tag in self.inputs]

    @property
    def target_tag(self) -> TargetSettings | None:
        return TargetSettings(name=self.target) if isinstance(self.target, str) else self.target

    @property
    def declared(self) -> dict[int, data.Declaration]:
        """By the input's index, for those that have any."""
        every = enumerate(tag.declaration for tag in self.input_tags)
        return {index: one for index, one in every if one != data.Declaration()}

    def input_tag(self, name: str) -> TagSettings | None:
        return next((tag for tag in self.input_tags if tag_key(tag.name) == tag_key(name)), None)

    @property
    def target_key(self) -> str:
        return tag_key(self.target_tag.name) if self.target_tag else ""

    @model_validator(mode="after")
    def _tags_agree(self) -> Self:
        keys = Counter(tag_key(tag.name) for tag in self.input_tags)
        repeated, count = keys.most_common(1)[0]
        if count > 1:
            raise ValueError(f"inputs name {repeated!r} twice (letter case does not count)")
        if self.target_key in keys:
            raise ValueError(f"the target {self.target_key!r} cannot also be an input")
        if self.running and tag_key(self.running.tag) not in keys:
            raise ValueError(f"running.tag {self.running.tag!r} must be one of the inputs")
        return self

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.bias is not None and self.adapt != "bias":
            raise ValueError(
                'bias limits need "adapt": "bias"; else a result moves the whole model'
            )
        if len(declared := self.declared) > data.MAX_DECLARED:
            raise ValueError(
                f"at most {data.MAX_DECLARED} inputs can have a gain, dead_time, lag or handle"
            )
        if declared and self.batch is not None:
            raise ValueError(
                "a batch has no steady state, so it takes no gain, dead_time, lag or handle"
            )
        return self

    def spec(self, method: str, params: dict[str, Any]) -> data.SensorSpec:
        offsets = sorted({at.total_seconds() for at in self.batch.offsets}) if self.batch else []
        return data.SensorSpec(
            inputs=tuple(tag.for_models() for tag in self.input_tags),
            target=self.target_tag.for_models() if self.target_tag else data.Tag("target"),
            method=method,
            params=params,
            dynamics=self.dynamics,
            coverage=self.coverage,
            running=self._running_tag(),
            batch=data.BatchLayout(tuple(offsets)) if self.batch else None,
            declared=self.declared,
        )

    def _running_tag(self) -> data.Tag | None:
        if self.running is None:
            return None
        names = {tag_key(tag.name): tag.name for tag in self.input_tags}
        limits = self.running.above, self.running.below
        return TagSettings(name=names[tag_key(self.running.tag)], limits=limits).for_models()


def _as_tag(tag: str | TagSettings) -> TagSettings:
    return TagSettings(name=tag) if isinstance(tag, str) else tag


class Counts(BaseModel):
    samples: int = Field(description="Of its asset.")
    labels: int = Field(description="Lab results, with suspect and without retracted ones.")
    suspect_labels: int
    fault_labels: int
    pseudo_labels: int


class TagRank(BaseModel):
    tag: str
    importance: float
    dead_time: float | None = Field(description="Seconds.")
    lag: float | None = Field(description="Seconds.")


class Suggestion(BaseModel):
    start: datetime
    end: datetime
    why: str


class Learned(BaseModel):
    period: float | None = Field(None, description="Usual seconds between samples.")
    tags: list[TagRank] = Field([], description="Most important first.")
    insights: dict[str, Any] = {}
    worth_labeling: list[Suggestion] = Field([], description="Stretches to give a fault class.")


class SensorView(SensorSettings):
    model_config = ConfigDict(extra="ignore", json_schema_extra=None)

    name: str
    digest: str = Field(description="Of its settings, for `based_on` of a change.")
    counts: Counts
    pending_jobs: int
    last_sample: datetime | None
    learned: Learned
    inputs_without_history: list[str] = omitted_if_empty(
        [], description="In the answer to PUT: inputs with no readings in the stored samples."
    )

    def settings(self) -> SensorSettings:
        return SensorSettings(**{name: getattr(self, name) for name in SensorSettings.model_fields})


class SensorList(BaseModel):
    sensors: list[SensorView]
