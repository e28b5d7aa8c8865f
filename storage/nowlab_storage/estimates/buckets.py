"""The extremes of served estimates in each bucket of a range, from a bounded number of rows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Select, case, func, select

from nowlab_models.reasons import STATUSES
from nowlab_storage.clock import MAX_SKEW
from nowlab_storage.db.columns import Array, LazyColumns
from nowlab_storage.db.tables import estimate_blocks, estimates
from nowlab_storage.estimates.estimate_reader import EstimateReader, are_outputs
from nowlab_storage.estimates.trends import bucket_of

MAX_ROWS = 600_000  # a year of estimates a minute apart is read whole
MAX_BUCKETS = 4000  # of all batches together; beyond that, batches are not kept apart


class Bucket(NamedTuple):
    """The extremes of the sensor's own estimates in one stretch of time."""

    first_time: int
    last_time: int
    low: float | None
    high: float | None
    lower: float | None
    upper: float | None
    least_bias: float | None
    most_bias: float | None
    severity: int  # the worst, as an index into STATUSES
    fault: str | None  # one that was diagnosed, a named one if any; None if all was normal
    version: int | None
    first_served: int
    last_served: int
    off_spec: float | None  # the highest probability
    batch: str | None  # None if batches are not kept apart


class Buckets(NamedTuple):
    found: list[Bucket]  # in time order
    sampled: bool  # only the last rows of each bucket were read


Extremes = dict[str, Array]  # buckets, with an array for each field

# Of its other fields, a bucket takes the highest. A missing number is NaN.
_LOWEST = "first_time", "low", "lower", "least_bias", "first_served"
_SOURCES = {
    "first_time": "time",
    "last_time": "time",
    "low": "value",
    "high": "value",
    "lower": "lower",
    "upper": "upper",
    "least_bias": "bias",
    "most_bias": "bias",
    "version": "version",
    "first_served": "served_at",
    "last_served": "served_at",
    "off_spec": "off_spec",
}
_KINDS: dict[str, type] = {"fault": object, "batch": object} | dict.fromkeys(
    ["low", "high", "lower", "upper", "least_bias", "most_bias", "off_spec"], float
)
_SEVERITIES = {status: rank for rank, status in enumerate(STATUSES)}
_UNKNOWN = " "  # stands for the fault `unknown`, since it sorts before every named one


def estimate_buckets(
    connection: Connection, sensor_id: int, start: int, end: int, width: int, by_batch: bool
) -> Buckets:
    """Returns the lowest and highest of a sensor's estimates in each time bucket of `width`.

    A range with over MAX_ROWS estimates is sampled: each bucket gets an equal share of rows, from
    its end. `by_batch` keeps batches apart, unless that would make more than MAX_BUCKETS.
    """
    reader = EstimateReader(connection, sensor_id)
    whole = _extremes_by_reading_all(connection, sensor_id, start, end, width, by_batch)
    parts = whole
    if parts is None:
        parts = [
            _page_extremes(page, width, by_batch)
            for page in _last_of_each_bucket(reader, start, end, width)
        ]
    if not parts:
        return Buckets([], False)
    found = _merge_by_bucket(
        {name: np.concatenate([one[name] for one in parts]) for name in parts[0]}, width
    )
    if by_batch and len(found["batch"]) > MAX_BUCKETS:
        return estimate_buckets(connection, sensor_id, start, end, width, by_batch=False)
    return Buckets(_as_buckets(found), whole is None)


def _extremes_by_reading_all(
    connection: Connection, sensor_id: int, start: int, end: int, width: int, by_batch: bool
) -> list[Extremes] | None:
    """Reads all estimates of a range, and returns the buckets' extremes in parts to be merged.

    Returns None if the range has over MAX_ROWS. Packed estimates are reduced here, a page at a
    time. The rows after the last block are grouped by the database, which is several times faster.
    """
    reader, parts = EstimateReader(connection, sensor_id), list[Extremes]()
    unpacked = estimates.c.time.between(reader.packed_until(start, end) + 1, end)
    own = select(estimates.c.time).where(estimates.c.sensor_id == sensor_id, unpacked)
    count = connection.scalar(select(func.count()).select_from(own.limit(MAX_ROWS + 1).subquery()))
    blocks = estimate_blocks.c
    inside = blocks.sensor_id == sensor_id, blocks.first_time >= start, blocks.last_time <= end
    packed = connection.scalar(select(func.sum(blocks.size)).where(*inside))
    if (left := MAX_ROWS - (count or 0)) < (packed or 0):
        return None
    found = connection.execute(_extremes_query(own, width, by_batch))
    if cells := dict(zip(found.keys(), zip(*found, strict=True), strict=False)):
        parts.append(
            {name: np.array(one, _KINDS.get(name, np.int64)) for name, one in cells.items()}
        )
    # It asks anew, since more may have been packed by now. To see a row twice moves no extreme.
    for page in reader.pages(start, reader.packed_until(start, end)):
        if (left := left - len(page)) < 0:
            return None
        parts.append(_page_extremes(page, width, by_batch))
    return parts


