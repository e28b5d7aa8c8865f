"""What a sample's time says about its sender's clock."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

import numpy as np

from nowlab.conversion.times import format_duration
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.sample_audit import note_incident
from nowlab.services.sensor import Sensor
from nowlab_models.core.arrays import Ints
from nowlab_models.reasons import Code, Reason, Status
from nowlab_storage.clock import SECOND, latest_on_time, to_iso
from nowlab_storage.historian import fast_clocks

CONFLICT = Code.CLOCK_CONFLICT.reason(
    "Other readings came for this time before, and they stay. "
    "The sender's clock may be stuck or set back."
)
SET_BACK = Code.CLOCK_SET_BACK.reason(
    "This sample came after newer ones, for a time at which none was missing. "
    "The sender's clock may be set back."
)


def ahead(lead: int, severity: Status | None = None) -> Reason:
    """Returns the status reason for a time `lead` microseconds ahead of the server's clock."""
    message = (
        f"The sample is stamped {rounded_duration(lead)} ahead of the server's clock. "
        "Check the sender's clock and time zone."
    )
    return Code.CLOCK_AHEAD.reason(message, severity)


def fast_inputs(sensor: Sensor, times: Ints) -> Iterator[tuple[int, Reason]]:
    """Yields (row, reason) for on-time samples that may use a reading from a fast clock.

    These are the `times` within a run of readings that were stamped ahead of the server's clock,
    for any tag that the sensor depends on.
    """
    runs, layout = fast_clocks.runs_of(sensor.state.asset), sensor.layout
    limit = latest_on_time()
    for tag, slot in layout.all_inputs.items() if runs else ():
        if run := runs.get(layout.columns[slot]):
            message = (
                f"{tag} is stamped {rounded_duration(run.lead)} ahead of the server's clock. "
                "Check its sender's clock and time zone."
            )
            reason = Code.CLOCK_AHEAD.reason(message)
            within = (times >= run.first) & (times <= min(run.last, limit))
            yield from ((row, reason) for row in np.flatnonzero(within).tolist())


def rounded_duration(micros: int) -> str:
    """Returns a duration as text, to the second or, from ten minutes on, to the minute."""
    step = 60 if micros >= 600 * SECOND else 1
    return format_duration(timedelta(seconds=round(micros / SECOND / step) * step))


def conflict_message(tag: str, time: int) -> str:
    """Returns the warning that a tag already has a different reading at this time."""
    return (
        f"{tag!r} already has another reading at {to_iso(time)}, which stays. "
        "This one is kept with the misdated readings. Check the sender's clock."
    )


def note_clock_trouble(
    context: ServiceContext, actor: str, asset: Asset, reasons: Iterable[Reason]
) -> None:
    """Notes one incident for each kind of clock problem in `reasons`, except conflicts."""
    doubts = [reason for reason in reasons if reason is not CONFLICT]
    messages = {reason.code: reason.message for reason in doubts}
    for code, count in Counter(reason.code for reason in doubts).items():
        trouble = partial(_same_for_all, messages[code], count)
        note_incident(context, actor, f"samples.{code}", asset, None, trouble)


def _same_for_all(message: str, count: int, _: list[int]) -> tuple[str, int]:
    """Returns the same message and count for any slots, as `note_incident` needs."""
    return message, count
