"""What a sensor learns from. Times are seconds since 1970, in sample time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, Protocol

from nowlab_models.core.arrays import Floats, Texts
from nowlab_models.core.pretreatments import Pretreatments

DEFAULT_METHOD = "auto"
MAX_DECLARED = 40  # inputs with a Declaration

Qualifier = Literal["", "<", ">"]
# A number, a tag's name, or an operator's name with its operands: ("/", "reflux", "feed").
Expression = float | str | tuple[Any, ...]


@dataclass(frozen=True)
class Rows:
    """Samples in time order. Times repeat only across batches."""

    times: Floats  # (n,)
    values: Floats  # (n, tags); NaN is a bad or absent reading
    batches: Texts | None = None  # (n,) batch ids, "" for none

    def __len__(self) -> int:
        return len(self.times)


class History(Protocol):
    """Read access to a sensor's samples. It may span years, so ask for bounded pieces."""

    def span(self) -> tuple[float, float] | None:
        """Returns the times of the first and last sample, or None when there is none."""

    def between(self, start: float, end: float, limit: int) -> Rows:
        """Returns the first `limit` rows with start <= time <= end."""

    def before(self, end: float, count: int) -> Rows:
        """Returns the last `count` rows with time <= end."""

    def batch_ids(self) -> list[str]:
        """Returns all batch ids, in the order of their last samples."""

    def batch(self, batch_id: str) -> Rows:
        """Returns the rows of one batch."""


@dataclass(frozen=True)
class LabResult:
    key: int  # stays the same when the result is corrected
    drawn: float  # for a composite sample, the end of its window
    known: float  # from when the sensor could have used it; never before `drawn`
    value: float
    qualifier: Qualifier = ""  # "<" or ">": the true value lies beyond `value`
    confirmed: bool = False  # a person vouched for it, so it is never suspect
    batch: str = ""
    # The length of a composite's window. Stored digests rest on the repr, and cover this apart.
    span: float = field(default=0.0, repr=False)


@dataclass(frozen=True)
class Exclusion:
    """Samples in [start, end] that nothing may learn from."""

    start: float
    end: float
    column: int | slice | None = None  # only this tag's readings, or this spectrum's


@dataclass(frozen=True)
class FaultLabel:
    """An operator's class for the samples in [start, end]. "normal" is the healthy class."""

    start: float
    end: float  # equal to `start` for one moment: the latest sample at or before it
    fault: str
    batch: str = ""


@dataclass(frozen=True)
class Tag:
    """A named quantity with its physical limits."""

    name: str
    low: float = -inf
    high: float = inf


@dataclass(frozen=True)
class CalculatedTag(Tag):
    formula: Expression = 0.0


@dataclass(frozen=True)
class CategoryTag(Tag):
    """An input such as a grade. Its readings are codes, of which only equality means anything."""


@dataclass(frozen=True)
class IndicatorTag(Tag):
    """An input that is 1 while a category is at one given level, and 0 at any other."""

    category: str = ""


@dataclass(frozen=True)
class SpectrumTag(Tag):
    """One instrument's scan. Each of its channels is a measured tag."""

    channels: tuple[str, ...] = ()


@dataclass(frozen=True)
class ScoreTag(Tag):
    """A spectrum's position along one of its principal axes."""

    spectrum: str = ""
    pretreatments: Pretreatments | None = field(default=None, compare=False, repr=False)


def operands(formula: Expression) -> list[str]:
    """Returns the names of the tags that a formula reads, each once."""
    if isinstance(formula, tuple):
        return list(dict.fromkeys(name for part in formula[1:] for name in operands(part)))
    return [formula] if isinstance(formula, str) else []


@dataclass(frozen=True)
class Declaration:
    """What an engineer knows of one input's effect on the target."""

    gain: tuple[float, float] = (-inf, inf)  # bounds, in the target's unit for each of its own
    dead_time: float | None = None  # seconds
    lag: float | None = None
    handle: bool = False  # a setpoint that is moved to control the target

    @property
    def is_bounded(self) -> bool:
        """Says whether a lower or an upper bound is declared for the gain."""
        return self.gain != (-inf, inf)

    @property
    def has_dynamics(self) -> bool:
        """Says whether a dead time or a lag is declared."""
        return self.dead_time is not None or self.lag is not None

    @property
    def settling_time(self) -> float:
        """Returns the seconds in which 98% of a step acts. An undeclared delay counts as 0."""
        return settling_time(self.dead_time or 0.0, self.lag or 0.0)


