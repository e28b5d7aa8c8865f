"""Gives a new sensor its exclusions, fault labels and transfer, in the commit that makes it."""

from sqlalchemy import Connection

from nowlab.messages.extras import SensorExtras
from nowlab.messages.models import TrainRequest
from nowlab.services.labels.exclusions import add_exclusion
from nowlab.services.sensor import Sensor
from nowlab.services.serving.lab_intake import label_new_sensor
from nowlab.services.training.requests import add_request


def add_extras(connection: Connection, actor: str, name: str, extras: SensorExtras) -> None:
    """Stores a new sensor's exclusions and fault labels, and requests its transfer training."""

    def sensor() -> Sensor:
        found = Sensor.find(connection, name)  # anew, since each step moves its revisions
        assert found is not None
        return found

    for period in extras.exclusions:
        add_exclusion(connection, actor, sensor(), period)
    if extras.faults:
        label_new_sensor(connection, actor, sensor(), extras.faults)
    if transfer := extras.transfer:
        request = TrainRequest(
            sensor=name,
            method=transfer.method,
            source=transfer.source.name if transfer.source else None,
            source_range=transfer.source_range,
        )
        add_request(connection, actor, sensor(), request)
