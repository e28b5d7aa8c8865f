"""PI as a source of readings: each tag's value at every multiple of the interval.

PI keeps only the values that a straight line between their neighbours would miss. So history is
read along those lines, which is what the live values were, to within the point's compression.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.connectors.pi.client import PiClient, PiStream, TimedValue, error_in
from nowlab.connectors.pi.settings import PiSettings
from nowlab.conversion.readings import as_reading
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import OLDEST
from nowlab.files.table import DAY
from nowlab.services.asset import KeptTag
from nowlab.services.sources.contract import (
    SourceError,
    SourceReadings,
    TagSeries,
    TooManyReadingsError,
)
from nowlab_storage.clock import MICROSECOND, SECOND, now

LONGEST_LINE = 9 * 3600 * SECOND  # by default PI archives a steady value every 8 hours

_UTC = ZoneInfo("UTC")
_Faults = dict[str, list[int]]  # the times of unusable values, by the cause


class PiReadings:
    def __init__(self, client: PiClient, settings: PiSettings) -> None:
        self.name, self.overlap = settings.label, settings.overlap // MICROSECOND
        self.sensors: Collection[str] | None = settings.sensors
        self.period: int | None = settings.interval // MICROSECOND
        self._client, self._settings = client, settings

    def start(self, zone: ZoneInfo) -> int:
        """Returns the time from which to read at first: the setting `start`, or else a day ago."""
        return self._settings.start_in(zone, now() - DAY)

    def zone_for(self, own: ZoneInfo) -> ZoneInfo:
        """Returns UTC whatever the asset's `own` zone, since PI's times are absolute."""
        return _UTC

    def first_time(self, zone: ZoneInfo) -> int:
        """Returns the oldest time that nowlab accepts, without asking PI where its data begin."""
        return OLDEST

    def read(
        self, tags: Collection[KeptTag], start: int, end: int, zone: ZoneInfo, limit: float
    ) -> SourceReadings:
        """Reads the tags' values at each multiple of the interval, from `start` up to `end`.

        Raises TooManyReadingsError if that takes more than `limit` values.
        """
        readers = defaultdict(list)
        for tag in tags:
            readers[tag.address].append(tag)
        streams, missing = self._client.find(readers.keys())
        found, end = SourceReadings(names=set(streams)), min(end, now() + 1)
        # A sensor with no tag in PI is fed in another way, and lacks nothing.
        fed = {name for one in streams for tag in readers[one] for name in tag.sensors}
        found.problems = [
            f"{address} was not found. {why}"
            for address, why in missing.items()
            if self.sensors or any(fed.intersection(tag.sensors) for tag in readers[address])
        ]
        if start >= end:
            return found
        recorded, faults = self._archived_values(streams, start, end, limit, found)
        for address, stream in streams.items():
            own = readers[address]
            hold = min(tag.hold for tag in own) // MICROSECOND
            series = self._resample(recorded[stream.web_id], stream, hold, start, end, limit)
            found.series[tag_key(address)] = series
            found.newest = max(found.newest or 0, int(series.times.max(initial=0))) or None
            for why, times in faults[stream.web_id].items():
                found.bad_rows[f"{address}: {why}"] = np.unique(times)
            found.size = max(found.size, sum(len(one.times) for one in found.series.values()))
            if found.size > limit:
                raise TooManyReadingsError
        return found

    def _archived_values(
        self,
        streams: dict[str, PiStream],
        start: int,
        end: int,
        limit: float,
        found: SourceReadings,
    ) -> tuple[dict[str, TagSeries], dict[str, _Faults]]:
        """Returns each stream's archived values, and the times of its unusable ones, by web id.

        It also adds to `found` the number of values, and the streams that could not be read.
        """
        pages: dict[str, list[TagSeries]] = defaultdict(list)
        faults: dict[str, _Faults] = defaultdict(lambda: defaultdict(list))
        web_ids, errors = {one.web_id for one in streams.values()}, {}
        for web_id, values in self._client.recorded(web_ids, start, end):
            pages[web_id].append(self._as_series(values, faults[web_id]))
            if values and (why := _error(values[-1])):
                errors[web_id] = why
            found.size += len(values)
            if found.size > limit:
                raise TooManyReadingsError
        if errors and errors.keys() == web_ids:  # the archive is away, so it must be read again
            raise SourceError(f"No point can be read. {min(errors.values())}")
        found.unread |= {
            at: errors[one.web_id] for at, one in streams.items() if one.web_id in errors
        }
        return {web_id: _join_pages(own) for web_id, own in pages.items()}, faults

    def _as_series(self, values: list[TimedValue], faults: _Faults) -> TagSeries:
        """Converts PI's values to a series, with NaN for the unusable ones.

        The time of each value with an error or a doubtful flag is added to `faults`, under its
        cause.
        """
        moments = map(datetime.fromisoformat, [one["Timestamp"] for one in values])
        times = np.rint(np.fromiter(map(datetime.timestamp, moments), float) * SECOND).astype(
            np.int64
        )
        numbers = np.array(
            [
                one["Value"]
                if one.get("Good") is True
                and type(one.get("Value")) is float
                and not (one.get("Questionable") or one.get("Substituted") or one.get("Errors"))
                else math.nan
                for one in values
            ]
        )
        texts = np.full(len(values), None)
        for row in np.flatnonzero(np.isnan(numbers)).tolist():
            if why := self._why_rejected(values[row]):
                faults[why].append(times[row])
            elif values[row].get("Good") is True:
                numbers[row], texts[row] = _reading(values[row].get("Value"))
        return TagSeries(times, np.where(np.isfinite(numbers), numbers, np.nan), texts)

    def _why_rejected(self, value: TimedValue) -> str | None:
        """Returns why a value is rejected: it has an error, or is Questionable or Substituted.

        Returns None otherwise, even for a value that is just marked bad, as in an outage.
        """
        if why := _error(value):
            return why
        if value.get("Questionable"):
            return "A value is marked Questionable."
        if value.get("Substituted") and not self._settings.use_substituted:
            return "A value is marked Substituted. To take such values, set use_substituted."
        return None

    def _resample(
        self, series: TagSeries, stream: PiStream, hold: int, start: int, end: int, limit: float
    ) -> TagSeries:
        """Resamples a stream's archived values at each multiple of the connector's interval.

        Between two values at most LONGEST_LINE or `hold` apart, it interpolates, or repeats the
        first if the stream steps. Elsewhere a value is repeated for `hold` microseconds only.
        """
        times, period = series.times, self.period or 1
        if not len(times):
            return series
        first, stop = -(-max(start, times[0]) // period) * period, min(end, times[-1] + hold + 1)
        if (stop - first) / period > limit:
            raise TooManyReadingsError
        ticks = np.arange(first, stop, period)
        before = times.searchsorted(ticks, "right") - 1
        after = np.minimum(before + 1, len(times) - 1)
        age, gap = ticks - times[before], times[after] - times[before]
        bridged = (gap > 0) & (gap <= max(hold, LONGEST_LINE))
        sampled = series.rows(before)._replace(times=ticks)
        if not stream.steps:
            rise = (series.values[after] - sampled.values) * age / np.maximum(gap, 1)
            sampled.values[:] += np.where(bridged & np.isfinite(rise), rise, 0)
        return sampled.rows(bridged | (age <= hold))


def _error(value: TimedValue) -> str | None:
    """Returns the error text that a PI value or its inner `Value` holds, or None."""
    return error_in(value) or error_in(value.get("Value"))


def _reading(value: Any) -> tuple[float, str | None]:
    """Returns a PI value as (number, text). A digital state has both, a system state neither."""
    if isinstance(value, dict):
        if value.get("IsSystem"):
            return math.nan, None
        return as_reading(value.get("Value")), str(value.get("Name") or "") or None
    return as_reading(value), value if isinstance(value, str) else None


def _join_pages(pages: list[TagSeries]) -> TagSeries:
    """Joins pages into one series in time order, keeping the last of several values at one time."""
    whole = TagSeries(*map(np.concatenate, zip(*pages, strict=True)))
    whole = whole.rows(np.argsort(whole.times, kind="stable"))
    whole = whole.rows(np.diff(whole.times, append=OLDEST - 1) != 0)
    has_texts = whole.texts is not None and whole.texts.astype(bool).any()
    return whole if has_texts else whole._replace(texts=None)
