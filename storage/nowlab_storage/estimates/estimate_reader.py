"""Reads a sensor's estimates as columns, whether they are packed or not."""

from collections.abc import Callable, Iterator

import numpy as np
from sqlalchemy import Connection

from nowlab_models.core.arrays import Bools, Ints
from nowlab_storage.clock import MAX_SKEW
from nowlab_storage.db import tables
from nowlab_storage.db.columns import Array, LazyColumns, presence
from nowlab_storage.historian.packed_reader import PackedReader
from nowlab_storage.historian.packed_tables import PackedTable

Filter = Callable[[LazyColumns], Bools]
Order = Callable[[LazyColumns], list[Array]]  # what sorts the estimates of one time


class EstimateTable(PackedTable):
    def marks(self, columns: LazyColumns) -> Ints:
        """Returns when each estimate was last sent to a gateway as the sensor's output, or 0."""
        return np.asarray(columns.get("output_at") * columns.get("primary_output"))

    def replaced(self, packed: LazyColumns, later: LazyColumns) -> LazyColumns:
        """Returns packed estimates that were served again, updated with the `later` serving times.

        That is what the upsert in `served_estimates` does to an estimate that is not packed.
        """
        sent = later.has("output_at")
        times = {
            "repeated_at": last_served(later),
            presence("repeated_at"): np.ones(len(later), bool),
            "output_at": np.where(sent, later.get("output_at"), packed.get("output_at")),
            presence("output_at"): sent | packed.has("output_at"),
        }
        return LazyColumns(lambda name: times[name] if name in times else packed.get(name))


ESTIMATES = EstimateTable(tables.estimates, tables.estimate_blocks)


def on_time(found: LazyColumns) -> Bools:
    """Returns a mask of the estimates whose sample times were not ahead of the server's clock."""
    return np.asarray(found.times <= found.get("served_at") + MAX_SKEW)


def are_outputs(found: LazyColumns) -> Bools:
    """Returns a mask of the estimates by the sensor's own method that are not future-dated."""
    return np.asarray(found.get("primary_output") & on_time(found))


def last_served(found: LazyColumns) -> Ints:
    """Returns the time at which each estimate was last served, counting repeats."""
    return np.where(found.has("repeated_at"), found.get("repeated_at"), found.get("served_at"))


def latest_last(found: LazyColumns) -> list[Array]:
    """Returns sort keys that put the most recently served estimate of a sample time last."""
    return [last_served(found)]


def earliest_last(found: LazyColumns) -> list[Array]:
    """Returns sort keys that put the first served estimate of a sample time last."""
    return [-found.get("served_at")]


class EstimateReader(PackedReader):
    """Reads one sensor's stored estimates as columns, packed or not."""

    def __init__(self, connection: Connection, sensor_id: int) -> None:
        super().__init__(connection, ESTIMATES, sensor_id)

    def first(self, start: int, end: int, limit: int, which: Filter, order: Order) -> LazyColumns:
        """Returns the first `limit` estimates of a time range that pass the filter `which`.

        `order` sorts the estimates of the same time.
        """
        return self.take(start, end, limit, pick=lambda page: _filter_and_sort(page, which, order))

    def last(self, start: int, end: int, limit: int, which: Filter, order: Order) -> LazyColumns:
        """Returns the last `limit` estimates of a range that pass the filter `which`, oldest first.

        `order` sorts the estimates of the same time.
        """
        return self.take(
            start, end, limit, backward=True, pick=lambda page: _filter_and_sort(page, which, order)
        )

    def every(self, start: int, end: int, which: Filter) -> Iterator[LazyColumns]:
        """Yields all estimates of a range that pass a filter, a page at a time."""
        return (page[which(page)] for page in self.pages(start, end))


def _filter_and_sort(page: LazyColumns, which: Filter, order: Order) -> LazyColumns:
    """Returns the estimates that pass a filter, sorted by time and, within one time, by `order`."""
    if not (passing := which(page)).all():
        page = page[passing]
    if page.ascends:
        return page
    return page[np.lexsort([*order(page)[::-1], page.times])]
