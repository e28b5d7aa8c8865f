"""The linear model that identifies a sensor's gains, and serves those that members must not learn.

An input is *governed* if its gain is bounded, if it moves in answer to lab results, or if it is an
estimate itself. Its effect is this model's gain times its response. Members never see it, and learn
what is left of the target, so no member can break a bound or unlearn a gain under feedback.

A category's indicators are governed too, so that a grade's offset is never taken for a shift or an
outlier. Members do see those, and learn what else differs between the grades.
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.gains.feedback import Feedback
from nowlab_models.gains.findings import Finding, examine
from nowlab_models.gains.posterior import (
    LIKELY_DISTURBANCES,
    GainPrior,
    Observations,
    fit_posterior,
)
from nowlab_models.gains.priors import bounded_mode, wide_stds
from nowlab_models.gains.risk import GainRisk, assess_risk

CONFOUNDED = ("feedback", "tied_to_feedback", "collinear")


@dataclass(frozen=True)
class GainFit:
    gains: Floats  # within their bounds; 0 for an input that is not governed
    findings: tuple[Finding, ...]
    risk: GainRisk
    controlled: bool  # a governed handle's gain is not settled


@dataclass(frozen=True)
class GainModel:
    """A Bayesian linear model of the target's steady-state gain for each examined input.

    Arrays have one entry for each of `tags`, and gains are per standard deviation.
    """

    tags: Ints  # the inputs that it examines
    bounds: Floats  # (2, tags)
    settling_times: Floats
    feedback: Feedback
    prior: GainPrior
    disturbances: Floats
    # Under feedback, results from before the library's newest. The handle's moves can only be
    # understood from the results that led to them, so these leave none out.
    earlier: Observations
    indicators: Bools
    # After a tuning on composites: what doubt about the delays adds to an estimate's variance, and
    # the standard deviation that a spot result is allowed beyond theirs.
    timing_variance: float = 0.0
    spot_allowance: float = 0.0
    estimated: Bools | bool = False  # the inputs that are estimates themselves

    @property
    def governed(self) -> Bools:
        """Marks the governed inputs: those whose effect on an estimate is this model's linear gain.

        They are the `hidden` inputs, and the 0/1 indicator columns of categories.
        """
        return self.hidden | self.indicators

    @property
    def hidden(self) -> Bools:
        """Marks the inputs that have a gain bound, are clearly under feedback, or are estimates.

        The ensemble's members do not see these inputs.
        """
        return (
            np.asarray(np.isfinite(self.bounds).any(axis=0) | self.feedback.governed)
            | self.estimated
        )

    def fit(self, rows: Observations) -> GainFit:
        """Returns the fitted gains, a finding on each, and the error risk of unidentified gains.

        The findings come from a fit with a wide prior, so from the data alone. The served gains
        come from a second fit with the model's prior, and are kept within their bounds.
        """
        rows = self.with_earlier(rows)
        alone = fit_posterior(rows, GainPrior.about_zero(wide_stds(rows)), self.disturbances)
        findings = examine(rows, alone, self.feedback, self.bounds, self.settling_times)
        tried = self.disturbances if self.governed.any() else alone.likeliest(LIKELY_DISTURBANCES)
        posterior = fit_posterior(rows, self.prior, tried)
        unknown = np.array([one.unidentified in CONFOUNDED for one in findings])
        unsettled = self.governed & [one.unidentified == "feedback" for one in findings]
        return GainFit(
            np.where(self.governed, bounded_mode(posterior, self.bounds), 0.0),
            findings,
            assess_risk(rows, posterior, unknown, unsettled, alone, self.bounds),
            bool(unsettled.any()),
        )

    def with_earlier(self, rows: Observations) -> Observations:
        """Returns the model's stored `earlier` results, followed by the `rows` drawn after them."""
        if not len(self.earlier.y):
            return rows
        return self.earlier + rows[rows.times > self.earlier.times[-1]]
