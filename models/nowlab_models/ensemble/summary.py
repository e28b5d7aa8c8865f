"""Describes a model in plain values, for the registry and the console."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nowlab_models.answers import HelpTraining, MethodSummary, ModelSummary, TagInsight
from nowlab_models.core.metrics import rms
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.gain_report import report_delays
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.lab_evidence.routine import LabRoutine
from nowlab_models.preprocessing.lag_grid import search_rows


def summarise(
    spec: SensorSpec,
    state: EnsembleState,
    combinations: dict[str, Combination],
    routine: LabRoutine,
    labels: int,
) -> ModelSummary:
    """Returns the model's summary: each method's errors, the tags by importance, and insights.

    `labels` is the count of results that the model has learned from.
    """
    ranking, variance_model = state.tuning.ranking, state.variance_model
    grid = state.tuning.preprocessor.grid
    delays = report_delays(state, combinations[spec.method])
    tags = [
        TagInsight(tag.name, float(ranking.shares[j]), *delays.get(j, (None, None)))
        for j, tag in enumerate(spec.inputs)
    ]
    return ModelSummary(
        methods={
            method: _method(method, state, combination)
            for method, combination in combinations.items()
        },
        labels=labels,
        trained_range=(
            min(state.tuning.first_time, float(state.library.sample_times.min())),
            float(state.library.times.max()),
        ),
        tags=tuple(sorted(tags, key=lambda tag: -tag.importance)),
        insights={
            "lab_noise": float(np.sqrt(variance_model.kernel.noise) * variance_model.warp.scale),
            "drift_size": float(
                np.sqrt(variance_model.kernel.params.drift) * variance_model.warp.scale
            ),
            "drift_time": variance_model.kernel.params.drift_time,
            "lab_interval": routine.interval,
            "lab_delay": routine.delay,
            "sampling_period": grid.period,
            "look_back": float(grid.lags[-1]),
            "longest_delay_searched": search_rows(grid.period) * grid.period * spec.dynamics,
            "library_rows": len(state.library),
            "members": combinations[spec.method].weights,
            **_of_plant(spec, state),
        },
    )


def _of_plant(spec: SensorSpec, state: EnsembleState) -> dict[str, Any]:
    """Returns the summary's entries on throughput, uncertain sample times and a sister unit.

    An entry that does not apply to this sensor is left out.
    """
    preprocessor, flow = state.tuning.preprocessor, state.tuning.likely_throughput
    found = {
        "usual_throughput": preprocessor.usual_flow if preprocessor.grid.paced else None,
        "suggested_throughput": None if flow is None else spec.inputs[flow].name,
        "loose_times": bool(preprocessor.time_error) if spec.sample_point.time_error else None,
        "sister_results": int(np.sum(~state.library.own)) or None,
    }
    return {name: one for name, one in found.items() if one is not None}


def _method(method: str, state: EnsembleState, combination: Combination) -> MethodSummary:
    """Returns one method's settings and recent errors.

    For a member that has a fallback, the summary also compares the errors with and without
    pseudo-labels.
    """
    record = combination.evidence.record[combination.evidence.record.scored]
    metrics: dict[str, Any] = {
        "rmse": rms(record.errors),
        "last_lab_rmse": rms(record.last_lab_errors),
        "scored": len(record.errors),
        "level_gain": combination.bias_gain,
    }
    composition, names = state.tuning.composition, list(state.members)
    if composition.stacked and method == composition.served[0]:
        return MethodSummary(
            {"weights": combination.weights}, metrics, rows=_rows(state, combination.weights)
        )
    member, kept = state.members[method], method in combination.weights
    helped = None
    if fallback := composition.fallbacks.get(method):
        log = state.log
        errors = (log.predictions + log.biases().past - log.targets[:, None])[log.trusted]
        with_them, without = (rms(errors[:, names.index(one)]) for one in (method, fallback))
        metrics["rmse_with_pseudo_labels"] = with_them
        metrics["rmse_without_pseudo_labels"] = without
        metrics["pseudo_labels_dropped"] = not kept
        if counts := member.help_counts:
            updates, made, passed = counts
            gain = 1 - with_them / without if without else 0.0
            helped = HelpTraining(updates, made, passed * kept, gain)
    labeled = set(state.library.sample_times.tolist())
    pseudo_labels = tuple(row for row in member.pseudo_labels(kept) if row.time not in labeled)
    return MethodSummary(member.params, metrics, pseudo_labels, _rows(state, [method]), helped)


def _rows(state: EnsembleState, names: Iterable[str]) -> int:
    """Returns the most labeled rows that any of these members draws on."""
    return max(state.members[name].rows_used or int(state.library.trusted.sum()) for name in names)
