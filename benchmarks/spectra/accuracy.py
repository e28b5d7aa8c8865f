"""`auto` beside `chemometric_pls`, on simulated instruments with 30 results, and on milk.

python -m benchmarks.spectra.accuracy [simulated | tuning | milk] [METHOD]
"""

import sys
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks.common import data_path, print_table
from benchmarks.plants import Case, replay_cases
from benchmarks.spectra.chemometrics import chemometric_pls
from benchmarks.spectra.instruments import INSTRUMENTS, simulated
from nowlab_models.data import SensorSpec, SpectrumTag, Tag

# Channels and seeds. The constants were chosen on those of `tuning`.
GRIDS = {
    "tuning": ((60, 256, 1000), range(2)),
    "simulated": ((50, 500, 4096), range(100, 102)),
}


class Outcome(NamedTuple):
    rmse: float
    peer: float
    coverage: float
    good: float


def spec_of(case: Case, method: str = "auto") -> SensorSpec:
    channels = tuple(map(str, range(case.values.shape[1])))
    return SensorSpec((SpectrumTag("scan", channels=channels),), Tag("y"), method)


def replayed(case: Case, method: str = "auto") -> Outcome:
    """Scores the sensor and the peer, each learning every result as it arrives."""
    pairs = [
        pair
        for model, rows in case.walk(spec_of(case, method))
        for pair in zip(rows, model.estimate(case.rows, rows, method), strict=True)
    ]
    rows, found = np.array([row for row, _ in pairs]), [one for _, one in pairs]
    values, lower, upper = np.array([(one.value, one.lower, one.upper) for one in found], float).T
    truth = case.truth[rows]
    rmse, peer = (
        np.sqrt(np.mean((one - truth) ** 2)) for one in (values, chemometric_pls(case)[rows])
    )
    good = np.mean([one.status == "good" for one in found])
    return Outcome(rmse, peer, np.mean((lower <= truth) & (truth <= upper)), good)


def groups(which: str) -> Iterator[tuple[str, list[Case]]]:
    if which == "milk":
        yield from ((case.name, [case]) for case in replay_cases(data_path(""), "spectra"))
        return
    widths, seeds = GRIDS[which]
    for kind in INSTRUMENTS:
        yield kind, [simulated(kind, width, seed) for width in widths for seed in seeds]


def main(which: str = "simulated", method: str = "auto") -> None:
    table = []
    for name, cases in groups(which):
        rmse, peer, coverage, good = np.array([replayed(case, method) for case in cases]).T
        ratios = rmse / peer
        figures = map(geometric_mean, (rmse, peer, ratios))
        cells = [f"{one:.3g}" for one in (*figures, ratios.max())]
        shares = f"{coverage.mean():.0%}", f"{good.mean():.0%}"
        table.append([name, *cells, f"{np.sum(ratios <= 1)} of {len(cases)}", *shares])
    header = [
        "case",
        method,
        "chemometric_pls",
        "ratio",
        "worst",
        "at or below",
        "coverage",
        "good",
    ]
    print_table("RMSE, as geometric means", header, table)


if __name__ == "__main__":
    main(*sys.argv[1:])
