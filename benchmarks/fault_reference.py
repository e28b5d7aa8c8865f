"""DDLP-SFDA under the paper's protocol, beside the figures of a reference run.

python -m benchmarks.fault_reference
"""

from dataclasses import asdict, replace

import numpy as np
from sklearn.datasets import make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.semi_supervised import LabelSpreading
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from benchmarks.fault_data import SETS, Draw, Runs, run_rows
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.graph import link_matrix
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.ddlp_sfda import ddlp
from nowlab_models.methods.ddlp_sfda.estimator import DDLPSFDAClassifier
from nowlab_models.methods.ddlp_sfda.features import FeatureExtractor, fit_extractor
from nowlab_models.methods.ddlp_sfda.maths import (
    PAPER_SETTINGS,
    FaultSettings,
    Views,
    fit_memberships,
    refine,
    train,
)
from nowlab_models.methods.ddlp_sfda.screening import screen
from nowlab_models.methods.lle_gfk.lle import barycentric_weights

DRAWS = 20
REFINED = FaultSettings(omega=0.95, tails=None)  # as the reference run refined it
REFERENCE = {
    "Labeled-only shrinkage LDA": (96.4, 85.2, 53.0, 42.4),
    "Labeled-only random forest": (97.0, 72.6, 56.8, 51.5),
    "LabelSpreading": (94.6, 69.2, 50.8, 37.7),
    "LabelSpreading + SFDA": (97.3, 78.2, 43.3, 41.9),
    "LNP + SFDA": (97.3, 75.2, 43.2, 40.8),
    "DDLP-SFDA, paper's settings": (97.8, 79.4, 49.6, 42.1),
    "Refined": (97.8, 99.4, 71.4, 50.3),
    "Refined, with no propagation": (96.9, 99.2, 67.8, 44.8),
    "Refined, all rows labeled": (99.3, 99.7, 79.1, 62.4),
}


def linear_neighbourhood_propagation(rows: Floats, classes: Ints, alpha: float) -> Floats:
    """Wang and Zhang's LNP, with negative reconstruction weights clipped."""
    links = ddlp.neighbour_graph(rows, 7).links
    weights = np.maximum(barycentric_weights(rows, rows, links), 0)
    graph = link_matrix(links, weights / weights.sum(axis=1, keepdims=True)).toarray()
    seeds = ddlp.pin_labeled(np.zeros((len(rows), classes.max() + 1)), classes)
    scores = np.linalg.solve(np.eye(len(rows)) - alpha * graph, seeds)
    return ddlp.memberships_of(scores + 1e-300, classes)


def label_spreading(rows: Floats, classes: Ints, alpha: float) -> LabelSpreading:
    partial = np.r_[classes, np.full(len(rows) - len(classes), -1)]
    return LabelSpreading(kernel="knn", alpha=alpha, max_iter=2000).fit(rows, partial)


def _gather(
    extractor: FeatureExtractor, runs: dict[int, Floats], at: dict[int, Ints]
) -> tuple[Views, Ints]:
    found = [extractor.read(run_rows(runs[fault]), rows) for fault, rows in at.items()]
    table, usable = np.vstack([f.table for f in found]), np.vstack([f.usable for f in found])
    classes = np.repeat(np.arange(len(at)), [len(rows) for rows in at.values()])
    return Views(table, usable, extractor.floors), classes


def _arrays(runs: Runs, draw: Draw) -> tuple[Views, Ints, Views, Ints]:
    """Z-scored training rows, the labeled ones first, their true classes, and the test rows."""
    data = runs.data(draw)
    extractor = fit_extractor(data.spec, data.history.before(np.inf, 10**6), 20)
    rows, truth = _gather(extractor, runs.training, draw.training)
    labeled = np.hstack([np.isin(draw.training[f], draw.labeled[f]) for f in draw.training])
    order = np.argsort(~labeled, kind="stable")
    test, answers = _gather(extractor, runs.test, draw.test)
    scaler = Scaler.fit(rows.scores)
    rows, test = (replace(part, scores=scaler.apply(part.scores)) for part in (rows, test))
    return rows[order], truth[order], test, answers


