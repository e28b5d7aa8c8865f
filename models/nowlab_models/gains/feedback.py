"""Finds the inputs that move in answer to lab results.

Each input's move in the time after a result arrived is regressed on that result, given the other
inputs' moves and all inputs' levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.metrics import correlations
from nowlab_models.gains.posterior import Observations

# Open-loop simulations stay under 3.5. A loop that corrects a sixth of each error gives 20.
REACTING_T = 4.5
# Below this, a tag that only indicates a disturbance passes too, and governing it costs accuracy.
GOVERNING_T = 7.5
FEWEST_RESULTS = 20
DUPLICATE = 0.95  # a correlation
ROWS_PER_REGRESSOR = 3
ANSWERED = 3  # earlier results that a move may be an answer to


@dataclass(frozen=True)
class Feedback:
    """How strongly each input moves in answer to lab results, with one entry for each input."""

    t_values: Floats
    # Its move for each unit of a result, in standard deviations; 0 unless that is certain.
    reactions: Floats
    handles: Bools  # it reacts by itself, and not only once another's move is allowed for
    governed: Bools  # the handles of which that is certain enough to serve a linear gain

    @classmethod
    def none(cls, inputs: int) -> "Feedback":
        """Returns the result for this many inputs of which none reacts to lab results."""
        return cls(np.zeros(inputs), np.zeros(inputs), *np.zeros((2, inputs), bool))

    def among(self, inputs: Bools) -> "Feedback":
        """Returns a copy with every entry set to zero or False outside the mask `inputs`."""
        return Feedback(*(column * inputs for column in vars(self).values()))

    @property
    def reacting(self) -> Bools:
        """Marks the inputs whose moves depend significantly on lab results (|t| > REACTING_T).

        These are the inputs moved to control the target, and the disturbances that they cancel.
        """
        return np.abs(self.t_values) > REACTING_T


@dataclass(frozen=True)
class ReactionWindow:
    """Lab results (n,), with the inputs' z-scores (n, inputs) over a period after each result.

    `before` is at the start of the period, `soon` early in it, and `after` at its end.
    """

    results: Floats
    before: Floats
    soon: Floats
    after: Floats

    def of(self, tags: Ints) -> "ReactionWindow":
        """Returns a copy that keeps only the input columns in `tags`."""
        return ReactionWindow(
            self.results, self.before[:, tags], self.soon[:, tags], self.after[:, tags]
        )


def find_feedback(windows: Sequence[ReactionWindow], declared: Bools) -> Feedback:
    """Finds the inputs that react to lab results, and the handles: those used to control them.

    It uses the window with the strongest reaction. A disturbance that a handle cancels seems to
    react too, but only the handle does when tested alone, most clearly soon after the result. If no
    reacting input passes that test, the likeliest is picked, preferring `declared` ones.
    """
    tests = [(*_given_others(one), one) for one in windows if len(one.results) >= FEWEST_RESULTS]
    if not tests:
        return Feedback.none(len(declared))
    slopes, t_values, window = max(tests, key=lambda test: np.abs(test[1]).max())
    reacting, before = np.abs(t_values) > REACTING_T, window.before
    if not reacting.any():
        return Feedback(t_values, np.zeros(len(declared)), reacting, reacting)
    (reactions, late), (_, early) = (
        _slopes(
            window.results, moves, np.hstack([before, moves[:, ~reacting]]), before[:, reacting]
        )
        for moves in (window.after - before, window.soon - before)
    )
    alone = reacting * np.maximum(np.abs(early), np.abs(late))
    handles = alone > REACTING_T
    if not handles.any():
        # One that cancels several has a larger effect than each, and so a smaller slope.
        sizes = np.where(reacting, np.abs(slopes), np.inf)
        odds = alone + REACTING_T * (sizes.min() / sizes + 2 * (declared & reacting))
        handles[odds.argmax()] = True
    certain = np.abs(t_values).max() > GOVERNING_T
    return Feedback(t_values, reactions * reacting * certain, handles, handles & certain)


def duplicates(columns: Floats) -> Bools:
    """Marks the pairs of columns (n, k) that are nearly the same, such as a setpoint and its PV."""
    return np.asarray(np.abs(correlations(columns)) > DUPLICATE)


def _given_others(window: ReactionWindow) -> tuple[Floats, Floats]:
    """Regresses each input's moves on the lab results, and returns the slopes and t values.

    All inputs' levels and the other inputs' moves are controlled for. An input's duplicates are
    left out, or each would hide the other.
    """
    before, moves = window.before, window.after - window.before
    found = []
    for tag, same in enumerate(duplicates(moves)):
        others = np.hstack([before, moves[:, ~same & (np.arange(len(same)) != tag)]])
        found.append(_slopes(window.results, moves[:, [tag]], others, before[:, [tag]]))
    slopes, t_values = np.array(found)[:, :, 0].T
    return slopes, t_values


def reaction_scores(window: ReactionWindow) -> Floats:
    """Returns for each input the |t| of its moves regressed on the lab results, as a quick test.

    Other inputs' moves are not controlled for. The scores pick, from many inputs, those worth the
    full test. They are all 0 with fewer than FEWEST_RESULTS results.
    """
    before = window.before
    if len(before) < FEWEST_RESULTS:
        return np.zeros(before.shape[1])
    return np.abs(_slopes(window.results, window.after - before, before, before[:, :0])[1])


def independent_movement(rows: Observations, tag: int) -> float:
    """Returns how much an input has moved independently, which is what identifies its gain.

    This is the norm of the input's residuals, after regression on the last lab results, the other
    inputs and its own last level. It is almost 0 with fewer than FEWEST_RESULTS results.
    """
    x, y, count = rows.x, rows.y, len(rows.y)
    if count < FEWEST_RESULTS:
        return 1e-9
    past = [slice(ANSWERED - back, count - back) for back in range(1, ANSWERED + 1)]
    # Only one earlier level: with more, a step test's own rhythm would explain its moves.
    own = np.column_stack([x[past[0], tag], *(y[when] for when in past)])
    others = np.delete(x, tag, axis=1)
    others = np.hstack([others[ANSWERED:], others[past[0]]])
    return float(np.linalg.norm(_unexplained(x[ANSWERED:, [tag]], others, own)[0])) + 1e-9


def _unexplained(columns: Floats, others: Floats, always: Floats) -> tuple[Floats, int]:
    """Regresses columns (n, k), and returns the residuals and their degrees of freedom.

    The regressors are a constant, `always` and `others`. If `others` has too many columns for the
    number of rows, its first principal components are used instead.
    """
    count = len(columns)
    room = max(count // ROWS_PER_REGRESSOR - always.shape[1] - 1, 0)
    if others.shape[1] > room:
        others = np.linalg.svd(others - others.mean(axis=0), full_matrices=False)[0][:, :room]
    regressors = np.column_stack([np.ones(count), always, others])
    slopes, _, rank, _ = np.linalg.lstsq(regressors, columns, rcond=1e-8)
    return columns - regressors @ slopes, count - int(rank)


def _slopes(
    results: Floats, moves: Floats, others: Floats, always: Floats
) -> tuple[Floats, Floats]:
    """Regresses each column of moves (n, k) on the results, and returns slopes and t values.

    `others` and `always` are controlled for. The standard error is the larger of the ordinary one
    and White's, so that one wild move proves nothing.
    """
    left, spare = _unexplained(np.column_stack([results, moves]), others, always)
    errors, moves = left[:, 0], left[:, 1:]
    power = errors @ errors + 1e-12 * (results @ results) + 1e-300
    slopes = errors @ moves / power
    squares = (moves - np.outer(errors, slopes)) ** 2 * len(errors) / max(spare - 1, 1)
    variances = np.maximum(squares.mean(axis=0) / power, errors**2 @ squares / power / power)
    return slopes, slopes / np.sqrt(variances + 1e-12 / power)
