"""Defines the reader's options, output and error. Times are UTC microseconds since 1970."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from nowlab_models.core.arrays import Floats, Ints, Texts
from nowlab_models.data import Qualifier

if TYPE_CHECKING:
    import polars as pl

FileOrFrame: TypeAlias = "Path | pl.DataFrame"

NO_TIME = -(2**63)
UNCLEAR_TIME = NO_TIME + 1  # something is written, but it names no one time
SECOND = 1_000_000
DAY = 86_400 * SECOND
# The column of nowlab's own export of results, which does not name its target.
EXPORTED_RESULTS = "exported results"

NONE = "none"  # in place of a column
ROLES = (
    "value", "unused", "time", "year", "month", "day", "hour", "minute", "second", "millisecond",
    "elapsed", "start", "end", "arrived", "tag", "unit", "quality", "qualifier", "series", "batch",
    "id", "source",
)  # fmt: skip
COLUMN_OPTIONS = ("roles", "where", "split_by", "good_quality")  # may fit only one of two files
# These concern only lab results.
RESULT_OPTIONS = ("end_column", "source_column", "result_source", "result_shift")


def terms(option: str | None) -> list[str]:
    """Returns the parts of "Site=A;Type=X,Y", each of which names one column."""
    return [term for term in (option or "").split(";") if term.strip()]


class FileError(ValueError):
    """The file cannot be read as it is. `option` is the ReadOptions field that would fix it."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class ReadOptions(BaseModel):
    """Each field is a query parameter of the import route and an option of the commands."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    roles: str | None = Field(None, description="What columns are, such as Flag=quality;Lot=batch.")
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
    end_column: str | None = Field(
        None, description="The column with the end of each composite sample, or none."
    )
    source_column: str | None = Field(
        None, description="The column that says whether the lab or an analyser gave a result."
    )
    result_source: str | None = Field(
        None, description="The analyser that gave all of the file's results, or lab."
    )
    result_shift: timedelta | None = Field(None, description="Is added to the lab's times.")


@dataclass(frozen=True)
class WantedCategories:
    """Says which columns to read as categories, by `tag_key`."""

    named: Set[str] = frozenset()  # whatever they hold
    search: bool = False  # also those that hold a few different words
    numeric: Set[str] = frozenset()  # which the search leaves alone

    def may_be(self, key: str) -> bool:
        """Tells whether the search for categories may consider the column with this `tag_key`."""
        return self.search and key not in self.numeric


@dataclass(frozen=True)
class Table:
    """Holds a file in wide form, in time order. In a lab file, times may repeat."""

    times: Ints  # (n,)
    columns: tuple[str, ...]  # those that hold numbers, and then the categories
    values: Floats  # (n, columns); NaN for a blank, a state, or a censored value
    batches: Texts | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    # column -> row -> (qualifier, limit), for cells such as "<0.5"
    censored: Mapping[str, Mapping[int, tuple[Qualifier, float]]] = field(default_factory=dict)
    texts: Mapping[str, Texts] = field(default_factory=dict)  # columns of words, such as ids
    skipped: Mapping[str, int] = field(default_factory=dict)  # why -> rows left out
    bad_readings: Mapping[str, int] = field(default_factory=dict)  # column -> cells of text
    roles: Mapping[str, str] = field(default_factory=dict)  # of each column of the file
    understood: tuple[str, ...] = ()  # sentences for a dry run
    warnings: tuple[str, ...] = ()  # those of them that a person should see in any case
    # column -> why its values cannot be samples, though they may be lab results
    not_samples: Mapping[str, FileError] = field(default_factory=dict)
    zone_question: str | None = None  # the warning, if the times seem to be of another zone
    dated: bool = True  # False if the times are not from the file
    # The reader's own choices, as the options that would make them again.
    time_column: str | None = None  # if one column dates everything
    elapsed: str | None = None  # the column of elapsed time, if its numbers date the rows
    date_order: str | None = None  # if it made a difference
    left_out: Mapping[str, str] = field(default_factory=dict)  # column -> why it was not read
    ids: Texts | None = None  # the lab's sample ids; "" where there is none
    arrived: Ints | None = None  # when each row was reported; NO_TIME where that is unknown
    # Where tags have different timestamps, `values` holds each reading over the rows after it.
    # These one-column tables keep the readings as they were, at their own times.
    own_clock: Mapping[str, "Table"] = field(default_factory=dict)
    # column -> code -> text. Such a column's values are codes, or numbers that name a category.
    categories: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    # (n, 2): each composite's start and end. The end is NO_TIME for a spot sample.
    windows: Ints | None = None
    windows_certain: bool = False  # they are of the results, even if the samples have them too
    sources: Texts | None = None  # where each row says that its result came from
    guessed_source: str | None = None  # the column of those, unless the caller named it
    result_shift: int = 0  # to add to the times of the lab's results, whose clock is off
    # Each row's number, from 1, in a frame or Parquet file. None if rows were made of several.
    lines: Ints | None = None
    spectra: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # name -> its columns

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.categories]


@dataclass(frozen=True)
class FileResult:
    drawn: int
    value: float
    qualifier: Qualifier = ""
    batch: str = ""
    id: str | None = None
    arrived: int | None = None
    end: int | None = None  # of a composite, which began at `drawn`
    source: str = ""  # an analyser's name; else it is the lab's
    sensor: str = ""  # that of a sensor upstream; else it is of the sensor in question

    @property
    def last(self) -> int:
        """Returns the end of a composite sample, or else the time at which the sample was drawn."""
        return self.drawn if self.end is None else self.end
