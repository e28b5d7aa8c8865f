"""Converts local times to UTC, also across changes of daylight saving time."""

from typing import Literal

import numpy as np
import polars as pl

from nowlab.files.table import DAY, NO_TIME, FileError
from nowlab.files.values.categorical import Codes
from nowlab_models.core.arrays import Bools, Ints

# One zone for each local hour that the common rules of daylight saving repeat.
_SEASONAL_ZONES = (
    "Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "America/Santiago",
    "Australia/Sydney", "Africa/Cairo",
)  # fmt: skip
_HOUR = DAY // 24


def newest_first(times: Ints, tags: Codes | None = None) -> bool:
    """Tells whether most steps go back in time. With `tags` (a long file), within each tag."""
    if tags is not None:
        times = times[np.argsort(tags, kind="stable")]
    steps = np.diff(times[times != NO_TIME])
    return bool((steps < 0).sum() > (steps > 0).sum())


def to_utc(local: Ints, zone: str, lines: Ints, tags: Codes | None = None) -> Ints:
    """Converts local times to UTC. File order resolves the hour that daylight saving repeats."""
    early, late = in_zone(local, zone, "earliest"), in_zone(local, zone, "latest")
    skipped = np.flatnonzero((early == NO_TIME) & (local != NO_TIME))
    if skipped.size:
        when = np.datetime64(int(local[skipped[0]]), "us").astype("datetime64[s]")
        raise FileError(
            f"Line {lines[skipped[0]]}: {str(when).replace('T', ' ')} does not exist in {zone}, "
            "where the clocks went forward then. Set timezone to the zone that the file was "
            "written in. A clock without daylight saving is UTC or such as Etc/GMT-1 (UTC+1).",
            "timezone",
        )
    repeated = np.flatnonzero(early != late)
    if repeated.size and newest_first(local, tags):
        repeated = repeated[::-1]
    codes = np.zeros(len(repeated), np.int64) if tags is None else tags[repeated]
    night_and_tag = (local[repeated] + DAY // 2) // DAY * 2**32 + codes
    for group in np.unique(night_and_tag):
        rows = repeated[night_and_tag == group]
        second = rows[_repeated_hour_mask(local[rows])]
        early[second] = late[second]
    return early


def repeated_hour(local: Ints, zone: str, tags: Codes) -> tuple[int, str] | None:
    """Finds an hour that repeats though not in `zone`, and returns its row and a zone that fits."""
    rows = np.flatnonzero(local != NO_TIME)
    if newest_first(local, tags):
        rows = rows[::-1]
    rows = rows[np.argsort(tags[rows], kind="stable")]
    steps = np.diff(local[rows])
    again = (steps <= 0) & (steps > -_HOUR) & (np.diff(tags[rows]) == 0)
    # Equal times count in a file of hourly rows, but not where rows share their times as a rule.
    if (steps == 0).sum() > max(2, len(steps) / 100):
        again &= steps < 0
    rows = rows[1:][again]
    if not rows.size:
        return None
    rows = rows[~_occurs_twice(local[rows], zone)]
    for example in _SEASONAL_ZONES:
        found = rows[_occurs_twice(local[rows], example)]
        if found.size and 4 * found.size >= rows.size:  # else the file is just not in order
            return int(found[0]), example
    return None


def _occurs_twice(local: Ints, zone: str) -> Bools:
    return np.asarray(in_zone(local, zone, "earliest") != in_zone(local, zone, "latest"))


def in_zone(local: Ints, zone: str, repeated: Literal["earliest", "latest"]) -> Ints:
    """Returns local times in UTC, with NO_TIME for those that the clocks skipped."""
    times = pl.Series(local).replace(NO_TIME, None).cast(pl.Datetime("us"))
    try:
        zoned = times.dt.replace_time_zone(zone, ambiguous=repeated, non_existent="null")
    except pl.exceptions.PolarsError as error:
        raise FileError(
            f"{zone!r} is not a time zone. Set timezone to one such as Europe/Berlin.", "timezone"
        ) from error
    return zoned.dt.epoch("us").fill_null(NO_TIME).to_numpy(writable=True)


def _repeated_hour_mask(times: Ints) -> Bools:
    """Marks the times in the second pass of a repeated hour, which starts where they step back."""
    steps = np.diff(times, prepend=times[0] - 1)
    return np.cumsum(steps < 0) > 0 if (steps < 0).any() else steps == 0
