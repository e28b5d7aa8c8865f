"""Turns work away early, so that overload never becomes an endless queue."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from nowlab.errors import OverloadedError, TooFrequentError

SMALL_BODY_BYTES = 32 * 2**10


class RateLimit:
    """Limits each API key's requests a second, by a token bucket. For the event loop only.

    A bucket holds one second's worth of requests.
    """

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._size = max(per_second, 1.0)
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, name: str) -> None:
        """Counts one request of the key `name`. Raises TooFrequentError if over the rate limit."""
        present = time.monotonic()
        tokens, last_spent = self._buckets.get(name, (self._size, present))
        tokens = min(tokens + (present - last_spent) * self._rate, self._size)
        if tokens < 1:
            raise TooFrequentError(
                f"A key may send {self._rate:g} requests a second. Send batches."
            )
        self._buckets[name] = tokens - 1, present


class Capacity:
    """Limits how many pieces of work run at once to `size`. For the event loop only."""

    def __init__(self, size: int, what: str) -> None:
        self._free = size
        self._refusal = f"The service is busy with {size} {what}. Send it again shortly."

    @contextmanager
    def place(self) -> Iterator[None]:
        """Holds one concurrency slot during the block. Raises OverloadedError if none is free."""
        if not self._free:
            raise OverloadedError(self._refusal)
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


class ByteBudget:
    """Counts the bytes still free for large request bodies in memory. For the event loop only."""

    def __init__(self, size: int) -> None:
        self.free = size


class Room:
    """The bytes that one request has reserved from a ByteBudget, given back on exit.

    Small bodies reserve nothing, so a backfill cannot starve live requests.
    """

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._taken = 0

    def __enter__(self) -> "Room":
        return self

    def __exit__(self, *_: object) -> None:
        """Gives the reserved bytes back to the budget."""
        self._budget.free += self._taken

    def grow_to(self, size: int) -> None:
        """Raises the reservation to `size` bytes. Raises OverloadedError if too few are free.

        A size up to SMALL_BODY_BYTES reserves nothing.
        """
        more = size - self._taken
        if size <= SMALL_BODY_BYTES or more <= 0:
            return
        if more > self._budget.free:
            raise OverloadedError("The service is busy with large bodies. Send it again shortly.")
        self._budget.free -= more
        self._taken = size
