"""Help-training (He and Xiong, 2023): TSVR labels the unlabeled rows that two filters pass.

Each round draws a pool. The auxiliary learner shortlists the rows that would help it most;
of those, the one whose TSVR label leaves the least training error is kept.
Inputs and targets are already scaled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.checks import (
    finite_labeled_rows,
    require_choice,
    require_count,
    require_finite,
    rows_of_width,
)
from nowlab_models.core.metrics import rms
from nowlab_models.methods.htsvr.auxiliary import label_by_neighbours
from nowlab_models.methods.tsvr.maths import (
    TsvrFit,
    TsvrModel,
    TsvrSettings,
    fit_tsvr,
    refit_with_row,
    solve_tsvr,
)
from nowlab_models.params import Count

Strategy = Literal["help", "self"]  # self-training has no first filter: its shortlist is random
Evaluation = Literal["cheap", "exact"]
Stop = Literal["rounds_done", "no_unlabeled_rows"]


@dataclass(frozen=True)
class HelpSettings:
    rounds: Count = 50  # each adds one pseudo-label; an update keeps no more than this many
    pool: Count = 100
    shortlist: Count = 5
    neighbours: Count = 3
    strategy: Strategy = "help"
    evaluation: Evaluation = "cheap"
    seed: Count = 0

    def __post_init__(self) -> None:
        """Raises ValueError for a count that is out of range, or an unknown choice."""
        require_count(0, rounds=self.rounds, seed=self.seed)
        require_count(1, pool=self.pool, shortlist=self.shortlist, neighbours=self.neighbours)
        require_choice("strategy", self.strategy, get_args(Strategy))
        require_choice("evaluation", self.evaluation, get_args(Evaluation))


@dataclass(frozen=True)
class PseudoRow:
    key: float  # names the unlabeled row
    inputs: Floats  # (m,)
    value: float
    round: int  # from 1, counting on through updates
    confidence: float  # exp(-|TSVR label - auxiliary label| / sd of the real labels)
    gain: float  # the first filter's score; larger is better
    fit_error: float  # the second filter's score; smaller is better


@dataclass(frozen=True)
class HelpTrained:
    model: TsvrModel
    settings: HelpSettings
    pseudo_labels: tuple[PseudoRow, ...]
    rounds_run: int  # in all updates together
    stopped: Stop


def help_train(
    x: Floats,
    y: Floats,
    unlabeled: Floats,
    tsvr: TsvrSettings,
    settings: HelpSettings,
    keys: Floats | None = None,
) -> HelpTrained:
    """Trains TSVR on labeled rows, adding one pseudo-label from `unlabeled` in each round.

    `x` is (n, m), `y` (n,) and `unlabeled` (u, m). `keys` (u,) name the unlabeled rows, by sample
    time for example; by default, by position.
    """
    data = _HelpData.of(x, y, unlabeled, keys, ())
    return _run(data, tsvr, settings, [], range(1, settings.rounds + 1))


def update_help_training(
    earlier: HelpTrained,
    x: Floats,
    y: Floats,
    unlabeled: Floats,
    keys: Floats | None = None,
    labeled_keys: Floats | Sequence[float] = (),
    rounds: int = 3,
) -> HelpTrained:
    """Refits TSVR on `x`, `y` and the earlier pseudo-labels, and adds `rounds` new pseudo-labels.

    The settings are those of `earlier`, and the scaling must be too. Rows in `labeled_keys` have a
    real label now: they lose their pseudo-label and get no other. The oldest pseudo-labels make
    room for the new.
    """
    require_count(0, rounds=rounds)
    data = _HelpData.of(x, y, unlabeled, keys, labeled_keys)
    kept = [row for row in earlier.pseudo_labels if row.key not in data.labeled_keys]
    numbers = range(earlier.rounds_run + 1, earlier.rounds_run + 1 + rounds)
    return _run(data, earlier.model.settings, earlier.settings, kept, numbers)


@dataclass(frozen=True)
class _HelpData:
    """The checked labeled and unlabeled rows of one run."""

    x: Floats
    y: Floats
    unlabeled: Floats
    keys: Floats
    labeled_keys: frozenset[float]

    @classmethod
    def of(
        cls,
        x: Floats,
        y: Floats,
        unlabeled: Floats,
        keys: Floats | None,
        labeled_keys: Floats | Sequence[float],
    ) -> "_HelpData":
        """Validates and bundles the rows. Raises ValueError for a wrong shape or non-finite value.

        Without `keys`, the unlabeled rows are keyed by position.
        """
        x, y = finite_labeled_rows(x, y)
        unlabeled = rows_of_width(unlabeled, x.shape[1])
        require_finite(unlabeled, "unlabeled rows")
        keys = np.asarray(np.arange(len(unlabeled)) if keys is None else keys, np.float64)
        if keys.shape != (len(unlabeled),):
            raise ValueError(f"expected {len(unlabeled)} keys, one for each unlabeled row")
        return cls(x, y, unlabeled, keys, frozenset(map(float, labeled_keys)))

    def enlarged(self, pseudo: Sequence[PseudoRow]) -> tuple[Floats, Floats]:
        """Returns the labeled rows and targets, with the pseudo-labeled ones after them."""
        inputs = np.vstack([self.x, *(row.inputs for row in pseudo)])
        return inputs, np.append(self.y, [row.value for row in pseudo])

    def draw(self, pseudo: Sequence[PseudoRow], size: int, rng: np.random.Generator) -> Ints:
        """Returns the indices of up to `size` random rows with no real label or pseudo-label."""
        taken = [*self.labeled_keys, *(row.key for row in pseudo)]
        count = min(len(self.keys), size + len(taken))
        drawn = rng.choice(len(self.keys), count, replace=False)
        return drawn[~np.isin(self.keys[drawn], taken)][:size]


def _run(
    data: _HelpData,
    tsvr: TsvrSettings,
    settings: HelpSettings,
    pseudo: list[PseudoRow],
    numbers: range,
) -> HelpTrained:
    """Adds one pseudo-label for each round in `numbers`, and returns TSVR fitted to all labels.

    `pseudo` is changed in place, and keeps only the newest `settings.rounds` pseudo-labels. The
    rounds end early if no unlabeled row is left.
    """
    stopped: Stop = "rounds_done"
    last = numbers.start - 1
    for number in numbers:
        # A stream for each round lets an update draw what a longer run would have drawn.
        pool = data.draw(pseudo, settings.pool, np.random.default_rng([settings.seed, number]))
        if len(pool) == 0:
            stopped = "no_unlabeled_rows"
            break
        pseudo.append(_choose(data, pseudo, pool, tsvr, settings, number))
        del pseudo[: max(len(pseudo) - settings.rounds, 0)]
        last = number
    model = fit_tsvr(*data.enlarged(pseudo), tsvr)
    return HelpTrained(model, settings, tuple(pseudo), last, stopped)


def _choose(
    data: _HelpData,
    pseudo: Sequence[PseudoRow],
    pool: Ints,
    tsvr: TsvrSettings,
    settings: HelpSettings,
    number: int,
) -> PseudoRow:
    """Returns the best row of the pool to pseudo-label in round `number`, with its TSVR label.

    It shortlists the rows that most help the nearest-neighbour learner (any rows, in
    self-training), and picks the one whose addition leaves TSVR the least training error.
    """
    x, y = data.enlarged(pseudo)
    fit, rows = solve_tsvr(x, y, tsvr), data.unlabeled[pool]
    auxiliary = label_by_neighbours(x, y, rows, settings.neighbours)
    helped = settings.strategy == "help"
    ranking = np.argsort(-auxiliary.gains, kind="stable") if helped else np.arange(len(pool))
    shortlist = ranking[: settings.shortlist]
    labels = fit.model.predict(rows[shortlist])
    errors = [
        _error_after_adding(fit, y, row, label, settings.evaluation)
        for row, label in zip(rows[shortlist], labels, strict=True)
    ]
    best = int(np.argmin(errors))
    winner = shortlist[best]
    disagreement = abs(labels[best] - auxiliary.labels[winner]) / (data.y.std() or 1.0)
    return PseudoRow(
        key=float(data.keys[pool[winner]]),
        inputs=rows[winner].copy(),
        value=float(labels[best]),
        round=number,
        confidence=float(np.exp(-disagreement)),
        gain=float(auxiliary.gains[winner]),
        fit_error=errors[best],
    )


def _error_after_adding(
    fit: TsvrFit, y: Floats, row: Floats, label: float, evaluation: Evaluation
) -> float:
    """Returns TSVR's RMSE on its training rows, after a refit with `row` and `label` added.

    The "cheap" evaluation keeps the old kernel centres, and "exact" fits from scratch.
    """
    if evaluation == "cheap":
        fitted = refit_with_row(fit, y, row, label)
    else:
        x = fit.model.rows
        fitted = fit_tsvr(np.vstack([x, row]), np.append(y, label), fit.model.settings).predict(x)
    return rms(fitted - y)
