"""A bounded queue of samples that wait to be stored."""

from collections import deque

from nowlab.messages.events import TagEvent

MAX_EVENTS = 200_000
EVENTS_AT_ONCE = 10_000


class SampleBuffer:
    """Holds up to MAX_EVENTS readings. In a long database outage, the oldest are dropped."""

    def __init__(self) -> None:
        self._samples: deque[list[TagEvent]] = deque()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, sample: list[TagEvent]) -> int:
        """Queues a sample, and returns how many old readings were dropped to make room."""
        self._samples.append(sample)
        self._size += len(sample)
        dropped = 0
        while self._size > MAX_EVENTS and len(self._samples) > 1:
            dropped += len(self._pop())
        return dropped

    def take(self, wanted: int = EVENTS_AT_ONCE) -> list[TagEvent]:
        """Removes the oldest samples and returns their readings, up to about `wanted` readings.

        A sample is never split, so the last one may exceed that number.
        """
        events: list[TagEvent] = []
        while self._samples and len(events) < wanted:
            events += self._pop()
        return events

    def put_back(self, events: list[TagEvent]) -> None:
        """Puts readings back at the front of the queue, as one sample, to be taken next."""
        self._samples.appendleft(events)
        self._size += len(events)

    def _pop(self) -> list[TagEvent]:
        """Removes and returns the oldest sample."""
        self._size -= len(self._samples[0])
        return self._samples.popleft()
