"""What later lab results do to a version that does not learn from them: a pinned or a held one.

They are judged as any are, and they size its interval and set its status. They also move the bias
of a held version, whose gains stay as they were.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import BiasReset
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.output import output_at
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.lab_evidence.bias import follow_bias
from nowlab_models.lab_evidence.evidence import weigh_errors
from nowlab_models.lab_evidence.intervals import ErrorRecord
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.reasons import Code, Reason


@dataclass(frozen=True)
class Unlearned:
    """The results that a pinned or held version does not learn, with its estimates of them."""

    rows: Library
    outputs: Floats  # (n, methods, 2) the value and the members' standard deviation
    gp_stds: Floats

    @classmethod
    def of(
        cls,
        state: EnsembleState,
        combinations: dict[str, Combination],
        rows: Library,
        held: bool,
        before: "Unlearned | None",
    ) -> "Unlearned":
        """Computes each method's estimate and the GP's std for these rows, without learning them.

        A row for which any method fails is dropped. Estimates in `before` are reused for equal
        inputs. With `held` (only the bias adapts), estimates are made as of the last learned
        result.
        """
        drawn, ages = rows.times, rows.times - state.last_drawn
        if held:  # it is asked as of its last result, and is as fresh as the newest since
            newest = np.maximum.accumulate(np.r_[state.last_drawn, drawn])
            ages = np.abs(drawn - newest[rows.labels.known.searchsorted(drawn)])
        known = {}
        if before is not None:
            known = {_inputs(before.rows, row): one for row, one in enumerate(before.outputs)}
        outputs, gp_stds = np.empty((len(rows), len(combinations), 2)), np.empty(len(rows))
        for row, features in enumerate(rows.features.astype(float)):
            gp_stds[row] = state.variance_model.std(Query(features, state.last_drawn + ages[row]))
            if (found := known.get(_inputs(rows, row))) is None:
                query = Query(features, state.last_drawn if held else drawn[row])
                each = (
                    output_at(state, one, query, rows.responses[row])
                    for one in combinations.values()
                )
                found = np.array([(one.value, one.member_std) for one in each])
            outputs[row] = found
        gp_stds = np.sqrt(gp_stds**2 + rows.timing)
        sound = np.flatnonzero(np.isfinite(outputs).all(axis=(1, 2)))
        return cls(rows[sound], outputs[sound], gp_stds[sound])


def _inputs(rows: Library, row: int) -> bytes:
    """Returns a row's inputs as bytes, to look up an estimate that was already made for them."""
    return np.hstack([rows.features[row], rows.responses[row]]).tobytes()


@dataclass(frozen=True)
class Hold:
    """The later results of a version whose gains are held, and how they moved its bias."""

    later: Unlearned
    starts: dict[str, float]  # by method, the bias that it was trained with
    moved: dict[str, float]  # and how far that has moved
    keys: tuple[int, ...]  # of the results that those rest on
    reasons: tuple[Reason, ...]


@dataclass(frozen=True)
class Followed:
    """The verdicts, errors and bias changes from results that a version does not learn."""

    library: Library  # the version's own rows and those, with the verdicts on them
    records: list[ErrorRecord]  # for each method
    moved: Floats  # (methods,) how far each one's bias has moved since training
    unverified: float | None  # how far resets have moved it since the last exact result

    def applied(self, spec: SensorSpec, trained: dict[str, Combination]) -> dict[str, Combination]:
        """Returns the `trained` combinations, each with its error record and interval updated.

        The update takes in the errors on the later results. Weights and biases stay as trained.
        """
        return {
            name: replace(one, evidence=weigh_errors(spec, record, one.evidence))
            for (name, one), record in zip(trained.items(), self.records, strict=True)
        }

    def reasons(self, half_width: float) -> tuple[Reason, ...]:
        """Returns a BIAS_RESET reason if a person moved the bias and no result has checked it."""
        if (step := self.unverified) is None:
            return ()
        message = f"The bias was moved {step:+.3g} by hand. No result has checked it yet."
        return (Code.BIAS_RESET.reason(message, "uncertain" if abs(step) > half_width else "good"),)


def follow(
    state: EnsembleState, later: Unlearned, start: float | None, resets: Sequence[BiasReset]
) -> Followed:
    """Judges the results that came after training, without learning from them.

    Returns the verdicts, and each method's errors and change of bias. `start` is the bias at
    training, or None if the bias must not move (a pinned version). The results between two
    `resets`, at which a person set the bias, are judged apart, since earlier samples show a level
    that no longer applies.
    """
    rows, own = later.rows.with_gains(state.gain_fit.gains), state.library
    estimates, scored = later.outputs[:, :, 0].copy(), np.zeros(len(rows), bool)
    values, trusted = rows.values, scored.copy()
    moved, unverified = np.zeros(estimates.shape[1]), None
    periods = np.searchsorted([one.time for one in resets], rows.times)
    for period, reset in enumerate([None, *resets]):
        if reset is not None and start is not None:
            step = reset.step if reset.bias is None else reset.bias - start - moved[0]
            moved, unverified = moved + step, (unverified or 0.0) + reset.step
        if not (inside := periods == period).any():
            continue
        some = rows[inside]
        some = replace(some, governed=some.governed + moved[0], targets=some.targets - moved[0])
        library = state.library + some
        judge = state.judge(library, state.variance_model.joint_prior(library))
        library, (sound, offsets) = judge.library(), judge.on_arrival(len(own))
        own = library[: len(own)] if reset is None else own
        values[inside], trusted[inside] = library.values[len(own) :], library.trusted[len(own) :]
        # A pinned version follows no shift, so the misses that show one are its errors too.
        scored[inside] = trusted[inside] & (sound | (start is None))
        if start is not None:
            level = state.library.offset_at()
            estimates[inside] += moved - level
            errors = (values[inside] - library.offsets[-len(some) :])[:, None] - estimates[inside]
            biases = follow_bias(errors, trusted[inside], _withheld(some.labels), expected_share=1)
            estimates[inside] += biases.past + offsets[:, None]
            moved = moved + biases.now + library.offset_at() - level
            unverified = None if (trusted & inside & (rows.labels.sides == 0)).any() else unverified
    last_lab = np.r_[state.log.targets[-1], values][rows.labels.known.searchsorted(rows.times)]
    records = [
        ErrorRecord(rows.labels, scored, estimate, values, later.gp_stds, member_stds, last_lab)
        for estimate, member_stds in zip(estimates.T, later.outputs[:, :, 1].T, strict=True)
    ]
    return Followed(own + replace(rows, trusted=trusted), records, moved, unverified)


def _withheld(labels: Labels) -> Ints:
    """Returns for each result how many earlier results were still in the lab when it was drawn."""
    known = labels.known.searchsorted(labels.drawn)
    return np.asarray(np.maximum(np.arange(len(labels)) - known, 0))
