"""The geodesic flow kernel (Gong, Shi, Sha and Grauman, 2012)."""

import numpy as np

from nowlab_models.core.arrays import Floats


def principal_subspace(rows: Floats, dimension: int) -> Floats:
    """Returns the leading principal directions, as orthonormal columns (tags, dimension)."""
    centred = rows - rows.mean(axis=0)
    directions: Floats = np.linalg.eigh(centred.T @ centred)[1]
    return directions[:, ::-1][:, :dimension]


def geodesic_flow_kernel(source: Floats, target: Floats) -> Floats:
    """Returns the geodesic flow kernel (tags, tags) between two orthonormal subspace bases.

    It is G = ∫ H(t) H(t)ᵀ dt along the geodesic H(t) = A cos(tθ) + B sin(tθ). B comes from the part
    of the target outside the source, so any dimension up to the number of tags works, not only up
    to half of that.
    """
    left, cosines, right = np.linalg.svd(source.T @ target)
    start = source @ left
    outside = target @ right.T - start * cosines
    sines = np.linalg.norm(outside, axis=0)
    heading = np.divide(outside, sines, out=np.zeros_like(outside), where=sines >= 1e-8)
    angles = np.arctan2(sines, cosines)
    # np.sinc(x / π) is sin(x) / x, and takes the limit at zero.
    lean = np.sinc(2 * angles / np.pi) / 2
    cross = (start * (np.sin(angles) * np.sinc(angles / np.pi) / 2)) @ heading.T
    kernel: Floats = (start * (0.5 + lean)) @ start.T + (heading * (0.5 - lean)) @ heading.T
    kernel += cross + cross.T
    return kernel


def symmetric_root(kernel: Floats) -> Floats:
    """Returns the kernel's symmetric square root. It is often singular, so Cholesky would fail."""
    values, vectors = np.linalg.eigh(kernel)
    root: Floats = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return root