def accuracies(runs: Runs, draw: Draw) -> dict[str, float]:
    views, truth, test_views, answers = _arrays(runs, draw)
    count = sum(map(len, draw.labeled.values()))
    x, y, test = views.scores[:, 0], truth[:count], test_views.scores[:, 0]
    wide, wide_test = (part.scores.reshape(len(part), -1) for part in (views, test_views))
    spreading = label_spreading(x, y, 0.8)

    def sfda(memberships: Floats) -> Ints:
        model = fit_memberships(Views.plain(x), memberships, PAPER_SETTINGS)
        return model.probabilities(Views.plain(test)).argmax(axis=1)

    def ours(settings: FaultSettings, labels: Ints, pool: Floats | None) -> Ints:
        model = DDLPSFDAClassifier(**asdict(settings), screened=False)
        return model.fit(x[: len(labels)], labels, pool).predict(test)

    lda = LinearDiscriminantAnalysis("lsqr", "auto", np.full(y.max() + 1, 1 / (y.max() + 1)))
    forest = RandomForestClassifier(random_state=0)
    unspread = refine(Views.plain(x), y, np.zeros((len(x), y.max() + 1)), REFINED)
    admitted = screen(views, y, FaultSettings()).admitted
    said = {
        "Labeled-only shrinkage LDA": lda.fit(x[:count], y).predict(test),
        "Labeled-only random forest": forest.fit(x[:count], y).predict(test),
        "LabelSpreading": spreading.predict(test),
        "LabelSpreading + SFDA": sfda(ddlp.pin_labeled(spreading.label_distributions_, y)),
        "LNP + SFDA": sfda(linear_neighbourhood_propagation(x, y, 0.8)),
        "DDLP-SFDA, paper's settings": ours(PAPER_SETTINGS, y, x[count:]),
        "Refined": ours(REFINED, y, x[count:]),
        "Refined, with no propagation": unspread.probabilities(Views.plain(test)).argmax(axis=1),
        "Refined, all rows labeled": ours(REFINED, truth, None),
        "Labeled-only random forest, recent history": forest.fit(wide[:count], y).predict(
            wide_test
        ),
        "nowlab, recent history": train(views[admitted], y, FaultSettings())
        .probabilities(test_views)
        .argmax(axis=1),
    }
    return {name: 100 * float(np.mean(classes == answers)) for name, classes in said.items()}


def moons(seed: int) -> list[float]:
    x, y = make_moons(120, noise=0.08, random_state=seed)
    labeled = np.hstack([np.flatnonzero(y == label)[:5] for label in (0, 1)])
    order = np.r_[labeled, np.setdiff1d(np.arange(120), labeled)]
    x, y = Scaler.fit(x).apply(x)[order], y[order]
    found = [
        ddlp.propagate(x, y[:10], dimension=1).scores,
        label_spreading(x, y[:10], 0.99).label_distributions_,
        linear_neighbourhood_propagation(x, y[:10], 0.99),
    ]
    return [100 * float(np.mean(scores[10:].argmax(axis=1) == y[10:])) for scores in found]


def main() -> None:
    runs = Runs.load(data_path("papers"))
    found = [[accuracies(runs, runs.draw(f, seed)) for seed in range(DRAWS)] for f in SETS.values()]
    rows = [
        [name]
        + [
            f"{np.mean([draw[name] for draw in draws]):.1f}"
            + (f" ({REFERENCE[name][i]})" if name in REFERENCE else "")
            for i, draws in enumerate(found)
        ]
        for name in found[0][0]
    ]
    print_table("Tennessee Eastman accuracy, % (reference run)", ["Model", *SETS], rows)
    means = np.mean([moons(seed) for seed in range(30)], axis=0)
    cells = [f"{a:.1f} ({b})" for a, b in zip(means, (98.7, 98.7, 95.8), strict=True)]
    print_table("Two moons accuracy, % (reference run)", ["DDLP", "LabelSpreading", "LNP"], [cells])


if __name__ == "__main__":
    # LabelSpreading divides by zero for rows that no label reaches.
    with threadpool_limits(1), np.errstate(invalid="ignore"):
        main()
