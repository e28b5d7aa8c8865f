"""Trains the fault classifier: propagate the labels, fit, and refine.

A view is one reading of every tag, such as its value or its recent spread. Each view has its
own classifier and their log densities are averaged: with a few labels a class, that estimates
far fewer numbers than one joint model would.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import softmax

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.methods.ddlp_sfda import ddlp
from nowlab_models.methods.ddlp_sfda.novelty import ClassBounds, fit_bounds, widen_for_drift
from nowlab_models.methods.ddlp_sfda.sfda import FisherBayes, class_scatter, fit_fisher_bayes

CHUNK = 2048
# Chosen on Tennessee Eastman runs (docs/methods/ddlp-sfda.md).
SETTLED = 1e-3  # refinement stops once no membership changes by more
FAINT = 0.1  # of a row's largest membership; smaller ones count as 0
FALSE_ALARMS = 0.01  # the share of healthy rows that one fault may claim
MAX_HANDICAP = 4.0  # in log odds, so that a few wrong labels cannot silence a fault
VALUE_FLOOR = 0.003  # the least variance of a z-scored reading within a class
UNUSABLE_WEIGHT = 0.01  # not zero, because a brief fault may have no usable row in a view


@dataclass(frozen=True)
class FaultSettings:
    neighbours: Annotated[int, Field(ge=2, le=50)] = 7
    alpha: Annotated[float, Field(ge=0, le=1e3)] = 0.5
    beta: Annotated[float, Field(ge=1e-3, le=1e3)] = 0.5
    dimension: Annotated[int, Field(ge=1, le=1000)] = 4
    width: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None  # δ²; None: from link lengths
    omega: Annotated[float, Field(ge=0, le=1)] = 0.98
    rank: Annotated[int, Field(ge=1, le=1000)] | None = None  # None is one direction a class
    refinements: Annotated[int, Field(ge=0, le=100)] = 20
    tails: Annotated[float, Field(ge=1, le=1e6)] | None = 4.0  # of Student's t; None is Gaussian


PAPER_SETTINGS = FaultSettings(width=500.0, omega=0.7, rank=4, refinements=0, tails=None)


@dataclass(frozen=True)
class Views:
    """Z-scored rows, each in one or more views: the tags' values, recent means, recent spreads.

    The first view is always usable.
    """

    scores: Floats  # (n, views, tags)
    usable: Bools  # (n, views)
    floors: tuple[float, ...]  # each view's least variance within a class

    @classmethod
    def plain(cls, rows: Floats) -> "Views":
        """Wraps z-scored rows (n, tags) as a single view, which is usable in every row."""
        return cls(rows[:, None], np.ones((len(rows), 1), dtype=bool), (VALUE_FLOOR,))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: slice | Ints | Bools) -> "Views":
        return Views(self.scores[which], self.usable[which], self.floors)

    @property
    def smoothest(self) -> Floats:
        """Returns the rows (n, tags) as recent means, or as values if that is the only view.

        This least noisy view is the one for the label graph.
        """
        return self.scores[:, min(1, len(self.floors) - 1)]


@dataclass(frozen=True)
class FaultModel:
    """A Fisher-Bayes classifier and novelty limits for each view."""

    classifiers: tuple[FisherBayes, ...]  # one a view
    bounds: tuple[ClassBounds, ...]
    tails: float | None

    def probabilities(self, rows: Views) -> Floats:
        """Returns class probabilities (n, classes), from log densities averaged over usable views.

        The class priors start equal, whatever the label counts.
        """
        densities = np.zeros((len(rows), len(self.classifiers[0].means)))
        weights = rows.usable / rows.usable.sum(axis=1, keepdims=True)
        for start in range(0, len(rows), CHUNK):
            part = slice(start, start + CHUNK)
            for view, classifier in enumerate(self.classifiers):
                seen = classifier.log_densities(rows.scores[part, view], self.tails)
                densities[part] += weights[part, view, None] * seen
        probabilities: Floats = softmax(densities, axis=1)
        return probabilities

    def novelty_score(self, rows: Views, classes: Ints) -> Floats:
        """Returns each row's distance from its class in `classes`; above 1 is outside the class.

        The largest score over the row's usable views counts.
        """
        novelty_score = np.zeros(rows.usable.shape)
        for label in np.unique(classes):
            members = classes == label
            for view, bounds in enumerate(self.bounds):
                novelty_score[members, view] = bounds.novelty_score(
                    rows.scores[members, view], label
                )
        worst: Floats = (novelty_score * rows.usable).max(axis=1)
        return worst

    def limiting_false_alarms(self, healthy: Views, faults: range) -> "FaultModel":
        """Returns a copy with each fault's prior lowered until few `healthy` rows get that fault.

        The aim is a share of FALSE_ALARMS. A fault that barely shows in the inputs would otherwise
        be diagnosed in half of healthy running.
        """
        if not len(healthy):
            return self
        logs = np.log(self.probabilities(healthy) + 1e-300)
        leads = logs[:, faults] - np.delete(logs, faults, axis=1).max(axis=1, keepdims=True)
        handicaps = np.zeros(logs.shape[1])
        handicaps[faults] = np.clip(np.quantile(leads, 1 - FALSE_ALARMS, axis=0), 0, MAX_HANDICAP)
        lowered = (replace(one, log_scales=one.log_scales - handicaps) for one in self.classifiers)
        return replace(self, classifiers=tuple(lowered))

    def allowing_drift(self, healthy: Views) -> "FaultModel":
        """Returns a copy with novelty limits widened by the drift in the time-ordered rows."""
        widened = (
            widen_for_drift(bounds, healthy.scores[usable, view], floor)
            for view, (bounds, usable, floor) in enumerate(
                zip(self.bounds, healthy.usable.T, healthy.floors, strict=True)
            )
        )
        return replace(self, bounds=tuple(widened))


def fit_memberships(rows: Views, memberships: Floats, settings: FaultSettings) -> FaultModel:
    """Fits a classifier and novelty limits for each view, to rows with soft class labels.

    `memberships` (n, classes) is each row's share in each class.
    """
    weights = np.where(rows.usable, 1.0, UNUSABLE_WEIGHT)
    # Heavy tails give distant rows a little of every class, which would widen each of them.
    memberships = np.where(memberships >= FAINT * memberships.max(axis=1)[:, None], memberships, 0)
    scatters = [
        class_scatter(rows.scores[:, view], memberships * weights[:, view, None])
        for view in range(len(rows.floors))
    ]
    rank = settings.rank or memberships.shape[1]
    return FaultModel(
        tuple(fit_fisher_bayes(scatter, settings.omega, rank) for scatter in scatters),
        tuple(map(fit_bounds, scatters, rows.floors)),
        settings.tails,
    )


def train(
    rows: Views, classes: Ints, settings: FaultSettings, healthy: Bools | None = None
) -> FaultModel:
    """Returns a fault model, trained by propagating the labels to all rows and then refining.

    The first `len(classes)` rows are labeled, with the classes 0..c-1. `healthy` rows stay in class
    0, but spread no label to their neighbours.
    """
    spread = ddlp.propagate(
        rows.smoothest,
        classes,
        settings.neighbours,
        settings.alpha,
        settings.beta,
        settings.dimension,
        settings.width,
    )
    return refine(rows, classes, ddlp.memberships_of(spread.scores, classes), settings, healthy)


def refine(
    rows: Views,
    classes: Ints,
    memberships: Floats,
    settings: FaultSettings,
    healthy: Bools | None = None,
) -> FaultModel:
    """Returns a model fitted by self-training, starting from these class `memberships`.

    Each round refits on the model's own probabilities for the unlabeled rows, until they stop
    changing or `settings.refinements` rounds have run.
    """
    memberships = pinned(memberships, classes, healthy)
    model = fit_memberships(rows, memberships, settings)
    for _ in range(settings.refinements):
        previous, memberships = memberships, pinned(model.probabilities(rows), classes, healthy)
        if np.abs(memberships - previous).max() < SETTLED:
            break
        model = fit_memberships(rows, memberships, settings)
    return model


def pinned(memberships: Floats, classes: Ints, healthy: Bools | None) -> Floats:
    """Returns `memberships` with labeled rows set to their class, and `healthy` ones to normal."""
    if healthy is not None:
        memberships = np.where(healthy[:, None], np.eye(memberships.shape[1])[0], memberships)
    return ddlp.pin_labeled(memberships, classes)
