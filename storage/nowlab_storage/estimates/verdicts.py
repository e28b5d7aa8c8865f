"""Reads the classifier's verdicts that were served with estimates."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection

from nowlab_models.core.arrays import Bools
from nowlab_storage.clock import EARLIEST
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.estimates.estimate_reader import EstimateReader, earliest_last, on_time


class StoredVerdict(NamedTuple):
    time: int
    alarm: bool


# `unknown` is no alarm: it is also what a new operating point gets, which only the lab can teach.
_NO_ALARM = None, "normal", "unknown"


def last_until(
    connection: Connection, sensor_id: int, end: int, batch: str
) -> StoredVerdict | None:
    """Returns the time of the newest estimate up to `end`, and whether it named a fault.

    Only estimates of `batch` count, if one is named. If the sample was answered more than once, the
    first answer counts. Returns None if there is no estimate.
    """

    def wanted(page: LazyColumns) -> Bools:
        """Returns a mask of the estimates that are not future-dated, in `batch` if one is named."""
        return on_time(page) & (page.get("batch") == batch if batch else True)

    found = EstimateReader(connection, sensor_id).last(EARLIEST, end, 1, wanted, earliest_last)
    if not len(found):
        return None
    return StoredVerdict(int(found.times[0]), found.get("fault")[0] not in _NO_ALARM)


def alarm_share(connection: Connection, sensor_id: int, start: int, end: int) -> float | None:
    """Returns the share of the fault diagnoses served in a time range that name a fault.

    `normal` and `unknown` name none. Returns None if the range has no diagnosis.
    """
    counts = Counter[str | None]()
    for page in EstimateReader(connection, sensor_id).every(start, end, on_time):
        counts.update(page.get("fault").tolist())
    alarms = sum(count for fault, count in counts.items() if fault not in _NO_ALARM)
    return alarms / verdicts if (verdicts := counts.total() - counts[None]) else None
