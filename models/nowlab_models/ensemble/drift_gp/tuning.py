"""Tunes a drift kernel by variational inference.

With more tags than results, the kernel of highest likelihood fits noise. Averaging the
likelihood over what is still unknown about the settings keeps them near their prior instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.drift_gp.kernel import DriftKernel, KernelParams, ages_among
from nowlab_models.preprocessing.dynamics import Dynamics
from nowlab_models.preprocessing.responses import lab_interval

# Chosen on the replay cases (docs/accuracy.md).
ITERATIONS = 60  # of Adam
STEP = 0.2  # its learning rate
BOUND = 3.0  # the farthest that a setting may move, in prior standard deviations
# Prior standard deviations of the logarithms of the kernel's params.
PARAM_LOG_STDS = np.array(KernelParams(2, 2, 2, 2, 2, 2, 2, drift_time=1.5, ageing_time=1.0))
LAG_SHAPES = 4  # basis functions for the curve of a tag's weights over its lags


@dataclass(frozen=True)
class KernelPrior:
    """A prior. Members with different ones make different errors, which the stack averages.

    The log weight of a feature is a sum of normal terms: one common to all, one for its tag,
    one for its lag, and a smooth curve over the lags of its tag.
    """

    lagged: bool = True
    delayed: bool = False  # whether it uses the tags at their learned dead times too
    logarithmic: bool = False
    matern_variance: float = 1.0
    linear_variance: float = 0.5
    ageing: float = 0.05
    log_weight: float = 0.0
    tag_spread: float = 1.0
    shape_spread: float = 0.0


def tune_kernel(
    prior: KernelPrior,
    dynamics: Dynamics,
    features: Floats,
    times: Floats,
    z: Floats,
    extra: Floats | float = 0.0,
) -> DriftKernel:
    """Tunes a drift kernel to features (n, features) and warped targets `z`, and returns it.

    Its settings are their variational posterior mean. `extra` is each result's noise variance
    beside the lab's. Features that the `prior` does not use get weight 0. The search is over
    `scores`: each log setting's distance from its prior mean, in prior standard deviations.
    """
    blocks, response_block = dynamics.column_blocks, len(dynamics.bank)
    used = np.where(blocks == response_block, prior.delayed, (blocks == 0) | prior.lagged)
    used &= blocks <= response_block
    offsets, design = _weight_prior(prior, dynamics.column_tags[used], blocks[used], response_block)
    centre, transposed = _params_prior(prior, lab_interval(times)), design.T
    x, ages = features[:, used].astype(np.float32), ages_among(times).astype(np.float32)

    def kernel_at(scores: Floats) -> DriftKernel:
        """Returns the kernel whose log settings lie `scores` prior stds from their means."""
        params = centre * np.exp(PARAM_LOG_STDS * scores[: len(centre)])
        return DriftKernel(
            np.exp(offsets + design @ scores[len(centre) :]), KernelParams(*params.tolist())
        )

    def slope(scores: Floats) -> Floats:
        """Returns the gradient of the negative log likelihood by `scores`.

        If the covariance cannot be factorised, the gradient leads back to the prior instead.
        """
        try:
            _, by_params, by_weights = kernel_at(scores).cost(x, ages, z, extra)  # type: ignore[arg-type]
        except np.linalg.LinAlgError:
            return 10 * scores  # too extreme for single precision: head back to the prior
        return np.concatenate([PARAM_LOG_STDS * by_params, transposed @ by_weights])

    kernel = kernel_at(posterior_mean(slope, len(centre) + design.shape[1]))
    weights = np.zeros(len(used))
    weights[used] = kernel.weights
    return DriftKernel(weights, kernel.params)


def posterior_mean(slope: Callable[[Floats], Floats], count: int) -> Floats:
    """Returns the approximate posterior mean of `count` unknowns with standard normal priors.

    It runs mean-field variational inference by Adam. `slope` gives the gradient of the negative log
    likelihood.
    """
    random = np.random.default_rng(0)
    mean, log_spread, draw = np.zeros(count), np.full(count, -1.0), np.zeros(count)
    momentum, power = np.zeros((2, 2, count))
    for turn in range(1, ITERATIONS + 1):
        draw = random.normal(size=count) if turn % 2 else -draw  # opposite pairs cancel noise
        spread = np.exp(log_spread)
        pull = slope(np.clip(mean + spread * draw, -BOUND - 0.5, BOUND + 0.5))
        gradient = np.array([pull + mean, pull * draw * spread + spread**2 - 1])
        momentum, power = 0.8 * momentum + 0.2 * gradient, 0.95 * power + 0.05 * gradient**2
        step = momentum / (1 - 0.8**turn) / (np.sqrt(power / (1 - 0.95**turn)) + 0.1)
        step *= STEP * min(1.0, 2.1 - 2 * turn / ITERATIONS)
        mean = np.clip(mean - step[0], -BOUND, BOUND)
        log_spread = np.minimum(log_spread - step[1] / 2, 0.0)
    return mean


def _params_prior(prior: KernelPrior, interval: float) -> Floats:
    """Returns the prior medians of the kernel's params, for results `interval` seconds apart."""
    params = KernelParams(
        matern_variance=prior.matern_variance,
        linear_variance=prior.linear_variance,
        drift=0.15,
        noise=0.1,
        ageing_matern_variance=prior.ageing * (prior.matern_variance > 0),
        ageing_linear_variance=prior.ageing,
        ageing_offset=prior.ageing,
        drift_time=10 * interval,
        ageing_time=60 * interval,
    )
    return np.array(params)


def _weight_prior(
    prior: KernelPrior, tags: np.ndarray, blocks: np.ndarray, response_block: int
) -> tuple[Floats, sparse.csr_array]:
    """Returns the prior of the features' log weights, as `offsets` and a `design` matrix.

    Log weights are offsets + design @ scores, where the scores are standard normal. `tags` and
    `blocks` give each feature's tag and lag filter: block 0 is the present reading, and
    `response_block` holds the tags at their learned delays.
    """
    ones = np.ones(len(tags))
    parts = [(0 * tags, ones), (tags, prior.tag_spread * ones), (blocks, ones)]
    if prior.shape_spread and response_block > LAG_SHAPES:
        curves = np.vstack([_smooth_curves(response_block), np.zeros(LAG_SHAPES)])[blocks]
        parts += [(tags, prior.shape_spread * curve) for curve in curves.T]
    rows = np.arange(len(tags))
    design = sparse.hstack([sparse.coo_array((own, (rows, at))) for at, own in parts])
    offsets = np.where(blocks == 0, 0.0, -1.0)  # the present is the likeliest to matter
    return offsets + prior.log_weight - np.log(np.exp(2 * offsets).sum()) / 2, sparse.csr_array(
        design
    )


def _smooth_curves(count: int) -> Floats:
    """Returns smooth basis curves over `count` lags, as (count, LAG_SHAPES).

    They are the leading eigenvectors of a Gaussian kernel, scaled by their standard deviations.
    """
    places = np.arange(count) / (count / 4)
    values, vectors = np.linalg.eigh(np.exp(-((places[:, None] - places) ** 2) / 2))
    return np.asarray((vectors * np.sign(vectors[0]) * np.sqrt(np.abs(values)))[:, -LAG_SHAPES:])
