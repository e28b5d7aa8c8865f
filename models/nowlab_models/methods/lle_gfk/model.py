"""The `Regressor` of `lle-gfk`: the source ensemble, corrected by the target's results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nowlab_models.answers import (
    Estimate,
    Explanation,
    Gain,
    MethodSummary,
    ModelSummary,
    Outlook,
    TagInsight,
)
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.metrics import rms
from nowlab_models.data import History, LabResult, Rows, SensorSpec
from nowlab_models.ensemble.attribution import attribute, most_similar
from nowlab_models.ensemble.estimator import EstimatePath, RawEstimate
from nowlab_models.gains.probing import probe_gains
from nowlab_models.lab_evidence.evidence import LabEvidence, weigh_errors
from nowlab_models.lab_evidence.intervals import ErrorRecord
from nowlab_models.lab_evidence.verdicts import why_suspect
from nowlab_models.methods.lle_gfk.correction import Correction, Points, correct, evidence_of
from nowlab_models.methods.lle_gfk.maths import LleGfkSettings
from nowlab_models.methods.lle_gfk.source_ensemble import LINEAR_MEMBERS
from nowlab_models.methods.lle_gfk.source_model import SourceModel
from nowlab_models.preprocessing.preprocessor import LaggedInputs, Preprocessor
from nowlab_models.reasons import Code, Reason

NAME = "lle-gfk"
AGREEING_RESULTS = 3  # with fewer, a typo cannot be told from the truth

UNVERIFIED = Code.LEVEL_UNVERIFIED.reason(
    "No lab result from this mode has checked the level yet. One sample would correct it."
)
SPLIT = Code.GRAPH_SPLIT.reason(
    "No samples of this mode resemble the source's, so the source says little about its level."
)


@dataclass(frozen=True)
class TransferModel(Regressor):
    """A regressor for a new mode: the source's models, corrected by the mode's lab results."""

    spec: SensorSpec
    settings: LleGfkSettings
    source_model: SourceModel
    correction: Correction
    evidence: LabEvidence
    results_at_tuning: int  # the source's and the target's

    @property
    def _preprocessor(self) -> Preprocessor:
        return self.source_model.inputs.preprocessor

    @property
    def delays(self) -> Mapping[int, tuple[float, float]]:
        """Returns (dead time, lag) in seconds by input index, for the inputs that have a delay."""
        return self.source_model.ranking.delays

    @property
    def window(self) -> int:
        """Returns how many rows of history an estimate needs."""
        return self._preprocessor.grid.window

    @property
    def period(self) -> float:
        """Returns the usual time between samples, in seconds."""
        return self._preprocessor.grid.period

    @property
    def reach(self) -> float:
        """Returns the seconds that `window` rows should span."""
        return self._preprocessor.grid.reach

    @property
    def tuned_on(self) -> int:
        """Returns how many source and target results there were at the last tuning."""
        return self.results_at_tuning

    @property
    def suspects(self) -> Mapping[int, str]:
        """Returns why each untrusted lab result is suspect, by the result's key."""
        return why_suspect(self.spec.target, self.correction.labels, self.correction.trusted)

    def predict(self, values: Floats) -> Floats:
        """Returns estimates (n,) from the source alone, for delayed readings (n, inputs)."""
        ensemble = self.source_model.ensemble
        return ensemble.source_mean + ensemble.prior(values)[0]

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Returns an estimate for each row index in `at`. Raises ValueError for another method."""
        if method != NAME:
            raise ValueError(f"this model answers for {NAME}, not {method!r}")
        estimator = self._estimator()
        return [estimator.estimate(self._preprocessor.apply(rows, int(i)), explain) for i in at]

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        """Returns for each row index in `at` the target's final value if inputs stay constant."""
        return [self._estimator().heading(self._preprocessor.apply(rows, int(i))) for i in at]

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        """Returns the target's response over time to stepping the inputs by `changes`.

        The steps are in engineering units, and are made at row `index`.
        """
        return self._estimator().what_if(self._preprocessor.apply(rows, index), changes)

    def gains(self, method: str) -> list[Gain]:
        """Returns each input's gain, measured by stepping the model, with its dead time and lag.

        No gain counts as identified, since they all come from another plant.
        """
        preprocessor, estimator = self._preprocessor, self._estimator()
        time, lags = self.correction.labels.drawn.max(initial=0), len(preprocessor.grid.lags)
        gains = probe_gains(
            preprocessor,
            lambda scores: estimator.value(np.tile(scores, (lags, 1)), time),
            np.nan_to_num(preprocessor.profile.z_scores(self.correction.readings)),
            np.arange(len(self.spec.inputs)),
        )
        for tag, (dead_time, lag) in self.delays.items():
            gains[tag] = replace(gains[tag], dead_time=dead_time, lag=lag)
        return gains

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "TransferModel":
        """Returns a copy with the correction refitted to all of the new mode's results.

        With `learn` false (a pinned version) the old bias stays, and its errors on the new results
        move only the interval and the status.
        """
        current = correct(self.spec, self.source_model, history, results)
        if learn:
            evidence = evidence_of(self.spec, self.source_model, current)
            return replace(self, correction=current, evidence=evidence)
        rows = ~current.labels.unchanged_in(self.correction.labels)
        rows &= np.isfinite(current.record.targets)
        later = current.record[rows]
        values, stds = self._estimator().values(later.labels.drawn, current.readings[rows])
        numbers = values, later.targets, stds, 0 * stds, np.nan_to_num(later.last_lab)
        later = ErrorRecord(later.labels, current.trusted[rows], *numbers)
        evidence = weigh_errors(self.spec, later, self.evidence)
        pinned = replace(current, bias=self.correction.bias)
        return replace(self, correction=pinned, evidence=evidence)

    def trial_errors(self) -> Mapping[int, float]:
        """Returns the error of predicting each scored result from earlier ones, by result key."""
        record = self.correction.predicted[self.correction.predicted.scored]
        return dict(zip(record.labels.keys.tolist(), record.errors.tolist(), strict=True))

    def summary(self) -> ModelSummary:
        """Returns the settings, metrics, row count, time span and tags in order of importance."""
        source_model, shares = self.source_model, self.source_model.ranking.shares
        first, last = source_model.target_span
        drawn = self.correction.labels.drawn
        return ModelSummary(
            {NAME: MethodSummary(asdict(self.settings), self._metrics())},
            source_model.rows + int(self.correction.trusted.sum()),
            (float(drawn.min(initial=first)), float(drawn.max(initial=last))),
            tuple(
                TagInsight(self.spec.inputs[j].name, float(shares[j]), *self.delays.get(j, ()))
                for j in np.argsort(-shares)
            ),
        )

    def _metrics(self) -> dict[str, Any]:
        """Returns the summary's figures: row counts, errors, and how the graph joins the modes."""
        source_model, graph = self.source_model, self.source_model.ensemble.embedded.graph
        metrics = {
            "source_results": source_model.rows,
            "source_rmse": source_model.ensemble.embedded.source_error,
            "target_rows": source_model.target_rows,
            "target_results": int(self.correction.trusted.sum()),
            "level_verified": self.correction.bias is not None,
        }
        if graph is not None:
            metrics["graph_split"] = graph.split
            metrics["graph_components"] = graph.components
            metrics["target_rows_near_source"] = graph.reached
        if errors := list(self.trial_errors().values()):
            metrics["rmse"] = rms(errors)
        return metrics

    def _estimator(self) -> "_TransferEstimator":
        """Returns the object that makes estimates from this model, with interval and status."""
        correction = self.correction
        return _TransferEstimator(correction.checker, self.evidence, self)


