"""The client, which has a typed method for each call of the API."""

from nowlab.client.calls.admin import AdminCalls
from nowlab.client.calls.assets import AssetCalls
from nowlab.client.calls.control import ControlCalls
from nowlab.client.calls.history import HistoryCalls
from nowlab.client.calls.imports import ImportCalls
from nowlab.client.calls.labels import LabelCalls
from nowlab.client.calls.models import ModelCalls
from nowlab.client.calls.reports import ReportCalls
from nowlab.client.calls.samples import SampleCalls
from nowlab.client.calls.sensors import SensorCalls


class Client(
    SensorCalls,
    AssetCalls,
    SampleCalls,
    LabelCalls,
    ImportCalls,
    HistoryCalls,
    ReportCalls,
    ModelCalls,
    ControlCalls,
    AdminCalls,
):
    """Calls a running service. Extra keyword arguments become extra fields of the request.

    Pass the `etag` that you read as `based_on`, and a change is refused if someone else has
    changed that state since.
    """
