"""What a query and a help-training update cost, as CPU time on one core."""

from functools import partial

import numpy as np
from dcekit.just_in_time import LWPLS

from benchmarks.common import print_table
from benchmarks.method_tools import cpu_seconds, median_seconds, plant
from benchmarks.plain_ssejitgpr import PlainSsejitgpr, sklearn_gp
from benchmarks.ssejitgpr_accuracy import cut
from nowlab_models.core.arrays import Floats
from nowlab_models.core.gp import fit_matern
from nowlab_models.core.kernels import Matern
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.htsvr.help_training import HelpSettings, help_train, update_help_training
from nowlab_models.methods.lwpls.maths import LwplsSettings, estimate_lwpls
from nowlab_models.methods.ssejitgpr.maths import (
    SCORINGS,
    SsejitgprSettings,
    build_library,
    estimate_ssejitgpr,
    predict_ssejitgpr,
)
from nowlab_models.methods.tsvr.tuning import shuffled_splits, tune_tsvr


def random_rows(rows: int, inputs: int) -> tuple[Floats, Floats]:
    x = np.random.default_rng(rows).normal(size=(rows, inputs))
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]


def ms(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 1 else f"{1e3 * seconds:.0f}"


def lwpls() -> None:
    sizes, query, settings = (1_000, 10_000, 100_000), np.full(7, 0.3), LwplsSettings()
    data = [random_rows(size, 7) for size in sizes]
    peer = LWPLS(settings.components, settings.phi)
    peer.fit(*data[0])
    works = [partial(estimate_lwpls, x, y, query, settings) for x, y in data]
    theirs, *ours = median_seconds(partial(peer.predict, query[None]), *works)
    rows = [["DCEKit", "1,000", ms(theirs), f"{theirs / ours[0]:.1f}"]]
    for size, time in zip(sizes, ours, strict=True):
        rows.append(["nowlab", f"{size:,}", ms(time), f"{time / ours[0]:.1f}"])
    print_table("LW-PLS, 7 inputs", ["Code", "Rows", "ms a query", "Times ours at 1,000"], rows)


def ssejitgpr() -> None:
    x, y, pool, queries, _, _ = cut("debutanizer", 0)
    library, rows = build_library(x, y, pool, fit_matern(x, y)), []
    for scoring, count in zip(SCORINGS, (5, 1), strict=True):
        settings, asked = SsejitgprSettings(scoring=scoring), queries[:count]
        plain = PlainSsejitgpr(x, y, pool, settings, sklearn_gp(library.kernel))
        ours, theirs = median_seconds(
            partial(predict_ssejitgpr, library, asked, settings),
            lambda plain=plain, asked=asked: [plain.estimate(query) for query in asked],
            turns=count + 2,
        )
        rows.append([scoring, ms(ours / count), ms(theirs / count), f"{theirs / ours:.0f}"])
    print_table("SSEJITGPR, ms a query", ["Scoring", "nowlab", "scikit-learn", "Ratio"], rows)


def wide_inputs() -> None:
    (x, y), (pool, _), query = random_rows(600, 200), random_rows(800, 200), np.full(200, 0.3)
    gp = partial(estimate_ssejitgpr, build_library(x, y, pool, Matern(length=20.0)), query)
    works = {
        "LW-PLS, 5 components": partial(estimate_lwpls, x, y, query, LwplsSettings(5, 2.0)),
        "EJITGPR": partial(gp, SsejitgprSettings(rounds=0)),
        "SSEJITGPR": partial(gp, SsejitgprSettings()),
    }
    times = median_seconds(*works.values())
    rows = [[name, ms(time)] for name, time in zip(works, times, strict=True)]
    print_table("600 rows, 200 inputs", ["Method", "ms a query"], rows)


def help_training() -> None:
    """600 debutanizer rows have labels. The 100,000 without are jittered copies of others."""
    x, y = plant("debutanizer")
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y))
    x, y = Scaler.fit(x).apply(x[order]), Scaler.fit(y).apply(y[order])
    pool = rng.choice(x[601:], 100_000) + rng.normal(0, 0.05, (100_000, x.shape[1]))
    tune = partial(tune_tsvr, x[:600], y[:600], shuffled_splits(600))
    train = partial(help_train, x[:600], y[:600], pool, tune().settings, HelpSettings())
    update = partial(update_help_training, train(), x[:601], y[:601], pool)
    tuning = cpu_seconds(tune)
    rounds, step = median_seconds(train, update, turns=3)
    costs = {"Tuning and 50 rounds": tuning + rounds, "50 rounds alone": rounds, "Update": step}
    rows = [[name, f"{cost:.2f}", f"{step / cost:.3f}"] for name, cost in costs.items()]
    print_table("Help-training", ["Work", "Seconds", "Update as a share"], rows)


def main() -> None:
    lwpls()
    ssejitgpr()
    wide_inputs()
    help_training()


if __name__ == "__main__":
    main()