@dataclass(frozen=True)
class EstimatedInput(Declaration):
    """Says that an input is itself an estimate of a related quality, and no instrument's reading.

    It is read only at the sample itself, is expected to matter, and acts linearly.
    """

    dead_time: float | None = 0.0
    lag: float | None = 0.0


def settling_time(dead_time: float, lag: float) -> float:
    """Returns the time in which a step has 98% of its effect: the dead time plus four lags."""
    return dead_time + 4 * lag


@dataclass(frozen=True)
class BatchLayout:
    """How a batch becomes one row: values at these offsets from its start, else summaries."""

    offsets: tuple[float, ...] = ()


@dataclass(frozen=True)
class Tank:
    """A mixed tank before the sample point, by the names of two inputs."""

    inflow: str  # volume an hour
    volume: str
    # So many last inputs are only watched: the tags that formulas read, and unknown levels' shares.
    watched: int = 0
    operands: tuple[tuple[str, str], ...] = ()  # each calculated input with each tag that it reads


@dataclass(frozen=True)
class SamplePoint:
    """What lies between the tags and the lab's sample."""

    throughput: str | None = None  # the input whose flow sets the pace of dead times and lags
    tank: Tank | None = None
    time_error: float = 0.0  # seconds by which a sample's stated time may be off, either way
    mixed: bool = False  # the inputs are a tank's contents already, which may stand or be flushed


@dataclass(frozen=True)
class SensorSpec:
    """The settings that models depend on."""

    inputs: tuple[Tag, ...]
    target: Tag
    method: str = DEFAULT_METHOD
    params: Mapping[str, Any] = field(default_factory=dict)  # overrides of what is tuned
    dynamics: bool = True
    coverage: float = 0.9
    # The plant runs while this input is within these limits, or while this formula is true.
    running: Tag | None = None
    batch: BatchLayout | None = None
    # By the input's index. Stored digests rest on the repr, so they cover this one apart.
    declared: Mapping[int, Declaration] = field(default_factory=dict, repr=False)
    sample_point: SamplePoint = field(default=SamplePoint(), repr=False)

    def column(self, name: str) -> int:
        """Returns the index of an input."""
        return [tag.name for tag in self.inputs].index(name)

    @property
    def flow_column(self) -> int | None:
        """Returns the index of the input that is named as the throughput, or None."""
        name = self.sample_point.throughput
        return None if name is None else self.column(name)

    @property
    def measured(self) -> list[str]:
        """Returns the names of the tags that the plant sends, in the column order of `Rows`.

        The inputs that are not calculated come first, with a spectrum as its channels. The other
        tags that formulas read follow.
        """
        names = [
            name
            for tag in self.inputs
            if not isinstance(tag, CalculatedTag)
            for name in (tag.channels if isinstance(tag, SpectrumTag) else [tag.name])
        ]
        formulas = [t.formula for t in (*self.inputs, self.running) if isinstance(t, CalculatedTag)]
        return list(dict.fromkeys([*names, *operands(("", *formulas))]))

    @property
    def spectra(self) -> dict[str, tuple[str, ...]]:
        """Returns the channel names of each input that is a spectrum, by the input's name."""
        return {tag.name: tag.channels for tag in self.inputs if isinstance(tag, SpectrumTag)}

    @property
    def steppable(self) -> list[str]:
        """Returns the names of the tags that a what-if may change.

        These are the inputs and the tags that their formulas read, without categories and spectra.
        """
        formulas = [tag.formula for tag in self.inputs if isinstance(tag, CalculatedTag)]
        names = dict.fromkeys([*(tag.name for tag in self.inputs), *operands(("", *formulas))])
        others = {tag.name for tag in self.inputs if isinstance(tag, CategoryTag | SpectrumTag)}
        return [name for name in names if name not in others]

    @property
    def declarations(self) -> list[Declaration]:
        """Returns each input's declared gain bounds and delays, or a default if it has none.

        The default declares nothing, except that a spectrum's score acts with no delay.
        """
        usual, prompt = Declaration(), Declaration(dead_time=0.0, lag=0.0)
        return [
            self.declared.get(index, prompt if isinstance(tag, ScoreTag) else usual)
            for index, tag in enumerate(self.inputs)
        ]

    @property
    def estimated(self) -> list[int]:
        """Returns the indices of the inputs that are other sensors' estimates."""
        return [tag for tag, one in self.declared.items() if isinstance(one, EstimatedInput)]

    @property
    def declared_reach(self) -> float:
        """Returns the longest settling time, in seconds, of the declared dead times and lags."""
        return max((one.settling_time for one in self.declared.values()), default=0.0)
