"""The `Regressor` of every lab-trained method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf

import numpy as np

from nowlab_models.answers import Equation, Estimate, Gain, ModelSummary, Outlook
from nowlab_models.contract import BiasReset, NotApplicableError, Regressor, WantedBias
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import History, LabResult, Rows, SensorSpec
from nowlab_models.ensemble.combination import Combination, fit_combinations
from nowlab_models.ensemble.estimation import MethodEstimator
from nowlab_models.ensemble.gain_checks import GainChecker
from nowlab_models.ensemble.gain_report import equation_of, report_gains
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.ensemble.status import StatusChecker
from nowlab_models.ensemble.summary import summarise
from nowlab_models.ensemble.unlearned import Followed, Hold, Unlearned, follow
from nowlab_models.gains.risk import GainRisk
from nowlab_models.lab_evidence.intervals import LOG_ROWS
from nowlab_models.lab_evidence.routine import ROUTINE_RESULTS, LabRoutine, timely
from nowlab_models.lab_evidence.verdicts import why_suspect
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels

ABSORBED_RESULTS = 32  # at most, in one call of `absorb`, which bounds a request's work


@dataclass(frozen=True)
class EnsembleModel(Regressor):
    """A trained ensemble: its members, each served method's weights, and the status checks."""

    spec: SensorSpec
    state: EnsembleState
    seen: Labels  # every result that it was given
    usable: Bools  # which of those have a sample to learn from
    combinations: dict[str, Combination]
    status_checker: StatusChecker
    gain_checker: GainChecker
    exact: bool = True  # False after `absorb`, whose short cuts must not outlive it
    judged: Library | None = None  # its library with the results that it does not learn from
    held: Hold | None = None

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        state: EnsembleState,
        seen: Labels,
        usable: Bools,
    ) -> "EnsembleModel":
        """Builds the model from a trained state, with the checks that set an estimate's status.

        Each method's weights, biases and interval are fitted to the members' logged errors. `seen`
        are all lab results given to training, and `usable` marks those that training could use.
        """
        library, tuning = state.library, state.tuning
        logged = state.breadths, state.log, library.offset_at(), tuning.sister_errors
        combinations = fit_combinations(spec, tuning.composition, *logged)
        status_checker = _status_checker(state, library, seen)
        return cls(spec, state, seen, usable, combinations, status_checker, GainChecker.of(state))

    @property
    def window(self) -> int:
        return self.state.tuning.preprocessor.grid.window

    @property
    def period(self) -> float:
        return self.state.tuning.preprocessor.grid.period

    @property
    def reach(self) -> float:
        return self.state.tuning.preprocessor.grid.reach

    @property
    def tuned_on(self) -> int:
        """Returns how many lab results the last tuning saw."""
        return self.state.tuning.count

    @property
    def suspects(self) -> Mapping[int, str]:
        """Returns a sentence on why each untrusted lab result is suspect, by the result's key."""
        rows = self.judged or self.state.library
        return why_suspect(self.spec.target, rows.labels, rows.trusted | ~rows.own)

    @property
    def estimated_gains(self) -> Mapping[str, float]:
        """Returns the gain of each input that is another sensor's estimate, by its name."""
        tuning = self.state.tuning
        gains = np.zeros(len(self.spec.inputs))
        gains[tuning.gain_model.tags] = self.state.gain_fit.gains
        gains /= tuning.preprocessor.profile.scale
        return {self.spec.inputs[tag].name: float(gains[tag]) for tag in self.spec.estimated}

    def summary(self) -> ModelSummary:
        """Returns what the registry records of the model: errors, settings and tag ranking.

        Its count of learned results leaves out suspect ones, and includes the archive's older ones.
        """
        learned = int(self.usable.sum()) - len(self.suspects)
        if (archive := self.state.tuning.archive) is not None and archive.earlier:
            learned += int(np.isin(archive.labels.keys, self.seen.keys, invert=True).sum())
        return summarise(
            self.spec, self.state, self.combinations, self.status_checker.routine, learned
        )

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Returns the estimate of `method` for each row index in `at`.

        Raises ValueError if the model does not serve that method.
        """
        if method not in self.combinations:
            raise ValueError(
                f"this model answers for {', '.join(self.combinations)}, not {method!r}"
            )
        estimator, preprocessor = self._estimator(method), self.state.tuning.preprocessor
        return [estimator.estimate(preprocessor.apply(rows, int(index)), explain) for index in at]

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        """Returns where the estimate at each row in `at` settles if the inputs stand still."""
        estimator, preprocessor = self._estimator(method), self.state.tuning.preprocessor
        return [estimator.heading(preprocessor.apply(rows, int(index))) for index in at]

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        """Returns how the estimate at row `index` would respond to these steps in the inputs."""
        lagged = self.state.tuning.preprocessor.apply(rows, index)
        return self._estimator(method).what_if(lagged, changes)

    def gains(self, method: str) -> list[Gain]:
        """Returns each input's steady-state gain under `method`, with its interval and delay."""
        return report_gains(self.state, self.combinations[method])

    def equation(self, method: str, time: float) -> Equation:
        """Returns a linear method as an equation, with the bias that it has at `time`.

        Raises NotApplicableError for any other method, or if delays vary with the throughput.
        """
        if self.state.tuning.preprocessor.grid.paced:
            raise NotApplicableError("An equation has fixed dead times, so it has no throughput.")
        return equation_of(
            self.state, self.combinations[method], self._estimator(method).bias(time)
        )

    def wanted_bias(self) -> WantedBias:
        """Returns the bias that lab results imply, before the service limits how fast it moves.

        Raises NotApplicableError unless this model is a fixed-gain copy from `hold`.
        """
        if self.held is None:
            return super().wanted_bias()
        method = self.spec.method
        half_width = self.combinations[method].evidence.usual.half_width
        return WantedBias(
            self.held.starts[method] + self.held.moved[method], self.held.keys, half_width
        )

    def trial_errors(self) -> Mapping[int, float]:
        """Returns the prediction error of the current settings on recent trusted results, by key.

        The results are the last few before the tuning, predicted again with its settings, and all
        since. Older rows of the log only serve to run the bias update up to them.
        """
        state = self.state
        log = state.log[~np.isin(state.log.keys, state.validation_log.keys)]
        since = np.isin(log.keys, self.seen.keys[self.usable][self.tuned_on :])
        log = log[~since] + state.validation_log + log[since]
        weights = [
            self.combinations[self.spec.method].weights.get(name, 0.0) for name in state.members
        ]
        errors = (log.predictions + log.biases().past) @ weights - log.targets
        tried = log.trusted & (np.arange(len(log))[::-1] < len(state.validation_log) + since.sum())
        return dict(zip(log.keys[tried].tolist(), errors[tried].tolist(), strict=True))

    def past_errors(self) -> Mapping[int, float]:
        """Returns the error made on each recent scored result before it arrived, by its key."""
        record = self.combinations[self.spec.method].evidence.record
        record = record[record.scored]
        return dict(zip(record.labels.keys.tolist(), record.errors.tolist(), strict=True))

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "EnsembleModel":
        """Returns a copy that has learned new or changed results, and forgotten withdrawn ones.

        It learns the newest ABSORBED_RESULTS at most, with no tuning. With `learn` false (a pinned
        version), new results move only the interval and the status.
        """
        if not learn:
            return self._following(history, results, start=None, resets=(), before=None)[0]
        seen = Labels.of(results)
        fresh, gone = ~seen.unchanged_in(self.seen), self.seen.keys[~self.seen.unchanged_in(seen)]
        if not fresh.any() and not len(gone):
            return self
        reader = HistoryReader(history, self.spec)
        newest = np.flatnonzero(fresh)[-ABSORBED_RESULTS:]
        taken = newest[reader.usable(seen[newest])]
        usable = ~fresh & np.isin(seen.keys, self.seen.keys[self.usable])
        usable[taken] = True
        state = self.state.without(gone) if len(gone) else self.state
        if len(taken):
            state = state.updated(state.read(reader, seen[taken]), quick=True)
        return replace(EnsembleModel.of(self.spec, state, seen, usable), exact=False)

    def hold(
        self,
        history: History,
        results: Sequence[LabResult],
        resets: Sequence[BiasReset],
        before: Regressor | None = None,
    ) -> "EnsembleModel":
        """Returns a copy whose members and gains stay fixed, while later results move its bias.

        `resets` are the times that a person set the bias. `before` is an earlier held copy, which
        only saves work.
        """
        since = [one for one in resets if one.time >= self.state.last_drawn]  # it has seen the rest
        earlier = before.held.later if isinstance(before, EnsembleModel) and before.held else None
        starts = [self._estimator(name).bias(self.state.last_drawn) for name in self.combinations]
        model, later, found = self._following(history, results, starts[0], since, earlier)
        held = Hold(
            later,
            dict(zip(self.combinations, starts, strict=True)),
            dict(zip(self.combinations, found.moved.tolist(), strict=True)),
            tuple(
                later.rows.labels.keys[
                    later.rows.times > (since[-1].time if since else -inf)
                ].tolist()
            ),
            found.reasons(model.combinations[self.spec.method].evidence.usual.half_width),
        )
        rows = found.library[len(found.library) - len(later.rows) :]
        risk = reduce(GainRisk.after, rows.responses[rows.trusted], self.state.gain_fit.risk)
        return replace(model, gain_checker=replace(self.gain_checker, risk=risk), held=held)

    def _following(
        self,
        history: History,
        results: Sequence[LabResult],
        start: float | None,
        resets: Sequence[BiasReset],
        before: Unlearned | None,
    ) -> tuple["EnsembleModel", Unlearned, Followed]:
        """Judges the results that came after training, without learning from them.

        Returns (a copy with its interval and status updated, those results with their estimates,
        the verdicts). `start` is the bias at training if later results may move it (a held
        version), or None if they may not (a pinned version). `before` has estimates to reuse.
        """
        seen, reader = Labels.of(results), HistoryReader(history, self.spec)
        state, held = self.state.without_withdrawn_suspects(seen), start is not None
        labels = seen[timely(seen) & ~seen.unchanged_in(self.seen)]
        labels = labels[-(LOG_ROWS if held else ABSORBED_RESULTS) :]
        rows = state.read(reader, labels[reader.usable(labels)])
        later = Unlearned.of(self.state, self.combinations, rows, held, before)
        found = follow(state, later, start, resets)
        model = replace(
            self,
            combinations=found.applied(self.spec, self.combinations),
            status_checker=_status_checker(state, found.library, seen),
            exact=False,
            judged=found.library,
        )
        return model, later, found

    def _estimator(self, method: str) -> MethodEstimator:
        """Builds the object that turns a sample's inputs into estimates for this method."""
        combination = self.combinations[method]
        own = self.state, method, combination, self.gain_checker, self.held
        return MethodEstimator(self.status_checker, combination.evidence, *own)


def _status_checker(state: EnsembleState, rows: Library, seen: Labels) -> StatusChecker:
    """Builds the status checks from the library's newest trusted `rows` and all results `seen`."""
    tuning, sound = state.tuning, rows[np.flatnonzero(rows.trusted & rows.own)[-ROUTINE_RESULTS:]]
    checked = state.present_scores(sound), sound.odd
    inputs = InputChecker.of(tuning.preprocessor, tuning.ranking, len(state.library), *checked)
    return StatusChecker.of(inputs, LabRoutine.of(seen or rows.labels), rows.labels, rows.trusted)
