"""Remembers, tag by tag, which stored readings were stamped ahead of the server's clock.

Each tag has one sender at a time, so only a reading of the same tag says more about that clock.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import LATEST, MAX_SKEW, SECOND, now
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.sample_set import SampleSet

LIVE_DELAY = 900 * SECOND  # a reading that is older than this when it arrives is a backfill
# When a fast clock is put right, as much as its lead before the first live reading is misdated
# too, up to this. The lags then see a gap, and not readings far older than their times say.
MISDATED_LAGS = 3600 * SECOND


class Stamps(NamedTuple):
    """The slot (the tag's column) and the timestamp of some readings, as parallel arrays."""

    slots: Ints
    times: Ints

    @staticmethod
    def of(samples: SampleSet) -> "Stamps":
        """Returns the slot and the time of every reading in the samples that is not NaN."""
        rows, slots = np.nonzero(~np.isnan(samples.values))
        return Stamps(slots, samples.times[rows])

    @staticmethod
    def of_pairs(pairs: Iterable[tuple[int, int]]) -> "Stamps":
        """Builds the arrays from (slot, time) pairs."""
        slots, times = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return Stamps(slots, times)

    def spans(self, start: int, end: int) -> dict[int, tuple[int, int]]:
        """Returns, by slot, the first and last timestamp that lie between `start` and `end`."""
        within = (self.times >= start) & (self.times <= end)
        slots, place = np.unique(self.slots[within], return_inverse=True)
        first, last = np.full(len(slots), end), np.full(len(slots), start)
        np.minimum.at(first, place, self.times[within])
        np.maximum.at(last, place, self.times[within])
        return {slot: (a, b) for slot, a, b in np.stack([slots, first, last], 1).tolist()}


class FastRun(NamedTuple):
    """The first and last time of a tag's run of readings stamped ahead of the server's clock."""

    first: int
    last: int
    lead: int  # of the last one, when it came


def runs_of(asset: AssetState) -> dict[int, FastRun]:
    """Decodes the asset's runs of readings stamped ahead of the server's clock, by slot."""
    rows = np.frombuffer(asset.fast_tags or b"", "<i8").reshape(-1, 4).tolist()
    return {slot: FastRun(*run) for slot, *run in rows}


def note(connection: Connection, asset: AssetState, stored: Stamps) -> None:
    """Records which tags are stamped ahead of the server's clock, given newly stored readings.

    A reading that is ahead begins or extends its tag's run. A run ends when a later reading comes
    on time, or the clock has passed it by LIVE_DELAY. The asset must be locked.
    """
    present = now()
    on_time = stored.spans(0, present + MAX_SKEW)
    runs = {
        slot: run
        for slot, run in runs_of(asset).items()
        if run.last >= max(present - LIVE_DELAY, on_time.get(slot, (0, 0))[1])
    }
    for slot, (first, last) in stored.spans(present + MAX_SKEW + 1, LATEST).items():
        run = runs.get(slot, FastRun(first, 0, 0))
        lead = last - present if last > run.last else run.lead
        runs[slot] = FastRun(min(first, run.first), max(last, run.last), lead)
    keep(connection, asset, runs)


def keep(connection: Connection, asset: AssetState, runs: dict[int, FastRun]) -> None:
    """Stores the runs of future-stamped readings in the asset's row, if they have changed."""
    packed = np.array([(slot, *run) for slot, run in runs.items()], "<i8").tobytes() or None
    if packed != asset.fast_tags:
        assets.change_counters(connection, asset.id, fast_tags=packed)


def refuted(asset: AssetState, news: Stamps) -> dict[int, FastRun]:
    """Returns, by slot, the span of future-stamped readings that new readings prove misdated.

    A live reading that is stamped no later than a run's last shows that the sender's clock was set
    back. One that is later than the whole run shows nothing: the server may have been slow.
    """
    present = now()
    live, found = news.spans(present - LIVE_DELAY, present + MAX_SKEW), {}
    for slot, run in runs_of(asset).items():
        if slot in live and (time := live[slot][0]) <= run.last:
            start = time - min(run.last - time, MISDATED_LAGS)
            found[slot] = run._replace(first=max(run.first, start))
    return found
