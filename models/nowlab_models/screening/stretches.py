"""Turns the bad stretches of single tags into findings, with one for those that happen together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nowlab_models.reasons import duration
from nowlab_models.screening.findings import Flaw, Kind, listed
from nowlab_models.screening.survey import DataSurvey

TOGETHER = 0.9  # the share of their time that two stretches of one event have in common
NEARLY_ALL = 0.8  # of the tags
MOSTLY = 0.5  # of the history; a tag that is bad for longer is no use as an input


@dataclass(frozen=True)
class BadStretch:
    tag: int
    first: int  # rows, both included
    last: int
    detail: str = ""  # what the message says of this tag alone


@dataclass(frozen=True)
class StretchFinder:
    """One kind of fault of a single tag. Its sentences take `tags`, `length` and `detail`."""

    kind: Kind
    find: Callable[[DataSurvey, int], list[BadStretch]]
    of_one: str
    of_several: str


def flaws_of(
    survey: DataSurvey, finder: StretchFinder, stretches: list[BadStretch]
) -> Iterator[Flaw]:
    """Yields one finding for each group of bad `stretches` that cover nearly the same time.

    The remedy excludes those tags for that time, or the whole sample if nearly all tags are bad. An
    input that is bad for most of the history is dropped instead, unless that would leave none.
    """
    bad = np.zeros(len(survey.tags))
    for one in stretches:
        bad[one.tag] += (one.last - one.first + 1) / len(survey.times)
    for event in _events(stretches):
        first, last = min(one.first for one in event), max(one.last for one in event)
        tags = sorted({one.tag for one in event})
        names, everything = survey.names(tags), len(tags) > max(NEARLY_ALL * len(survey.tags), 1)
        message = (finder.of_one if len(tags) == 1 else finder.of_several).format(
            tags=listed(names), length=duration(survey.length(first, last)), detail=event[0].detail
        )
        useless = [at for at in tags if bad[at] > MOSTLY and at in survey.inputs]
        dropped = survey.names(useless) if len(useless) < len(survey.inputs) else ()
        excluded = tuple(name for name in names if name not in dropped)
        whole = everything and not dropped
        span = survey.span(first, last)
        yield Flaw(finder.kind, message, names, span, (None,) if whole else excluded, dropped)


def _events(stretches: list[BadStretch]) -> Iterator[list[BadStretch]]:
    """Groups the stretches that cover nearly the same time, and yields each group."""
    ordered = sorted(stretches, key=lambda one: one.first - one.last)
    firsts, lasts = np.array([(one.first, one.last) for one in ordered]).reshape(-1, 2).T
    free = np.ones(len(ordered), bool)
    for at, longest in enumerate(ordered):
        if free[at]:
            shared = np.minimum(lasts, longest.last) - np.maximum(firsts, longest.first)
            alike = free & (shared + 1 >= TOGETHER * (longest.last - longest.first))
            alike &= shared >= 0
            free &= ~alike
            yield [ordered[one] for one in np.flatnonzero(alike)]
