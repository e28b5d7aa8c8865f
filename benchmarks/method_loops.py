"""What each compiled loop of the published methods gains over numpy."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.common import print_table
from benchmarks.method_speed import ms, random_rows
from benchmarks.method_tools import median_seconds
from benchmarks.plain_ssejitgpr import PlainSsejitgpr, numpy_gp, transform
from nowlab_models.core.arrays import Floats
from nowlab_models.core.kernels import Matern, gaussian, squared_distances
from nowlab_models.core.neighbours import nearest
from nowlab_models.core.pls import fit_pls
from nowlab_models.core.similarity import SIMILARITIES, Geometry
from nowlab_models.methods.lwpls.maths import distances
from nowlab_models.methods.ssejitgpr.maths import (
    SsejitgprSettings,
    build_library,
    estimate_ssejitgpr,
)
from nowlab_models.methods.tsvr.dual import TOLERANCE, solve_dual
from nowlab_models.methods.tsvr.maths import TsvrSettings, ridge_basis, spectrum

Work = Callable[[], object]
SIZES = ((60, 7), (600, 7), (60, 200), (600, 200))


def numpy_pls(x: Floats, y: Floats, components: int, weights: Floats) -> Floats:
    weights = weights / weights.sum()
    centred = x - weights @ x
    cross, coefficients = (weights * (y - weights @ y)) @ centred, np.zeros(x.shape[1])
    directions, loadings = np.zeros((2, components, x.shape[1]))
    for k in range(components):
        unit = cross / np.sqrt(cross @ cross)
        directions[k] = unit - (loadings @ unit) @ directions
        scores = centred @ directions[k]
        pulls = weights * scores
        variance, covariance = pulls @ scores, cross @ directions[k]
        loadings[k] = pulls @ centred / variance
        coefficients += covariance / variance * directions[k]
        cross -= covariance * loadings[k]
    return coefficients


def numpy_dual(z: Floats, f: Floats, penalty: float) -> Floats:
    multipliers, coordinates, curvatures = np.zeros(len(f)), f @ z, (z * z).sum(axis=1)
    rng = np.random.default_rng(0)
    while True:
        residuals = f - z @ coordinates
        slack = np.abs(multipliers - np.clip(multipliers - residuals, 0, penalty))
        if slack.max() <= TOLERANCE:
            return multipliers
        for i in rng.permutation(np.flatnonzero(slack)):
            wanted = multipliers[i] - (f[i] - z[i] @ coordinates) / curvatures[i]
            step = min(max(wanted, 0.0), penalty) - multipliers[i]
            multipliers[i] += step
            coordinates -= step * z[i]


def contests(rows: int, inputs: int) -> Iterator[tuple[str, Work, Work]]:
    (x, y), (pool, _) = random_rows(rows, inputs), random_rows(800, inputs)
    query, ones, weights = pool[0] + 0.1, np.ones(inputs), np.exp(x[:, 0])
    yield "PLS", partial(fit_pls, x, y, 5, weights), partial(numpy_pls, x, y, 5, weights)
    yield "Distances", partial(distances, x, query, ones), lambda: np.sqrt((x - query) ** 2 @ ones)

    library = build_library(x, y, pool, Matern(length=inputs**0.5))
    geometry, direction = library.labeled, library.labeled.direction
    spaces = {name: transform(x, name, direction) for name in SIMILARITIES}

    def compiled_gaps() -> Floats:
        return geometry.gaps_from(Geometry.of(query[None], direction))

    def numpy_gaps() -> list[Floats]:
        offsets = [spaces[name] - transform(query[None], name, direction) for name in spaces]
        return [np.einsum("ij,ij->i", offset, offset) for offset in offsets]

    yield "Similarities", compiled_gaps, numpy_gaps
    gaps = compiled_gaps()
    yield "Neighbours", partial(nearest, gaps, 10), partial(np.argsort, gaps, kind="stable")

    settings = SsejitgprSettings()
    plain = PlainSsejitgpr(x, y, pool, settings, numpy_gp(library.kernel), cached=True)
    ours = partial(estimate_ssejitgpr, library, query, settings)
    yield "SSEJITGPR", ours, partial(plain.estimate, query)

    kernel = gaussian(squared_distances(x, x), 2.0 * inputs)
    z = ridge_basis(*spectrum(kernel), TsvrSettings(ridge=0.1)).z
    yield "TSVR dual", partial(solve_dual, z, y, 0.5), partial(numpy_dual, z, y, 0.5)


def main() -> None:
    cells: dict[str, list[str]] = {}
    for size in SIZES:
        for name, compiled, plain in contests(*size):
            fast, slow = median_seconds(compiled, plain, turns=5)
            cells.setdefault(name, []).append(f"{slow / fast:.1f}x ({ms(fast)} ms)")
    header = ["Loop", *(f"{rows} x {inputs}" for rows, inputs in SIZES)]
    print_table("Gain over numpy, by rows x inputs", header, [[n, *cells[n]] for n in cells])


if __name__ == "__main__":
    main()
