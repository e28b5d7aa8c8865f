"""Stored history, read back a page at a time."""

import warnings
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field

from nowlab.limits import MAX_PAGE
from nowlab.messages.base import Message, Time
from nowlab.messages.labels import FaultLabelView, ResultView
from nowlab.messages.samples import ESTIMATE_COLUMNS, ModelName, ReasonView
from nowlab.messages.sensors import Zone
from nowlab.messages.tabular import Columns, Tabular, columns_of
from nowlab_models.reasons import Status

if TYPE_CHECKING:
    import polars as pl


class HistoryQuery(Message):
    start: Time | None = None
    end: Time | None = Field(None, description="Included.")
    limit: int = Field(10_000, ge=1, le=MAX_PAGE)
    format: Literal["json", "csv"] = Field("json", description="CSV holds the whole range.")
    timezone: Zone = Field("UTC", description="CSV writes its times in this zone, with offsets.")


class Page(BaseModel, Tabular):
    next: datetime | None = Field(description="The `start` of the next page, if there is one.")

    def to_polars(self) -> "pl.DataFrame":
        """Returns this page as a Polars frame, and warns if more pages follow."""
        if self.next is not None:
            warnings.warn("This is only the first page. Ask with all_pages=True.", stacklevel=2)
        return super().to_polars()


class SampleView(BaseModel):
    time: datetime
    batch: str
    values: dict[str, float | str | None]


class SamplePage(Page):
    samples: list[SampleView]

    def _frame_columns(self) -> Columns:
        """Returns a data frame's columns: the samples' times, any batch ids, and each tag."""
        return reading_columns(self.samples, columns_of(self.samples, {"time": datetime}))


def reading_columns(samples: Sequence[Any], found: Columns) -> Columns:
    """Adds to `found` a column of any batch ids and a column for each tag, and returns `found`."""
    if any(sample.batch for sample in samples):
        found |= columns_of(samples, {"batch": str})
    for tag in dict.fromkeys(tag for sample in samples for tag in sample.values):
        title = f"{tag} (tag)" if tag in found else tag
        found[title] = reading_column([sample.values.get(tag) for sample in samples])
    return found


def reading_column(cells: Sequence[float | str | None]) -> tuple[Any, Sequence[Any]]:
    """Returns a tag's column type and cells: numbers, unless some are a category's text."""
    if not any(isinstance(cell, str) for cell in cells):
        return float, cells
    return str, [f"{cell:.15g}" if isinstance(cell, float) else cell for cell in cells]


_RESULT_COLUMNS = [name for name in ResultView.model_fields if name != "revisions"]


class ResultPage(Page):
    labels: list[ResultView]

    def _frame_columns(self) -> Columns:
        """Returns the columns of the CSV export, so that the frame can be imported again."""
        kinds: dict[str, type] = dict.fromkeys(_RESULT_COLUMNS, str) | {
            "value": float,
            "revision": int,
        }
        return columns_of(self.labels, kinds | dict.fromkeys(("time", "arrived", "end"), datetime))


class FaultLabelPage(Page):
    faults: list[FaultLabelView]

    def _frame_columns(self) -> Columns:
        """Returns the columns of a data frame with one row for each fault label."""
        kinds = {"id": str, "time": datetime, "end": datetime, "batch": str, "fault": str}
        return columns_of(self.faults, kinds | {"retracted": bool, "note": str})


class EstimateView(BaseModel):
    time: datetime
    batch: str
    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    reasons: list[ReasonView]
    fault: str | None
    model: ModelName
    served_at: datetime
    unbiased: float | None = None
    bias: float | None = None
    heading: float | None = None
    off_spec: float | None = None


class EstimatePage(Page):
    estimates: list[EstimateView]

    def _frame_columns(self) -> Columns:
        """Returns a data frame's columns: each estimate, with its model's method and version."""
        models = columns_of([one.model for one in self.estimates], {"method": str, "version": int})
        return columns_of(self.estimates, ESTIMATE_COLUMNS | {"served_at": datetime}) | models
