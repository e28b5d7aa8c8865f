"""Learns which rows are near each other, from many neighbourhoods of the archive."""

from itertools import cycle, islice

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.kernels import Matern
from nowlab_models.ensemble.archive.rows import SLACK, index_of
from nowlab_models.ensemble.drift_gp.kernel import DriftKernel, KernelParams, ages_among
from nowlab_models.ensemble.drift_gp.tuning import posterior_mean
from nowlab_models.preprocessing.responses import lab_interval

# Set by judgement, and checked by `benchmarks.generated.whole_history`.
NEIGHBOURHOODS, ROWS = 60, 100
PER_STEP = 3  # neighbourhoods, in each step of the search
LOG_STD = 1.2  # of each setting about its start
SIZE = 3.0  # the targets' standard deviation, which keeps their noise above the kernel's floor


def tune_metric(
    inputs: np.ndarray, times: Floats, targets: Floats, start: DriftKernel
) -> tuple[Floats, Matern]:
    """Returns each input's weight in the distance between rows, and a kernel for that distance.

    Both are fitted by GPs on many small neighbourhoods of the `inputs` (n, k). The `start` kernel
    is only a prior: it was tuned on a few hundred rows, which take fine detail for noise.
    """
    points, interval = inputs * start.weights, lab_interval(times)
    centres = np.linspace(0, len(points) - 1, NEIGHBOURHOODS).astype(int)
    centres = np.random.default_rng(0).permutation(centres)
    found = index_of(points).query(points[centres], min(ROWS, len(points)), eps=SLACK)[1]
    z = SIZE * targets / (targets.std() or 1.0)
    batches = cycle(
        (inputs[rows].astype(float), ages_among(times[rows]), z[rows] - z[rows].mean())
        for rows in found
    )
    was = start.params
    signal = was.matern_variance + was.ageing_matern_variance + was.linear_variance
    variances = SIZE**2 * np.array([signal, 0, start.noise / 4, start.noise, 0, 0, 0])
    centre = np.r_[variances, 10 * interval, interval]
    evidence = min(len(points) / (PER_STEP * ROWS), 10.0)

    def kernel_at(scores: Floats) -> DriftKernel:
        """Returns the kernel whose log settings lie `scores` prior stds from their start."""
        factors = np.exp(LOG_STD * scores)
        params = KernelParams(*(centre * factors[: len(centre)]).tolist())
        return DriftKernel(start.weights * factors[len(centre) : -1] * factors[-1], params)

    def slope(scores: Floats) -> Floats:
        """Returns the negative log likelihood's gradient by `scores`, on a few neighbourhoods.

        Each call takes the next PER_STEP neighbourhoods.
        """
        costs = [kernel_at(scores).cost(*batch) for batch in islice(batches, PER_STEP)]
        by_params, by_weights = (
            np.sum([one[1] for one in costs], 0),
            np.sum([one[2] for one in costs], 0),
        )
        return np.asarray(evidence * LOG_STD * np.r_[by_params, by_weights, by_weights.sum()])

    kernel = kernel_at(posterior_mean(slope, len(centre) + inputs.shape[1] + 1))
    noise = kernel.noise + kernel.params.drift
    return kernel.weights, Matern(kernel.params.matern_variance, 1.0, noise)
