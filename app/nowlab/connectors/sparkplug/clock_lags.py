"""Tells a metric whose clock is behind from one that replays stored values as live ones."""

from dataclasses import dataclass

from nowlab.connectors.sparkplug.messages import MAX_METRICS
from nowlab_storage.clock import MAX_SKEW, SECOND

STEADY_SECONDS = 3  # for which a lag must stay the same
JITTER_SECONDS = 1.5


@dataclass(slots=True)
class _Lag:
    seconds: float  # from a value's stamp to its arrival
    since: float
    steady: float | None = None  # the last one that was


class ClockLags:
    """Learns each metric's lag, from a value's timestamp to its arrival.

    A clock that is behind keeps a constant lag, while a replay catches up. The lags are kept across
    births, which a node may stamp by another clock than its devices' data.
    """

    def __init__(self) -> None:
        self._lags: dict[str, _Lag] = {}

    def explain(self, id: str, time: int, clock: float) -> bool:
        """Says whether a metric's old timestamp is due to a slow clock, not to replayed data.

        It records the lag from the timestamp `time` to the monotonic arrival time `clock`. The
        answer is yes if this matches a lag that stayed the same for STEADY_SECONDS.
        """
        if len(self._lags) > MAX_METRICS:  # births have renamed them
            self._lags.clear()
        seconds = clock - time / SECOND
        lag = self._lags.setdefault(id, _Lag(seconds, clock))
        if abs(seconds - lag.seconds) > JITTER_SECONDS:
            lag.seconds, lag.since = seconds, clock
        elif clock >= lag.since + STEADY_SECONDS:
            lag.steady = seconds
        return lag.steady is not None and abs(seconds - lag.steady) <= MAX_SKEW / SECOND