@dataclass(frozen=True)
class _TransferEstimator(EstimatePath):
    model: TransferModel

    def values(self, times: Floats, readings: Floats) -> tuple[Floats, Floats]:
        """Returns the estimates (n,) and their standard deviations (n,), for delayed readings.

        They come from the bias GP, or from LLE-GFK alone until a lab result has set the level.
        """
        ensemble, bias = self.model.source_model.ensemble, self.model.correction.bias
        if bias is not None:
            return bias.predict(Points(times, *ensemble.prior(readings)))
        return ensemble.embedded.predict(readings), np.full(len(times), ensemble.blind_std)

    def value(self, scores: Floats, time: float) -> float:
        """Returns the lab-corrected estimate for one sample's z-scores (lags, tags)."""
        readings = self.model.source_model.inputs.readings(scores)
        return float(self.values(np.r_[time], readings[None])[0][0])

    def draft(self, lagged: LaggedInputs, explain: bool) -> RawEstimate:
        """Returns one sample's raw estimate: value, bias, std and the transfer's status reasons.

        With `explain`, it also has each tag's contribution.
        """
        readings = self.model.source_model.inputs.readings(lagged.scores)
        value, std = np.ravel(self.values(np.r_[lagged.time], readings[None])).tolist()
        corrected = self.model.correction.bias is not None
        bias = value - float(self.model.predict(readings[None])[0]) if corrected else 0.0
        why = self._explain(readings, value) if explain else None
        return RawEstimate(value, bias, std, self._reasons(), why)

    def _reasons(self) -> list[Reason]:
        """Returns the status reasons that are special to a transfer.

        They are: no lab result has checked the level, too few have, or the modes do not overlap.
        """
        graph, bias = self.model.source_model.ensemble.embedded.graph, self.model.correction.bias
        found = [UNVERIFIED] if bias is None else []
        if graph is not None and graph.split:
            found.append(SPLIT if bias is None else replace(SPLIT, severity="good"))
        if bias is not None and (count := len(bias.residuals)) < AGREEING_RESULTS:
            results = f"{count} lab result{'s' * (count > 1)}"
            found.append(
                Code.FEW_RESULTS.reason(f"The level rests on {results}; a typo would not show.")
            )
        return found

    def _explain(self, readings: Floats, value: float) -> Explanation:
        """Splits `value` into a baseline, each tag's contribution, and the lab's correction.

        The baseline is the source models' estimate at the new mode's mean readings.
        """
        model = self.model
        ensemble, correction = model.source_model.ensemble, model.correction
        members = {NAME: 1.0}
        if correction.bias is not None:
            members = dict(zip((*LINEAR_MEMBERS, NAME), ensemble.weights.tolist(), strict=True))
        baseline, contributions, uncorrected = attribute(
            ensemble.embedded.predict if correction.bias is None else model.predict,
            readings,
            ensemble.scaler.mean,
            model.spec.inputs,
            np.arange(len(readings)),
        )
        offsets = ensemble.scores(correction.readings[correction.trusted]) - ensemble.scores(
            readings
        )
        similar = most_similar(correction.labels[correction.trusted], offsets)
        return Explanation(baseline, contributions, value - uncorrected, members, similar)
