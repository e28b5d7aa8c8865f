"""Reads a history as the tank's contents, going back as far as those still show."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from math import inf
from operator import attrgetter

from nowlab_models.data import History, Rows
from nowlab_models.preprocessing.memory_history import MappedHistory, take_rows
from nowlab_models.preprocessing.subsampling import TICK
from nowlab_models.tank.mixing import Contents, Mixer

TURNOVERS = 20.0  # after which 2e-9 of the contents is left
MOST_ROWS = 250_000  # that are read for one state; what came earlier counts as unknown
PAGE_ROWS = 4096
LEARNED_SHARE = 0.8  # of the contents, that must be known for a result to be learned from

_TIME = attrgetter("time")


class TankHistory(MappedHistory):
    """A history in which each input is replaced by its mean over the tank's contents.

    It caches the contents wherever it has read, so that it mixes each sample about once.
    """

    def __init__(self, history: History, mixer: Mixer, known: Iterable[Contents] = ()) -> None:
        """Wraps `history`, and seeds the cache with any contents that are already `known`."""
        super().__init__(history, self._mixed)
        self._unmixed, self._mixer = history, mixer
        self._known = sorted([Contents.unknown(len(mixer.rules)), *known], key=_TIME)

    def contents_before(self, time: float) -> Contents:
        """Returns the tank's contents after the last sample before `time`, and caches them.

        It reads back to the latest cached contents, and mixes forward from there. After TURNOVERS
        refills or MOST_ROWS rows it stops reading, and starts from unknown contents.
        """
        found = self._known[bisect_left(self._known, time, key=_TIME) - 1]
        pages, turnovers, size, count = [], 0.0, PAGE_ROWS // 16, 0
        while True:
            page = self._unmixed.before(time - TICK, size)
            pages.append(take_rows(page, slice(page.times.searchsorted(found.time, "right"), None)))
            if len(pages[-1]) < size:
                break
            turnovers, count = turnovers + self._mixer.turnovers(page), count + size
            time, size = float(page.times[0]), min(2 * size, PAGE_ROWS)
            if turnovers > TURNOVERS or count >= MOST_ROWS:
                found = self._known[0]
                break
        for page in reversed(pages):
            found = self._mixer.mix(page, found).last
        if found.time > -inf and len(pages[0]):
            insort(self._known, found, key=_TIME)
        return found

    def _mixed(self, rows: Rows) -> Rows:
        """Returns the rows with each input replaced by its mean over the tank's contents."""
        start = self.contents_before(float(rows.times[0])) if len(rows) else self._known[0]
        return self._mixer.rows(rows, self._mixer.mix(rows, start), LEARNED_SHARE)
