"""A freshly trained model, packed for the registry."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic_core import to_json

from nowlab.services.labels import training_labels
from nowlab.services.sensor import Sensor
from nowlab.services.training.learned import RunRecord
from nowlab.services.training.training_run import TrainedVersion, TrainingRun
from nowlab_models.answers import MethodSummary, ModelSummary
from nowlab_models.contract import Model, Regressor
from nowlab_models.serialization import FORMAT
from nowlab_storage.clock import from_seconds, now, to_iso
from nowlab_storage.registry import artefacts, pieces
from nowlab_storage.registry.artefacts import Artefact
from nowlab_storage.registry.provenance import Provenance
from nowlab_storage.registry.versions import TRAINING_REVISION, Version


@dataclass(frozen=True)
class Candidate:
    version: Version
    model: Model
    artefact: Artefact
    provenance: Provenance
    rebuilt: bool = False


def pack(
    sensor: Sensor,
    run: TrainingRun,
    model: Model,
    record: RunRecord,
    number: int,
    cause: str,
    base: TrainedVersion | None,
) -> Candidate:
    """Packs a trained model as a new version. `base` is the version that it updates, if any."""
    plain = _summary_as_json(
        model.summary(), model.period, base.version.summary["methods"] if base else {}
    )
    artefact = artefacts.dump(model)
    version = Version(
        id=0,  # the registry gives it one
        version=number,
        method=run.data.spec.method,
        trained_at=now(),
        cause=cause,
        settings=sensor.settings.model_dump(mode="json"),
        config=run.config.model_dump(),
        setup_digest=run.setup_digest,
        result_count=len(run.labels),
        result_digest=training_labels.digest(run.labels),
        horizon=run.horizon,
        lineage=base.version.lineage if base else number,
        summary=plain
        | {TRAINING_REVISION: sensor.state.training_revision}
        | record.window().in_summary(),
        checksum=pieces.checksum(artefact.content),
        libraries=artefacts.library_versions(),
        format=FORMAT,
        tuned=base is None or _tuning_marker(model) != _tuning_marker(base.model),
    )
    return Candidate(version, model, artefact, record.provenance(model))


def repack(
    sensor: Sensor, run: TrainingRun, model: Model, record: RunRecord, old: Version
) -> Candidate:
    """Packs a rebuilt model as the version `old`, which keeps its number, cause and lineage."""
    packed = pack(sensor, run, model, record, old.version, old.cause, base=None)
    new = packed.version
    version = old._replace(
        summary=old.summary | new.summary,
        checksum=new.checksum,
        libraries=new.libraries,
        format=new.format,
        broken=None,
        # Some of the labels that it had may be gone.
        result_count=new.result_count,
        result_digest=new.result_digest,
    )
    return replace(packed, version=version, rebuilt=True)


def _tuning_marker(model: Model) -> int | None:
    """Returns a count of lab results that changes at each tuning, or None for a classifier."""
    return model.tuned_on if isinstance(model, Regressor) else None


def _summary_as_json(
    summary: ModelSummary, period: float, before: dict[str, Any]
) -> dict[str, Any]:
    """Converts a model's summary to the JSON values that its version stores.

    `period` is the sampling period, and `before` the `methods` entry of the base version's summary.
    """
    fields = {
        "methods": {
            name: _method_as_json(method, summary.labels, before.get(name, {}))
            for name, method in summary.methods.items()
        },
        "labels": summary.labels,
        "trained_range": [_iso(time) for time in summary.trained_range],
        "period": period,
        "tags": summary.tags,
        "insights": dict(summary.insights),
        "suggestions": [
            {"start": _iso(start), "end": _iso(end), "why": why}
            for start, end, why in summary.suggestions
        ],
    }
    plain: dict[str, Any] = json.loads(
        to_json(fields, inf_nan_mode="null", fallback=lambda number: number.tolist())
    )
    return plain


def _method_as_json(method: MethodSummary, labels: int, before: dict[str, Any]) -> dict[str, Any]:
    """Returns a method's params, metrics and counts as the JSON that its version stores.

    `labels` is the default count of rows, and `before` is this JSON from the base version.
    """
    fields = {
        "params": dict(method.params),
        "metrics": dict(method.metrics),
        "rows": labels if method.rows is None else method.rows,
        "pseudo_labels": len(method.pseudo_labels),
        "pseudo_labels_kept": sum(label.kept for label in method.pseudo_labels),
    }
    if (helped := method.help_training) is None:
        return fields
    # A version that learned nothing new, as after a suspect result, has run no update.
    last_run = {"last_run": to_iso(now())}
    if asdict(helped).items() <= (earlier := before.get("help_training", {})).items():
        last_run = earlier
    counts = {"pseudo_labels": helped.made, "pseudo_labels_kept": helped.kept}
    return fields | counts | {"help_training": asdict(helped) | last_run}


def _iso(seconds: float) -> str:
    return to_iso(from_seconds(seconds))
