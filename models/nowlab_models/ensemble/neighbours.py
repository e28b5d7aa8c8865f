"""Picks the rows of a just-in-time model, from the library and the whole archive."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.metrics import median
from nowlab_models.ensemble.archive.rows import Archive
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import Space
from nowlab_models.preprocessing.responses import lab_interval

MEMORY = 60.0  # lab intervals, in which a result gets most of the way to being old
AGEINGS = (0.5, 0.0, 1.5)  # that members try, where all points have a total variance of 1
ALIGNED_ROWS = 40  # the newest that both hold, which put the archive on the library's level


@dataclass(frozen=True)
class Neighbours:
    """The labeled rows, from library and archive, among which a query's neighbours are found.

    A row's age is one more coordinate. It runs from 0 for the newest row to 1 for all old rows, so
    the archive's index can do without it.
    """

    space: Space
    memory: float  # seconds
    archive: Archive | None
    archived: Ints  # the keys of the library's rows that it holds
    level: float  # what its targets lack of the library's
    points: Floats = field(default_factory=lambda: np.empty(0))  # of the library's other rows
    targets: Floats = field(default_factory=lambda: np.empty(0))
    times: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, library: Library, space: Space, archive: Archive | None) -> "Neighbours":
        """Returns a set of neighbours that has the archive's rows, and no library rows yet.

        The archive's targets are shifted to match the library's, by their median difference on the
        newest results that both hold.
        """
        memory, keys = MEMORY * lab_interval(library.times), library.labels.keys
        if archive is None:
            return cls(space, memory, None, keys[:0], 0.0)
        shared, ours, theirs = np.intersect1d(keys, archive.labels.keys, return_indices=True)
        newest = np.argsort(ours)[-ALIGNED_ROWS:]
        differences = library.targets[ours[newest]] - archive.targets[theirs[newest]]
        return cls(space, memory, archive, shared, median(differences) if len(differences) else 0.0)

    def __len__(self) -> int:
        """Returns the count of rows, from the library and the archive together."""
        return len(self.targets) + (len(self.archive.targets) if self.archive else 0)

    def on(self, library: Library, choices: Sequence[Ints]) -> list["Neighbours"]:
        """Returns a copy for each set of library rows in `choices`, with those rows as neighbours.

        Rows that the archive already holds are left out, so that none counts twice.
        """
        points, own = (
            self.space.points(library.features),
            ~np.isin(library.labels.keys, self.archived),
        )
        kept = (rows[own[rows]] for rows in choices)
        return [
            replace(
                self, points=points[one], targets=library.targets[one], times=library.times[one]
            )
            for one in kept
        ]

    def nearest(self, point: Floats, count: int, ageing: float) -> tuple[Floats, Floats]:
        """Returns the `count` rows nearest to `point`, as (count, axes + 1), and their targets.

        The last column is a row's age, from 0 for the newest row towards `ageing` for old rows. The
        age adds to the distance.
        """
        points, targets, times = self.points, self.targets, self.times
        if (archive := self.archive) is not None:
            found = archive.nearest(point, count)
            points = np.concatenate([points, archive.points.take(found, axis=0)])
            targets = np.concatenate([targets, archive.targets[found] + self.level])
            times = np.concatenate([times, archive.labels.drawn[found]])
        ages = -ageing * np.expm1((times - times.max()) / self.memory)
        if len(points) > count:
            offsets = points - point
            kept = (np.vecdot(offsets, offsets) + ages * ages).argpartition(count)[:count]
            kept.sort()
            points, ages, targets = points.take(kept, axis=0), ages[kept], targets[kept]
        return np.concatenate([points, ages[:, None]], axis=1), targets


@dataclass(frozen=True)
class JustInTimeMember(Member):
    """A member that fits a local model on each query's neighbours, and then discards it."""

    neighbours: Neighbours
    ageing: float  # how far off an old row is for its age alone

    @abstractmethod
    def estimate(self, neighbours: Neighbours, point: Floats) -> float:
        """Predicts the target at `point` (axes,), by a local model of its nearest `neighbours`."""

    @property
    def rows_used(self) -> int:
        return len(self.neighbours)

    def predict(self, query: Query) -> float:
        """Predicts the target by a local model of the rows nearest to the query."""
        return self.estimate(self.neighbours, self.neighbours.space.points(query.features))

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Predicts each step's row, from the archive and the rows known when it was drawn."""
        known = self.neighbours.on(library, [step.visible for step in steps])
        points = (self.neighbours.space.points(library.features[step.row]) for step in steps)
        return np.array(list(map(self.estimate, known, points)))

    def fitted(self, library: Library) -> Self:
        """Returns a copy that picks neighbours from the library's trusted rows and the archive."""
        (known,) = self.neighbours.on(library, [np.flatnonzero(library.trusted)])
        return replace(self, neighbours=known)
