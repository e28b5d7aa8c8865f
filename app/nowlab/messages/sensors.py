"""A sensor's settings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from operator import not_
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from nowlab.conversion.formulas import Formula, FormulaError, Mention, parse_formula
from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_ANALYSERS, MAX_CALCULATED, MAX_CATEGORIES, MAX_SPECTRA, MAX_TAGS
from nowlab.messages.base import (
    Duration,
    Message,
    MethodName,
    MethodParams,
    Name,
    Number,
    ShortText,
    Word,
    omitted_if_empty,
)
from nowlab.messages.sample_point import (
    TagOrFormula,
    TankSettings,
    needs_unmixed_copy,
    parse_flows,
)
from nowlab.messages.tags import (
    AnalyserOrName,
    AnalyserSettings,
    AssetTag,
    FormulaText,
    TagOrName,
    TagSettings,
    TargetOrName,
    TargetSettings,
    ordered,
)
from nowlab_models import data

LONGEST_LEARNED_HOLD = timedelta(hours=1)
DEFAULT_SCAN = timedelta(seconds=0.5)


def _known_zone(name: str) -> str:
    """Returns the name, or raises if it is not a known time zone."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use one like Europe/Berlin") from None
    return name


Zone = Annotated[ShortText, AfterValidator(_known_zone)]


class Running(Message):
    """The plant runs while this tag is above and below these values."""

    tag: Word = Field(description="The tag that shows whether the plant runs.")
    above: Number | None = Field(None, description="It runs while the tag is above this.")
    below: Number | None = Field(None, description="It runs while the tag is below this.")

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        """Requires `above`, `below` or both, and that `above` is the smaller."""
        if ordered((self.above, self.below)) == (None, None):
            raise ValueError("give above, below or both")
        return self


RunningOrFormula = Annotated[
    Annotated[FormulaText, Tag("formula")] | Annotated[Running, Tag("object")],
    Discriminator(lambda running: "object" if isinstance(running, dict | Running) else "formula"),
]


class LabSchedule(Message):
    """When the lab is due. Months and weekdays are those of the sensor's zone."""

    every: Duration = Field(description="The time between lab samples.")
    months: list[Annotated[int, Field(ge=1, le=12)]] = omitted_if_empty(
        [],
        max_length=12,
        description="The months in which the lab samples, if not all. January is 1.",
    )
    weekdays: list[Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]] = omitted_if_empty(
        [],
        max_length=7,
        description="The days on which the lab samples, if not all, such as `mon`.",
    )

    @model_validator(mode="after")
    def _refuse_zero_interval(self) -> Self:
        """Refuses a zero interval between lab samples."""
        if not self.every:
            raise ValueError("every must be longer than 0, such as 8h")
        return self


