"""The `Regressor` of every lab-trained method."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite, sqrt

import numpy as np

from nowlab_models.answers import Estimate, ModelSummary
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Bools, Ints
from nowlab_models.data import History, LabResult, Rows, SensorSpec
from nowlab_models.ensemble import explanation
from nowlab_models.ensemble.bias import fit_biases
from nowlab_models.ensemble.combination import Combination, fit_combinations
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.ensemble.intervals import ErrorRecord
from nowlab_models.ensemble.lab_checks import find_suspect
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.ensemble.status import (
    BEYOND_LIMITS,
    LabRoutine,
    StatusChecker,
)
from nowlab_models.ensemble.summary import summarise
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_models.reasons import Code

ABSORBED_RESULTS = 32  # at most, in one call of `absorb`, which bounds a request's work
ROUTINE_RESULTS = 40  # the newest, which show the lab's routine
MODEL_FAILED = Code.MODEL_FAILED.reason("The model gave no estimate.")


@dataclass(frozen=True)
class EnsembleModel(Regressor):
    """An estimate is: preprocess, ask the members, combine, add the interval and the reasons."""

    spec: SensorSpec
    state: EnsembleState
    seen: Labels  # every result that it was given
    usable: Bools  # which of those have a sample to learn from
    combinations: dict[str, Combination]
    status_checker: StatusChecker
    exact: bool = True  # False after `absorb`, whose short cuts must not outlive it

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
        )
        tuning, library = state.tuning, state.library
        # Each row starts with its tags' present z-scores. The newest came since the tuning.
        present = library.features[library.trusted, : len(spec.inputs)][-ROUTINE_RESULTS:]
        verified = np.array([present.min(axis=0), present.max(axis=0)], float)
        inputs = InputChecker(spec, tuning.preprocessor, tuning.ranking, len(library), verified)
        status_checker = StatusChecker(
            inputs, _routine(state, seen), find_suspect(state.log, library)
        )
        return cls(spec, state, seen, usable, combinations, status_checker)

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
        labels, detector = self.state.library.labels, self.state.tuning.detector
        held_back = np.flatnonzero(~self.state.library.trusted)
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
        preprocessor, combination = self.state.tuning.preprocessor, self.combinations[method]
        return [
            self._estimate(preprocessor.apply(rows, int(index)), combination, explain)
            for index in at
        ]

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

    def _scored_on(self, arrivals: Library | None, seen: Labels) -> "EnsembleModel":
        """A copy whose intervals and status reflect results that it does not learn from."""
        combinations, suspect = self.combinations, self.status_checker.suspect
        if arrivals is not None:
            checked = self.state.updated(arrivals, quick=True)
            entries, suspect = (
                checked.log[-len(arrivals) :],
                find_suspect(checked.log, checked.library),
            )
            queries = [Query.of(arrivals, row) for row in np.flatnonzero(entries.trusted).tolist()]
            combinations = {
                method: combination.scored_on(
                    self._record(combination, queries, entries[entries.trusted]), self.spec.coverage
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
        self, combination: Combination, queries: Sequence[Query], entries: PrequentialLog
    ) -> ErrorRecord:
        answers = [combination.combine(self._predictions(combination, query)) for query in queries]
        values, member_stds = np.array(answers).reshape(-1, 2).T
        gp_stds = np.array([self.state.variance_model.std(query) for query in queries])
        return ErrorRecord(values, entries.targets, gp_stds, member_stds, entries.last_lab)

    def _estimate(self, lagged: LaggedInputs, combination: Combination, explain: bool) -> Estimate:
        if refusal := self.status_checker.inputs.refusal(lagged):
            return Estimate(None, None, None, refusal)
        query = Query(self.state.tuning.dynamics.features(lagged.scores), lagged.time)
        predictions = self._predictions(combination, query)
        gp_std = self.state.variance_model.std(query)
        reasons = [
            Code.MEMBER_FAILED.reason(f"The member {name} gave no estimate and is left out.")
            for name in combination.weights
            if name not in predictions
        ]
        if not predictions or not isfinite(gp_std):
            return Estimate(None, None, None, (MODEL_FAILED, *reasons))
        value, member_std = combination.combine(predictions)
        std = combination.interval.variance_function.std(value, gp_std, member_std)
        std = sqrt(std**2 + self.status_checker.inputs.added_variance(lagged))
        reasons += self.status_checker.reasons(
            lagged, gp_std, combination.interval.usual_half_width
        )
        reasons += self.status_checker.method_reasons(lagged, combination, std)
        why = None
        if explain:
            why = explanation.explain(self.spec, self.state, combination, predictions, query)
        low, high = self.spec.target.low, self.spec.target.high
        half = combination.interval.factor * std
        if value + half < low or value - half > high:
            reasons.append(BEYOND_LIMITS)
        value = min(max(value, low), high)
        return Estimate(value, max(value - half, low), min(value + half, high), tuple(reasons), why)

    def _predictions(self, combination: Combination, query: Query) -> dict[str, float]:
        """Each member's prediction, leaving out those that fail."""
        predictions = {}
        for name in combination.weights:
            with suppress(ArithmeticError, ValueError):
                if isfinite(value := self.state.members[name].predict(query)):
                    predictions[name] = value
        return predictions


def _routine(state: EnsembleState, seen: Labels) -> LabRoutine:
    recent = seen[-ROUTINE_RESULTS:] if len(seen) else state.library.labels
    interval = lab_interval(recent.drawn)
    delay = min(float(np.median(recent.known - recent.drawn)), 8 * interval)
    latest = float(np.max(seen.drawn, initial=recent.drawn[-1]))
    gp_std = float(np.median(state.log.gp_stds[-ROUTINE_RESULTS:]))
    return LabRoutine(latest, interval, delay, gp_std, bool(np.abs(recent.sides).mean() > 0.5))
