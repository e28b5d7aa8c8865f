"""What screening finds, and what would mend it."""

from dataclasses import dataclass
from typing import Literal, get_args

# The gravest first: what teaches a model something wrong comes before what only wastes its time.
Kind = Literal[
    "lab_clock",
    "stop",
    "rescaled",
    "doubtful_result",
    "stuck",
    "filled",
    "start_up",
    "gap",
    "standby",
    "duplicate",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
NAMED_TAGS = 4  # in one sentence


@dataclass(frozen=True)
class Flaw:
    """One finding of screening. The fields from `excluded` on make up its remedy."""

    kind: Kind
    message: str
    tags: tuple[str, ...] = ()
    span: tuple[float, float] | None = None  # seconds, with both ends
    excluded: tuple[str | None, ...] = ()  # the tags to leave out over the span; None is all
    dropped: tuple[str, ...] = ()  # inputs
    summed: bool = False  # the sum of the dropped inputs takes their place
    floors: tuple[tuple[str, float], ...] = ()  # the plant runs while each tag is above its number
    result_shift: float = 0.0  # seconds to add to the stated times of the lab's results

    @property
    def rank(self) -> tuple[int, float]:
        """Returns a sort key that puts the most serious kind first, and then the longest span."""
        return KINDS.index(self.kind), self.span[0] - self.span[1] if self.span else -float("inf")


def listed(names: tuple[str, ...]) -> str:
    """Joins names as in "A, B and C", or as in "A, B, C and 5 more tags" if there are many."""
    if len(names) > NAMED_TAGS:
        return f"{', '.join(names[: NAMED_TAGS - 1])} and {len(names) - NAMED_TAGS + 1} more tags"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
