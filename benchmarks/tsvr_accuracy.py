"""TSVR and help-training against the paper and the reference run: sinc and debutanizer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.common import print_table
from benchmarks.method_tools import SEEDS, beside, plant, rmse
from nowlab_models.core.arrays import Floats
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.htsvr.help_training import HelpSettings, help_train
from nowlab_models.methods.tsvr.maths import TsvrSettings, fit_tsvr
from nowlab_models.methods.tsvr.tuning import shuffled_splits, tune_tsvr

Errors = dict[str, float]
Figures = Mapping[str, Sequence[float | None]]

SINC_SHARES = (0.1, 0.2, 0.5)
SINC_PAPER = {"TSVR": (0.2412, 0.2323, 0.2110), "HTSVR": (0.2283, 0.2095, 0.1965)}
SINC_REFERENCE = {"TSVR": (0.238, 0.226, 0.211), "HTSVR": (0.244, 0.226, 0.211)}
SHARES = (0.1, 0.3, 0.5, 0.7)
PAPER = {"TSVR": (0.1557, 0.1412, 0.1323, 0.1270), "HTSVR": (0.1417, 0.1371, 0.1319, 0.1255)}
REFERENCE = {
    "Label mean": (0.158, 0.157, 0.157, 0.157),
    "TSVR": (0.168, 0.141, 0.135, 0.123),
    "HTSVR": (0.174, 0.142, None, 0.123),
    "Tuned TSVR": (0.131, None, None, 0.091),
}
IN_ORDER_REFERENCE = {"Label mean": (0.175,), "TSVR": (0.45,), "Tuned TSVR": (0.20,)}


def compare(
    x: Floats, y: Floats, labels: int, train: int, tsvr: TsvrSettings, settings: HelpSettings
) -> Errors:
    """Rows are labeled up to `labels`, unlabeled up to `train`, and the test after that."""
    known, pool = (x[:labels], y[:labels]), x[labels:train]
    models = {
        "TSVR": fit_tsvr(*known, tsvr),
        "self-training": help_train(*known, pool, tsvr, replace(settings, strategy="self")).model,
        "HTSVR": help_train(*known, pool, tsvr, settings).model,
    }
    return {name: rmse(model.predict(x[train:]), y[train:]) for name, model in models.items()}


def sinc(share: float, seed: int) -> Errors:
    rng = np.random.default_rng(seed)
    x = rng.uniform(-5, 5, (500, 1))
    y = np.sinc(x[:, 0] / np.pi) + rng.normal(0, 0.2, 500)
    settings = HelpSettings(rounds=20, pool=20, seed=seed)
    return compare(x, y, round(250 * share), 250, TsvrSettings(3.0, 0.01), settings)


def debutanizer(share: float, seed: int, shuffle: bool = True) -> Errors:
    x, y = plant("debutanizer")
    rows = np.random.default_rng(seed).permutation(len(y)) if shuffle else np.arange(len(y))
    train = len(y) // 2
    x, y, labels, settings = x[rows], y[rows], round(share * train), HelpSettings(seed=seed)
    errors = {"Label mean": rmse(y[:labels].mean(), y[train:])}
    errors |= compare(x, y, labels, train, TsvrSettings(3.0, 1e-7), settings)
    scaler = Scaler.fit(y[:labels])
    z, t = Scaler.fit(x[:train]).apply(x), scaler.apply(y)
    tuned = tune_tsvr(z[:labels], t[:labels], shuffled_splits(labels, seed=seed)).settings
    scaled = compare(z, t, labels, train, tuned, settings)
    return errors | {f"Tuned {name}": float(scaler.scale) * e for name, e in scaled.items()}


def report(
    title: str, runs: Mapping[float, Sequence[Errors]], paper: Figures, reference: Figures
) -> None:
    cells = defaultdict(list, {f"Paper's {n}": [f"{e:.4f}" for e in paper[n]] for n in paper})
    for column, errors in enumerate(runs.values()):
        for name in errors[0]:
            expected = reference[name][column] if name in reference else None
            cells[name].append(beside(float(np.mean([run[name] for run in errors])), expected, 4))
            if name.endswith("HTSVR"):
                wins = sum(run[name] < run[name.replace("HTSVR", "TSVR")] for run in errors)
                cells[f"{name} beats TSVR"].append(f"{wins} of {len(errors)}")
    header = ["Labels", *(f"{share:.0%}" for share in runs)]
    print_table(f"{title}: ours (reference)", header, [[name, *cells[name]] for name in cells])


def in_time_order() -> None:
    runs = {0.7: [debutanizer(0.7, 0, shuffle=False)]}
    report("Debutanizer, second half from the first", runs, {}, IN_ORDER_REFERENCE)


def main() -> None:
    runs = {share: [sinc(share, seed) for seed in range(20)] for share in SINC_SHARES}
    report("Sinc, test RMSE", runs, SINC_PAPER, SINC_REFERENCE)
    runs = {share: [debutanizer(share, seed) for seed in SEEDS] for share in SHARES}
    report("Debutanizer, test RMSE", runs, PAPER, REFERENCE)
    in_time_order()


if __name__ == "__main__":
    main()
