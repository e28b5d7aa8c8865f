"""Holds a version's gains, and lets later lab results move only its bias, interval and status."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from nowlab_models.contract import BiasReset
from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import NORMAL_Q90
from nowlab_models.ensemble.bias_path import Followed, follow
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.intervals import ErrorRecord
from nowlab_models.ensemble.lab_checks import UNSETTLED_RESULTS, Suspect
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.output import output_at, settled_output, unbiased
from nowlab_models.ensemble.prequential import LOG_ROWS
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.gains.risk import GainRisk
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.reasons import Code, Reason

FOLLOWED_RESULTS = LOG_ROWS  # the newest; they bound the work of loading a held version
LATE_INTERVALS = 3  # a result drawn so long before a known one says nothing of the present bias

WITHDRAWN = Code.RESULTS_CHANGED.reason(
    "Lab results that this version learned from have changed. Approve a newer one."
)


@dataclass(frozen=True)
class Hold:
    """What the results since a version was trained have made of it."""

    rows: Library  # those results, `trusted` as the version's own method found them
    values: dict[str, Floats]  # by method (n, 2): its output and member std as of its training
    starts: dict[str, float]  # by method, the bias that it was trained with
    biases: dict[str, float]  # by method, as the lab now calls for
    keys: tuple[int, ...]  # of the results since the last reset
    risk: GainRisk
    suspect: Suspect | None
    reasons: tuple[Reason, ...]


def later_results(trained: Labels, seen: Labels, interval: float) -> Labels:
    """Those that a version has not learned from, and that came in good time."""
    later = seen[~seen.unchanged_in(trained)]
    newest = np.maximum.accumulate(np.r_[trained.drawn.max(), later.drawn])[1:]
    return later[later.drawn >= newest - LATE_INTERVALS * interval]


def hold(
    state: EnsembleState,
    combinations: dict[str, Combination],
    reader: HistoryReader,
    seen: Labels,
    later: Labels,
    resets: Sequence[BiasReset],
    before: Hold | None,
) -> tuple[Hold, dict[str, Combination]]:
    """Also returns the combinations with their intervals recalibrated. `before` saves work."""
    spec, skipped = state.tuning.preprocessor.spec, max(len(later) - FOLLOWED_RESULTS, 0)
    rows, values = _evaluate(state, combinations, reader, later[skipped:], before)
    resets = [one for one in resets if one.time >= state.last_drawn]  # it has seen the rest
    starts = before.starts if before else _starts(state, combinations)
    gp_stds, last_lab = _gp_stds(state, rows), _last_lab(state, rows)
    followed: dict[str, Followed] = {}
    scored = {}
    for method, combination in combinations.items():
        value, member_stds = values[method][:, 0] - starts[method], values[method][:, 1]
        interval, own = combination.interval, method == spec.method
        usual = np.median(combination.record.gp_stds)
        stds = interval.usual_half_width / NORMAL_Q90 * np.maximum(gp_stds / usual, 1.0)
        found = followed[method] = follow(
            state.tuning.detector,
            [one if own else replace(one, bias=None) for one in resets],
            starts[method],
            skipped * bool(len(rows)),
            rows.labels,
            value,
            stds,
        )
        columns = value + found.expected, rows.labels.values, gp_stds, member_stds, last_lab
        exact = found.scored & (rows.labels.sides == 0)
        scored[method] = combination.scored_on(
            ErrorRecord(*(column[exact] for column in columns)),
            spec.coverage,
            after_suspect=not found.scored[-UNSETTLED_RESULTS:].all(),
        )
    main = followed[spec.method]
    rows = replace(rows, trusted=main.trusted)
    reasons = [WITHDRAWN] * _withdrawn(state.library, seen)
    if main.unverified is not None:
        large = abs(main.unverified) > combinations[spec.method].interval.usual_half_width
        message = (
            f"The bias was moved {main.unverified:+.3g} by hand. No result has checked it yet."
        )
        reasons.append(Code.BIAS_RESET.reason(message, "uncertain" if large else "good"))
    held = Hold(
        rows,
        values,
        starts,
        {method: one.wanted for method, one in followed.items()},
        tuple(rows.labels.keys[rows.times > (resets[-1].time if resets else -np.inf)].tolist()),
        reduce(GainRisk.after, rows.responses[rows.trusted], state.gain_fit.risk),
        _suspect(rows, values[spec.method][:, 0] - starts[spec.method] + main.expected),
        tuple(reasons),
    )
    return held, scored


def _evaluate(
    state: EnsembleState,
    combinations: dict[str, Combination],
    reader: HistoryReader,
    later: Labels,
    before: Hold | None,
) -> tuple[Library, dict[str, Floats]]:
    """The usable results' rows, and each method's output for them.

    Samples are read again, since late ones may have come. Outputs for the same inputs are kept.
    """
    rows = state.read(reader, later[reader.usable(later)])
    known = {_inputs(before.rows, row): row for row in range(len(before.rows))} if before else {}
    values = {method: np.empty((len(rows), 2)) for method in combinations}
    for row in range(len(rows)):
        old, query = (
            known.get(_inputs(rows, row)),
            Query(rows.features[row].astype(float), state.last_drawn),
        )
        for method, combination in combinations.items():
            if before and old is not None:
                values[method][row] = before.values[method][old]
            else:
                output = output_at(state, combination, query, rows.responses[row])
                values[method][row] = output.value, output.member_std
    sound = np.flatnonzero(np.isfinite(np.hstack(list(values.values()))).all(axis=1))
    return rows[sound], {method: found[sound] for method, found in values.items()}


def _inputs(rows: Library, row: int) -> bytes:
    return np.hstack([rows.features[row], rows.responses[row]]).tobytes()


def _starts(state: EnsembleState, combinations: dict[str, Combination]) -> dict[str, float]:
    """Each method's lab correction at the mean of the inputs."""
    centre = np.zeros(len(state.tuning.preprocessor.spec.inputs))
    outputs = {name: settled_output(state, one, centre) for name, one in combinations.items()}
    return {
        name: one.value - unbiased(state, combinations[name], one) for name, one in outputs.items()
    }


