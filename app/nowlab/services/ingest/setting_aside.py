"""Sets a tag's misdated readings aside, when live readings of that tag reach their times."""

from functools import partial

import numpy as np

from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.sample_audit import note_incident
from nowlab_storage.clock import EARLIEST, to_iso
from nowlab_storage.historian import fast_clocks, history_changes, misdated
from nowlab_storage.historian.fast_clocks import Stamps
from nowlab_storage.historian.misdated import MisdatedSample
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet


def make_way(context: ServiceContext, actor: str, asset: Asset, readings: Readings) -> bool:
    """Sets aside stored readings that were stamped ahead, once live `readings` reach their times.

    Returns whether any were set aside. A live reading that only repeats a stored reading does not
    count.
    """
    if asset.state.fast_tags is None:
        return False
    sent = readings.blanked
    if not fast_clocks.refuted(asset.state, Stamps.of(sent)):
        return False
    with context.database.read() as connection:
        stored = SampleReader(connection, asset.id, sent.values.shape[1]).at(sent.times)
    rows, news = stored.locate(sent), sent.values.copy()
    known = news[rows >= 0]
    news[rows >= 0] = np.where(known == stored.values[rows[rows >= 0]], np.nan, known)
    return make_way_for(context, actor, asset, Stamps.of(SampleSet(sent.times, news)))


def make_way_for(context: ServiceContext, actor: str, asset: Asset, news: Stamps) -> bool:
    """Moves readings that a fast clock stamped out of the history, once live readings reach them.

    `news` are the live readings' slots and times. Returns whether any were found, and notes an
    incident. Left in place, they would enter the models' lags and conflict with the real readings.
    If the work is cut off, the next live reading completes it.
    """
    runs = fast_clocks.refuted(asset.state, news)
    resume = min((run.first for run in runs.values()), default=None)
    if resume is None:
        return False
    while resume is not None:
        with context.database.write() as connection:
            locked = context.refreshed(connection, asset, lock=True)
            # Another replica may have done it meanwhile, and stored live readings there.
            if not (runs := fast_clocks.refuted(locked.state, news)):
                break
            state, start = locked.state, resume
            moved, resume = misdated.set_aside_piece(
                connection, state, locked.layout.width, runs, start
            )
            if moved and moved[0].time <= (state.last_sample or EARLIEST):
                span, tags = (moved[0].time, moved[-1].time), locked.layout.keys_at(runs)
                history_changes.withdraw_from_asset(connection, locked.id, span, tags)
            if resume is None:
                others = fast_clocks.runs_of(state).items()
                fast_clocks.keep(connection, state, {s: r for s, r in others if s not in runs})
        slots = sorted({slot for one in moved for slot in one.readings})
        note_incident(context, actor, "samples.displaced", locked, slots, partial(_told, moved))
    return True


def _told(moved: list[MisdatedSample], slots: list[int]) -> tuple[str, int]:
    """Returns the incident's message and count for the readings set aside in these slots."""
    times = [one.time for one in moved for slot in slots if slot in one.readings]
    message = (
        f"Readings from {to_iso(times[0])} to {to_iso(times[-1])} were stamped ahead of the "
        "server's clock, and live ones followed. They are kept with the misdated readings."
    )
    return message, len(times)
