"""Describes a model in plain values, for the registry and the console."""

from typing import Any

import numpy as np

from nowlab_models.answers import MethodSummary, ModelSummary, TagInsight
from nowlab_models.core.metrics import rms
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.lab_evidence.routine import LabRoutine


def summarise(
    spec: SensorSpec,
    state: EnsembleState,
    combinations: dict[str, Combination],
    routine: LabRoutine,
    labels: int,
) -> ModelSummary:
    ranking, variance_model = state.tuning.ranking, state.variance_model
    tags = [
        TagInsight(tag.name, float(ranking.shares[j]), *ranking.delays.get(j, (None, None)))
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
            "sampling_period": state.tuning.preprocessor.grid.period,
            "library_rows": len(state.library),
            "members": combinations[spec.method].weights,
        },
    )


def _method(method: str, state: EnsembleState, combination: Combination) -> MethodSummary:
    record = combination.evidence.record[combination.evidence.record.scored]
    metrics: dict[str, Any] = {
        "rmse": rms(record.errors),
        "last_lab_rmse": rms(record.last_lab_errors),
        "scored": len(record.errors),
        "level_gain": combination.bias_gain,
    }
    composition, names = state.tuning.composition, list(state.members)
    if composition.stacked and method == composition.served[0]:
        return MethodSummary({"weights": combination.weights}, metrics)
    member, kept = state.members[method], method in combination.weights
    if fallback := composition.fallbacks.get(method):
        errors = (state.log.predictions - state.log.targets[:, None])[state.log.trusted]
        metrics["rmse_with_pseudo_labels"] = rms(errors[:, names.index(method)])
        metrics["rmse_without_pseudo_labels"] = rms(errors[:, names.index(fallback)])
        metrics["pseudo_labels_dropped"] = not kept
    labeled = set(state.library.sample_times.tolist())
    pseudo_labels = tuple(row for row in member.pseudo_labels(kept) if row.time not in labeled)
    return MethodSummary(member.params, metrics, pseudo_labels)
