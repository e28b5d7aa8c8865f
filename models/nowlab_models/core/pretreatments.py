"""Pretreatments of a spectrum, worked out from its principal scores alone.

A scan is close to (1, scores) @ shapes. Centring and Savitzky-Golay derivatives are linear, so they
act on the shapes once and for all, and SNV then only divides by the length of the result.
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats

WINDOWS = 20  # of a derivative, that fit in a scan
SHORTEST_WINDOW = 7  # channels


@dataclass(frozen=True)
class Pretreatments:
    """The derivatives and normalisations of a scan, as matrices that act on its PCA scores."""

    # (7, 1 + scores, 1 + scores). Each keeps the distances between treated scans, in few columns:
    # plain, first and second derivative and centred, with channels weighed; the last three without.
    factors: Floats

    @classmethod
    def of(cls, shapes: Floats, weights: Floats) -> "Pretreatments":
        """Builds the matrices that pretreat a scan, given only its principal scores.

        `shapes` (1 + scores, channels) are the mean scan and the loadings. Each channel has one of
        the `weights`.
        """
        from scipy.signal import savgol_filter  # late, since it would double every start-up

        window = max(SHORTEST_WINDOW, len(weights) // WINDOWS | 1)
        derivatives = [savgol_filter(shapes, window, 2, order) for order in (1, 2)]
        treated = [shapes * weights]
        # The noisiest band is often the solvent's, and so the best one to normalise by.
        for each in (weights, np.sign(weights)):
            centred = shapes - np.average(shapes, axis=1, weights=each**2)[:, None]
            treated += [one * each for one in (*derivatives, centred)]
        return cls(np.array([np.linalg.qr(one.T).R.T for one in treated]))

    def apply(self, scores: Floats) -> Floats:
        """Returns the scans' coordinates (9, n, 1 + scores) under each of nine pretreatments.

        `scores` are (n, scores). The first three pretreatments are linear. The others also divide
        each scan by its length, as the standard normal variate (SNV) does.
        """
        linear = self.factors[:, :1] + scores @ self.factors[:, 1:]
        lengths = np.linalg.norm(linear[1:], axis=2, keepdims=True)
        return np.concatenate([linear[:3], linear[1:] / (lengths + 1e-300)])
