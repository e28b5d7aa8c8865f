"""Gives every input one dead time and lag, by its fit beside all the other inputs.

Inputs start with the shape that suits all of them best. One gets its own only on evidence, since
the best of many shapes would find an effect in noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import correlations
from nowlab_models.core.warp import Warp
from nowlab_models.data import Declaration
from nowlab_models.gains.posterior import GainPrior, Observations, fit_posterior, whiten
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.responses import (
    FINE_LAG_SHARES,
    LAG_SHARES,
    Delay,
    Shapes,
    filter_weights,
    find_responses,
)

OWN_LOG_ODDS = 1.0  # that an input's own shape must have over the one that it has
SWEEPS = 2
LINKED = 0.7  # the correlation from which two inputs are offered one delay
OBJECTION = 3.0  # the log odds with which the data refuse that
REDUNDANT = 0.98  # and from which they get it anyway, since either could be the other
LAG_FRACTIONS = np.linspace(0.03, 0.93, 19)  # of the total delay, that are tried on composites
LAG_POWER, DOUBT_POWER = 2.0, 0.5  # of that fraction in the prior: for the choice, and its doubt
TIMING_ALLOWANCE = 1.5  # each delay is doubted as if the others were known; chosen on simulations
SHORT = 0.08  # of the longest lag: the prior mean of a delay in history under control


def find_delays(
    grid: LagGrid,
    declared: Sequence[Declaration],
    times: Floats,
    lagged_inputs: Floats,
    y: Floats,
    prior: GainPrior,
    disturbances: Floats,
    search: bool,
    controlled: bool,
    categories: Sequence[list[int]] = (),
    averaged: bool = False,
) -> list[Delay]:
    """Returns the dead time and lag of each input, from z-scores (n, lags, inputs) and targets.

    It finds the one delay that suits all inputs best, lets each input take its own where the fit is
    clearly better, and then gives correlated inputs the same delay. Declared dead times and lags
    are kept, and without `search` all others are 0.

    `controlled` says that the history is under feedback, and `averaged` that the results are
    composites. Each of `categories` lists indicators that change together, and so share a delay.
    """
    delays = [_as_declared((0.0, 0.0), one) for one in declared]
    if not search:
        return delays
    order = np.argsort(times, kind="stable")
    times, lagged_inputs, y = times[order], lagged_inputs[order], y[order]
    coarse = Shapes.of(grid, np.r_[grid.lags[:8], grid.lags[8::4]], LAG_SHARES)
    every = Shapes.of(grid, np.r_[grid.lags[:24], grid.lags[24::3]], FINE_LAG_SHARES)
    if averaged:
        every = _favouring_lags(grid, LAG_POWER)
    if controlled:
        coarse, every = _favouring_short(grid, coarse), _favouring_short(grid, every)

    def regression() -> _Regression:
        """Returns the regression, whitened for the likeliest disturbance at the current delays."""
        rows = Observations(times, filtered(grid, delays, lagged_inputs), y)
        return _Regression.of(rows, lagged_inputs, prior, disturbances)

    for shapes in (coarse, every):
        common = _central(shapes, regression().common_evidence(grid, shapes, declared))
        delays = [_as_declared(common, one) for one in declared]
    fit = regression()
    together = [tag for group in categories for tag in group]
    groups = [*categories, *([tag] for tag in range(len(delays)) if tag not in together)]
    for sweep in range(SWEEPS):
        if categories and sweep < 1:  # a grade's step outweighs the rest, so it is placed first
            delays = fit.own_delays(grid, every, delays, declared, categories)
            placed = [
                Declaration(dead_time=delays[tag][0], lag=delays[tag][1])
                if tag in together
                else one
                for tag, one in enumerate(declared)
            ]
            fit = regression()
            common = _central(every, fit.common_evidence(grid, every, placed))
            delays = [_as_declared(common, one) for one in placed]
        delays = fit.own_delays(grid, every, delays, declared, groups)
    if not (controlled or averaged or categories):
        # From one common shape, inputs whose dead times lie far apart may never find their own.
        found = find_responses(grid, lagged_inputs, times, Warp.plain(y).apply(y))
        apart = {
            one.tag: _as_declared((one.dead_time, one.lag), declared[one.tag])
            for one in found[::-1]
        }
        other = [apart.get(tag, one) for tag, one in enumerate(delays)]
        if fit.log_odds(grid, other, delays) > OBJECTION * len(apart):
            delays = other
            fit = regression()
            delays = fit.own_delays(grid, every, delays, declared, groups)
    links = _links(lagged_inputs[:, 0])
    links[together] = 0.0
    return fit.shared_delays(grid, delays, declared, links)


def timing_variance(
    grid: LagGrid,
    declared: Sequence[Declaration],
    delays: list[Delay],
    rows: Observations,
    lagged_inputs: Floats,
    prior: GainPrior,
    disturbances: Floats,
    spot_inputs: Floats,
) -> float:
    """Returns the variance that uncertain delays add to an estimate, after a fit on composites.

    For each input, the change that every other candidate delay would make at `spot_inputs`, the
    z-scores (m, lags, inputs) of single samples, is weighted by that delay's posterior. `rows` and
    their `lagged_inputs` are the composites, in time order.
    """
    fit = _Regression.of(rows, lagged_inputs, prior, disturbances)
    gains, x = fit_posterior(rows, prior, disturbances).gains, fit.design(grid, delays)
    every, total = _favouring_lags(grid, DOUBT_POWER), 0.0
    for tag, one in enumerate(declared):
        shapes = _allowed(grid, every, one)
        weights = softmax(fit.evidence_for(x, [tag], shapes.filters) + shapes.log_prior)
        moves = (shapes.filters - filter_weights(grid, [delays[tag]])) @ spot_inputs[:, :, tag].T
        total += gains[tag] ** 2 * float(weights @ np.mean(moves**2, axis=1))
    return TIMING_ALLOWANCE**2 * float(total)


def filtered(grid: LagGrid, delays: Sequence[Delay], lagged_inputs: Floats) -> Floats:
    """Passes each input's z-scores (n, lags, inputs) through its delay, and returns (n, inputs)."""
    return np.asarray(np.einsum("nlj,jl->nj", lagged_inputs, filter_weights(grid, delays)))


