"""Turns samples' local times into UTC, also in the hour that a clock change repeats."""

import math
from datetime import datetime

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.times import plausible, readings_of
from nowlab.services.asset import Asset

Cells = dict[int, float]  # readings by slot


class LocalTimeResolver:
    """Resolves the local times of one request, in the order in which they were sent."""

    def __init__(self, connection: Connection, asset: Asset) -> None:
        self._connection = connection
        self._asset = asset
        self._previous: int | None = None  # of this request
        self._placed: dict[int, Cells] = {}  # only those in the repeated hour

    def instant(self, time: datetime, cells: Cells) -> int:
        """Converts a sample's time to microseconds UTC, and remembers it for the next samples.

        If a clock change repeats the local time, the sample's readings (`cells`) help to choose the
        instant.
        """
        first, second = readings_of(time, self._asset.layout.zone, "time")
        instant = plausible(first if first == second else self._pass(first, second, cells), "time")
        if first != second:
            self._placed[instant] = self._known(instant) | cells
        self._previous = instant
        return instant

    def _pass(self, first: int, second: int, cells: Cells) -> int:
        """Picks the `first` or the `second` instant for a local time that came twice in autumn.

        It prefers `second` if the previous sample is already later than `first`, though not long
        after `second`. It overrides the preference if only the other instant's known readings agree
        with `cells`.
        """
        previous = self._previous
        if previous is None and not self._known(first):  # else it may be a retry, or more tags
            previous = self._asset.state.last_sample
        went_back = previous is not None and first < previous <= 2 * second - first
        choices = (second, first) if went_back else (first, second)
        return next((one for one in choices if self._fits(one, cells)), choices[0])

    def _fits(self, instant: int, cells: Cells) -> bool:
        """Says whether these readings agree with any that are known at this instant."""
        known = self._known(instant)
        return all(known[slot] == value for slot, value in cells.items() if slot in known)

    def _known(self, instant: int) -> Cells:
        """Returns the readings at an instant, from this request or else from the stored samples."""
        if instant in self._placed:
            cells = self._placed[instant]
        else:
            stored = self._asset.reader(self._connection).at(np.array([instant]))
            cells = dict(enumerate(stored.values[0].tolist())) if len(stored) else {}
        return {slot: value for slot, value in cells.items() if not math.isnan(value)}
