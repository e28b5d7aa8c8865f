"""The one way in for labels, as messages or in a file: they are stored, and then take effect."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nowlab.errors import NotFoundError
from nowlab.messages.files import ImportQuery, ImportReport
from nowlab.messages.labels import LabelsReport, LabelsRequest
from nowlab.services.context import ServiceContext
from nowlab.services.ingest import imports
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels.posting import post_labels
from nowlab.services.serving.model_cache import current_models, take_effect
from nowlab_storage.db.database import StorageUnavailableError


def receive_labels(context: ServiceContext, actor: str, request: LabelsRequest) -> LabelsReport:
    """The receipts say which results the serving model holds back."""
    _anchor_bias(context, request.sensor)
    report = post_labels(context, actor, request)
    models = take_effect(context, request.sensor)
    if models is None or not (suspects := models.suspects):
        return report
    with suppress(NotFoundError, StorageUnavailableError), context.database.read() as connection:
        results = context.sensor(connection, request.sensor).results(connection)
        stored = results.find([one.id for one in report.labels if one.id])
        for receipt in report.labels:
            if result := stored.get(receipt.id or ""):
                receipt.suspect = result.suspect or suspects.get(result.key)
    return report


def import_file(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    _anchor_bias(context, name)
    report = imports.import_file(context, actor, name, path, query, allowed)
    return _with_effect(context, report, {name: report.labels})


def import_into_asset(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    with suppress(NotFoundError), context.database.read() as connection:
        for sensor in context.named_asset(connection, name).layout.sensors:
            _anchor_bias(context, sensor)
    report = imports.import_into_asset(context, actor, name, path, query, allowed)
    return _with_effect(context, report, report.labels_by_sensor or {})


def import_data(context: ServiceContext, actor: str, name: str, load: FileData) -> ImportReport:
    _anchor_bias(context, name)
    report = imports.import_data(context, actor, name, load)
    return _with_effect(context, report, {name: report.labels})


def _anchor_bias(context: ServiceContext, name: str) -> None:
    """A held version that has not answered yet has no stored bias for the limits to start from."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        if sensor.settings.bias is not None:
            current_models(context, connection, sensor)


def _with_effect(
    context: ServiceContext, report: ImportReport, stored: dict[str, int]
) -> ImportReport:
    """`stored` counts each sensor's new or corrected results."""
    for name, count in stored.items():
        if count and not report.dry_run:
            take_effect(context, name)
    return report
