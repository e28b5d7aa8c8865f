"""Stepwise regression on terms, beside a level that drifts.

A term enters if it raises the marginal likelihood, which is the product of each result's
probability given the results before it. So it must predict later results, and not just fit them.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_triangular

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.gains.posterior import (
    GainPrior,
    Observations,
    disturbance_grid,
    fit_posterior,
    whiten,
)
from nowlab_models.gains.priors import wide_stds
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_models.selection.terms import Terms

PASSES = 3  # each with the drift that the pass before it left
EXPLAINED = 0.25  # the prior variance of a new term's effect, as a share of what is unexplained
FURTHER_TERM = 2.0  # the log odds that an input's second or later term must have, at most
# A missing input costs more than an idle one. So a free place goes to one with these log odds of
# an effect, and a t value that is at most so far below that of the input whose place it could take.
EVIDENT, RUNNER_UP = 1.0, 1.5
TIE = 0.1  # log odds, within which the first input wins, as among identical ones
RESULTS_A_TERM = 4
FAR_MISS = 5.0  # median misses, to which a result is pulled in
REDUNDANT = 1e-3  # a term of which the chosen ones leave less than this share adds nothing
WHITENED_TOGETHER = 4096  # columns


@dataclass(frozen=True)
class Wishes:
    """What the engineer asks of a shortlist. Inputs are indices."""

    most: int
    forced: frozenset[int] = frozenset()
    offered: int | None = None  # if only the first so many are; the rest come with a flow setting


@dataclass(frozen=True)
class Regression:
    """A least-squares fit of lab results on candidate terms, whitened for drift and centred.

    A term is a candidate column: one input at one delay, or its square. `chosen` lists terms'
    indices.
    """

    terms: Terms
    columns: np.ndarray  # (n, terms)
    squares: Floats  # (terms,)
    y: Floats
    pulls: Floats  # (terms,) each column times y
    drift: float  # its variance over the noise's
    _dots: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, terms: Terms, chosen: list[int]) -> "Regression":
        """Builds the regression on all terms, whitened for the drift that `chosen` terms leave.

        The drift is the likeliest one in a fit of the chosen terms. That fit's largest residuals
        are clipped, so that an outlier chooses no term.
        """
        times, values = terms.labels.drawn, terms.labels.values
        x = np.column_stack([0 * values, terms.columns[:, chosen]])
        rows = Observations(times, x, (values - values.mean()) / (values.std() or 1.0))
        prior, settings = (
            GainPrior.about_zero(wide_stds(rows)),
            disturbance_grid(lab_interval(times)),
        )
        posterior = fit_posterior(rows, prior, settings)
        setting, fitted = posterior.likeliest(1), x @ posterior.gains + posterior.intercept
        own = np.column_stack([np.ones(len(times)), fitted, rows.y - fitted])
        ones, fitted, misses = whiten(times, own, setting)[0][0].T
        if chosen:
            misses = misses.clip(*FAR_MISS * np.quantile(np.abs(misses), 0.6) * np.array([-1, 1]))
        ones /= np.linalg.norm(ones)
        columns = np.empty_like(terms.columns)
        for first in range(0, columns.shape[1], WHITENED_TOGETHER):
            part = slice(first, first + WHITENED_TOGETHER)
            [whitened] = whiten(times, terms.columns[:, part].astype(float), setting)[0]
            columns[:, part] = whitened - np.outer(ones, ones @ whitened)
        y = fitted + misses - ones * (ones @ (fitted + misses))
        squares = np.einsum("ij,ij->j", columns, columns, dtype=float)
        pulls = (y.astype(np.float32) @ columns).astype(float)
        return cls(terms, columns, squares, y, pulls, float(setting[0, 0]))

    def slopes(self, chosen: list[int]) -> Floats:
        """Returns the chosen terms' coefficients, in standard deviations of the results."""
        return np.asarray(np.linalg.lstsq(self.columns[:, chosen], self.y, rcond=1e-6)[0])

    def misfit(self, chosen: list[int]) -> float:
        """Returns the residual sum of squares of a fit on the chosen terms."""
        return float(np.square(self.y - self.columns[:, chosen] @ self.slopes(chosen)).sum())

    def log_odds(self, chosen: list[int]) -> Floats:
        """Returns the log odds (terms,) of adding each term, given that its input matters.

        They are the term's Bayes factor beside the `chosen` terms, times its prior among its
        input's terms. A term that only repeats the chosen ones gets -inf.
        """
        across, along = self._projected(chosen)
        left = self.squares - np.einsum("ij,ij->j", across, across)
        total = max(self.y @ self.y - along @ along, 1e-5 * (self.y @ self.y), 1e-200)
        prior, new = EXPLAINED * (1 + self.drift), left > REDUNDANT * self.squares + 1e-6
        left = np.maximum(left, 0.0)
        share = (self.pulls - along @ across) ** 2 / (left + 1 / prior) / total
        fit = -(len(self.y) - len(chosen) - 1) * np.log1p(-np.minimum(share, 1 - 1e-6))
        return np.where(new, (fit - np.log1p(prior * left)) / 2 + self.terms.log_priors, -np.inf)

    def likeness(self, term: int, given: list[int]) -> Floats:
        """Returns every term's squared partial correlation with `term`, given the `given` terms."""
        across = self._projected(given)[0]
        left = np.maximum(self.squares - np.square(across).sum(axis=0), REDUNDANT * self.squares)
        shared = self._dots_of(term) - across[:, term] @ across
        return np.asarray(shared**2 / (left * left[term] + 1e-12))

    def _projected(self, chosen: list[int]) -> tuple[Floats, Floats]:
        """Projects all columns and y onto an orthonormal basis of the k chosen terms.

        Returns the columns' coordinates (k, terms) and y's coordinates (k,).
        """
        if not chosen:
            return np.empty((0, len(self.squares))), np.empty(0)
        dots = np.array([self._dots_of(term) for term in chosen])
        gram = dots[:, chosen] + np.diag(1e-5 * self.squares[chosen] + 1e-9)
        inverse = solve_triangular(np.linalg.cholesky(gram), np.eye(len(chosen)), lower=True)
        return inverse @ dots, inverse @ self.pulls[chosen]

    def _dots_of(self, term: int) -> Floats:
        """Returns the dot product of one term's column with every column, and caches it."""
        if term not in self._dots:
            self._dots[term] = (self.columns[:, term].copy() @ self.columns).astype(float)
        return self._dots[term]


