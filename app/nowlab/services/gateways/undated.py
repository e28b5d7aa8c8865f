"""Keeps the readings whose time cannot be right, since a gateway never sends an item again."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nowlab.conversion.readings import TextCodes
from nowlab.messages.events import RejectedItem, TagEvent
from nowlab.services.asset import Asset, KeptTag
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.holds import Routed
from nowlab_storage.clock import SECOND, now
from nowlab_storage.historian import assets, misdated, texts
from nowlab_storage.historian.misdated import MisdatedSample

_SHOWN = range(-11_700_000_000 * SECOND, 250_000_000_000 * SECOND)  # about the years 1600 to 9900
_ONE_RUN = 30 * 24 * 3600 * SECOND  # stamps further apart are not of one running clock


def keep_undated(
    context: ServiceContext, asset: Asset, undated: Routed, rejected: Sequence[RejectedItem]
) -> None:
    """Stores as misdated readings the events whose time was readable, but was rejected."""
    stamps = {one.index: one.stamp for one in rejected if one.stamp is not None}
    stamped = (
        (tag, replace(event, time=stamps[event.index]))
        for tag, event in zip(*undated, strict=True)
        if event.index in stamps
    )
    keep_misdated(context, asset, stamped)


def keep_misdated(
    context: ServiceContext, asset: Asset, events: Iterable[tuple[KeptTag, TagEvent]]
) -> None:
    """Stores events with impossible times as misdated readings, apart from the samples.

    The newest event counts as having arrived now, and the others as far before it as their times
    say. Events with no value are dropped.
    """
    samples: dict[int, dict[int, float]] = defaultdict(dict)
    codes = TextCodes()
    for tag, event in events:
        value = codes.reading(event.text or event.value) if tag.is_category else event.value
        if not math.isnan(value):
            samples[min(max(event.time, _SHOWN.start), _SHOWN.stop)][tag.slot] = value
    if not samples:
        return
    newest, present = max(samples), now()
    kept = [
        MisdatedSample(time, "", present - min(newest - time, _ONE_RUN), "implausible", readings)
        for time, readings in samples.items()
    ]
    with context.database.write() as connection:
        if assets.get(connection, asset.id, lock=True) is not None:
            misdated.add(connection, asset.id, kept)
            texts.remember(connection, codes)
