"""Takes labels in, as messages or in a file: they are stored, and then take effect."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from nowlab.errors import InvalidError, NotFoundError
from nowlab.limits import LIVE_BATCH
from nowlab.messages.files import ImportQuery, ImportReport
from nowlab.messages.imports import ImportView
from nowlab.messages.labels import Label, LabelReceipt, LabelsReport, LabelsRequest
from nowlab.services.context import ServiceContext
from nowlab.services.ingest import imports, undoing
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels.posting import enter_labels, post_labels
from nowlab.services.labels.usage import evident_unused_reasons
from nowlab.services.labels.views import state_of
from nowlab.services.sensor import Sensor
from nowlab.services.serving.model_cache import current_models, take_effect
from nowlab_storage.db.database import StorageUnavailableError


def receive_labels(
    context: ServiceContext, actor: str, request: LabelsRequest, based_on: str | None = None
) -> LabelsReport:
    """Stores labels, updates the serving models with them, and returns the receipts.

    The receipts say which results are suspect and, for a small request, which are unused and why.
    """
    _store_served_bias(context, request.sensor)
    report = post_labels(context, actor, request, based_on)
    models = take_effect(context, request.sensor)
    suspects, explained = models.suspects if models else {}, len(report.labels) <= LIVE_BATCH
    if suspects or explained:
        with (
            suppress(NotFoundError, StorageUnavailableError),
            context.database.read() as connection,
        ):
            sensor = context.sensor(connection, request.sensor)
            _complete_receipts(connection, sensor, report.labels, suspects, explained)
    return report


def _complete_receipts(
    connection: Connection,
    sensor: Sensor,
    receipts: Sequence[LabelReceipt],
    suspects: Mapping[int, str],
    explained: bool,
) -> None:
    """Adds the model's suspicions to the receipts and, if `explained`, why results are unused."""
    stored = sensor.results(connection).find([one.id for one in receipts if one.id])
    of_lab = [one for one in stored.values() if explained and not (one.source or one.retracted)]
    unused = evident_unused_reasons(connection, sensor, of_lab) if of_lab else {}
    for receipt in receipts:
        if result := stored.get(receipt.id or ""):
            receipt.suspect = result.suspect or suspects.get(result.key)
            state, reason = state_of(
                sensor, result._replace(suspect=receipt.suspect, unused=unused.get(result.key))
            )
            if reason and not result.retracted:
                receipt.state, receipt.reason = state, reason


def receive_before_job(context: ServiceContext, actor: str, request: LabelsRequest) -> LabelsReport:
    """Stores labels for a caller that runs the sensor's training job next.

    The job replaces the serving model, so the model is not updated first, and the receipts lack its
    suspicions. With `adapt: bias` the model stays, so it is updated as usual.
    """
    with context.database.read() as connection:
        held = context.sensor(connection, request.sensor).settings.adapt == "bias"
    return (receive_labels if held else post_labels)(context, actor, request)


def label_new_sensor(
    connection: Connection, actor: str, sensor: Sensor, labels: Sequence[Label]
) -> None:
    """Stores a new sensor's labels, or raises if any is refused.

    Call it in the transaction that makes the sensor.
    """
    _, refusals = enter_labels(connection, actor, sensor, labels)
    if refusals:
        index = min(refusals)
        raise InvalidError(f"Label {index + 1} is refused: {refusals[index].detail}", "faults")


def import_file(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    """Imports a file for a sensor, and updates its serving models with any new lab results."""
    _store_served_bias(context, name)
    report = imports.import_file(context, actor, name, path, query, allowed)
    return _reload_models(context, report, {name: report.labels})


def import_into_asset(
    context: ServiceContext,
    actor: str,
    name: str,
    path: Path,
    query: ImportQuery,
    allowed: Collection[str] | None = None,
) -> ImportReport:
    """Imports a file for an asset, and updates the models of each sensor that got lab results."""
    with suppress(NotFoundError), context.database.read() as connection:
        for sensor in context.sensors_of(connection, context.named_asset(connection, name)):
            _store_bias_by_loading(context, connection, sensor)
    report = imports.import_into_asset(context, actor, name, path, query, allowed)
    return _reload_models(context, report, report.labels_by_sensor or {})


def import_data(context: ServiceContext, actor: str, name: str, load: FileData) -> ImportReport:
    """Imports a parsed file for a sensor, and updates its models with any new lab results."""
    _store_served_bias(context, name)
    report = imports.import_data(context, actor, name, load)
    return _reload_models(context, report, {name: report.labels})


def undo_import(
    context: ServiceContext,
    actor: str,
    import_id: int,
    allowed: Collection[str] | None = None,
    based_on: str | None = None,
) -> ImportView:
    """Undoes an import, and updates its sensors' serving models if it had lab results."""
    with context.database.read() as connection:
        found = undoing.find_import(context, connection, import_id, allowed)
    names = found.sensors if found.labels else []
    for name in names:
        with suppress(NotFoundError):
            _store_served_bias(context, name)
    undone = undoing.undo_import(context, actor, import_id, allowed, based_on)
    for name in names:
        take_effect(context, name)
    return undone


def _store_served_bias(context: ServiceContext, name: str) -> None:
    """Stores the served bias of a sensor with bias limits, before its labels change.

    `max_step` then counts from that bias.
    """
    with context.database.read() as connection:
        _store_bias_by_loading(context, connection, context.sensor(connection, name))


def _store_bias_by_loading(context: ServiceContext, connection: Connection, sensor: Sensor) -> None:
    """Stores the served bias of a sensor with bias limits, by loading its models."""
    if sensor.settings.bias is not None:
        current_models(context, connection, sensor)


def _reload_models(
    context: ServiceContext, report: ImportReport, stored: dict[str, int]
) -> ImportReport:
    """Reloads the models of each sensor that an import gave results, and returns the report.

    `stored` counts the new or corrected results by sensor.
    """
    for name, count in stored.items():
        if count and not report.dry_run:
            take_effect(context, name)
    return report
