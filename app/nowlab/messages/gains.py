"""Gains, step responses, the bias and the exported equation."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.limits import MAX_TAGS
from nowlab.messages.base import Message, MethodName, Name, Note, Number, Time, Word
from nowlab.messages.samples import Answer, ModelName, Verdict
from nowlab.messages.tabular import Columns, Tabular, columns_of
from nowlab_models.answers import Unidentified


class ModelChoice(Message):
    version: int | None = Field(None, ge=1, lt=2**62, description="Else the one that serves.")
    method: MethodName | None = Field(None, description="Else the sensor's own, or the version's.")


class StepTestView(BaseModel):
    """Move the input in turn to `step` above and below its usual value. Sample before each move."""

    step: float
    hold: float = Field(description="Seconds from one move to the next.")
    moves: int
    duration: float = Field(description="Seconds.")


class GainView(BaseModel):
    tag: str
    unit: str = Field(description="The target's for each of the input's, where both are known.")
    gain: float = Field(description="From `operating_point - step` to `operating_point + step`.")
    lower: float | None = Field(
        description="Of the 90% interval. Null if it was not examined, or if feedback hides it."
    )
    upper: float | None
    identified: bool
    dead_time: float | None = Field(description="Seconds.")
    lag: float | None = Field(description="Seconds.")
    operating_point: float
    step: float
    spread: tuple[float, float] | None = Field(description="Least and most over operating points.")
    bounds: tuple[float | None, float | None]
    data_gain: float | None = Field(description="What the data alone say, with no bounds.")
    contradicts_bound: bool
    cause: Unidentified | None = Field(description="Why it is not identified.")
    step_test: StepTestView | None = Field(
        description="A practical test that would settle a handle."
    )
    advice: str | None = Field(description="The last three in words.")
    approved_gain: float | None = None
    change: float | None = Field(None, description="`gain` less `approved_gain`.")
    shadow_gain: float | None = Field(None, description="That of the newest retrained version.")

    @property
    def examined(self) -> bool:
        """Returns whether the gain was checked against the history."""
        return self.cause != "not_examined"

    @property
    def changes_sign(self) -> bool:
        """Returns whether the model's gain has both signs over the operating points."""
        return self.spread is not None and self.spread[0] < 0 < self.spread[1]

    @property
    def support(self) -> str:
        """Says briefly whether the data support the gain, such as "yes" or "no: feedback"."""
        if self.cause == "no_effect":
            return "no: no clear effect"
        if self.cause:
            return f"no: {self.cause}".replace("_", " ")
        return "only on average" if self.changes_sign else "yes"


class ApprovalView(BaseModel):
    version: int
    time: datetime
    actor: str


class GainList(BaseModel, Tabular):
    sensor: str
    model: ModelName
    gains: list[GainView] = Field(description="In the order of the inputs.")
    approved: ApprovalView | None = None
    shadow_version: int | None = None

    def _frame_columns(self) -> Columns:
        """Returns the columns of a data frame with one row for each input's gain."""
        kinds = {"tag": str, "gain": float, "lower": float, "upper": float, "identified": bool}
        kinds |= dict.fromkeys(("dead_time", "lag", "operating_point", "step"), float)
        return columns_of(self.gains, kinds | dict.fromkeys(("unit", "cause", "advice"), str))


class WhatIfRequest(ModelChoice):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"sensor": "debutanizer", "changes": {"TI101": 0.5}}]}
    )

    sensor: Name
    changes: dict[Word, Number] = Field(
        {}, max_length=MAX_TAGS, description="Steps by input. With none: where it is heading."
    )
    time: Time | None = Field(None, description="Start from this sample. Else from the newest.")


class ResponsePoint(BaseModel):
    after: float = Field(description="Seconds.")
    value: float
    unchanged: float = Field(description="Without the steps.")


class WhatIf(Answer, Tabular):
    """The status, the reasons and the interval are those of the settled value."""

    value: float | None = Field(description="The estimate now.")
    heading: float | None = Field(description="Where it settles if every input stands still.")
    settled: float | None = Field(description="Where it settles after the steps.")
    lower: float | None
    upper: float | None
    change: float | None = Field(description="`settled` less `heading`.")
    off_spec: float | None = Field(None, description="The chance that `settled` is off spec.")
    diagnosis: Verdict | None = Field(None, description="Of the sample that it starts from.")
    steppable: list[str] = Field([], description="The tags that `changes` may name.")
    response: list[ResponsePoint]

    def _frame_columns(self) -> Columns:
        """Returns the columns of a data frame with one row for each point of the step response."""
        return columns_of(self.response, dict.fromkeys(ResponsePoint.model_fields, float))


class BiasResetRequest(Message):
    model_config = ConfigDict(json_schema_extra={"examples": [{"note": "TI101 recalibrated"}]})

    bias: Number = Field(0.0, description="In the target's unit; else 0.")
    time: Time | None = Field(
        None,
        description="Of the recalibration, else of the newest sample. Give it to retry safely.",
    )
    note: Note = Field("", description="Why, for the audit log.")


class BiasResetReport(BaseModel):
    time: datetime = Field(description="Results drawn up to then no longer move the bias.")
    bias: float
    was: float = Field(description="The `bias` of the last estimate; else that of the model.")
    served: datetime | None = Field(None, description="That estimate's time.")


class EquationQuery(ModelChoice):
    format: Literal["st", "csv", "json"] = Field(
        "st", description="st (Structured Text, the default), csv or json."
    )


class TermView(BaseModel):
    tag: str
    unit: str
    gain: float
    identified: bool
    operating_point: float
    dead_time: float = Field(description="Seconds.")
    lag: float = Field(description="Seconds.")
    low: float | None = Field(description="Readings are limited to this, and to `high`.")
    high: float | None
    weights: dict[int, float] = Field(description="The dead time and lag, by samples ago.")


class EquationView(BaseModel):
    """constant + bias + each gain x (weighted readings - operating point), within limits."""

    sensor: str
    model: ModelName
    target: str
    unit: str
    limits: tuple[float | None, float | None]
    constant: float
    bias: float = Field(description="At the newest sample.")
    period: float = Field(description="Seconds between the samples that the weights are for.")
    terms: list[TermView]
    warnings: list[str] = Field(description="What speaks against relying on it.")