class BatchSettings(Message):
    offsets: list[Duration] = Field(
        [],
        max_length=50,
        description="The times from a batch's start at which each tag is read. Without them, "
        "the tags are summarised over the batch.",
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

    inputs: list[TagOrName] = Field(
        min_length=1,
        max_length=MAX_TAGS,
        description="What it estimates from: names of tags, or objects that say more about them.",
    )
    target: TargetOrName | None = Field(
        None,
        description="The quality that the lab measures, as a name or an object. A sensor that "
        "only diagnoses faults needs none.",
    )
    asset: Name | None = Field(
        None,
        description="The equipment whose samples it reads. Without one, it has samples of its own.",
    )
    method: MethodName = Field(
        data.DEFAULT_METHOD,
        description="How it learns. `GET /methods` lists the installed methods.",
    )
    params: MethodParams = Field(
        {}, description="Fixed values for the method's parameters, which are otherwise tuned."
    )
    timezone: Zone = Field(
        "UTC", description="The zone of times that carry no offset, such as `Europe/Berlin`."
    )
    lab_delay: Duration = Field(
        timedelta(0),
        description="How long after its sample was drawn each imported result arrived. Set it "
        "before you load history, or the first intervals are too narrow.",
    )
    dynamics: bool = Field(
        True,
        description="Whether it learns dead times and lags. If not, it uses only the present "
        "readings.",
    )
    coverage: float = Field(
        0.9,
        ge=0.5,
        le=0.99,
        description="The share of lab results that the interval from `lower` to `upper` should "
        "hold.",
    )
    running: RunningOrFormula | None = Field(
        None,
        description="When the plant runs: a formula such as `feed > 10 and pump == 1`, or a tag "
        "with its limits. Stops are kept out of the models.",
    )
    throughput: TagOrFormula | None = omitted_if_empty(
        description="A flow, as a tag or a formula. Dead times and lags shrink as it grows, as "
        "in a pipe."
    )
    tank: TankSettings | None = omitted_if_empty(
        description="The mixed tank that the lab samples, if it samples one."
    )
    lab_time_error: Duration | None = omitted_if_empty(
        description="How long before or after its stated time a lab sample may have been drawn."
    )
    analysers: list[AnalyserOrName] = omitted_if_empty(
        [],
        max_length=MAX_ANALYSERS,
        description="Tags that hold an online analyser's last reading of the target, as names "
        "or objects.",
    )
    lab_schedule: LabSchedule | None = omitted_if_empty(
        description="When lab results are due. Without it, their rhythm is learned."
    )
    batch: BatchSettings | None = Field(
        None, description="Set it to estimate the quality at the end of each batch. `{}` is enough."
    )
    hold: Duration | None = Field(
        None,
        description="How long a value from a gateway stands without a new report. Without it, "
        "that is a few of the tag's own intervals.",
    )
    scan: Duration = Field(
        DEFAULT_SCAN,
        description="A gateway's reports that are this close together make one sample.",
    )
    heading: bool = Field(
        False,
        exclude_if=not_,
        description="Whether estimates also have `heading`: where the quality settles if the "
        "inputs stand still. A controller should act on that.",
    )
    adapt: Literal["all", "bias"] = Field(
        "all",
        description="What a lab result may change. With `bias`, the serving version keeps its "
        "gains until you approve another.",
    )
    bias: BiasSettings | None = omitted_if_empty(
        description="Limits on how fast the bias moves. They need `adapt: bias`."
    )

    @property
    def input_tags(self) -> list[TagSettings]:
        """Returns the inputs, with each bare name turned into default tag settings."""
        return [_as_tag(tag) for tag in self.inputs]

    @property
    def target_tag(self) -> TargetSettings | None:
        """Returns the target as settings, even if given as a bare name, or None if unset."""
        return TargetSettings(name=self.target) if isinstance(self.target, str) else self.target

    @property
    def analyser_tags(self) -> list[AnalyserSettings]:
        """Returns the analysers, with each bare name turned into default settings."""
        return [
            AnalyserSettings(name=one) if isinstance(one, str) else one for one in self.analysers
        ]

    @property
    def formulas(self) -> dict[str, Formula]:
        """Returns the parsed formula of each calculated input, by the input's name."""
        return {tag.name: parse_formula(tag.formula) for tag in self.input_tags if tag.formula}

    @property
    def spectra(self) -> dict[str, tuple[str, ...]]:
        """Returns the channels of each spectrum, by its name."""
        return {tag.name: tag.channel_names for tag in self.input_tags if tag.channels}

    @property
    def upstream(self) -> dict[str, str]:
        """Maps each input that is another sensor's estimate to the name of that sensor."""
        return {tag.name: tag.sensor for tag in self.input_tags if tag.sensor}

    @property
    def running_formula(self) -> Formula | None:
        """Returns `running` parsed, or None if it is unset or is a tag with limits."""
        return parse_formula(self.running) if isinstance(self.running, str) else None

    @property
    def flow_formulas(self) -> Mapping[str, Formula]:
        """Returns the formulas of the throughput and the tank, by the setting's name."""
        if self.throughput is None and self.tank is None:
            return {}
        inputs = tuple((tag.name, tag.formula) for tag in self.input_tags)
        inflow, volume = (self.tank.inflow, self.tank.volume) if self.tank else (None, None)
        return parse_flows(self.throughput, inflow, volume, inputs)

    @property
    def all_formulas(self) -> list[Formula]:
        """Returns the formulas of the inputs, of `running`, and of the throughput and the tank."""
        others = [self.running_formula, *self.flow_formulas.values()]
        return [*self.formulas.values(), *filter(None, others)]

    @property
    def grade_tag(self) -> str | None:
        """Returns the name of the tag that holds the grade, or None unless the spec is by grade.

        The tag is `target.grade`, or else the only category input.
        """
        target = self.target_tag
        if target is None or not isinstance(target.spec, dict):
            return None
        categories = [tag.name for tag in self.input_tags if tag.is_category]
        return target.grade or (categories[0] if len(categories) == 1 else None)

    @property
    def measured_tags(self) -> list[AssetTag]:
        """Returns every asset tag that the sensor reads, once each.

        These are inputs, analysers, tags in formulas, and the `running` and grade tags. Calculated
        inputs and other sensors' estimates are not tags.
        """
        calculated = set(map(tag_key, [*self.formulas, *self.upstream]))
        mentions = [one for formula in self.all_formulas for one in formula.mentions]
        texts = {tag_key(one.name) for one in mentions if one.as_text}
        names = [one.name for one in mentions]
        if isinstance(self.running, Running):
            names.append(self.running.tag)
        if grade := self.grade_tag:
            names.append(grade)
            texts.add(tag_key(grade))
        tags: dict[str, AssetTag] = {}
        inputs = [one for tag in self.input_tags for one in _asset_tags_of(tag)]
        for tag in (*inputs, *self.analyser_tags, *(AssetTag(name=one) for one in names)):
            if (key := tag_key(tag.name)) not in calculated:
                as_text = tag.model_copy(update={"kind": "category"}) if key in texts else tag
                tags.setdefault(key, as_text)
        return list(tags.values())

    @property
    def standing_keys(self) -> set[str]:
        """Returns the lookup keys of the standing tags: those that may stay constant for long.

        These are measured tags, such as analysers and flags, that are neither inputs nor the
        `running` tag, and that formulas at most compare by == or !=.
        """
        mentions = [one for formula in self.all_formulas for one in formula.mentions]
        moving = [one.name for one in mentions if not one.compared]
        moving += [one.name for tag in self.input_tags for one in _asset_tags_of(tag)]
        moving += [self.running.tag] if isinstance(self.running, Running) else []
        return {tag_key(tag.name) for tag in self.measured_tags} - set(map(tag_key, moving))

    @property
    def declared(self) -> dict[int, data.Declaration]:
        """Returns the declared gain bounds, dead time, lag or handle of inputs, by input index."""
        every = enumerate(tag.declaration for tag in self.input_tags)
        return {index: one for index, one in every if one != data.Declaration()}

    def without_upstream(self) -> Self:
        """Returns the settings without the inputs that are other sensors' estimates.

        There may then be no input at all.
        """
        tags = [tag for tag in self.inputs if isinstance(tag, str) or not tag.sensor]
        return self.model_copy(update={"inputs": tags})

    def input_tag(self, name: str) -> TagSettings | None:
        """Returns the settings of the input with this name, in any letter case, or None."""
        return next((tag for tag in self.input_tags if tag_key(tag.name) == tag_key(name)), None)

    @property
    def target_key(self) -> str:
        """Returns the case-insensitive key of the target's name, or "" if there is no target."""
        return tag_key(self.target_tag.name) if self.target_tag else ""

    @model_validator(mode="after")
    def _check_tags(self) -> Self:
        """Refuses too many spectra, and a name used twice among inputs, target and analysers.

        It also refuses analysers on a batch sensor, or together with bias limits.
        """
        if len(spectra := self.spectra) > MAX_SPECTRA:
            raise ValueError(f"at most {MAX_SPECTRA} inputs can be spectra")
        keys = Counter(tag_key(tag.name) for tag in self.input_tags)
        keys.update(tag_key(one) for channels in spectra.values() for one in channels)
        repeated, count = keys.most_common(1)[0]
        if count > 1:
            raise ValueError(f"inputs name {repeated!r} twice (letter case does not count)")
        if self.target_key in keys:
            raise ValueError(f"the target {self.target_key!r} cannot also be an input")
        for key in map(tag_key, (tag.name for tag in self.analyser_tags)):
            if key in keys or key == self.target_key:
                raise ValueError(
                    f"the analyser {key!r} needs a tag of its own, not named elsewhere"
                )
            keys[key] += 1
        if self.analysers and (self.batch is not None or self.bias is not None):
            raise ValueError("analysers cannot correct a batch sensor, or a bias that has limits")
        return self

    @model_validator(mode="after")
    def _check_formulas(self) -> Self:
        """Refuses too many formulas, and a formula that reads the target or misuses an input."""
        formulas, running = self.formulas, self.running_formula
        if len(formulas) > MAX_CALCULATED:
            raise ValueError(f"at most {MAX_CALCULATED} inputs can be calculated")
        tags = {tag_key(tag.name): tag for tag in self.input_tags}

        def check(setting: str, formula: Formula, is_new_input: bool) -> None:
            """Raises if the setting's formula reads the target or misuses an input.

            `is_new_input` says whether the formula's result is itself a model input.
            """
            for mention in formula.mentions:
                why = _why_misused(tags.get(tag_key(mention.name)), mention, is_new_input)
                if tag_key(mention.name) == self.target_key:
                    why = "the target is not known when it is estimated"
                if why:
                    raise ValueError(f"{setting}: {FormulaError(formula.text, mention.start, why)}")

        # A copy of `running` is constant while the plant runs, so no tag has an effect through it.
        for name, formula in formulas.items():
            check(name, formula, is_new_input=formula != running)
        if running:
            check("running", running, is_new_input=False)
        for setting, formula in self.flow_formulas.items():
            is_calculated = not isinstance(formula.expression, str)
            check(setting, formula, is_calculated or needs_unmixed_copy(setting, self.tank))
        return self

    @model_validator(mode="after")
    def _check_categories(self) -> Self:
        """Refuses too many categories or tags, and a spec by grade that has no grade tag.

        It also refuses a target that is read as a tag, and `running` limits on a category or a
        spectrum.
        """
        inputs, target, measured = self.input_tags, self.target_tag, self.measured_tags
        categories = sum(tag.is_category for tag in inputs)
        if categories > MAX_CATEGORIES or categories == len(inputs):
            raise ValueError(
                f"inputs need a number among them, and at most {MAX_CATEGORIES} categories"
            )
        if target and isinstance(target.spec, dict):
            grade = self.input_tag(self.grade_tag or "")
            if self.grade_tag is None or (grade and not grade.is_category):
                raise ValueError("a spec for each grade needs one category input, or target.grade")
        if len(measured) - sum(len(one) - 1 for one in self.spectra.values()) > MAX_TAGS:
            raise ValueError(f"a sensor can read {MAX_TAGS} tags, with those in its formulas")
        if self.target_key in {tag_key(tag.name) for tag in measured}:
            raise ValueError(f"the target {self.target_key!r} cannot also be a tag that is read")
        running = isinstance(self.running, Running) and self.input_tag(self.running.tag)
        if running and running.is_category:
            raise ValueError(f'running on a category is a formula, as in {running.name} == "RUN"')
        if running and running.channels:
            raise ValueError(f"{running.name} is a spectrum, so running cannot test it")
        return self

    @model_validator(mode="after")
    def _check_upstream_inputs(self) -> Self:
        """Refuses settings that conflict with having another sensor's estimate as an input.

        These are a batch, analysers, a tank, `running` on the estimate, and the same sensor twice.
        """
        if not (upstream := self.upstream):
            return self
        if len(set(upstream.values())) < len(upstream):
            raise ValueError("two inputs are the estimate of one sensor")
        if self.batch is not None or self.analysers:
            raise ValueError("a sensor that another feeds can have no batch and no analysers")
        if self.tank:
            raise ValueError("give the tank to the sensor that feeds this one")
        running = isinstance(self.running, Running) and self.input_tag(self.running.tag)
        if running and running.sensor:
            raise ValueError("running takes a tag, not another sensor's estimate")
        return self

    @model_validator(mode="after")
    def _limits_supported(self) -> Self:
        """Refuses bias limits, and inputs' gain, dead time, lag or handle, where unsupported.

        Bias limits need `adapt: bias`, and at most MAX_DECLARED inputs can have those four
        settings. A batch sensor can have none of the four, nor a throughput, tank or
        `lab_time_error`.
        """
        if self.bias is not None and self.adapt != "bias":
            raise ValueError(
                "bias limits need a sensor in which only the bias adapts; else all of it moves"
            )
        if len(declared := self.declared) > data.MAX_DECLARED:
            raise ValueError(
                f"at most {data.MAX_DECLARED} inputs can have a gain, dead time, lag or handle"
            )
        if (self.throughput or self.tank or self.lab_time_error) and self.batch is not None:
            raise ValueError("a batch's final quality has no throughput, tank or lab_time_error")
        if declared and self.batch is not None:
            raise ValueError(
                "a batch has no steady state, so it takes no gain, dead time, lag or handle"
            )
        return self


def _why_misused(tag: TagSettings | None, mention: Mention, is_new_input: bool) -> str | None:
    """Returns why a formula may not use the input `tag` as `mention` does, or None if it may.

    `is_new_input` means that the formula's result is itself a model input. The tag then may not
    have gain bounds or be a `handle`.
    """
    if tag is None:
        return None
    if tag.formula:
        return f"{tag.name} is calculated itself; write its formula out, or take another name"
    if tag.channels:
        return f"{tag.name} is a spectrum; a formula can read only one of its channels"
    if tag.sensor:
        return f"{tag.name} is another sensor's estimate, and a formula reads only tags"
    if mention.as_text and not tag.is_category:
        return f'{tag.name} is compared with text, so give it "kind": "category"'
    if tag.is_category and not mention.compared:
        return f"{tag.name} is a category, so it can only be compared by == or !="
    if is_new_input and (tag.declaration.is_bounded or tag.handle):
        return (
            f"{tag.name} has a bound or is a handle, which its effect through a formula would break"
        )
    return None


def _asset_tags_of(tag: TagSettings) -> Sequence[AssetTag]:
    """Returns the asset tags that hold an input: a spectrum's channels, or else the tag itself."""
    return _channel_tags(tag.channel_names, tag.hold) if tag.channels else [tag]


@lru_cache(maxsize=16)
def _channel_tags(names: tuple[str, ...], hold: timedelta | None) -> list[AssetTag]:
    """Returns a cached asset tag for each channel of a spectrum, with `hold` as its setting.

    `hold` is how long a reading stays valid.
    """
    return [AssetTag.model_construct(name=name, hold=hold) for name in names]


def _as_tag(tag: str | TagSettings) -> TagSettings:
    """Returns an input's settings, which are the defaults if the input is a bare name."""
    return _plain_tag(tag) if isinstance(tag, str) else tag


@lru_cache(maxsize=4 * MAX_TAGS)
def _plain_tag(name: str) -> TagSettings:
    """Returns cached default settings for a tag, since validation asks for each dozens of times."""
    return TagSettings(name=name)
