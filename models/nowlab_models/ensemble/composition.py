"""Which members an ensemble has, and how the methods that it serves are made from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.neighbours import Neighbours
from nowlab_models.ensemble.projection import Space
from nowlab_models.gains.model import GainModel
from nowlab_models.preprocessing.dynamics import Dynamics
from nowlab_models.preprocessing.profile import Profile
from nowlab_models.preprocessing.training_inputs import Pool

VARIANCE_MODEL = "drift_gp"  # the member that every ensemble has
VARIANCE_MODEL_WEIGHT = 3.0  # chosen with the other prior weights, on the replay cases
CLEARLY_BETTER = 0.96  # of the squared error; a smaller gain on 40 results is noise
OUT_OF_DATE = 0.5  # the same, for giving up the archive, whose rare rows those seldom test

Candidate = TypeVar("Candidate", bound=Member)


@dataclass(frozen=True)
class TuningContext:
    """What a member may use to choose its settings."""

    spec: SensorSpec
    library: Library
    dynamics: Dynamics
    gain_model: GainModel
    profile: Profile
    space: Space  # a few coordinates for the library's features
    neighbours: Neighbours  # the whole history, for a member that picks its rows for each query
    validation: Sequence[Step]  # the newest results, each with those that were known before it
    draw_pool: Callable[[], Pool]
    stacked: bool  # the member is one of many, so it should be quick
    members: Mapping[str, Member]  # those that are tuned so far, its fallback among them
    _losses: dict[int, tuple[Member, float]] = field(default_factory=dict)

    @cached_property
    def pool(self) -> Pool:
        """Returns a sample of unlabeled rows, which is read from the history on first use."""
        return self.draw_pool()

    def best_of(self, candidates: Iterable[Candidate]) -> Candidate:
        """Returns the candidate with the least error on the validation results.

        A later candidate must be CLEARLY_BETTER than the best so far, so list the smoothest first.
        """
        best, *others = candidates
        for member in others:
            if self._loss(member) < CLEARLY_BETTER * self._loss(best):
                best = member
        return best

    def just_in_time(self, tune: Callable[[Neighbours], Candidate]) -> Candidate:
        """Returns a member tuned on all results, or on the library's alone if that is far better.

        `tune` makes the member from a set of neighbours. The archive of older results is left out
        if that cuts the squared validation error to under OUT_OF_DATE of what it was. That happens
        when, say, a tag that never moved begins to matter.
        """
        member = tune(self.neighbours)
        if self.neighbours.archive is None:
            return member
        recent = tune(Neighbours.of(self.library, self.space, None))
        return recent if self._loss(recent) < OUT_OF_DATE * self._loss(member) else member

    def _loss(self, member: Member) -> float:
        """Returns a member's sum of squared errors on the trusted validation results, cached."""
        if id(member) not in self._losses:
            steps = [step for step in self.validation if self.library.trusted[step.row]]
            truth = self.library.targets[[step.row for step in steps]]
            loss = np.sum((member.predict_steps(self.library, steps) - truth) ** 2)
            self._losses[id(member)] = member, float(loss)  # kept, so that its id stays its own
        return self._losses[id(member)][1]


@dataclass(frozen=True)
class MemberSpec:
    """How to make one member."""

    name: str
    # Gets the params that the user fixed. None leaves the member out.
    tune: Callable[[TuningContext, Mapping[str, Any]], Member | None]
    prior_weight: float = 0.0  # in a stack, before any errors are known; 0 keeps it out
    semi_supervised: bool = False  # it needs unlabeled rows
    # The same member without pseudo-labels. It takes this one's place while they do harm.
    fallback: "MemberSpec | None" = None


@dataclass(frozen=True)
class Composition:
    """The part of a blueprint that a trained model keeps."""

    served: tuple[str, ...]  # methods, the model's own first
    stacked: bool  # its own method is a weighted mean of the members
    prior_weights: dict[str, float]  # by member
    fallbacks: dict[str, str]  # by member


@dataclass(frozen=True)
class Blueprint:
    """The ensemble to train."""

    members: tuple[tuple[MemberSpec, Mapping[str, Any]], ...]  # each with its fixed params
    served: tuple[str, ...]
    stacked: bool

    @property
    def composition(self) -> Composition:
        """Returns the part of this blueprint that a trained model stores.

        That is the methods it answers for, and the members' prior weights and fallbacks. The
        weights include that of the main GP, which every ensemble has.
        """
        specs = [spec for spec, _ in self.members]
        weights = {spec.name: spec.prior_weight for spec in specs}
        fallbacks = {spec.name: spec.fallback.name for spec in specs if spec.fallback}
        weights[VARIANCE_MODEL] = VARIANCE_MODEL_WEIGHT
        return Composition(self.served, self.stacked, weights, fallbacks)

    @property
    def needs_unlabeled(self) -> bool:
        """Says whether the model's own method is semi-supervised, and so needs unlabeled rows."""
        return any(s.semi_supervised and s.name == self.served[0] for s, _ in self.members)
