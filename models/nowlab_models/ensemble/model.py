"""The `Regressor` of every lab-trained method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.answers import Equation, Estimate, Gain, ModelSummary, Outlook
from nowlab_models.contract import BiasReset, Regressor, WantedBias
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import History, LabResult, Rows, SensorSpec
from nowlab_models.ensemble.bias import fit_biases
from nowlab_models.ensemble.combination import Combination, fit_combinations
from nowlab_models.ensemble.estimation import MethodEstimator
from nowlab_models.ensemble.gain_checks import GainChecker
from nowlab_models.ensemble.gain_report import equation_of, report_gains
from nowlab_models.ensemble.holding import Hold, hold, later_results
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.ensemble.intervals import ErrorRecord
from nowlab_models.ensemble.lab_checks import find_suspect
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.output import output_at
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.ensemble.status import (
    LabRoutine,
    StatusChecker,
)
from nowlab_models.ensemble.summary import summarise
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.responses import lab_interval

ABSORBED_RESULTS = 32  # at most, in one call of `absorb`, which bounds a request's work
ROUTINE_RESULTS = 40  # the newest, which show the lab's routine


@dataclass(frozen=True)
class EnsembleModel(Regressor):
    """A state, with each served method's weights and interval, and the checks of the status."""

    spec: SensorSpec
    state: EnsembleState
    seen: Labels  # every result that it was given
    usable: Bools  # which of those have a sample to learn from
    combinations: dict[str, Combination]
    status_checker: StatusChecker
    gain_checker: GainChecker
    exact: bool = True  # False after `absorb`, whose short cuts must not outlive it
    held: Hold | None = None

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        state: EnsembleState,
        seen: Labels,
        usable: Bools,
    ) -> "EnsembleModel":
        """Fit the weights, biases and intervals to the state's prequential log."""
        combinations = fit_combinations(
            spec,
            state.tuning.composition,
            list(state.members),
            state.log,
            state.library.offset_at(),
            seen.keys[seen.spans > 0].tolist(),
        )
        tuning, library = state.tuning, state.library
        verified = _verified_range(state, library)
        inputs = InputChecker(spec, tuning.preprocessor, tuning.ranking, len(library), verified)
        status_checker = StatusChecker(
            inputs, _routine(state, seen), find_suspect(state.log, library)
        )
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
        return self.state.tuning.count

    @property
    def suspects(self) -> Mapping[int, str]:
        rows = self.state.library + self.held.rows if self.held else self.state.library
        labels, detector = rows.labels, self.state.tuning.detector
        held_back = np.flatnonzero(~rows.trusted)
        return {int(labels.keys[row]): detector.why(labels, row) for row in held_back.tolist()}

    def summary(self) -> ModelSummary:
        learned = int(self.usable.sum()) - len(self.suspects)
        return summarise(
            self.spec, self.state, self.combinations, self.status_checker.routine, learned
        )

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        if method not in self.combinations:
            raise ValueError(
                f"this model answers for {', '.join(self.combinations)}, not {method!r}"
            )
        estimator, preprocessor = self._estimator(method), self.state.tuning.preprocessor
        return [estimator.estimate(preprocessor.apply(rows, int(index)), explain) for index in at]

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        estimator, preprocessor = self._estimator(method), self.state.tuning.preprocessor
        return [estimator.heading(preprocessor.apply(rows, int(index))) for index in at]

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        lagged = self.state.tuning.preprocessor.apply(rows, index)
        return self._estimator(method).what_if(lagged, changes)

    def gains(self, method: str) -> list[Gain]:
        return report_gains(self.state, self.combinations[method])

    def equation(self, method: str, time: float) -> Equation:
        return equation_of(
            self.state, self.combinations[method], self._estimator(method).bias(time)
        )

    def wanted_bias(self) -> WantedBias:
        if self.held is None:
            return super().wanted_bias()
        usual = self.combinations[self.spec.method].interval.usual_half_width
        return WantedBias(self.held.biases[self.spec.method], self.held.keys, usual)

    def trial_errors(self) -> Mapping[int, float]:
        state = self.state
        log = state.log[~np.isin(state.log.keys, state.validation_log.keys)]
        since = np.isin(log.keys, self.seen.keys[self.usable][self.tuned_on :])
        log = log[~since] + state.validation_log + log[since]
        weights = [
            self.combinations[self.spec.method].weights.get(name, 0.0) for name in state.members
        ]
        errors = (log.predictions + fit_biases(log).past) @ weights - log.targets
        tried = log.trusted & (np.arange(len(log))[::-1] < len(state.validation_log) + since.sum())
        return dict(zip(log.keys[tried].tolist(), errors[tried].tolist(), strict=True))

    def past_errors(self) -> Mapping[int, float]:
        log, errors = self.state.log, self.combinations[self.spec.method].record.errors
        return dict(zip(log.keys[log.trusted].tolist(), errors.tolist(), strict=True))

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "EnsembleModel":
        seen = Labels.of(results)
        fresh, gone = ~seen.unchanged_in(self.seen), self.seen.keys[~self.seen.unchanged_in(seen)]
        if not fresh.any() and not len(gone):
            return self
        reader = HistoryReader(history, self.spec)
        newest = np.flatnonzero(fresh)[-ABSORBED_RESULTS:]
        taken = newest[reader.usable(seen[newest])]
        usable = ~fresh & np.isin(seen.keys, self.seen.keys[self.usable])
        usable[taken] = True
        arrivals = self.state.read(reader, seen[taken]) if len(taken) else None
        if not learn:
            return replace(self._scored_on(arrivals, seen), usable=usable)
        state = self.state.without(gone) if len(gone) else self.state
        if arrivals is not None:
            state = state.updated(arrivals, quick=True)
        return replace(EnsembleModel.of(self.spec, state, seen, usable), exact=False)

    def hold(
        self,
        history: History,
        results: Sequence[LabResult],
        resets: Sequence[BiasReset],
        before: Regressor | None = None,
    ) -> "EnsembleModel":
        state, seen, checker = self.state, Labels.of(results), self.status_checker
        later = later_results(self.seen, seen, checker.routine.lab_interval)
        earlier = before.held if isinstance(before, EnsembleModel) else None
        reader = HistoryReader(history, self.spec)
        held, combinations = hold(state, self.combinations, reader, seen, later, resets, earlier)
        verified = _verified_range(state, state.library + held.rows)
        # Its own last result stays suspect until a later one comes, or a person removes it.
        own = checker.suspect if checker.suspect and checker.suspect.value in seen.values else None
        checker = StatusChecker(
            replace(checker.inputs, verified_range=verified),
            _routine(state, seen),
            held.suspect if len(held.rows) else own,
        )
        return replace(
            self,
            combinations=combinations,
            status_checker=checker,
            gain_checker=replace(self.gain_checker, risk=held.risk),
            exact=False,
            held=held,
        )

    def _estimator(self, method: str) -> MethodEstimator:
        checkers = self.status_checker, self.gain_checker
        return MethodEstimator(self.state, method, self.combinations[method], *checkers, self.held)

    def _scored_on(self, arrivals: Library | None, seen: Labels) -> "EnsembleModel":
        """A copy whose intervals and status reflect results that it does not learn from."""
        combinations, suspect = self.combinations, self.status_checker.suspect
        if arrivals is not None:
            checked = self.state.updated(arrivals, quick=True)
            entries, suspect = (
                checked.log[-len(arrivals) :],
                find_suspect(checked.log, checked.library),
            )
            rows = arrivals[entries.trusted]
            combinations = {
                method: combination.scored_on(
                    self._record(combination, rows, entries[entries.trusted]), self.spec.coverage
                )
                for method, combination in combinations.items()
            }
        status_checker = replace(
            self.status_checker, routine=_routine(self.state, seen), suspect=suspect
        )
        return replace(
            self, seen=seen, combinations=combinations, status_checker=status_checker, exact=False
        )

    def _record(
        self, combination: Combination, rows: Library, entries: PrequentialLog
    ) -> ErrorRecord:
        outputs = [
            output_at(self.state, combination, Query.of(rows, row), rows.responses[row])
            for row in range(len(rows))
        ]
        values, member_stds = np.reshape(
            [(one.value, one.member_std) for one in outputs], (-1, 2)
        ).T
        gp_stds = np.array([self.state.variance_model.std(one.query) for one in outputs])
        return ErrorRecord(values, entries.targets, gp_stds, member_stds, entries.last_lab)


def _verified_range(state: EnsembleState, rows: Library) -> Floats:
    """The lowest and highest z-scores (2, tags) at the newest results, which a tuning may lack."""
    present = state.present_scores(rows[np.flatnonzero(rows.trusted)[-ROUTINE_RESULTS:]])
    return np.array([present.min(axis=0), present.max(axis=0)])


def _routine(state: EnsembleState, seen: Labels) -> LabRoutine:
    recent = seen[-ROUTINE_RESULTS:] if len(seen) else state.library.labels
    interval = lab_interval(recent.drawn)
    delay = min(float(np.median(recent.known - recent.drawn)), 8 * interval)
    latest = float(np.max(seen.drawn, initial=recent.drawn[-1]))
    gp_std = float(np.median(state.log.gp_stds[-ROUTINE_RESULTS:]))
    censored = bool(np.abs(recent.sides).mean() > 0.5)
    span = latest - float(np.max(recent.drawn - recent.spans))
    return LabRoutine(latest, interval, delay, gp_std, censored, span * recent.spans.any())
