"""What a host knows of one edge node, from its messages in the order of their sequence numbers."""

import math
from collections.abc import Callable

from nowlab.connectors.sparkplug.clock_lags import ClockLags
from nowlab.connectors.sparkplug.messages import (
    BD_SEQ,
    SEQUENCE,
    Topic,
    decode,
    find_metric,
    require_few,
)
from nowlab.connectors.sparkplug.metrics import MetricSet, MetricState, PastValue
from nowlab.connectors.sparkplug.schema import DataType, Proto
from nowlab.connectors.sparkplug.values import number_of
from nowlab.errors import RefusalError

KINDS = ("NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH")
REORDER_SECONDS = 2  # for a message that is overtaken, and for devices to follow a rebirth
ANSWER_SECONDS = 10  # for a node to show that it has outlived a death with another bdSeq
_UNTIL_BIRTH = "Its metrics have no reading until its next birth."


class EdgeNode:
    """Tracks a node's metrics, which are known from a birth on, while no message is missed.

    `clock` is a monotonic time in seconds. `note` is given an audit action and a message.
    """

    def __init__(self, id: str, note: Callable[[str, str], None]) -> None:
        self.id = id
        self.wants_birth = True
        self.dead = False  # by its own word
        self.changes = 0  # counts the changes of which metrics there are
        self.past: list[PastValue] = []  # historical values, for the caller to take
        self.lost_past = 0  # those that came while the metrics were not known
        self._note = note
        self._lags = ClockLags()
        self._devices: dict[str, MetricSet] = {}  # "" is the node itself
        self._unconfirmed: set[str] = set()  # devices that have yet to follow a rebirth
        self._bd_seq: float | None = None
        self._last: tuple[Topic, Proto] | None = None
        self._seq = 0  # the next one
        self._early: dict[int, tuple[Topic, Proto]] = {}  # by seq
        self._gap_ends = self._rebirth_ends = self._doubt_ends = math.inf

    @property
    def born(self) -> bool:
        """Says whether the node's metrics are known, from a birth message that still holds."""
        return bool(self._devices)

    def metrics(self) -> dict[str, MetricState]:
        """Returns the metrics of the node and of its living devices, by id."""
        return {id: state for one in self._devices.values() for id, state in one.states.items()}

    def receive(self, topic: Topic, content: bytes, clock: float) -> None:
        """Applies one Sparkplug message of the node or its devices to the known metrics.

        An unusable message is logged, and all metrics are forgotten until the next birth.
        """
        self.expire(clock)
        if not content and not topic.kind.endswith("DEATH"):  # it clears a retained message
            return
        try:
            payload = decode(content)
            if topic.kind == "NBIRTH":
                self._handle_birth(topic, payload, clock)
            elif topic.kind == "NDEATH":
                self._handle_death(payload, clock)
            elif not self.born:
                self.wants_birth, self.dead = True, False
                self.lost_past += _count_historical(payload)
            elif (topic, payload) != self._last:  # or the broker has sent it twice
                self._enqueue(topic, payload, clock)
        except RefusalError as error:
            self._forget()
            self._note("connector.refused", f"{topic}: {error.detail} {_UNTIL_BIRTH}")

    def expire(self, clock: float) -> None:
        """Drops the metrics whose timeout has passed by the monotonic time `clock`.

        All go if a gap in the sequence stays open, or the node is silent after an NDEATH with the
        wrong bdSeq. A device goes if it sent no new birth after the node's rebirth.
        """
        if clock >= self._gap_ends:
            self._handle_missed_message()
        if clock >= self._doubt_ends:
            self._forget()
            self._note("connector.source", f"{self.id} seems dead. {_UNTIL_BIRTH}")
        if clock >= self._rebirth_ends:
            self._rebirth_ends = math.inf
            for device in list(self._unconfirmed):
                self._remove(device)

    def _handle_birth(self, topic: Topic, payload: Proto, clock: float) -> None:
        """Replaces the node's metrics with those of an NBIRTH, and restarts the sequence count.

        In a rebirth of the same session, devices keep their values for REORDER_SECONDS, so that no
        sample lacks them before their own births come.
        """
        bd_seq = _bd_seq(payload)
        goes_on = bd_seq == self._bd_seq and not self._early
        kept = {name: one for name, one in self._devices.items() if name and goes_on}
        self._forget()
        self._devices, self._unconfirmed = kept, set(kept)
        self._bd_seq, self._rebirth_ends = bd_seq, clock + REORDER_SECONDS
        self._declare("", payload, clock)
        self.wants_birth = self.dead = False
        self._seq, self._last = (payload.seq + 1) % SEQUENCE, (topic, payload)

    def _handle_death(self, payload: Proto, clock: float) -> None:
        """Handles an NDEATH: forgets the node's metrics and marks the node dead.

        If the message's bdSeq differs from the birth's, it only asks for a rebirth, and gives the
        node ANSWER_SECONDS to show that it is alive.
        """
        bd_seq = _bd_seq(payload)
        if self.born and None not in (bd_seq, self._bd_seq) and bd_seq != self._bd_seq:
            # The late will of an earlier session, or that of a node that counts wrongly.
            self.wants_birth = True
            self._doubt_ends = min(self._doubt_ends, clock + ANSWER_SECONDS)
        else:
            self._forget()
            self.wants_birth, self.dead = False, True
            self._note("connector.source", f"{self.id} has gone offline. {_UNTIL_BIRTH}")

    def _enqueue(self, topic: Topic, payload: Proto, clock: float) -> None:
        """Queues a message by its sequence number, and applies all that are now next in order.

        A number that is already past or queued counts as a missed message, which drops all metrics.
        """
        self._last, self._doubt_ends = (topic, payload), math.inf
        ahead = (payload.seq - self._seq) % SEQUENCE
        if ahead >= SEQUENCE // 2 or payload.seq in self._early:
            self.lost_past += _count_historical(payload)
            self._handle_missed_message()
            return
        self._early[payload.seq] = topic, payload
        while self._seq in self._early:
            message, self._seq = self._early.pop(self._seq), (self._seq + 1) % SEQUENCE
            self._apply(*message, clock)
        self._gap_ends = min(self._gap_ends, clock + REORDER_SECONDS) if self._early else math.inf

    def _apply(self, topic: Topic, payload: Proto, clock: float) -> None:
        """Applies a device's birth or death, or a data message, to the known metrics.

        Data from a device that has sent no birth are dropped, and a rebirth is asked for.
        """
        path = self._path(topic.device)
        if topic.kind == "DBIRTH":
            self._declare(topic.device, payload, clock)
        elif topic.kind == "DDEATH":
            self._remove(topic.device)
            self._note("connector.source", f"{path} has gone offline. {_UNTIL_BIRTH}")
        elif topic.device not in self._devices or topic.device in self._unconfirmed:
            self._remove(topic.device)
            self.wants_birth = True
            self.lost_past += _count_historical(payload)
            self._note("connector.source", f"{path} sends data without a birth.")
        else:
            past, faults = self._devices[topic.device].update(payload, clock)
            self.past += past
            for fault in faults:
                self.wants_birth = True
                self._note("connector.source", fault)

    def _declare(self, device: str, birth: Proto, clock: float) -> None:
        """Replaces a device's metrics with those of its birth, and keeps any historical values."""
        self._remove(device)
        self._devices[device] = metrics = MetricSet(self._path(device), self._lags)
        self.past += metrics.declare(birth, clock)
        require_few(sum(max(len(one.states), 1) for one in self._devices.values()))

    def _path(self, device: str) -> str:
        """Returns GROUP/NODE/DEVICE, or GROUP/NODE for the node itself (device "")."""
        return f"{self.id}/{device}" if device else self.id

    def _remove(self, device: str) -> None:
        """Forgets a device and its metrics, and counts that as a change."""
        self._devices.pop(device, None)
        self._unconfirmed.discard(device)
        self.changes += 1

    def _handle_missed_message(self) -> None:
        """Logs that a message was missed, and forgets all metrics until the next birth."""
        self._forget()
        self._note("connector.source", f"A message of {self.id} was missed. {_UNTIL_BIRTH}")

    def _forget(self) -> None:
        """Drops all the metrics and waiting messages, until the next birth."""
        self.lost_past += sum(_count_historical(payload) for _, payload in self._early.values())
        self._devices, self._unconfirmed, self._early = {}, set(), {}
        self._gap_ends = self._rebirth_ends = self._doubt_ends = math.inf
        self.wants_birth = True
        self.changes += 1


def _bd_seq(payload: Proto) -> float | None:
    """Returns the payload's bdSeq, the number that ties a death to its birth, or else None."""
    metric = find_metric(payload, BD_SEQ)
    number = math.nan if metric is None else number_of(metric, DataType.UINT64)
    return None if math.isnan(number) else number


def _count_historical(payload: Proto) -> int:
    """Counts the payload's historical values."""
    return sum(metric.is_historical for metric in payload.metrics)
