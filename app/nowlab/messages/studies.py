"""What a backtest may study beside its sensor: fewer inputs, and fewer lab results."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_TAGS
from nowlab.messages.base import Message, Word

MAX_SELECTED = 40


class Studies(Message):
    select: int | None = Field(None, ge=1, le=MAX_SELECTED, description="Choose at most N inputs.")
    force: list[Word] = Field([], max_length=MAX_TAGS, description="Inputs that it must choose.")
    forbid: list[Word] = Field([], max_length=MAX_TAGS, description="Inputs that it must not.")
    lab_rates: bool = Field(
        False, description="Also try a half, a quarter and an eighth of results."
    )

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        """Refuses `force` or `forbid` without `select`, and an input that is named in both."""
        if self.select is None and (self.force or self.forbid):
            raise ValueError("force and forbid are for a shortlist, so give select too")
        forbidden = set(map(tag_key, self.forbid))
        if both := [name for name in self.force if tag_key(name) in forbidden]:
            raise ValueError(f"{both[0]!r} is both forced and forbidden")
        return self


NO_STUDIES = Studies()


class ShortlistEntry(BaseModel):
    input: str
    chosen: bool
    forced: bool = Field(description="By the request, or by what is declared of it.")
    picked: float = Field(
        description="The share of resampled histories in which it earned a place."
    )
    stand_ins: list[str] = Field(description="Inputs off the list that carry most of what it adds.")


class ShortlistRound(BaseModel):
    start: datetime
    inputs: list[str] = Field(description="Chosen from the results that had arrived by the start.")


class ShortlistView(BaseModel):
    offered: int = Field(description="How many inputs it chose from.")
    results: int = Field(description="How many of the newest lab results chose the list.")
    entries: list[ShortlistEntry] = Field(
        description="The chosen inputs, the most useful first, then others often picked."
    )
    errors: list[float] = Field(
        description="A quick model's RMSE on later results, with 0, 1, 2 and more inputs."
    )
    rounds: list[ShortlistRound] = Field(description="The lists that the score is of.")


class LabRate(BaseModel):
    share: float = Field(description="Of the results from the start on, that the sensor got.")
    rmse: float = Field(description="Against all the values, as for the full rate.")
    cost: float | None = Field(description="The share by which that is above the full rate's.")
    coverage: float
    lab_alone_rmse: float | None = Field(description="Of the best use of those results alone.")
