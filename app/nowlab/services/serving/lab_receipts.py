"""Takes in lab results: says which the serving model holds back."""

from contextlib import suppress

from nowlab.errors import NotFoundError
from nowlab.messages.labels import LabelsReport, LabelsRequest
from nowlab.services.context import ServiceContext
from nowlab.services.labels.posting import post_labels
from nowlab.services.serving.model_cache import current_models
from nowlab_storage.db.database import StorageUnavailableError


def receive_labels(context: ServiceContext, actor: str, request: LabelsRequest) -> LabelsReport:
    report = post_labels(context, actor, request)
    # The labels are stored by now, so the lab must get its receipt whatever happens here.
    with suppress(NotFoundError, StorageUnavailableError), context.database.read() as connection:
        sensor = context.sensor(connection, request.sensor)
        loaded = current_models(context, connection, sensor).regressors.get(sensor.settings.method)
        if loaded is None:
            return report
        if suspects := loaded.model.suspects:
            stored = sensor.results(connection).find([one.id for one in report.labels if one.id])
            for receipt in report.labels:
                if (result := stored.get(receipt.id or "")) and not result.confirmed:
                    receipt.suspect = receipt.suspect or suspects.get(result.key)
    return report
