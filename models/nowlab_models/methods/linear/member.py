"""Bayesian linear regression on each input's response, with a drifting disturbance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.gains.posterior import (
    LIKELY_DISTURBANCES,
    GainPrior,
    Observations,
    Posterior,
    fit_posterior,
)
from nowlab_models.gains.priors import relevance_stds


@dataclass(frozen=True)
class LinearMember(Member):
    """A linear model of the inputs' responses. The ensemble adds the governed inputs' effect."""

    drifts: ClassVar[bool] = True
    columns: Ints  # of the features
    prior: GainPrior
    disturbances: Floats
    posterior: Posterior

    def predict(self, query: Query) -> float:
        """Returns the intercept, plus the disturbance at the query's time, plus gains . inputs."""
        found = self.posterior
        level = found.intercept + found.disturbance_at(query.time)
        return level + float(query.features[self.columns] @ found.gains)

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Returns a backtest prediction for each lab result in `steps`.

        Each comes from a refit on the trusted results that were known when its sample was drawn.
        """
        return np.array(
            [self._on(library, s.visible).predict(Query.of(library, s.row)) for s in steps]
        )

    def fitted(self, library: Library) -> "LinearMember":
        """Returns a copy fitted on the library's trusted rows."""
        return self._on(library, np.flatnonzero(library.trusted))

    def linear_form(self) -> tuple[float, Floats]:
        """Returns the fitted intercept and gains."""
        return self.posterior.intercept, self.posterior.gains

    def _on(self, library: Library, rows: Ints) -> "LinearMember":
        """Returns a copy fitted on these rows of the library."""
        observed = _observations(library, rows, self.columns)
        return replace(self, posterior=fit_posterior(observed, self.prior, self.disturbances))


def tune_linear(context: TuningContext, _: Mapping[str, Any]) -> LinearMember:
    """Returns a linear member fitted on the trusted rows, with a prior that shrinks weak gains.

    Inputs whose effect the separate gain model supplies, such as bounded ones, get a gain of 0.
    """
    columns, gain_model = context.dynamics.examined_columns, context.gain_model
    rows = _observations(context.library, np.flatnonzero(context.library.trusted), columns)
    stds = relevance_stds(rows, gain_model.disturbances, gain_model.feedback.reacting)
    prior = GainPrior.about_zero(stds * ~gain_model.governed)
    posterior = fit_posterior(rows, prior, gain_model.disturbances)
    return LinearMember(columns, prior, posterior.likeliest(LIKELY_DISTURBANCES), posterior)


def _observations(library: Library, rows: Ints, columns: Ints) -> Observations:
    """Returns these library rows' times, feature `columns` and targets, sorted by time."""
    x = library.features[np.ix_(rows, columns)]
    return Observations.of(library.times[rows], x, library.targets[rows])
