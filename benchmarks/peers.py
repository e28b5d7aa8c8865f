"""Standard soft sensors, replayed under the same two clocks, for cases with no published peers."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats
from nowlab_models.methods.lwpls.maths import LwplsSettings, predict_lwpls

BIAS_GAIN = 0.3
LAGS = (0, 1, 2, 4, 8, 16)

# From scaled inputs, the labeled rows and their values, a peer yields one array of estimates
# for each (count of results known, rows asked about).
Questions = dict[int, np.ndarray]
Peer = Callable[[Floats, np.ndarray, Floats, Questions], Iterator[Floats]]
Fit = Callable[[Floats, Floats, Floats], Floats]


def scaled_inputs(case: Case) -> Floats:
    filled = pd.DataFrame(case.values).ffill().to_numpy()
    history = pd.DataFrame(filled[case.times < case.start])
    scale = history.std().where(history.std() > 1e-9, np.inf).to_numpy()
    return np.nan_to_num((filled - history.mean().to_numpy()) / scale)


def peer_errors(case: Case, names: tuple[str, ...] = ()) -> dict[str, float]:
    """RMSE by peer."""
    x = scaled_inputs(case)
    labeled, questions = np.flatnonzero(np.isfinite(case.lab)), case.scored_rows()
    truth = case.truth[np.concatenate(list(questions.values()))]
    errors = {}
    for name in names or PEERS:
        with warnings.catch_warnings(action="ignore"):
            said = np.concatenate(list(PEERS[name](x, labeled, case.lab[labeled], questions)))
        errors[name] = float(np.sqrt(np.mean((said - truth) ** 2)))
    return errors


def last_lab(x, labeled, y, questions):
    return (np.full(len(rows), y[count - 1]) for count, rows in questions.items())


def lab_mean(x, labeled, y, questions):
    return (np.full(len(rows), y[:count].mean()) for count, rows in questions.items())


def pls_bias(x, labeled, y, questions):
    static, biases = pls_and_biases(x, labeled, y, min(questions))
    return (static[rows] + biases[count] for count, rows in questions.items())


def pls_and_biases(x: Floats, labeled: np.ndarray, y: Floats, first: int) -> tuple[Floats, Floats]:
    """PLS on the first results, for every row, and its bias after each count of results."""
    fit = _cross_validated(_pls_fits(x), x[labeled[:first]], y[:first])
    static, biases = fit(x[labeled[:first]], y[:first], x), [0.0]
    for error in y - static[labeled]:
        biases.append(biases[-1] + BIAS_GAIN * (error - biases[-1]))
    return static, np.array(biases)


def lagged_pls(x, labeled, y, questions):
    lagged = np.hstack([x[np.maximum(np.arange(len(x)) - lag, 0)] for lag in LAGS])
    return _refitted(_pls_fits(lagged), lagged, labeled, y, questions)


def lwpls(x, labeled, y, questions):
    fits = [
        lambda a, b, queries, s=LwplsSettings(components, phi): predict_lwpls(a, b, queries, s)  # noqa: B008
        for components in (1, 2, 3, 5, 8)
        for phi in (0.25, 0.5, 1.0, 2.0, 8.0)
    ]
    return _refitted(fits, x, labeled, y, questions)


def gpr(x, labeled, y, questions):
    kernel, tuned_at = ConstantKernel() * Matern(np.sqrt(x.shape[1])) + WhiteKernel(0.1), -np.inf
    for count, rows in questions.items():
        retune = count >= tuned_at + 40
        optimizer = "fmin_l_bfgs_b" if retune else None
        model = GaussianProcessRegressor(kernel, optimizer=optimizer, normalize_y=True)
        model.fit(x[labeled[:count]], y[:count])
        kernel, tuned_at = model.kernel_, count if retune else tuned_at
        yield model.predict(x[rows])


def extra_trees(x, labeled, y, questions):
    forest = ExtraTreesRegressor(50, min_samples_leaf=2, random_state=0)
    for count, rows in questions.items():
        yield forest.fit(x[labeled[:count]], y[:count]).predict(x[rows])


def _pls_fits(x: Floats) -> list[Fit]:
    def with_rank(rank: int) -> Fit:
        return lambda a, b, queries: PLSRegression(rank, scale=False).fit(a, b).predict(queries)

    return [with_rank(rank) for rank in range(1, min(x.shape[1], 8) + 1)]


def _refitted(fits, x, labeled, y, questions):
    first = min(questions)
    fit = _cross_validated(fits, x[labeled[:first]], y[:first])
    return (fit(x[labeled[:count]], y[:count], x[rows]) for count, rows in questions.items())


def _cross_validated(fits: list[Fit], x: Floats, y: Floats) -> Fit:
    folds = np.arange(len(y)) * 5 // len(y)

    def error(fit: Fit) -> float:
        said = [fit(x[folds != fold], y[folds != fold], x[folds == fold]) for fold in range(5)]
        return float(np.sum((np.concatenate(said) - y) ** 2))

    return min(fits, key=error)


PEERS: dict[str, Peer] = {
    peer.__name__: peer
    for peer in (last_lab, lab_mean, pls_bias, lagged_pls, lwpls, gpr, extra_trees)
}
