"""Writes one sensor's estimates to its PI points, with their quality."""

import math
import time
from typing import Any

from nowlab.connectors.output_fields import STATUS_NUMBERS
from nowlab.connectors.pi.client import PiClient, PiStream, TimedValue
from nowlab.messages.samples import Prediction
from nowlab_storage.clock import now, to_iso, to_micros

BAD = "Bad"  # a state of PI's system set, which a point of any type can hold
_TICK = 1000  # microseconds; PI keeps times to about 15


class PointWriter:
    def __init__(self, client: PiClient, points: dict[str, str], retry_seconds: float) -> None:
        """Sets up a writer for one sensor. `points` has the PI address of each estimate field."""
        self._client, self._points, self._retry_seconds = client, points, retry_seconds
        self._retry_at = math.inf
        self._written: Prediction | None = None
        self._stamp = 0

    def is_due(self, output: Prediction) -> bool:
        """Says whether the estimate has changed since the last write, or it is time for a retry."""
        return output != self._written or time.monotonic() >= self._retry_at

    def write(self, output: Prediction) -> list[str]:
        """Writes an estimate to its points, and returns a message for each point that failed.

        If any point is missing or refuses its value, the others are marked bad.
        """
        streams, missing = self._client.find(self._points.values())
        problems = [f"{address} was not found. {why}" for address, why in missing.items()]
        found = {role: streams[one] for role, one in self._points.items() if one in streams}
        problems += self._send(found, None if missing else output)
        if problems and not missing and output.status != "bad":
            self._send(found, None)  # or a new value could stand beside an old status
        self._written = output
        self._retry_at = time.monotonic() + (self._retry_seconds if problems else math.inf)
        return problems

    def _send(self, streams: dict[str, PiStream], output: Prediction | None) -> list[str]:
        """Writes each field of `output` to its stream, and returns a message for each refusal.

        If `output` is None, bad values are written. Each write is stamped later than the last.
        """
        if not streams:
            return []
        # Only the latest time becomes a point's current value, and PI marks one that is replaced.
        sampled = to_micros(output.time) if output and output.time else 0
        self._stamp = sampled if sampled > self._stamp else max(now(), self._stamp + _TICK)
        when = {"Timestamp": to_iso(self._stamp)}
        values = [(one, when | _value(role, one, output)) for role, one in streams.items()]
        refusals = zip(streams, self._client.write(values), strict=True)
        return [f"{self._points[role]} was not written. {why}" for role, why in refusals if why]


def _value(role: str, stream: PiStream, output: Prediction | None) -> TimedValue:
    """Returns the PI value, with its quality flags, for the field of an estimate named `role`."""
    status = output.status if output else "bad"
    value: Any = None if status == "bad" else getattr(output, role)
    if role == "status":
        value = status if stream.is_text else STATUS_NUMBERS[status]
    doubtful = role != "status" and status == "uncertain" and value is not None
    return {
        "Value": BAD if value is None else value,
        "Good": value is not None,
        "Questionable": doubtful,
    }
