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
        """Records a metric's lag, and says whether a slow clock, not a replay, explains the lag.

        `time` is the value's timestamp, and `clock` the monotonic time of its arrival. Their
        difference must match a lag that has stayed the same for STEADY_SECONDS.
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