def _gp_stds(state: EnsembleState, rows: Library) -> Floats:
    """As if the newest result that was known at each had been the version's last."""
    drawn, known = rows.labels.drawn, rows.labels.known
    newest = np.maximum.accumulate(np.r_[state.last_drawn, drawn])[known.searchsorted(drawn)]
    return np.array(
        [
            state.variance_model.std(Query(features.astype(float), state.last_drawn + age))
            for features, age in zip(rows.features, np.abs(drawn - newest).tolist(), strict=True)
        ]
    )


def _last_lab(state: EnsembleState, rows: Library) -> Floats:
    values = np.r_[state.log.targets[-1], rows.labels.values]
    return np.asarray(values[rows.labels.known.searchsorted(rows.labels.drawn)])


def _suspect(rows: Library, estimates: Floats) -> Suspect | None:
    """The last result drawn, if it is held back."""
    if not len(rows) or rows.trusted[row := len(rows) - 1 - int(rows.times[::-1].argmax())]:
        return None
    value = float(rows.labels.values[row])
    return Suspect(value, float(np.sign(estimates[row] - value)))


def _withdrawn(library: Library, seen: Labels) -> bool:
    """Whether a result that it trusted has been retracted or corrected. Old ones may age out."""
    learned = library.labels[library.trusted]
    learned = learned[learned.drawn >= seen.drawn.min(initial=-np.inf if not len(seen) else np.inf)]
    now = dict(zip(seen.keys.tolist(), zip(seen.drawn, seen.values, strict=True), strict=True))
    then = zip(learned.keys.tolist(), learned.drawn, learned.values, strict=True)
    return any(now.get(key) != (drawn, value) for key, drawn, value in then)