def _extremes_query(rows: Select[Any], width: int, by_batch: bool) -> Select[Any]:
    """Turns a query for estimates into a GROUP BY query for each time bucket's extremes.

    Only the sensor's outputs count, as in `_page_extremes`.
    """
    column = estimates.c
    sources = {name: column[source] for name, source in _SOURCES.items()} | {
        "version": func.coalesce(column.version, 0),
        "severity": case(_SEVERITIES, value=column.status),
        "fault": case(
            {"normal": "", "unknown": _UNKNOWN},
            value=column.fault,
            else_=func.coalesce(column.fault, ""),
        ),
    }
    extremes = [
        (func.min if name in _LOWEST else func.max)(one).label(name)
        for name, one in sources.items()
    ]
    return (
        rows.with_only_columns(*extremes, *[column.batch] * by_batch)
        .where(column.primary_output, column.time <= column.served_at + MAX_SKEW)
        .group_by(bucket_of(column.time, width), *[column.batch] * by_batch)
        .limit(MAX_BUCKETS + 1 if by_batch else None)
    )


def _last_of_each_bucket(
    reader: EstimateReader, start: int, end: int, width: int
) -> Iterator[LazyColumns]:
    """Yields the last estimates of each non-empty time bucket, newest bucket first.

    The buckets share MAX_ROWS equally.
    """
    spans = []
    while len(newest := reader.take(start, end, 1, backward=True)):
        last = int(newest.times[0])
        spans.append((max(last - last % width, start), last))
        end = spans[-1][0] - 1
    for span in spans:
        yield reader.take(*span, max(MAX_ROWS // len(spans), 1), backward=True)


def _page_extremes(page: LazyColumns, width: int, by_batch: bool) -> Extremes:
    """Reduces the outputs in one page of estimates to the extremes of each time bucket."""
    if not (outputs := are_outputs(page)).all():
        page = page[outputs]
    rows = {name: page.get(source) for name, source in _SOURCES.items()}
    rows["severity"] = _translated(page.get("status"), _SEVERITIES, int)
    rows["fault"] = _translated(
        page.get("fault"), {None: "", "normal": "", "unknown": _UNKNOWN}, object
    )
    return _merge_by_bucket(rows | ({"batch": page.get("batch")} if by_batch else {}), width)


def _translated(texts: Array, words: dict[Any, Any], kind: type) -> Array:
    """Replaces each text by its entry in `words`. A text with no entry stays."""
    listed = texts.tolist()
    return np.array(list(map(words.get, listed, listed)), kind)


def _merge_by_bucket(parts: Extremes, width: int) -> Extremes:
    """Merges the entries that share a time bucket into one, with each field's min or max.

    If `parts` has a `batch` field, each batch keeps its own buckets.
    """
    keys = parts["last_time"] // width
    if "batch" in parts:
        batches = np.unique(parts["batch"], return_inverse=True)[1]
        keys = np.unique(keys, return_inverse=True)[1] * len(keys) + batches
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[:1]] - 1))
    return {
        name: (np.fmin if name in _LOWEST else np.fmax).reduceat(array[order], starts)
        for name, array in parts.items()
    }


def _as_buckets(found: Extremes) -> list[Bucket]:
    """Turns arrays of extremes into buckets in time order, with None for whatever is missing."""
    order = np.argsort(found["last_time"], kind="stable")
    fields: dict[str, Iterable[Any]] = {"batch": [None] * len(order)}
    for name, array in found.items():
        fields[name] = [cell if cell == cell else None for cell in array[order].tolist()]
    fields["fault"] = ["unknown" if one == _UNKNOWN else one or None for one in fields["fault"]]
    fields["version"] = [one or None for one in fields["version"]]
    return list(map(Bucket, *(fields[name] for name in Bucket._fields)))