def search(terms: Terms, wishes: Wishes) -> tuple[Regression, list[int]]:
    """Chooses terms by stepwise regression, and returns the regression and the terms' indices.

    In each of up to PASSES passes, terms are added greedily. Then each input's terms are taken out
    and chosen anew, given the other inputs.
    """
    chosen: list[int] = []
    for _ in range(PASSES):
        regression, before = Regression.of(terms, chosen), set(chosen)
        chosen = _grown(regression, chosen, wishes)
        for owner in inputs_of(terms, chosen):
            others = [term for term in chosen if terms.owners[term] != owner]
            chosen = _grown(regression, others, wishes)
        if set(chosen) == before:
            break
    return regression, chosen


def inputs_of(terms: Terms, chosen: list[int]) -> list[int]:
    """Returns the distinct indices of the inputs that the `chosen` terms are made from."""
    return list(dict.fromkeys(terms.owners[chosen].tolist()))


def best_addition(
    regression: Regression, chosen: list[int], costs: Floats
) -> tuple[int, float] | None:
    """Returns the term to add next and its input's net log odds, or None if all inputs are barred.

    The term is the best one of the input whose log odds, minus its entry in `costs` (inputs,), are
    highest. An infinite cost bars an input.
    """
    odds, owners = regression.log_odds(chosen), regression.terms.owners
    totals = _by_input(odds, owners, len(costs)) - costs
    if (top := totals.max()) == -np.inf:
        return None
    own = np.flatnonzero(owners == np.argmax(totals >= top - TIE))
    return int(own[odds[own].argmax()]), float(top)


def runners_up(regression: Regression, chosen: list[int], wishes: Wishes) -> list[int]:
    """Returns inputs that narrowly missed being chosen, to fill the shortlist's free places.

    Each input is tried beside the chosen inputs, and in the place of each. It needs log odds above
    EVIDENT, and a t value within RUNNER_UP of the winning one. The closest comes first, and near
    copies of a listed input are left out.
    """
    terms, present = regression.terms, inputs_of(regression.terms, chosen)
    behind = np.full(terms.inputs, np.inf)
    for owner in (None, *present):
        others = [term for term in chosen if terms.owners[term] != owner]
        own = _by_input(regression.log_odds(others), terms.owners, terms.inputs)
        rival = max(_entry(terms, wishes), 0.0 if owner is None else own[owner])
        shortfalls = np.sqrt(2 * rival) - np.sqrt(2 * np.maximum(own, 0.0))
        behind = np.minimum(behind, np.where(own > EVIDENT, shortfalls, np.inf))
    found: list[int] = []
    for owner in np.argsort(behind, kind="stable").tolist():
        if behind[owner] > RUNNER_UP or len({*present, *wishes.forced, *found}) >= wishes.most:
            break
        if not terms.repeating({*present, *wishes.forced, *found})[owner]:
            found.append(owner)
    return found


def _by_input(log_odds: Floats, owners: Ints, count: int) -> Floats:
    """Returns each input's log odds (count,), as the log-sum-exp of its terms' log odds.

    `owners` gives each term's input.
    """
    tops = np.full(count, -np.inf)
    np.maximum.at(tops, owners, log_odds)
    shares = np.exp(np.maximum(log_odds - np.maximum(tops, -1e300)[owners], -50.0))
    return np.asarray(tops + np.log(np.bincount(owners, shares, count) + 1e-300))


def _entry(terms: Terms, wishes: Wishes) -> float:
    """Returns the log odds that a new input must exceed to be chosen.

    They are the prior odds against any one input, if `wishes.most` of all inputs matter.
    """
    return float(np.log(max(terms.inputs / wishes.most - 1, 1)))


def _grown(regression: Regression, chosen: list[int], wishes: Wishes) -> list[int]:
    """Returns the `chosen` regression terms plus more, added by forward selection.

    A term's input needs log odds above a threshold: the prior odds against a new input, 0 for a
    forced one, and at most FURTHER_TERM for one already chosen. No input is added beyond
    `wishes.most`, nor is a near copy of a listed one.
    """
    terms, chosen = regression.terms, list(chosen)
    while len(chosen) < max(len(regression.y) // RESULTS_A_TERM, 2):
        present = inputs_of(terms, chosen)
        taken, entry = {*present, *wishes.forced}, _entry(terms, wishes)
        costs = np.where(terms.repeating(taken) | (len(taken) >= wishes.most), np.inf, entry)
        costs[list(wishes.forced)] = 0.0
        costs[present] = min(FURTHER_TERM, entry)
        found = best_addition(regression, chosen, costs)
        if found is None or found[1] < 0:
            break
        chosen.append(found[0])
    return chosen
