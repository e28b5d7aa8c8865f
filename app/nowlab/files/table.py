"""The reader's options, output and error. Times are UTC microseconds since 1970."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab_models.core.arrays import Floats, Ints, Texts
from nowlab_models.data import Qualifier

NO_TIME = -(2**63)
SECOND = 1_000_000
DAY = 86_400 * SECOND


COLUMN_OPTIONS = ("where", "split_by", "good_quality")  # may fit only one of two files


class FileError(ValueError):
    """The file cannot be read as it is. `option` is the ReadOptions field that would fix it."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class ReadOptions(BaseModel):
    """Each field is a query parameter of the import route and an option of the commands."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    timezone: str | None = Field(None, description="Zone of times that carry no offset.")
    time_column: str | None = Field(None, description="The column that holds the time.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="How to read dates such as 03/04/2024."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark, for numbers such as 1,234."
    )
    encoding: str | None = Field(None, description="The text encoding, such as cp1251.")
    sheet: str | None = Field(None, description="The worksheet to read, or * for all.")
    period: timedelta | None = Field(None, description="Time between rows with no time column.")
    first_time: datetime | None = Field(None, description="Time of the first such row.")
    batch_column: str | None = Field(None, description="The column that holds the batch id.")
    good_quality: str | None = Field(
        None, description="The quality codes that mean good, such as 192 or Flag=0,1."
    )
    missing_values: str | None = Field(
        None, description="Numbers that stand for no value, such as -200 or -9999,9999."
    )
    where: str | None = Field(
        None, description="Read only rows with these values, such as Line=1 or Site=A;Type=X,Y."
    )
    split_by: str | None = Field(
        None, description="Columns whose values each make a tag, such as Site;Line, or none."
    )
    duplicates: Literal["first", "last"] | None = Field(
        None, description="Which of a tag's different readings at one time to keep."
    )


@dataclass(frozen=True)
class Table:
    """A file in wide form, in time order. In a lab file, times may repeat."""

    times: Ints  # (n,)
    columns: tuple[str, ...]  # those that hold numbers
    values: Floats  # (n, columns); NaN for a blank, a state, or a censored value
    batches: Texts | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    # column -> row -> (qualifier, limit), for cells such as "<0.5"
    censored: Mapping[str, Mapping[int, tuple[Qualifier, float]]] = field(default_factory=dict)
    texts: Mapping[str, Texts] = field(default_factory=dict)  # columns of words, such as ids
    skipped: Mapping[str, int] = field(default_factory=dict)  # why -> rows left out
    bad_readings: Mapping[str, int] = field(default_factory=dict)  # column -> cells of text
    understood: tuple[str, ...] = ()  # sentences for a dry run
    warnings: tuple[str, ...] = ()  # those of them that a person should see in any case
    # column -> why its values cannot be samples, though they may be lab results
    not_samples: Mapping[str, FileError] = field(default_factory=dict)
    zone_question: str | None = None  # the warning, if the times seem to be of another zone
    dated: bool = True  # False if the times are not from the file
    left_out: Mapping[str, str] = field(default_factory=dict)  # column -> why it was not read
    ids: Texts | None = None  # the lab's sample ids; "" where there is none
    arrived: Ints | None = None  # when each row was reported; NO_TIME where that is unknown
    # Where tags have different timestamps, `values` holds each reading over the rows after it.
    # These one-column tables keep the readings as they were, at their own times.
    own_clock: Mapping[str, "Table"] = field(default_factory=dict)


@dataclass(frozen=True)
class FileResult:
    """One lab result in a file."""

    drawn: int
    value: float
    qualifier: Qualifier = ""
    batch: str = ""
    id: str | None = None
    arrived: int | None = None