@dataclass(frozen=True)
class _Regression:
    """A least-squares fit of lab results on delayed inputs, for comparing candidate delays.

    The rows are whitened and centred, and the gains' prior enters as further rows.
    """

    lagged_inputs: Floats  # (n, lags, inputs)
    y: Floats
    prior_x: Floats  # (inputs, inputs)
    prior_y: Floats

    @classmethod
    def of(
        cls, rows: Observations, lagged_inputs: Floats, prior: GainPrior, disturbances: Floats
    ) -> "_Regression":
        """Builds the regression, with rows whitened for the likeliest disturbance and centred."""
        posterior, count = fit_posterior(rows, prior, disturbances), len(rows.y)
        columns = np.column_stack([np.ones(count), rows.y, lagged_inputs.reshape(count, -1)])
        [whitened] = whiten(rows.times, columns, posterior.likeliest(1))[0]
        ones = whitened[:, 0] / np.linalg.norm(whitened[:, 0])
        whitened -= np.outer(ones, ones @ whitened)
        prior_x = posterior.noise_stds[posterior.weights.argmax()] * np.linalg.inv(prior.root)
        lagged = whitened[:, 2:].reshape(lagged_inputs.shape)
        return cls(lagged, whitened[:, 1], prior_x, prior_x @ prior.mean)

    def common_evidence(
        self, grid: LagGrid, shapes: Shapes, declared: Sequence[Declaration]
    ) -> Floats:
        """Returns each candidate delay's log posterior (shapes,) if all inputs had that delay.

        An input's declared dead time or lag overrides the candidate's.
        """
        x = (shapes.filters @ self.lagged_inputs).swapaxes(0, 1)
        for tag, one in enumerate(declared):
            if one.has_dynamics:
                own = filter_weights(grid, [_as_declared(pair, one) for pair in shapes.pairs])
                x[:, :, tag] = own @ self.lagged_inputs[:, :, tag].T
        gram = x.swapaxes(1, 2) @ x + self.prior_x.T @ self.prior_x
        gram += 1e-9 * gram.max() * np.eye(x.shape[2]) + 1e-300
        pulls = self.y @ x + self.prior_y @ self.prior_x
        explained = (pulls * np.linalg.solve(gram, pulls[:, :, None])[:, :, 0]).sum(axis=1)
        total = float(self.y @ self.y + self.prior_y @ self.prior_y)
        return np.asarray(self._evidence(total, explained) + shapes.log_prior)

    def own_delays(
        self,
        grid: LagGrid,
        every: Shapes,
        delays: list[Delay],
        declared: Sequence[Declaration],
        groups: Sequence[list[int]],
    ) -> list[Delay]:
        """Returns the delays after one pass in which each group of inputs may get a new delay.

        A group gets one if the candidates in `every`, averaged over their prior, fit better than
        the group's current delay by more than OWN_LOG_ODDS.
        """
        delays, x = list(delays), self.design(grid, delays)
        for group in groups:
            shapes = _allowed(grid, every, declared[group[0]])
            evidence = self.evidence_for(x, group, shapes.filters)
            if logsumexp(own := evidence + shapes.log_prior) > OWN_LOG_ODDS:
                found = _central(shapes, own)
                delays = [found if tag in group else one for tag, one in enumerate(delays)]
                x = self.design(grid, delays)
        return delays

    def shared_delays(
        self, grid: LagGrid, delays: list[Delay], declared: Sequence[Declaration], links: Floats
    ) -> list[Delay]:
        """Returns the delays, with each input given the delay of a stronger, correlated input.

        With different delays the two inputs would look independent, and so would their gains. An
        input keeps its own delay if sharing fits clearly worse, unless the two are near copies.
        `links` (inputs, inputs) are the correlations.
        """
        delays, x, off = list(delays), self.design(grid, delays), np.zeros((1, len(grid.lags)))
        losses = [self.evidence_for(x, [tag], off)[0] for tag in range(len(delays))]
        order = sorted(range(len(delays)), key=lambda t: (not declared[t].has_dynamics, losses[t]))
        for place, tag in enumerate(order[1:], start=1):
            partner = order[int(links[tag, order[:place]].argmax())]
            wanted = _as_declared(delays[partner], declared[tag])
            if links[tag, partner] < LINKED or wanted == delays[tag]:
                continue
            [evidence] = self.evidence_for(x, [tag], filter_weights(grid, [wanted]))
            if links[tag, partner] > REDUNDANT or evidence > -OBJECTION:
                delays[tag] = wanted
                x = self.design(grid, delays)
        return delays

    def log_odds(self, grid: LagGrid, ones: list[Delay], others: list[Delay]) -> float:
        """Returns the log likelihood of the fit with delays `ones`, minus that with `others`."""
        y = np.r_[self.y, self.prior_y]
        designs = (self.design(grid, delays) for delays in (ones, others))
        explained = np.array([y @ x @ np.linalg.lstsq(x, y)[0] for x in designs])
        return float(np.subtract(*self._evidence(y @ y, explained)))

    def design(self, grid: LagGrid, delays: list[Delay]) -> Floats:
        """Returns the design matrix for these delays, with the prior's rows below it."""
        return np.vstack([filtered(grid, delays, self.lagged_inputs), self.prior_x])

    def evidence_for(self, x: Floats, tags: list[int], filters: np.ndarray) -> Floats:
        """Returns the log odds of each candidate filter for `tags`, against their current delay.

        `x` is the current design matrix. The other inputs keep their delays, and all gains are
        refitted.
        """
        y, options = np.r_[self.y, self.prior_y], np.tile(x[:, tags], (len(filters) + 1, 1, 1))
        options[:-1, : len(self.y)] = (filters @ self.lagged_inputs[:, :, tags]).swapaxes(0, 1)
        basis = np.linalg.qr(np.delete(x, tags, axis=1))[0]
        left, shared = y - basis @ (basis.T @ y), basis.T @ options
        gram = options.swapaxes(1, 2) @ options - shared.swapaxes(1, 2) @ shared
        pulls = left @ options
        gram += 1e-9 * np.eye(len(tags))
        explained = (pulls * np.linalg.solve(gram, pulls[:, :, None])[:, :, 0]).sum(axis=1)
        evidence = self._evidence(left @ left, explained)
        return np.asarray(evidence[:-1] - evidence[-1])

    def _evidence(self, total: float, explained: Floats) -> Floats:
        """Returns each fit's log likelihood, from its `explained` and `total` sums of squares."""
        spare = max(len(self.y) - len(self.prior_y), len(self.y) / 4)
        return np.asarray(-spare / 2 * np.log(np.maximum(total - explained, 1e-9 * total + 1e-300)))


