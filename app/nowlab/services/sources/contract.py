"""What a source of readings gives the use cases, whether it is SQL or PI."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.conversion.readings import TextCodes
from nowlab.conversion.tag_names import tag_key
from nowlab.services.asset import KeptTag
from nowlab_models.core.arrays import Bools, Floats, Ints, Texts


class SourceError(Exception):
    """A source could not be read. The message contains no secret."""


class SourceAwayError(SourceError):
    """The source's server cannot be reached, so the connector's other sources would fail too."""


class SourceTimeoutError(SourceError):
    """The source did not answer in time, perhaps because too much was asked for."""


class TooManyReadingsError(Exception):
    """A range has more readings than were allowed."""


class TagSeries(NamedTuple):
    """One tag's reports, in time order and one for each time."""

    times: Ints
    values: Floats  # NaN where it has no good number
    texts: Texts | None = None  # what a category reads in place of the number, or None

    def rows(self, which: slice | Ints | Bools) -> "TagSeries":
        """Returns the readings that a slice, an index array or a mask selects."""
        texts = None if self.texts is None else self.texts[which]
        return TagSeries(self.times[which], self.values[which], texts)

    def within(self, start: int, end: int) -> "TagSeries":
        """Returns the readings from `start` up to, but without, `end`."""
        return self.rows(slice(*self.times.searchsorted([start, end])))

    def as_read(self, tag: KeptTag, codes: TextCodes) -> "TagSeries":
        """Returns the series as `tag` stores it: a category's texts become numeric codes.

        The texts are also added to `codes`.
        """
        if self.texts is None or not tag.is_category:
            return self
        known = {text: codes.reading(text) for text in set(self.texts) if text is not None}
        return TagSeries(self.times, np.array(list(map(known.get, self.texts, self.values)), float))


@dataclass
class SourceReadings:
    """What a source has for a range of time."""

    series: dict[str, TagSeries] = field(default_factory=dict)  # by the key of their address
    bad_rows: dict[str, Ints] = field(default_factory=dict)  # their times, by what is wrong
    problems: list[str] = field(default_factory=list)  # with its set-up, such as an unknown tag
    unread: dict[str, str] = field(default_factory=dict)  # why an address gave no values this time
    names: set[str] = field(default_factory=set)  # of all its tags, wanted or not
    newest: int | None = None  # the last time of any of those that is not ahead of our clock
    size: int = 0  # how many readings had to be read

    @property
    def bad_counts(self) -> Counter[str]:
        """Returns the number of bad rows for each kind of defect."""
        return Counter({why: len(times) for why, times in self.bad_rows.items()})

    def of(self, tag: KeptTag) -> TagSeries | None:
        """Returns the series that was read for the tag's address, or None."""
        return self.series.get(tag_key(tag.address))


class ReadingSource(Protocol):
    name: str
    sensors: Collection[str] | None  # whose assets it feeds, if not all
    overlap: int  # how late a reading may be stored in it
    # Set if it gives each tag's value at every multiple of this time. Else it gives reports.
    period: int | None

    def start(self, zone: ZoneInfo) -> int:
        """Returns the time at which the source's first poll begins for an asset with no samples."""

    def zone_for(self, own: ZoneInfo) -> ZoneInfo:
        """Returns the time zone to read in, for an asset whose zone is `own`.

        Assets that get the same zone share a read.
        """

    def first_time(self, zone: ZoneInfo) -> int | None:
        """Returns a time before which the source has no readings, or None if it is empty."""

    def read(
        self, tags: Collection[KeptTag], start: int, end: int, zone: ZoneInfo, limit: float
    ) -> SourceReadings:
        """Reads the tags from `start` up to, but without, `end`.

        Raises TooManyReadingsError if there are more than `limit` readings.
        """