def _links(scores: Floats) -> Floats:
    """Returns each pair of inputs' absolute correlation or partial correlation, if larger."""
    correlation = correlations(scores)
    precision = np.linalg.inv(correlation + 1e-3 * np.eye(len(correlation)))
    partial = precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
    return np.asarray(np.maximum(np.abs(correlation), np.abs(partial)))


def _central(shapes: Shapes, log_posterior: Floats) -> Delay:
    """Returns the candidate delay whose step response is nearest to the posterior mean response."""
    responses = shapes.filters.cumsum(axis=1)
    distances = np.square(responses - softmax(log_posterior) @ responses).sum(axis=1)
    return shapes.pairs[int(distances.argmin())]


def _favouring_short(grid: LagGrid, shapes: Shapes) -> Shapes:
    """Returns the candidate delays with their prior shifted towards short ones.

    This is for history under feedback control, which hides the delays. A delay that is too long
    would hide an input's move for hours.
    """
    log_prior = shapes.log_prior - np.sum(shapes.pairs, axis=1) / (SHORT * grid.lags[-1])
    return Shapes(shapes.pairs, shapes.filters, log_prior - logsumexp(log_prior))


def _favouring_lags(grid: LagGrid, power: float) -> Shapes:
    """Returns a fine grid of candidate delays, with a prior that favours lag over dead time.

    Composite samples show the total delay, but hardly how much of it is dead time, which is usually
    little. On a coarse grid, the candidate that happens to have the right total would win.
    """
    dead_times = np.r_[np.arange(12) * grid.period / 2, grid.lags[6:24], grid.lags[24::3]]
    shapes = Shapes.of(grid, dead_times, tuple(LAG_FRACTIONS / (1 - LAG_FRACTIONS)))
    dead, lag = np.array(shapes.pairs).T
    log_prior = shapes.log_prior + power * np.log(lag / (dead + lag + grid.period))
    return Shapes(shapes.pairs, shapes.filters, log_prior - logsumexp(log_prior))


def _allowed(grid: LagGrid, shapes: Shapes, declared: Declaration) -> Shapes:
    """Returns the candidate delays, each overridden by any declared dead time or lag."""
    if not declared.has_dynamics:
        return shapes
    pairs = [_as_declared(pair, declared) for pair in shapes.pairs]
    return Shapes(pairs, filter_weights(grid, pairs).astype(np.float32), shapes.log_prior)


def _as_declared(delay: Delay, declared: Declaration) -> Delay:
    """Returns the delay with any declared dead time or lag in place of its own."""
    dead_time = delay[0] if declared.dead_time is None else declared.dead_time
    return dead_time, delay[1] if declared.lag is None else declared.lag
